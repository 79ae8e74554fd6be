"""3 × 3 convolutions with a quarter of the multiplications: Winograd's F(4, 3), after Lavin and Gray (2016).

Each 6 × 6 patch becomes 36 values that need only be multiplied with the filters' 36, and then turned back
into 4 × 4 outputs. Channels lie last, so that every inner loop is over them.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qpanalysis.arrays import Floats, compiled

_FILTER = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_PATCHES_AT_ONCE = 256  # so that their values stay in the processor's cache
_FEWEST_CHANNELS, _FEWEST_PATCHES = 32, 16  # below these, the plain convolution is as quick
_2, _4, _5, _8 = np.array([2, 4, 5, 8], np.float32)


class Winograd(nn.Module):
    """Stands in for a frozen convolution on the CPU."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.plain = plain
        both_ways = torch.tensor(np.kron(_FILTER, _FILTER), dtype=torch.float32)
        filters = plain.weight.detach().permute(2, 3, 1, 0).reshape(9, -1)
        self.filters = (both_ways @ filters).view(36, plain.in_channels, plain.out_channels)
        self.bias = torch.zeros(plain.out_channels) if plain.bias is None else plain.bias.detach()

    @staticmethod
    def suits(layer: Any) -> bool:
        return (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        )

    def forward(self, x: Tensor) -> Tensor:
        count, channels, rows, columns = x.shape
        patches = count * -(-rows // 4) * -(-columns // 4)
        if patches < _FEWEST_PATCHES:
            plain: Tensor = self.plain(x)
            return plain
        image = x.permute(0, 2, 3, 1).contiguous().numpy()
        result = torch.empty(count, rows, columns, len(self.bias))
        for first in range(0, patches, _PATCHES_AT_ONCE):
            # The spare row keeps the 36 planes off the same lines of the cache.
            values = torch.empty(36, min(_PATCHES_AT_ONCE, patches - first) + 1, channels)
            _into_patches(image, first, values.numpy())
            _out_of_patches(torch.bmm(values, self.filters).numpy(), self.bias.numpy(), first, result.numpy())
        return result.permute(0, 3, 1, 2)


@compiled
def _corner(patch: int, rows: int, columns: int) -> tuple[int, int, int]:
    down, across = (rows + 3) // 4, (columns + 3) // 4
    return patch // (down * across), patch // across % down * 4, patch % across * 4


@compiled
def _spread(six: Floats, into: Floats) -> None:
    for n in range(six.shape[1]):
        a, b, c, d, e, f = six[0, n], six[1, n], six[2, n], six[3, n], six[4, n], six[5, n]
        into[0, n], into[5, n] = _4 * a - _5 * c + e, _4 * b - _5 * d + f
        into[1, n], into[2, n] = (e - _4 * c) + (d - _4 * b), (e - _4 * c) - (d - _4 * b)
        into[3, n], into[4, n] = (e - c) + _2 * (d - b), (e - c) - _2 * (d - b)


@compiled
def _gathered(six: Floats, into: Floats) -> None:
    for n in range(six.shape[1]):
        a, b, c, d, e, f = six[0, n], six[1, n], six[2, n], six[3, n], six[4, n], six[5, n]
        into[0, n], into[2, n] = a + (b + c) + (d + e), (b + c) + _4 * (d + e)
        into[1, n], into[3, n] = (b - c) + _2 * (d - e), (b - c) + _8 * (d - e) + f


@compiled
def _into_patches(image: Floats, first: int, values: Floats) -> None:
    _, rows, columns, channels = image.shape
    patch, half = np.empty((6, 6 * channels), np.float32), np.empty((6, 6 * channels), np.float32)
    whole = np.empty((6, channels), np.float32)
    cells, halves = patch.reshape(6, 6, channels), half.reshape(6, 6, channels)
    values[:, -1] = 0
    for number in range(values.shape[1] - 1):
        tile, top, left = _corner(first + number, rows, columns)
        for i in range(6):
            for j in range(6):
                y, x = top + i - 1, left + j - 1
                if 0 <= y < rows and 0 <= x < columns:
                    for c in range(channels):
                        cells[i, j, c] = image[tile, y, x, c]
                else:
                    cells[i, j] = 0
        _spread(patch, half)
        for i in range(6):
            _spread(halves[i], whole)
            for j in range(6):
                for c in range(channels):
                    values[6 * i + j, number, c] = whole[j, c]


@compiled
def _out_of_patches(products: Floats, bias: Floats, first: int, result: Floats) -> None:
    _, rows, columns, channels = result.shape
    patch, half = np.empty((6, 6 * channels), np.float32), np.empty((4, 6 * channels), np.float32)
    whole = np.empty((4, channels), np.float32)
    cells, halves = patch.reshape(36, channels), half.reshape(4, 6, channels)
    for number in range(products.shape[1] - 1):
        tile, top, left = _corner(first + number, rows, columns)
        for cell in range(36):
            for c in range(channels):
                cells[cell, c] = products[cell, number, c]
        _gathered(patch, half)
        for i in range(min(4, rows - top)):
            _gathered(halves[i], whole)
            for j in range(min(4, columns - left)):
                for c in range(channels):
                    result[tile, top + i, left + j, c] = whole[j, c] + bias[c]
