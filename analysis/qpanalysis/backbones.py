"""Pretrained networks that turn tiles into vectors. Importing this does not need PyTorch."""

import functools
import importlib.util
import itertools
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.errors import AnalysisError

if TYPE_CHECKING:
    import torch

SMALL_BACKBONE = "test_resnet"  # one of timm's, of 0.4 million weights
_PIXELS_A_BATCH = {"cpu": 2**18, "cuda": 2**24, "mps": 2**22}


def require_deep(what: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "timm", "safetensors"))):
        raise AnalysisError(f'{what} needs PyTorch and timm. Install them with: pip install "qpbridge[deep]"')


def device() -> "torch.device":
    import torch

    return torch.device(
        "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    )


def reduced_precision() -> "torch.autocast":
    """bfloat16, where the hardware has it."""
    import torch

    kind = device().type
    native = (
        torch.cuda.is_bf16_supported(False)
        if kind == "cuda"
        else kind == "cpu" and torch.cpu._is_avx512_bf16_supported()
    )
    return torch.autocast(kind, torch.bfloat16, enabled=native)


def as_batch(tiles: Rgb) -> "torch.Tensor":
    """Tiles × rows × columns × 3 as floats from 0 to 1, with the channels first in name only."""
    import torch

    return torch.from_numpy(np.array(tiles)).to(device()).permute(0, 3, 1, 2).float().div_(255)


class Backbone(BaseModel):
    """A timm model. Without a local file of `weights`, it has its pretrained ones."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    weights: Path | None = None

    def fetch(self) -> Self:
        """With its weights in a local file. This is our only use of the network."""
        if self.weights:
            if not self.weights.is_file():
                raise AnalysisError(f"the weights {self.weights} do not exist; correct the path")
            return self
        return self.model_copy(update={"weights": _download(self.name)})

    @property
    def width(self) -> int:
        return int(self.embed([np.zeros((64, 64, 3), np.uint8)]).shape[1])

    def module(self) -> "torch.nn.Module":
        """From `as_batch` to pooled features."""
        from qpanalysis.networks.pretrained import Pretrained

        return Pretrained(self.name, self.fetch().weights)

    def embed(self, tiles: Iterable[Rgb]) -> Floats:
        """A row for each tile. They must be of one size."""
        import torch

        weights, tiles, rows = self.fetch().weights, iter(tiles), []
        network = _frozen(self, weights and weights.stat().st_mtime_ns)
        with torch.inference_mode(), reduced_precision():
            for first in tiles:
                more = _PIXELS_A_BATCH[device().type] * 3 // first.size - 1
                batch = np.array([first, *itertools.islice(tiles, max(more, 0))])
                rows.append(network(as_batch(batch)).float().cpu().numpy())
        return np.vstack(rows) if rows else np.empty((0, self.width), np.float32)


def untrained(name: str, path: Path, seed: int) -> Backbone:
    """Random weights, for simulated studies. Random filters do tell textures apart."""
    import safetensors.torch
    import timm
    import torch

    torch.manual_seed(seed)
    safetensors.torch.save_file(
        timm.create_model(name, num_classes=0, zero_init_last=False).state_dict(), path
    )
    return Backbone(name=name, weights=path)


@functools.lru_cache(maxsize=2)
def _frozen(backbone: Backbone, _modified: object) -> Any:
    import torch
    from torch.fx.experimental.optimization import fuse

    network = backbone.module().eval()
    with suppress(Exception):  # folding batch norm into the convolutions needs a network that can be traced
        network.body = fuse(network.get_submodule("body"))
    return network.to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


@functools.cache
def _download(name: str) -> Path:
    import huggingface_hub as hub

    if "." in name and isinstance(
        kept := hub.try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str
    ):
        return Path(kept)
    import timm

    try:
        address = timm.models.get_pretrained_cfg(name, allow_unregistered=False).hf_hub_id
    except RuntimeError as error:
        raise AnalysisError(
            f"timm has no pretrained model '{name}'; try one such as resnet50.a1_in1k"
        ) from error
    try:
        return Path(hub.hf_hub_download(address, "model.safetensors"))
    except Exception as error:  # the hub's errors have no one base
        raise AnalysisError(
            f"the weights of {name} could not be fetched ({type(error).__name__}); connect to the internet, "
            "name a local file as `weights`, or choose another backbone"
        ) from error
