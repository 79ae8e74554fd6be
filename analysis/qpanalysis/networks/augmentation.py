"""Random flips, turns, crops, warps and colours, for a whole batch at once."""

import math

import torch
from torch import Tensor, nn

_MOST_ZOOM, _WARP, _COLOUR = 1.2, 0.05, 0.08


def augmented(pixels: Tensor) -> Tensor:
    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(len(pixels), *shape, device=pixels.device) - 1

    angle, flip, seen = math.pi * uniform(), uniform().sign(), _MOST_ZOOM ** -uniform(1, 1).abs()
    turn = torch.stack([flip * angle.cos(), -angle.sin(), flip * angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    matrices = torch.cat([seen * turn + _WARP * uniform(2, 2), (1 - seen) * uniform(2, 1)], 2)
    grid = nn.functional.affine_grid(matrices, list(pixels.shape), align_corners=False)
    # The nearest pixel, since interpolating would show the network softer tiles than it will be tested on.
    moved = nn.functional.grid_sample(pixels, grid, "nearest", "reflection", align_corners=False)
    coloured = moved.mul_(1 + _COLOUR * uniform(3, 1, 1)).add_(_COLOUR * uniform(1, 1, 1))
    return coloured.clamp_(0, 1).contiguous(memory_format=torch.channels_last)
