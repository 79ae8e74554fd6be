"""Pretrained networks that turn tiles into vectors. Importing this does not need PyTorch."""

import functools
import importlib.util
import itertools
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from qpanalysis.arrays import Floats, Rgb
from qpanalysis.errors import AnalysisError
from qpanalysis.extras import install_command

if TYPE_CHECKING:
    import torch

    from qpanalysis.networks.pretrained import Pretrained

DEEP = "safetensors>=0.4", "timm>=1.0.15", "torch>=2.6"  # before 2.6, `weights_only` could be got round
SMALL_BACKBONE = "test_resnet"  # one of timm's, of 0.4 million weights
_HUB_FILE = "model.safetensors"
_PIXELS_A_BATCH = {"cpu": 2**18, "cuda": 2**24, "mps": 2**22}


def require_deep(what: str) -> None:
    if not all(map(importlib.util.find_spec, ("torch", "timm", "safetensors"))):
        raise AnalysisError(f"{what} needs the extra `deep`. Install it with: {install_command(DEEP)}")


@functools.cache
def device() -> "torch.device":
    import torch

    return torch.device(
        "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    )


def has_bfloat16() -> bool:
    import torch

    if (kind := device().type) == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return kind == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


def reduced_precision() -> AbstractContextManager[object]:
    """bfloat16, where the hardware has it."""
    import torch

    return torch.autocast(device().type, torch.bfloat16) if has_bfloat16() else nullcontext()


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
        return self._network().width

    def module(self) -> "Pretrained":
        """From `as_batch` to pooled features."""
        from qpanalysis.networks.pretrained import Pretrained

        return Pretrained(self.name, self.fetch().weights)

    def embed(self, tiles: Iterable[Rgb]) -> Floats:
        """A row for each tile. They must be of one size."""
        import torch

        from qpanalysis.networks.hardware import tuned

        network, tiles, rows = self._network(), iter(tiles), []
        with torch.inference_mode(), reduced_precision(), tuned():
            for first in tiles:
                more = _PIXELS_A_BATCH[device().type] * 3 // first.size - 1
                batch = np.array([first, *itertools.islice(tiles, max(more, 0))])
                rows.append(network(as_batch(batch)).float().cpu().numpy())
        if not all(np.isfinite(row).all() for row in rows):
            raise AnalysisError(f"{self.name} gave values that are not numbers; check its weights")
        return np.vstack(rows) if rows else np.empty((0, network.width), np.float32)

    def _network(self) -> "Pretrained":
        weights = self.fetch().weights
        return _frozen(self, weights and weights.stat().st_mtime_ns)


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
def _frozen(backbone: Backbone, _modified: object) -> "Pretrained":
    network = backbone.module()
    network.freeze()
    return network


@functools.cache
def _download(name: str) -> Path:
    """A file that was fetched before is used without a request."""
    import huggingface_hub as hub

    # Importing timm takes seconds, and a full name says where to look without it.
    if isinstance(kept := hub.try_to_load_from_cache(f"timm/{name}", _HUB_FILE), str):
        return Path(kept)
    import timm

    try:
        source = timm.models.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError:
        source = None
    if not (source and (source.hf_hub_id or source.url)):
        raise AnalysisError(
            f"timm has no pretrained model '{name}'; try one such as resnet50.a1_in1k, "
            "or name a local file as `weights`"
        )
    try:
        if not source.hf_hub_id:  # older models, such as Xception, are only on timm's release page
            return Path(timm.models._hub.download_cached_file(source.url or ""))
        place = source.hf_hub_id, source.hf_hub_filename or _HUB_FILE
        kept = hub.try_to_load_from_cache(*place)
        return Path(kept if isinstance(kept, str) else hub.hf_hub_download(*place))
    except Exception as error:  # the hub's errors have no one base
        raise AnalysisError(
            f"the weights of {name} could not be fetched ({type(error).__name__}); connect to the internet, "
            "name a local file as `weights`, or choose another backbone"
        ) from error
