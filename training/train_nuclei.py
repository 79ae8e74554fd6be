"""Train the nucleus network and save it as ONNX. See docs/nucleus-model.md.

python training/train_nuclei.py DATA/nuclei OUT.onnx

A wide network learns first. It outlines the nuclei that have only a point, and then teaches the small one.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import examples
import numpy as np
import torch
from examples import UNLABELLED, Example
from patches import RAYS, patch
from skimage import draw
from torch import Tensor
from torch.utils import data
from unet import UNet, export, loss

from qpanalysis.segmentation.stars import directions

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
BATCH = 32 if DEVICE.type == "cuda" else 8
LEARNING_RATE = 3e-3  # held for a third of the steps, then lowered to nothing
SHARES = {"tnbc": 0.5, "nuinsseg": 0.12, "simulated": 0.03, "brca-m2c": 0.35}
TEACHER_WIDTHS = [64, 128, 160, 160]
TEACHER_SHARE = 0.6  # of the small network's loss; the labels give the rest
POOL = 500  # recent batches that are kept; a GPU learns faster than the processors make patches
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


def batches(sets: Sets, steps: int, uses: int) -> Iterator[list[Tensor]]:
    """One for each step. Each is used about `uses` times, far apart."""
    source, random, pool = Batches(sets), np.random.default_rng(steps), []
    source[0]  # compiles the targets once for all workers
    seeds = random.integers(2**62, size=-(-steps // uses)).tolist()
    workers = (os.cpu_count() or 1) - 2 if DEVICE.type == "cuda" else 0
    for batch in data.DataLoader(source, None, sampler=seeds, num_workers=max(workers, 0)):
        pool = [*pool[1 - POOL :], [part.to(DEVICE) for part in batch]]
        yield pool[-1]
        yield from (pool[n] for n in random.integers(len(pool), size=uses - 1))


def replayed(step: Callable[..., Tensor], batch: list[Tensor]) -> Callable[..., Tensor]:
    """`step` as a CUDA graph, since launching so small a network's kernels takes longer than running them."""
    inputs, graph, stream = [part.clone() for part in batch], torch.cuda.CUDAGraph(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step(*inputs)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        result = step(*inputs)

    def replay(*batch: Tensor) -> Tensor:
        for place, part in zip(inputs, batch, strict=True):
            place.copy_(part)
        graph.replay()
        return result

    return replay


def fit(network: UNet, sets: Sets, steps: int, uses: int, teacher: UNet | None = None) -> UNet:
    network.to(DEVICE).train()
    rate = torch.zeros((), device=DEVICE)
    optimiser = torch.optim.AdamW(
        network.parameters(), rate, weight_decay=0.05, fused=True, capturable=rate.is_cuda
    )

    def learn(*batch: Tensor) -> Tensor:
        images, *targets = (part.float() for part in batch)
        guess = network.guess(images)
        error = loss(*guess, *targets)
        if teacher:
            with torch.no_grad():
                logit, rays = teacher.guess(images)
            error = torch.lerp(error, loss(*guess, logit.sigmoid(), rays.relu()), TEACHER_SHARE)
        optimiser.zero_grad()
        error.backward()
        optimiser.step()
        return error.detach()

    start, run = time.monotonic(), learn
    for step, batch in enumerate(batches(sets, steps, uses)):
        if step == 0 and rate.is_cuda:
            run = replayed(learn, batch)
        rate.fill_(LEARNING_RATE * max(0, min(step / 200, 1, 1.5 * (1 - step / steps))))
        error = run(*batch)
        if step % (steps // 10 + 1) == 0:
            print(f"step {step} of {steps}: loss {error:.4f}, {time.monotonic() - start:.0f} s", flush=True)
    return network.eval()


def fit_with_points(network: UNet, folder: Path, sets: Sets, steps: int) -> Sets:
    """Train on the outlines, and then also on its own outlines of BRCA-M2C. Returns the sets with these."""
    for share in (1 / 3, 2 / 3):
        fit(network, sets, round(share * steps), uses=2)
        images = sorted(folder.glob("brca-m2c/images/*.png"))
        sets = sets | {"brca-m2c": [outline_points(network, image) for image in images]}
    return sets


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nuclei", type=Path, help="the folder that holds tnbc, nuinsseg and brca-m2c")
    parser.add_argument("out", type=Path)
    parser.add_argument("--leave-out", nargs="*", default=["06", "10"], help="TNBC patients")
    parser.add_argument("--teacher-steps", type=int, default=7500, help="0 for none, as suits a CPU")
    parser.add_argument("--steps", type=int, default=20000)
    parser.add_argument("--widths", type=int, nargs=4, default=[16, 32, 64, 96])
    parser.add_argument("--teacher-out", type=Path, help="also save the wide network, to compare")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    cv2.setNumThreads(0)
    labelled = {
        "tnbc": examples.tnbc(arguments.nuclei / "tnbc", arguments.leave_out),
        "nuinsseg": examples.nuinsseg(arguments.nuclei / "nuinsseg"),
        "simulated": examples.simulated(),
    }
    small = UNet(arguments.widths)
    if arguments.teacher_steps:
        wide = UNet(TEACHER_WIDTHS)
        labelled = fit_with_points(wide, arguments.nuclei, labelled, arguments.teacher_steps)
        if arguments.teacher_out:
            export(wide, arguments.teacher_out)
        fit(small, labelled, arguments.steps, uses=4, teacher=wide)
    else:
        fit_with_points(small, arguments.nuclei, labelled, arguments.steps)
    export(small, arguments.out)
