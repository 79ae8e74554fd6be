"""PlexusNet's four kinds of block. Each is made from its input channels and its filters."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

_SMALL_MAP_PX = 14

Start = Callable[[Tensor | None], Tensor]  # from any junction to a first block's output
_Made = tuple[nn.Module, int]  # with its output channels


def normalised(channels: int) -> list[nn.Module]:
    """Batch normalisation without a scale, then ReLU."""
    norm = nn.BatchNorm2d(channels)
    norm.weight.requires_grad_(False)
    return [norm, nn.ReLU(inplace=True)]


def fed(block: nn.Module, x: Tensor, joined: Tensor | None) -> Tensor:
    """A block's output, with any junction concatenated onto its input."""
    output: Tensor = block(x if joined is None else torch.cat([x, joined], 1))
    return output


def reading(stem: Tensor, blocks: Sequence[Any]) -> list[Start]:
    """`fed` for each block that reads the stem, whose maps are by far the largest.

    Where all begin with a 1 × 1 convolution, one product serves them all, and the stem is read once.
    """
    if not all(isinstance(block[0], _Pointwise) for block in blocks):
        planes = stem.contiguous()
        return [partial(fed, block, planes) for block in blocks]
    width = stem.shape[1]
    weights = torch.cat([block[0].weight.flatten(1)[:, :width] for block in blocks])
    mixed = nn.functional.linear(stem.permute(0, 2, 3, 1), weights, torch.cat([b[0].bias for b in blocks]))

    def finish(block: Any, x: Tensor, joined: Tensor | None) -> Tensor:
        x = x.contiguous()
        if joined is not None:
            x = x + _mixed(joined, block[0].weight[:, width:])
        output: Tensor = block[1:](x)
        return output

    parts = mixed.permute(0, 3, 1, 2).chunk(len(blocks), 1)
    return [partial(finish, block, part) for block, part in zip(blocks, parts, strict=True)]


def _mixed(x: Tensor, weights: Tensor) -> Tensor:
    return torch.bmm(weights.flatten(1).expand(len(x), -1, -1), x.flatten(2)).view(len(x), -1, *x.shape[2:])


def _conv(
    inputs: int, outputs: int, rows: int = 1, columns: int | None = None, dilation: int = 1
) -> nn.Module:
    if (size := (rows, columns or rows)) == (1, 1):
        return _Pointwise(inputs, outputs, 1)
    return nn.Conv2d(
        inputs, outputs, size, padding=(size[0] // 2 * dilation, size[1] // 2 * dilation), dilation=dilation
    )


class _Pointwise(nn.Conv2d):
    """With so few channels, a product of matrices is quicker than a convolution."""

    def forward(self, x: Tensor) -> Tensor:
        assert self.bias is not None
        return _mixed(x, self.weight) + self.bias[:, None, None]


class _Beside(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], 1)


class _Added(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        total: Tensor = self[0](x) + self[1](x)
        return total


class _Gated(nn.ModuleList):
    def forward(self, x: Tensor) -> Tensor:
        gate = self[1](x).softmax(1)
        gated: Tensor = self[0](x) * gate / gate.amax(1, keepdim=True)
        return gated


class _BySize(nn.ModuleList):
    """The first for large feature maps, and the second for small."""

    def forward(self, x: Tensor) -> Tensor:
        chosen: Tensor = self[int(x.shape[-1] < _SMALL_MAP_PX)](x)
        return chosen


class _SlidingMean(nn.Module):
    """Over 2 × 2, keeping the size. It commutes with a 1 × 1 convolution, and is cheaper after one."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(x, 2, 1, 1, count_include_pad=False)[..., 1:, 1:]


class _ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2).contiguous()


def _compressed(channels: int, *body: nn.Module) -> _Made:
    half = round(channels / 2)
    return nn.Sequential(*body, *normalised(channels), _conv(channels, half), *normalised(half)), half


def _vgg(inputs: int, f: int) -> _Made:
    return _compressed(round(1.5 * f), _conv(inputs, f), _conv(f, round(1.5 * f), 3))


def _inception(inputs: int, f: int) -> _Made:
    def fork(channels: int) -> nn.Module:
        return _Beside([_conv(channels, f, 1, 3), _conv(channels, f, 3, 1)])

    wide, wider = round(1.5 * f), round(1.75 * f)
    branches = [
        _conv(inputs, f),
        nn.Sequential(_conv(inputs, wide), fork(wide)),
        nn.Sequential(_conv(inputs, wide), _conv(wide, wider, 1, 3), _conv(wider, 2 * f, 3, 1), fork(2 * f)),
        nn.Sequential(_conv(inputs, f), _SlidingMean()),
    ]
    return _compressed(6 * f, _Beside(branches))


def _resnet(inputs: int, f: int) -> _Made:
    def layer(before: int, after: int, size: int = 1) -> nn.Module:
        return nn.Sequential(_conv(before, after, size), nn.BatchNorm2d(after))

    units: list[nn.Module] = []
    for middle in (round(1.5 * f), f, f, round(1.5 * f)):
        before = f if units else inputs
        steps = layer(before, f), nn.LeakyReLU(), layer(f, middle, 3), nn.LeakyReLU(), layer(middle, f)
        units += [
            _Added([nn.Sequential(*steps), nn.Identity() if units else layer(inputs, f)]),
            nn.LeakyReLU(),
        ]
    return nn.Sequential(*units), f


def _attention(inputs: int, f: int) -> _Made:
    """Both forms give `f` channels, so that a network's shape does not depend on the size of its tiles."""
    wide = round(1.5 * f)
    dilated = _Beside([_conv(inputs, f, 3, dilation=dilation) for dilation in (3, 2)])
    gated = _Gated([_conv(inputs, wide, 3), _conv(inputs, wide, 3)])
    forms = [
        nn.Sequential(_Added([body, _conv(inputs, channels)]), _conv(channels, f, 3))
        for body, channels in ((dilated, 2 * f), (gated, wide))
    ]
    return nn.Sequential(_ChannelNorm(inputs), _BySize(forms), nn.LeakyReLU()), f


BLOCKS: dict[str, Callable[[int, int], _Made]] = {
    "vgg": _vgg,
    "inception": _inception,
    "resnet": _resnet,
    "attention": _attention,
}
