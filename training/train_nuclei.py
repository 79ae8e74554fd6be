"""Train the nucleus network and save it as ONNX. See docs/nucleus-model.md.

python training/train_nuclei.py DATA/nuclei OUT.onnx
"""

import argparse
import os
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from patches import RAYS, patch
from skimage import draw
from torch import Tensor
from torch.utils import data
from unet import UNet, export, loss

import examples
from examples import UNLABELLED, Example
from qpanalysis.segmentation.stars import directions

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WIDTHS = [16, 32, 64, 96]
BATCH = 8
LEARNING_RATE = 3e-3  # held for a third of the steps, then lowered to nothing
SHARES = {"tnbc": 0.5, "nuinsseg": 0.12, "simulated": 0.03, "brca-m2c": 0.35}
POOL = 500  # recent batches, one of which is shown again after each new one, since patches are slow to make
Sets = dict[str, list[Example]]


@torch.no_grad()
def outline_points(network: UNet, image: Path) -> Example:
    """Model-labelled outlines around the marked points. What it finds elsewhere is left unlabelled."""
    light = examples.read_light(image)
    darkest = np.percentile(light, 0.5, axis=(0, 1))
    scaled = (light - darkest) / (1 - darkest)
    padded = np.pad(scaled, [(0, 512 - side % 512) for side in light.shape[:2]] + [(0, 0)], "symmetric")
    output = network(torch.tensor(padded).float().permute(2, 0, 1)[None].to(DEVICE))[0].cpu().numpy()
    output = output[:, : light.shape[0] // 2 + 1, : light.shape[1] // 2 + 1]
    labels = np.zeros(np.multiply(light.shape[:2], 2), np.int32)

    def outline(row: int, column: int, label: int) -> None:
        x, y = 2 * output[1:, row, column] * directions(RAYS).T
        labels[draw.polygon(y + 4 * row - 0.5, x + 4 * column - 0.5, labels.shape)] = label

    for row, column in 2 * np.argwhere(output[0, ::2, ::2] > 0.4):
        outline(row, column, UNLABELLED)
    points = np.loadtxt(image.parents[1] / "labels" / f"{image.stem}_gt_class_coords.txt", ndmin=2)
    rows, columns = (2 * np.arange(side) for side in output[0].shape)
    for label, (y, x, _) in enumerate(points, 1):
        nearness = np.outer(*(np.exp(-(apart**2) / (2 * 3.5**2)) for apart in (rows - y, columns - x)))
        outline(*np.unravel_index(np.argmax(output[0] * nearness), nearness.shape), label)
    return Example(examples.read_light(image, 2), labels)


class Batches(data.Dataset):
    """Each set by its share, and within it the images with many nuclei more often."""

    def __init__(self, sets: Sets):
        weights = {name: np.array([example.weight for example in sets[name]]) for name in sets}
        chances = np.concatenate([SHARES[name] * weights[name] / weights[name].sum() for name in sets])
        self.examples = [example for name in sets for example in sets[name]]
        self.chances = chances / chances.sum()

    def __getitem__(self, seed: int) -> list[Tensor]:
        random = np.random.default_rng(seed)
        chosen = random.choice(len(self.examples), BATCH, p=self.chances)
        patches = [patch(self.examples[n], random) for n in chosen]
        return [torch.from_numpy(np.stack(part)).half() for part in zip(*patches, strict=True)]


def batches(sets: Sets, steps: int) -> Iterator[list[Tensor]]:
    source, random, pool = Batches(sets), np.random.default_rng(steps), []
    seeds = random.integers(2**62, size=-(-steps // 2)).tolist()
    workers = (os.cpu_count() or 1) - 1 if DEVICE.type == "cuda" else 0
    for batch in data.DataLoader(source, None, sampler=seeds, num_workers=workers):
        pool = [*pool[1 - POOL :], [part.to(DEVICE) for part in batch]]
        yield pool[-1]
        yield pool[random.integers(len(pool))]


def fit(network: UNet, sets: Sets, steps: int) -> None:
    network.train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    start = time.monotonic()
    for step, batch in enumerate(batches(sets, steps)):
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(step / 200, 1, 1.5 * (1 - step / steps))
        images, *targets = (part.float() for part in batch)
        error = loss(*network.guess(images), *targets)
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        if step % 200 == 0:
            print(f"step {step} of {steps}: loss {error:.4f}, {time.monotonic() - start:.0f} s", flush=True)
    network.eval()


def train(folder: Path, left_out: list[str], steps: int) -> UNet:
    """On the outlined sets, and then also on the network's own outlines of BRCA-M2C."""
    torch.manual_seed(0)
    sets = {
        "tnbc": examples.tnbc(folder / "tnbc", left_out),
        "nuinsseg": examples.nuinsseg(folder / "nuinsseg"),
        "simulated": examples.simulated(),
    }
    network = UNet(WIDTHS).to(DEVICE)
    fit(network, sets, steps // 3)
    images = sorted(folder.glob("brca-m2c/images/*.png"))
    sets["brca-m2c"] = [outline_points(network, image) for image in images]
    fit(network, sets, steps - steps // 3)
    return network


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path, help="the folder that holds tnbc, nuinsseg and brca-m2c")
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=["06", "10"], help="TNBC patients")
    parser.add_argument("--steps", type=int, default=15000)
    arguments = parser.parse_args()
    cv2.setNumThreads(0)
    export(train(arguments.nuclei, arguments.leave_out, arguments.steps), arguments.out)
