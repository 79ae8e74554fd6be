"""A network from its architecture and weights, and what it says of tiles."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from qpanalysis.arrays import Floats
from qpanalysis.backbones import as_batch, device
from qpanalysis.errors import AnalysisError
from qpanalysis.networks.hardware import tuned
from qpanalysis.networks.plexus import PlexusNet
from qpanalysis.networks.settings import Architecture, FineTuned, Head

_VALUES_A_BATCH = 2**20  # on a CPU


class Standardise(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

    def fit(self, features: Tensor) -> None:
        """A feature that hardly varies is not blown up."""
        spread = features.std(0, correction=0)
        self.mean[:], self.spread[:] = features.mean(0), spread + 1e-2 * spread.mean() + 1e-12

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread


def build(architecture: Architecture) -> nn.Sequential:
    """Its first part gives a tile's features, and its last the two classes' logits."""
    parts: list[nn.Module]
    if isinstance(architecture, Head):
        last = nn.Linear(architecture.inputs, 2)
        nn.init.zeros_(last.weight)
        parts = [Standardise(architecture.inputs), nn.Dropout(0.25), last]
    elif isinstance(architecture, FineTuned):
        backbone = architecture.backbone.module()
        backbone.to(memory_format=torch.channels_last)
        parts = [backbone, nn.Dropout(0.25), nn.Linear(backbone.width, 2)]
    else:
        body = PlexusNet(architecture)
        bend = nn.GELU() if architecture.transformer else nn.SELU()
        parts = [body, nn.Linear(body.channels, body.channels), bend, nn.Linear(body.channels, 2)]
    return nn.Sequential(*parts).to(device())


def check_tiles(architecture: Architecture, arrays: Sequence[NDArray[Any]]) -> None:
    for tiles in filter(len, arrays):
        if isinstance(architecture, Head):
            fits, wanted = tiles.shape[1:] == (architecture.inputs,), f"{architecture.inputs} features"
        else:
            fits, wanted = tiles.shape[3:] == (3,) and tiles.dtype == np.uint8, "rows × columns × 3 bytes"
        if not fits:
            raise AnalysisError(f"this network takes {wanted} a tile, not {tiles.shape[1:]} of {tiles.dtype}")


def as_inputs(tiles: NDArray[Any]) -> Tensor:
    if tiles.ndim != 4 and not np.isfinite(tiles).all():
        raise AnalysisError("some tiles have features that are not numbers; leave those tiles out")
    return (
        as_batch(tiles)
        if tiles.ndim == 4
        else torch.tensor(np.asarray(tiles), dtype=torch.float32, device=device())
    )


def in_batches(function: Callable[[Tensor], Tensor], tiles: NDArray[Any]) -> Floats:
    """There must be a tile."""
    size = max(1, _VALUES_A_BATCH * (1 if device().type == "cpu" else 32) // tiles[0].size)
    with torch.inference_mode():
        parts = [function(as_inputs(tiles[n : n + size])).cpu() for n in range(0, len(tiles), size)]
    return np.asarray(torch.cat(parts).double().numpy())


@tuned()
def score_tiles(architecture: Architecture, weights: bytes, arrays: Sequence[NDArray[Any]]) -> list[Floats]:
    """Each tile's probability of the positive class."""
    check_tiles(architecture, arrays)
    network = _loaded(architecture, weights)
    return [
        in_batches(lambda x: network(x).softmax(1)[:, 1], tiles) if len(tiles) else np.empty(0)
        for tiles in arrays
    ]


@tuned()
def describe_tiles(architecture: Architecture, weights: bytes, tiles: NDArray[Any]) -> Floats:
    """Each tile's final feature maps, pooled."""
    check_tiles(architecture, [tiles])
    return in_batches(_loaded(architecture, weights)[0], tiles)


@functools.lru_cache(maxsize=8)
def _loaded(architecture: Architecture, weights: bytes) -> nn.Sequential:
    network = build(architecture)
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise AnalysisError("the network's weights are damaged, or are another's; restore them") from error
    return network.eval()
