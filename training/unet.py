"""The nucleus network, its loss, and its export to ONNX."""

import copy
from pathlib import Path

import torch
from patches import RAYS
from torch import Tensor, nn
from torch.nn import functional

_RAY_UNIT_PX = 6.0
_CAUTION = 0.4  # taken off the saved logit, so that the usual threshold of 0.5 counts without bias


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Ends on a grid of 2, and is built only of layers that OpenCV runs at any image size.

    `widths` are the channels on grids of 2, 4, 8 and 16. The finest grid costs most, so it does least.
    """

    def __init__(self, widths: list[int]):
        super().__init__()
        a, b, c, d = widths
        self.down = nn.ModuleList(
            [
                _layer(3, a, 5, 2),
                nn.Sequential(_layer(a, b, 3, 2), _layer(b, b)),
                nn.Sequential(_layer(b, c, 3, 2), _layer(c, c)),
                nn.Sequential(_layer(c, d, 3, 2), _layer(d, d), _layer(d, b, 1)),
            ]
        )
        self.up = nn.ModuleList(
            [
                nn.Sequential(_layer(b + c, c, 1), _layer(c, c), _layer(c, b, 1)),
                nn.Sequential(_layer(b + b, b, 1), _layer(b, b), _layer(b, b), _layer(b, a, 1)),
                nn.Sequential(_layer(a + a, a, 1), _layer(a, a)),
            ]
        )
        self.probability, self.rays = nn.Conv2d(a, 1, 1), nn.Conv2d(a, RAYS, 1)
        nn.init.constant_(self.probability.bias, -2.5)
        nn.init.constant_(self.rays.bias, 1)
        self.to(memory_format=torch.channels_last)

    def features(self, image: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(image := block(image))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            image = block(torch.cat([functional.interpolate(image, scale_factor=2.0), skip], 1))
        return image

    def forward(self, image: Tensor) -> Tensor:
        """The layout of QuPath's StarDist extension: probability, then rays in input pixels."""
        features = self.features(image)
        rays = functional.conv2d(features, self.rays.weight * _RAY_UNIT_PX, self.rays.bias * _RAY_UNIT_PX)
        return torch.cat([self.probability(features).sigmoid(), rays.relu()], 1)

    def guess(self, patches: Tensor) -> tuple[Tensor, Tensor]:
        """The probability's logit and the rays, laid out as `patches.patch` gives them."""
        features = self.features(patches.permute(0, 3, 1, 2))
        return self.probability(features)[:, 0], _RAY_UNIT_PX * self.rays(features).permute(0, 2, 3, 1)


def loss(logit: Tensor, guess: Tensor, probability: Tensor, rays: Tensor, known: Tensor) -> Tensor:
    size = rays.mean(-1) + 1
    # Errors count in proportion to the nucleus, and small nuclei nearly as much as large ones.
    weight = (probability > 0.2) * probability**2 / size
    shared, joint = (pick(guess.relu(), rays).square().sum(-1) for pick in (torch.minimum, torch.maximum))
    error = (guess - rays).abs().mean(-1) / size + 1 - shared / (joint + 1e-3)
    shape = (error * weight).sum() / (weight.sum() + 1e-6)
    return functional.binary_cross_entropy_with_logits(logit, probability, known) + 0.25 * shape


def export(network: UNet, path: Path) -> None:
    saved = copy.deepcopy(network).to("cpu", memory_format=torch.contiguous_format).eval()
    saved.probability.bias.data -= _CAUTION
    torch.onnx.export(
        saved,
        (torch.zeros(1, 3, 256, 256),),
        path,
        input_names=["image"],
        output_names=["stars"],
        dynamic_axes={name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in ("image", "stars")},
        opset_version=11,
        dynamo=False,
        external_data=False,
    )
