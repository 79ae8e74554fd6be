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
from qpanalysis.networks.plexus import PlexusNet
from qpanalysis.networks.settings import Architecture, FineTuned, Head

_VALUES_A_BATCH = 2**20


class Standardise(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.spread = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(width))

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
        parts = [architecture.backbone.module(), nn.Dropout(0.25), nn.Linear(architecture.backbone.width, 2)]
    else:
        body = PlexusNet(architecture)
        bend = nn.GELU() if architecture.transformer else nn.SELU()
        parts = [body, nn.Linear(body.channels, body.channels), bend, nn.Linear(body.channels, 2)]
    network: nn.Sequential = nn.Sequential(*parts).to(device(), memory_format=torch.channels_last)  # type: ignore[call-overload]
    return network


def as_inputs(tiles: NDArray[Any]) -> Tensor:
    return (
        as_batch(tiles)
        if tiles.ndim == 4
        else torch.tensor(np.asarray(tiles), dtype=torch.float32, device=device())
    )


def in_batches(function: Callable[[Tensor], Tensor], tiles: NDArray[Any]) -> Floats:
    """There must be a tile."""
    size = max(1, _VALUES_A_BATCH // tiles[0].size)
    with torch.inference_mode():
        parts = [function(as_inputs(tiles[n : n + size])).cpu() for n in range(0, len(tiles), size)]
    return np.asarray(torch.cat(parts).double().numpy())


def score_tiles(architecture: Architecture, weights: bytes, arrays: Sequence[NDArray[Any]]) -> list[Floats]:
    """Each tile's probability of the positive class."""
    network = _loaded(architecture, weights)
    return [
        in_batches(lambda x: network(x).softmax(1)[:, 1], tiles) if len(tiles) else np.empty(0)
        for tiles in arrays
    ]


def describe_tiles(architecture: Architecture, weights: bytes, tiles: NDArray[Any]) -> Floats:
    """Each tile's final feature maps, pooled."""
    return in_batches(_loaded(architecture, weights)[0], tiles)


@functools.lru_cache(maxsize=8)
def _loaded(architecture: Architecture, weights: bytes) -> nn.Sequential:
    network = build(architecture)
    try:
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, safetensors.SafetensorError) as error:
        raise AnalysisError("the network's weights are damaged, or are another's; restore them") from error
    return network.eval()
