"""PlexusNet (Eminaga et al. 2023): narrow parallel pathways, joined at a few junctions."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from qpanalysis.errors import AnalysisError
from qpanalysis.networks.plexus_blocks import BLOCKS, Start, fed, normalised, reading
from qpanalysis.networks.settings import Plexus

_STEM = 32
_DROPOUT = 0.1


class PlexusNet(nn.Module):
    """From pixels to the pooled final feature maps, of `channels` values."""

    def __init__(self, plan: Plexus) -> None:
        super().__init__()
        self.plan, self.junctions = plan, _draw_junctions(plan)
        # The paper's two scalars times 90. Learning the angles themselves keeps their steps small.
        self.angles = nn.Parameter(torch.zeros(2))
        self.stem = nn.Sequential(nn.Conv2d(3, _STEM, 5, 2, 2, bias=False), *normalised(_STEM))
        # Channels lie last in the stem, and in planes in the narrow pathways: each is much quicker so.
        self.stem.to(memory_format=torch.channels_last)
        self.mixes = nn.Parameter(torch.full((len(self.junctions), 2), 0.5))
        self.first, widths = self._pathway(plan.depth, lambda _: 0)
        self.scouts, self.rebuilt, self.channels = (
            nn.ModuleList(),
            nn.ModuleList(),
            widths[-1] * plan.pathways,
        )
        for side in range(plan.pathways - 1):
            levels = [level for own, level in self.junctions if own == side]
            # Beyond its last junction, the first build of a side pathway would reach no output.
            self.scouts.append(self._pathway(max(levels, default=-1) + 1, lambda _: 0)[0])
            self.rebuilt.append(self._pathway(plan.depth, lambda n, at=levels: widths[n] * at.count(n))[0])  # type: ignore[misc]
        self.transformer = _Transformer(self.channels) if plan.transformer else nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        if min(pixels.shape[2:]) < 2**self.plan.depth:
            raise AnalysisError(
                f"a depth of {self.plan.depth} needs tiles of {2**self.plan.depth} px or more"
            )
        pathways: list[Any] = [self.first, *self.scouts, *self.rebuilt]
        built = [pathway for pathway in pathways if len(pathway)]
        starts = reading(self._stem(pixels), [pathway[0] for pathway in built])
        start = dict(zip(built, starts, strict=True))
        first = _through(self.first, start, {})
        outputs = [first[-1]]
        for side, (scout, rebuilt) in enumerate(zip(self.scouts, self.rebuilt, strict=True)):
            scouted = _through(scout, start, {})
            joined = {
                level: mix[0] * first[level] + mix[1] * scouted[level]
                for mix, (own, level) in zip(self.mixes, self.junctions, strict=True)
                if own == side
            }
            outputs.append(_through(rebuilt, start, joined)[-1])
        positions: Tensor = self.transformer(torch.cat(outputs, 1).flatten(2).transpose(1, 2))
        return positions.mean(1) if self.plan.pooling == "average" else positions.amax(1)

    def _stem(self, pixels: Tensor) -> Tensor:
        """The contrast curve, then the stem.

        Rescaling leaves the curve one free angle. Carrying its derivative forwards through the convolution
        gives the same gradient as carrying the loss back to every pixel, and is quicker.
        """
        turn = torch.atan2(self.angles[1].sin(), self.angles[0].cos())
        contrast, change = _contrast(pixels, turn.detach(), with_change=torch.is_grad_enabled())
        maps = self.stem[0](contrast)
        if change is not None:
            maps.addcmul_(self.stem[0](change).detach(), turn - turn.detach())
        result: Tensor = self.stem[1:](maps)
        return result

    def _pathway(self, depth: int, joining: Callable[[int], int]) -> tuple[nn.ModuleList, list[int]]:
        """Its blocks, and the channels that each gives."""
        blocks, widths = nn.ModuleList(), [_STEM]
        for level in range(depth):
            block, channels = BLOCKS[self.plan.block](
                widths[-1] + joining(level), self.plan.width * (level + 1) + 2
            )
            blocks.append(block)
            widths.append(channels)
        return blocks, widths[1:]


class _Transformer(nn.Module):
    """PyTorch's own block holds a weight for every pair of positions: gigabytes, for a shallow network."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.heads = next(count for count in (4, 3, 2, 1) if channels % count == 0)
        self.split = nn.Linear(channels, 3 * channels)
        self.merge = nn.Sequential(nn.Linear(channels, channels), nn.Dropout(_DROPOUT))
        self.feed = nn.Sequential(
            nn.Linear(channels, channels), nn.ReLU(), nn.Linear(channels, channels), nn.Dropout(_DROPOUT)
        )
        self.norms = nn.ModuleList([nn.LayerNorm(channels), nn.LayerNorm(channels)])

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.split(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        # A GPU's attention spares memory only for multiples of eight channels.
        width = query.shape[-1]
        query, key, value = (nn.functional.pad(part, (0, -width % 8)) for part in (query, key, value))
        attended = nn.functional.scaled_dot_product_attention(query, key, value, scale=width**-0.5)
        x = self.norms[0](x + self.merge(attended[..., :width].transpose(1, 2).flatten(2)))
        result: Tensor = self.norms[1](x + self.feed(x))
        return result


def _contrast(x: Tensor, turn: Tensor, *, with_change: bool) -> tuple[Tensor, Tensor | None]:
    """−exp(−2x²)·(cos + x·sin) of the turn, rescaled to ±1 in each tile; and its derivative by the turn."""
    flat, cos, sin = x.permute(0, 2, 3, 1).flatten(1), turn.cos(), turn.sin()
    bell = flat.square().mul_(-2).exp_()
    curve = (flat * -sin).sub_(cos).mul_(bell)
    lowest, highest = curve.argmin(1, keepdim=True), curve.argmax(1, keepdim=True)
    gain = 2 / (curve.gather(1, highest) - curve.gather(1, lowest) + 1e-6)

    def rescaled(values: Tensor) -> Tensor:
        return values.sub_(values.gather(1, lowest)).mul_(gain)

    def as_pixels(values: Tensor) -> Tensor:
        return values.view(len(x), *x.shape[2:], 3).permute(0, 3, 1, 2)

    curve, change = rescaled(curve), None
    if with_change:
        change = rescaled((flat * -cos).add_(sin).mul_(bell))
        change = as_pixels(change.addcmul_(curve, change.gather(1, highest) / -2))
    return as_pixels(curve.sub_(1)), change


def _draw_junctions(plan: Plexus) -> list[tuple[int, int]]:
    """Distinct pairs of a side pathway and a level. Python promises that `random()` never changes."""
    pairs, draw = (
        [(s, n) for s in range(plan.pathways - 1) for n in range(plan.depth)],
        random.Random(plan.seed),
    )
    return [pairs.pop(int(draw.random() * len(pairs))) for _ in range(min(plan.junctions, len(pairs)))]


def _through(pathway: nn.Module, start: dict[nn.Module, Start], joined: dict[int, Tensor]) -> list[Tensor]:
    outputs: list[Tensor] = []
    for level, block in enumerate(pathway.children()):
        step = partial(fed, block, nn.functional.avg_pool2d(outputs[-1], 2)) if level else start[pathway]
        outputs.append(step(joined.get(level)))
    return outputs
