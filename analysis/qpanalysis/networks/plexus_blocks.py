"""PlexusNet's four kinds of block. Each is made from its input channels and its filters."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_SMALL_MAP_PX = 14

_Made = tuple[nn.Module, int]  # with its output channels


def normalised(channels: int) -> list[nn.Module]:
    """Batch normalisation without a scale, then ReLU."""
    norm = nn.BatchNorm2d(channels)
    norm.weight.requires_grad_(False)
    return [norm, nn.ReLU(inplace=True)]


def _conv(
    inputs: int, outputs: int, rows: int = 1, columns: int | None = None, dilation: int = 1
) -> nn.Module:
    size = rows, columns or rows
    return nn.Conv2d(
        inputs, outputs, size, padding=(size[0] // 2 * dilation, size[1] // 2 * dilation), dilation=dilation
    )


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


class _ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def _compressed(body: nn.Module, channels: int) -> _Made:
    half = round(channels / 2)
    return nn.Sequential(body, *normalised(channels), _conv(channels, half), *normalised(half)), half


def _vgg(inputs: int, f: int) -> _Made:
    return _compressed(nn.Sequential(_conv(inputs, f), _conv(f, round(1.5 * f), 3)), round(1.5 * f))


def _inception(inputs: int, f: int) -> _Made:
    def fork(channels: int) -> nn.Module:
        return _Beside([_conv(channels, f, 1, 3), _conv(channels, f, 3, 1)])

    wide, wider = round(1.5 * f), round(1.75 * f)
    branches = [
        _conv(inputs, f),
        nn.Sequential(_conv(inputs, wide), fork(wide)),
        nn.Sequential(_conv(inputs, wide), _conv(wide, wider, 1, 3), _conv(wider, 2 * f, 3, 1), fork(2 * f)),
        nn.Sequential(nn.ReplicationPad2d((0, 1, 0, 1)), nn.AvgPool2d(2, 1), _conv(inputs, f)),
    ]
    return _compressed(_Beside(branches), 6 * f)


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
