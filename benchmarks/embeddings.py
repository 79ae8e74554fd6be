"""Macenko's normalisation and slide embeddings beside their baselines, in CPU time on one thread.

python benchmarks/embeddings.py macenko
python benchmarks/embeddings.py embed [BACKBONE [TILE_PX]]

The images come from QPBRIDGE_TEST_DATA. TIAToolbox is timed too if it can be imported.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import openslide
import shapely
import timm
import torch
from PIL import Image
from threadpoolctl import threadpool_limits
from torchvision.transforms.functional import normalize, to_tensor

from qpanalysis import colour, tiling
from qpanalysis.backbones import device
from qpanalysis.features.embedding import EmbeddingSettings, embed_tiles
from qpbridge.slides import Slide

DATA = Path(os.environ.get("QPBRIDGE_TEST_DATA", ""))
SLIDE = DATA / "slides" / "CMU-1-Small-Region.svs"
PIXELS = 2**21


def timed(job, repeats):
    """The least time, and the result."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        result = job()
        times.append(time.process_time() - start)
    return min(times), result


def normalisers(target):
    import torchstain

    with_numpy, with_torch = (torchstain.normalizers.MacenkoNormalizer(backend=b) for b in ("numpy", "torch"))
    yield "torchstain, NumPy", lambda tile: with_numpy.normalize(tile, stains=False)[0]
    yield "torchstain, PyTorch", lambda t: with_torch.normalize(to_tensor(t) * 255, stains=False)[0].numpy()
    try:
        from tiatoolbox.tools.stainnorm import MacenkoNormalizer
    except ImportError as error:
        print(f"TIAToolbox is skipped: {error}")
    else:
        toolbox = MacenkoNormalizer()
        toolbox.fit(target.copy())
        yield "TIAToolbox (its own variant)", lambda tile: toolbox.transform(tile.copy())


def macenko():
    tiles = [np.array(Image.open(p).convert("RGB")) for p in sorted((DATA / "tiles" / "bladder").iterdir())]
    each = 1e3 / len(tiles)
    vectors = [colour.estimate_macenko(tile) for tile in tiles]
    whole, ours = timed(lambda: [colour.normalise_macenko(t, colour.estimate_macenko(t)) for t in tiles], 4)
    known, _ = timed(lambda: list(map(colour.normalise_macenko, tiles, vectors)), 4)
    print(f"qpbridge: {whole * each:.0f} ms a tile; {known * each:.0f} with known stains")
    for name, normalise in normalisers(ours[0]):
        seconds, theirs = timed(lambda normalise=normalise: list(map(normalise, tiles)), 3)
        difference = np.abs(np.array(ours, int) - theirs)
        print(
            f"{name}: {seconds * each:.0f} ms, {seconds / whole:.1f}x and {seconds / known:.1f}x; "
            f"{(difference > 0).mean():.4%} of values differ, by up to {difference.max()}"
        )


def embed(backbone="resnet18.a1_in1k", tile_px=1024):
    side = int(tile_px)
    settings = EmbeddingSettings(backbone=backbone, tile_um=side / 2)
    bounds = tiling.evenly(tiling.tile_grid(shapely.box(600, 700, 1650, 2800), side), PIXELS // side**2)
    model = timm.create_model(backbone, checkpoint_path=str(settings.network.fetch().weights)).eval()
    model.reset_classifier(0)
    model.to(device())
    config = timm.data.resolve_model_data_config(model)

    @torch.inference_mode()
    def plain(corners, batch):
        slide, rows = openslide.OpenSlide(SLIDE), []
        for start in range(0, len(corners), batch):
            tiles = [slide.read_region(c, 0, (side, side)).convert("RGB") for c in corners[start:][:batch]]
            inputs = torch.stack([normalize(to_tensor(t), config["mean"], config["std"]) for t in tiles])
            rows.append(model(inputs.to(device())).cpu().numpy())
        return np.vstack(rows)

    corners = bounds[:, :2].astype(int).tolist()
    plain(corners[:1], 1)  # both sides warm up
    embed_tiles(Slide(SLIDE), bounds[:1], settings, None)
    seconds, ours = timed(lambda: embed_tiles(Slide(SLIDE), bounds, settings, None), 2)
    print(f"{backbone}, {len(bounds)} tiles of {side} px: {seconds / len(bounds) * 1e3:.0f} ms a tile")
    for batch in 1, 32:
        slow, theirs = timed(lambda batch=batch: plain(corners, batch), 2)
        cosine = torch.cosine_similarity(*(torch.tensor(x).double() for x in (ours, theirs))).min()
        print(
            f"  plain loop, batches of up to {batch}: {slow / len(bounds) * 1e3:.0f} ms, "
            f"{slow / seconds:.2f}x; least cosine {cosine:.7f}"
        )


if __name__ == "__main__":
    if not SLIDE.is_file():
        sys.exit("Skipped: set QPBRIDGE_TEST_DATA to the folder of the public data sets.")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        {"macenko": macenko, "embed": embed}[sys.argv[1]](*sys.argv[2:])
