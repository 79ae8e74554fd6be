"""PlexusNet (Eminaga et al. 2023): narrow parallel pathways, joined at a few junctions."""

import random
from collections.abc import Callable

import torch
from torch import Tensor, nn

from qpanalysis.errors import AnalysisError
from qpanalysis.networks.plexus_blocks import BLOCKS, normalised
from qpanalysis.networks.settings import Plexus

_STEM = 32


class PlexusNet(nn.Module):
    """From pixels to the pooled final feature maps, of `channels` values."""

    def __init__(self, plan: Plexus) -> None:
        super().__init__()
        self.plan, self.junctions = plan, _draw_junctions(plan)
        # The paper's two scalars times 90. Learning the angles themselves keeps their steps small.
        self.angles = nn.Parameter(torch.zeros(2))
        self.stem = nn.Sequential(nn.Conv2d(3, _STEM, 5, 2, 2, bias=False), *normalised(_STEM))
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
        heads = next(count for count in (4, 3, 2, 1) if self.channels % count == 0)
        self.transformer = (
            nn.TransformerEncoderLayer(self.channels, heads, self.channels, 0.1, batch_first=True)
            if plan.transformer
            else nn.Identity()
        )

    def forward(self, pixels: Tensor) -> Tensor:
        if min(pixels.shape[2:]) < 2**self.plan.depth:
            raise AnalysisError(
                f"a depth of {self.plan.depth} needs tiles of {2**self.plan.depth} px or more"
            )
        stem = self.stem(self._contrast(pixels))
        first = _through(self.first, stem, {})
        outputs = [first[-1]]
        for side, (scout, rebuilt) in enumerate(zip(self.scouts, self.rebuilt, strict=True)):
            scouted = _through(scout, stem, {})
            joined = {
                level: mix[0] * first[level] + mix[1] * scouted[level]
                for mix, (own, level) in zip(self.mixes, self.junctions, strict=True)
                if own == side
            }
            outputs.append(_through(rebuilt, stem, joined)[-1])
        positions: Tensor = self.transformer(torch.cat(outputs, 1).flatten(2).transpose(1, 2))
        return positions.mean(1) if self.plan.pooling == "average" else positions.amax(1)

    def _contrast(self, x: Tensor) -> Tensor:
        curved = -2 * torch.exp(-2 * x**2) * (self.angles[0].cos() + x * self.angles[1].sin())
        flat = curved.permute(0, 2, 3, 1).flatten(1)
        low, high = (limit.values.view(-1, 1, 1, 1) for limit in (flat.min(1), flat.max(1)))
        return (curved - low) * (2 / (high - low + 1e-6)) - 1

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


def _draw_junctions(plan: Plexus) -> list[tuple[int, int]]:
    """Distinct pairs of a side pathway and a level. Python promises that `random()` never changes."""
    pairs, draw = (
        [(s, n) for s in range(plan.pathways - 1) for n in range(plan.depth)],
        random.Random(plan.seed),
    )
    return [pairs.pop(int(draw.random() * len(pairs))) for _ in range(min(plan.junctions, len(pairs)))]


def _through(blocks: nn.Module, x: Tensor, joined: dict[int, Tensor]) -> list[Tensor]:
    outputs: list[Tensor] = []
    for level, block in enumerate(blocks.children()):
        x = nn.functional.avg_pool2d(outputs[-1], 2) if level else x
        outputs.append(block(torch.cat([x, joined[level]], 1) if level in joined else x))
    return outputs
