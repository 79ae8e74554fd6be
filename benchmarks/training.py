"""The tile trainer beside a plain PyTorch loop that reads through OpenSlide, in CPU time on one thread.

python benchmarks/training.py plexus|frozen [SEEDS]   time to the same validation loss
python benchmarks/training.py tissue                  the preset on real tissue classes
python benchmarks/training.py heads                   heads on simulated features, and the time estimate

The images are Kather's, from QPBRIDGE_TEST_DATA. Each one stands for a patient.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import openslide
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from threadpoolctl import threadpool_limits
from torch import nn
from torchvision.transforms import v2

from qpanalysis import networks, tiling
from qpanalysis.backbones import Backbone
from qpanalysis.networks import Head, Plexus, Tiles, Training
from qpanalysis.networks.scoring import build
from qpbridge.demo.slides import write_pyramid
from qpbridge.slides import Slide

KATHER = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""), "tiles", "kather2016")
CLASSES = {"tumour": True, "lympho": True, "stroma": False, "debris": False}
TILE_PX, READ_PX = 128, 256  # as for tiles at 10× from a scan at 20×
CORNERS = [(x, y) for y in (0, READ_PX) for x in (0, READ_PX)]
BATCH, EPOCHS, RATE = 16, 12, 1e-3
RESNET = Backbone(name="resnet18.a1_in1k")


def images(classes=CLASSES):
    paths = [path for name in classes for path in sorted((KATHER / name).iterdir())]
    return [Image.open(p).convert("RGB") for p in paths], [classes[p.parent.name] for p in paths]


def normalised(channels):
    norm = nn.BatchNorm2d(channels)
    norm.weight.requires_grad_(False)
    return norm, nn.ReLU()


def pathway(inputs, depth):
    blocks = nn.ModuleList()
    for f in range(4, 2 * depth + 3, 2):
        wide, half = round(1.5 * f), round(round(1.5 * f) / 2)
        layers = nn.Conv2d(inputs, f, 1), nn.Conv2d(f, wide, 3, padding=1), *normalised(wide)
        blocks.append(nn.Sequential(*layers, nn.Conv2d(wide, half, 1), *normalised(half)))
        inputs = half
    return blocks


class PlainPlexus(nn.Module):
    """The preset from stock layers, with its parameters in the order of ours."""

    def __init__(self):
        super().__init__()
        self.angles, self.mix = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(1, 2))
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 5, 2, 2, bias=False), *normalised(32))
        self.first, self.scout, self.rebuilt = pathway(32, 6), pathway(32, 1), pathway(35, 6)
        self.transformer = nn.TransformerEncoderLayer(20, 4, 20, 0.1, batch_first=True)
        self.head = nn.Sequential(nn.Linear(20, 20), nn.GELU(), nn.Linear(20, 2))

    def forward(self, x):
        x = -2 * torch.exp(-2 * x**2) * (self.angles[0].cos() + x * self.angles[1].sin())
        low, high = x.amin((1, 2, 3), keepdim=True), x.amax((1, 2, 3), keepdim=True)
        x = self.stem(2 * (x - low) / (high - low + 1e-6) - 1)
        a = self.first[0](x)
        b = self.rebuilt[0](torch.cat([x, self.mix[0, 0] * a + self.mix[0, 1] * self.scout[0](x)], 1))
        for first, rebuilt in zip(self.first[1:], self.rebuilt[1:], strict=True):
            a, b = first(nn.functional.avg_pool2d(a, 2)), rebuilt(nn.functional.avg_pool2d(b, 2))
        return self.head(self.transformer(torch.cat([a, b], 1).flatten(2).transpose(1, 2)).mean(1))


def plain_plexus():
    """It starts from the same weights as ours, and must give the same answers."""
    ours, plain, x = build(Plexus()).cpu().eval(), PlainPlexus().eval(), torch.rand(2, 3, 128, 128)
    for own, other in zip(ours.parameters(), plain.parameters(), strict=True):
        other.data.copy_(own.data)
    torch.testing.assert_close(ours(x), plain(x))
    turned = v2.RandomAffine(180, scale=(1, 1.2), fill=255)
    return nn.Identity(), plain, v2.Compose([v2.RandomHorizontalFlip(), turned, v2.ColorJitter(0.08, 0.08)])


def plain_frozen():
    body = timm.create_model(RESNET.name, checkpoint_path=str(RESNET.fetch().weights))
    body.reset_classifier(0)
    scaled = v2.Normalize(body.pretrained_cfg["mean"], body.pretrained_cfg["std"])
    return nn.Sequential(scaled, body).eval().requires_grad_(False), nn.Linear(512, 2), nn.Identity()


def plain_loop(kind, paths, positive, held, seed):
    """After each epoch, the time so far and the validation loss."""
    torch.manual_seed(seed)
    frozen, network, augment = plain_plexus() if kind == "plexus" else plain_frozen()
    start, curve = time.process_time(), []
    slides = [openslide.OpenSlide(path) for path in paths]
    for slide in slides:  # a real cohort is far larger than OpenSlide's cache
        slide.set_cache(openslide.OpenSlideCache(0))

    def loader(numbers, change):
        def collate(items):
            tiles = [
                slides[n].read_region(corner, 0, (READ_PX, READ_PX)).convert("RGB") for n, corner in items
            ]
            pixels = [v2.functional.to_image(change(tile.reduce(READ_PX // TILE_PX))) for tile in tiles]
            return frozen(torch.stack(pixels) / 255), torch.tensor([int(positive[n]) for n, _ in items])

        items = [(n, corner) for n in numbers for corner in CORNERS]
        return torch.utils.data.DataLoader(items, BATCH, shuffle=True, collate_fn=collate)

    learning = [n for n in range(len(paths)) if n not in held]
    weights = 1 / torch.tensor([int(positive[n]) for n in learning]).bincount()
    optimiser = torch.optim.AdamW(
        [p for p in network.parameters() if p.requires_grad], RATE, weight_decay=1e-4
    )
    for _ in range(EPOCHS):
        network.train()
        for inputs, targets in loader(learning, augment):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(inputs), targets, weights).backward()
            optimiser.step()
        with torch.no_grad():
            pairs = [(network.eval()(x), y) for x, y in loader(held, nn.Identity())]
        logits, targets = map(torch.cat, zip(*pairs, strict=True))
        loss = nn.functional.cross_entropy(logits, targets, 1 / targets.bincount()).item()
        curve.append((time.process_time() - start, loss))
    return np.array(curve)


def our_loop(kind, paths, positive, held, seed):
    """The time includes cutting the tiles, any embedding, and checkpoints."""
    start, curve = time.process_time(), []
    bounds = np.hstack([CORNERS, np.add(CORNERS, READ_PX)])
    arrays = [np.array(list(tiling.read_tiles(Slide(path), bounds, TILE_PX))) for path in paths]
    arrays = arrays if kind == "plexus" else [RESNET.embed(array) for array in arrays]
    networks.train(
        Plexus() if kind == "plexus" else Head(inputs=512),
        Tiles(arrays, positive, [str(n) for n in range(len(paths))]),
        Training(epochs=EPOCHS, patience=EPOCHS, batch=BATCH, rate=RATE, seed=seed),
        checkpoint=paths[0].with_name(f"checkpoint{seed}"),
        held_out={str(n) for n in held},
        progress=lambda row: curve.append((time.process_time() - start, row["validation_loss"])),
    )
    return np.array(curve)


def race(kind, seeds=3):
    pictures, positive = images()
    if kind == "frozen":  # neither side is charged for loading the network
        RESNET.embed(np.zeros((1, TILE_PX, TILE_PX, 3), np.uint8))
    torch.optim.AdamW([torch.zeros(1)])  # nor for what the first optimiser imports
    with tempfile.TemporaryDirectory() as folder:
        paths, totals = [Path(folder, f"{n}.tif") for n in range(len(pictures))], np.zeros(2)
        for path, picture in zip(paths, pictures, strict=True):
            extra = 2 * READ_PX - picture.width
            write_pyramid(path, np.pad(picture, ((0, extra), (0, extra), (0, 0)), "symmetric"), 0.5)
        for seed in range(int(seeds)):
            held = range(seed % 4, len(paths), 4)
            curves = [loop(kind, paths, positive, held, seed) for loop in (plain_loop, our_loop)]
            goal = max(curve[:, 1].min() for curve in curves)  # the least loss that both reach
            epochs = [int(np.argmax(curve[:, 1] <= goal)) for curve in curves]
            totals += (seconds := [curve[epoch, 0] for curve, epoch in zip(curves, epochs, strict=True)])
            for name, curve, epoch, spent in zip(("plain", "ours"), curves, epochs, seconds, strict=True):
                print(
                    f"seed {seed}, {name}: loss {goal:.3f} after {epoch + 1} epochs and {spent:.1f} s; "
                    f"{curve[-1, 0]:.1f} s for all {EPOCHS}, least loss {curve[:, 1].min():.3f}"
                )
    print(f"{kind}: {totals[0] / totals[1]:.1f}x to the same loss")


def tissue():
    """Three folds of images. Each gives nine overlapping tiles of 64 px, at about 0.6 µm."""
    for classes in CLASSES, {"tumour": True, "stroma": False, "complex": False}:
        pictures, positive = images(classes)
        small = [np.asarray(picture.resize((128, 128), Image.Resampling.BOX)) for picture in pictures]
        arrays = np.array([[a[y:, x:][:64, :64] for y in (0, 32, 64) for x in (0, 32, 64)] for a in small])
        scores, positive = np.zeros(arrays.shape[:2]), np.array(positive)
        for known, new in StratifiedKFold(3, shuffle=True, random_state=0).split(arrays, positive):
            tiles = Tiles(list(arrays[known]), positive[known], list(map(str, known)))
            training = Training(epochs=12, batch=16, rate=3e-3, schedule="one_cycle")
            weights = networks.train(Plexus(), tiles, training).weights
            scores[new] = networks.score_tiles(Plexus(), weights, arrays[new])
        print(
            f"{classes}, {len(arrays)} images: AUC {roc_auc_score(positive, scores.mean(1)):.3f}, "
            f"balanced accuracy {balanced_accuracy_score(positive, scores.mean(1) > 0.5):.3f}; "
            f"tile AUC {roc_auc_score(positive.repeat(9), scores.ravel()):.3f}"
        )


def simulated(patients, tiles, width, seed):
    """Like a backbone's features: never negative, correlated, and with a share that is each patient's own."""
    mixing = np.random.default_rng(0).standard_normal((64, width), np.float32) / 8
    generator, positive = np.random.default_rng(seed), np.arange(patients) % 3 == 0
    hidden = generator.normal(size=(patients, tiles, 64)) + 0.3 * generator.normal(size=(patients, 1, 64))
    hidden += positive[:, None, None] * 2.5 / 8
    features = hidden.astype(np.float32) @ mixing
    features += generator.standard_normal(features.shape, np.float32) / 2
    return Tiles(list(features.clip(0)), positive, [str(n) for n in range(patients)])


def foretold(architecture, tiles, training):
    """The result, and the estimate over the time taken for the epochs that ran."""
    start, count = time.perf_counter(), sum(map(len, tiles.arrays))
    trained = networks.train(architecture, tiles, training)
    taken = (time.perf_counter() - start) / len(trained.curve) * training.epochs
    return trained, networks.estimate_seconds(
        architecture, count, tiles.arrays[0].shape[1:], training
    ) / taken


def heads():
    torch.optim.AdamW([torch.zeros(1)])
    for patients, each, width in (20, 5, 96), (20, 5, 2048), (50, 40, 512), (250, 200, 96), (250, 200, 2048):
        known, new = simulated(patients, each, width, 1), simulated(300, 10, width, 2)
        trained, ratio = foretold(Head(inputs=width), known, Training())
        inputs, truth = np.vstack(new.arrays), new.positive.repeat(10)
        ours = roc_auc_score(truth, networks.score_tiles(Head(inputs=width), trained.weights, [inputs])[0])
        rival = LogisticRegression(C=1 / width, class_weight="balanced", max_iter=30, tol=1e-3)
        rival.fit(np.vstack(known.arrays), known.positive.repeat(each))
        print(
            f"{patients * each} tiles of {width}: AUC {ours:.3f} in {len(trained.curve)} epochs, logistic "
            f"{roc_auc_score(truth, rival.decision_function(inputs)):.3f}; estimate / time {ratio:.2f}"
        )
    for side, each in (64, 32), (512, 5):
        pixels = list(np.random.default_rng(0).integers(256, size=(8, each, side, side, 3), dtype=np.uint8))
        tiles = Tiles(pixels, [True, False] * 4, list("abcdefgh"))
        print(
            f"PlexusNet at {side} px: estimate / time {foretold(Plexus(), tiles, Training(epochs=2))[1]:.2f}"
        )


if __name__ == "__main__":
    if sys.argv[1] != "heads" and not KATHER.is_dir():
        sys.exit("Skipped: set QPBRIDGE_TEST_DATA to the folder of the public data sets.")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        {"tissue": tissue, "heads": heads}.get(sys.argv[1], lambda: race(*sys.argv[1:]))()
