"""Train the nucleus network and save it as ONNX. See docs/nucleus-model.md.

python training/train_nuclei.py DATA/nuclei OUT.onnx
"""

import argparse
import time
from pathlib import Path

import cv2
import examples
import numpy as np
import torch
from examples import RAYS, UNLABELLED, Example
from torch import nn
from torch.nn import functional

BATCH = 12
LEARNING_RATE = 4e-3  # held for half of the steps, then lowered to nothing
RAY_UNIT_PX = 6.0
POINTS_JOIN_AT = (2000, 5000, 10000)  # the steps at which the network outlines the point labels
SHARES = {"tnbc": 0.6, "nuinsseg": 0.12, "simulated": 0.03, "brca-m2c": 0.25}


def layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Network(nn.Module):
    """A U-Net that ends on a grid of 2, built only of layers that OpenCV runs at any image size."""

    def __init__(self):
        super().__init__()
        self.down = nn.ModuleList(
            [
                nn.Sequential(layer(3, 16, 5, 2), layer(16, 16)),
                nn.Sequential(layer(16, 32, 3, 2), layer(32, 32), layer(32, 32)),
                nn.Sequential(layer(32, 64, 3, 2), layer(64, 64)),
                nn.Sequential(layer(64, 64, 3, 2), layer(64, 64), layer(64, 32, 1)),
            ]
        )
        self.up = nn.ModuleList(
            [
                nn.Sequential(layer(96, 64), layer(64, 32, 1)),
                nn.Sequential(layer(64, 32), layer(32, 32)),
                nn.Sequential(layer(48, 32, 1), layer(32, 32)),
            ]
        )
        self.probability, self.rays = nn.Conv2d(32, 1, 1), nn.Conv2d(32, RAYS, 1)
        nn.init.constant_(self.probability.bias, -2.5)
        nn.init.constant_(self.rays.bias, 1)

    def features(self, image):
        skips = []
        for block in self.down:
            skips.append(image := block(image))
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            image = block(torch.cat([functional.interpolate(image, scale_factor=2.0), skip], 1))
        return image

    def forward(self, image):
        """The layout of QuPath's StarDist extension: probability, then rays in input pixels."""
        features = self.features(image)
        rays = functional.conv2d(features, self.rays.weight * RAY_UNIT_PX, self.rays.bias * RAY_UNIT_PX)
        return torch.cat([self.probability(features).sigmoid(), rays.relu()], 1)

    def loss(self, image, probability, rays, known):
        with torch.autocast("cpu", torch.bfloat16):
            features = self.features(image.permute(0, 3, 1, 2))
        features = features.permute(0, 2, 3, 1).float()
        logit = functional.linear(features, self.probability.weight.flatten(1), self.probability.bias)[..., 0]
        central = probability > 0.3
        guess = (
            functional.linear(features[central], self.rays.weight.flatten(1), self.rays.bias) * RAY_UNIT_PX
        )
        truth = rays[central]
        size = truth.mean(1) + 1
        # Errors count in proportion to the nucleus, and small nuclei nearly as much as large ones.
        weight = probability[central] ** 2 / size
        overlap = torch.minimum(guess.relu(), truth).square().sum(1) / torch.maximum(
            guess, truth
        ).square().sum(1)
        error = (guess - truth).abs().mean(1) / size + 1 - overlap
        shape = (error * weight).sum() / (weight.sum() + 1e-6)
        return functional.binary_cross_entropy_with_logits(logit, probability, known) + 0.25 * shape


@torch.no_grad()
def outline_points(network: Network, folder: Path) -> list[Example]:
    """Model-labelled outlines around the marked points. What it finds elsewhere is left unlabelled."""
    network.eval()
    angles = 2 * np.pi * np.arange(RAYS) / RAYS
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    outlined = []
    for path in sorted(folder.glob("images/*.png")):
        light = examples.read_light(path)
        darkest = np.percentile(light, 0.2, axis=(0, 1))
        padded = np.pad(
            (light - darkest) / (1 - darkest), [(0, -n % 16) for n in light.shape[:2]] + [(0, 0)], "reflect"
        )
        output = network(torch.tensor(padded, dtype=torch.float32).permute(2, 0, 1)[None])[0].numpy()
        labels = np.zeros(np.multiply(light.shape[:2], 2), np.int32)

        def draw(row, column, label, output=output, labels=labels):
            corners = 2 * output[1:, row, column, None] * directions + [4 * column - 0.5, 4 * row - 0.5]
            inward = 0.5 * directions  # OpenCV fills the boundary too
            cv2.fillPoly(labels, [np.round((corners - inward) * 16).astype(np.int32)], label, shift=4)

        for row, column in np.argwhere(output[0] > 0.55):
            draw(row, column, UNLABELLED)
        points = np.loadtxt(folder / "labels" / f"{path.stem}_gt_class_coords.txt", ndmin=2)[:, :2]
        rows, columns = np.indices(output[0].shape)
        for label, (y, x) in enumerate(points, 1):
            nearness = np.exp(-((2 * rows - y) ** 2 + (2 * columns - x) ** 2) / (2 * 3.5**2))
            draw(*np.unravel_index(np.argmax(output[0] * nearness), rows.shape), label)
        outlined.append(Example(examples.read_light(path, 2), labels))
    network.train()
    return outlined


def draw_batch(sets: dict[str, list[Example]], random: np.random.Generator) -> list[Example]:
    """Each set by its share, and within it the images with many nuclei more often."""
    weights = {name: np.array([example.weight for example in sets[name]]) for name in sets}
    chances = np.concatenate([SHARES[name] * weights[name] / weights[name].sum() for name in sets])
    pool = [example for name in sets for example in sets[name]]
    return [pool[index] for index in random.choice(len(pool), BATCH, p=chances / chances.sum())]


def train(folder: Path, left_out: list[str], steps: int) -> Network:
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    sets = {
        "tnbc": examples.tnbc(folder / "tnbc", left_out),
        "nuinsseg": examples.nuinsseg(folder / "nuinsseg"),
        "simulated": examples.simulated(),
    }
    network = Network().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    losses = []
    for step in range(steps):
        if step in POINTS_JOIN_AT:
            sets["brca-m2c"] = outline_points(network, folder / "brca-m2c")
        patches = [examples.patch(example, random) for example in draw_batch(sets, random)]
        loss = network.loss(*(torch.from_numpy(np.stack(part)) for part in zip(*patches, strict=True)))
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 200, 1, 2 * (1 - step / steps))
        optimiser.step()
        losses.append(loss.item())
        if step % 200 == 0:
            print(f"step {step}: loss {np.mean(losses[-200:]):.4f}, {time.process_time():.0f} s", flush=True)
    return network.eval()


def export(network: Network, path: Path) -> None:
    sizes = {name: {2: f"{name}_rows", 3: f"{name}_columns"} for name in ("image", "stars")}
    torch.onnx.export(
        network.to(memory_format=torch.contiguous_format),
        (torch.zeros(1, 3, 256, 256),),
        path,
        input_names=["image"],
        output_names=["stars"],
        dynamic_axes=sizes,
        opset_version=11,
        dynamo=False,
        external_data=False,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path, help="the folder that holds tnbc, nuinsseg and brca-m2c")
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=["06", "10"], help="TNBC patients")
    parser.add_argument("--steps", type=int, default=20000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    export(train(arguments.nuclei, arguments.leave_out, arguments.steps), arguments.out)
