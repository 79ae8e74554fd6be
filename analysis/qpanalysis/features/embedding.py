"""A pretrained network's description of a region's tiles."""

from pathlib import Path
from typing import Annotated

import numpy as np
import shapely
from pydantic import Field

from qpanalysis.arrays import Floats
from qpanalysis.backbones import Backbone, require_deep
from qpanalysis.features.feature_set import Feature, FeatureSet, Result, Settings
from qpanalysis.features.sample import Sample
from qpanalysis.pixels import PixelSource


class EmbeddingSettings(Settings):
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")] = "resnet50.a1_in1k"
    """Any timm model."""
    weights: Path | None = None
    """A local file of its weights, instead of the pretrained ones."""
    tile_um: Annotated[float, Field(ge=16, le=4096)] = 512
    """The side of a tile."""
    pixel_size_um: Annotated[float, Field(ge=0.2, le=16)] = 0.5
    """The resolution at which the network sees it."""
    normalise: bool = True
    """Whether to normalise its colours, by Macenko's method."""
    most_tiles: Annotated[int, Field(ge=1)] = 32
    """Of one region, evenly spread."""

    @property
    def network(self) -> Backbone:
        return Backbone(name=self.backbone, weights=self.weights)


def embed_tiles(
    source: PixelSource, bounds: Floats, settings: EmbeddingSettings, vectors: Floats | None
) -> Floats:
    """A row for each tile, normalised first if the slide's stain `vectors` are given."""
    from qpanalysis.colour import normalise_macenko
    from qpanalysis.tiling import read_tiles

    tiles = read_tiles(source, bounds, round(settings.tile_um / settings.pixel_size_um))
    return settings.network.embed(
        tiles if vectors is None else (normalise_macenko(tile, vectors) for tile in tiles)
    )


def _embedding(sample: Sample, settings: EmbeddingSettings) -> Result:
    # These import the segmentation package, which imports this one.
    from qpanalysis.colour import slide_macenko
    from qpanalysis.tiling import centred_grid, evenly

    require_deep("The feature set embedding")
    source, um = sample.pixels, sample.pixel_size_um
    assert source is not None and um is not None
    if (window := shapely.transform(sample.window_um, lambda points: points / um)).is_empty:
        return Result({})
    # A core is seen in a tile of its own size, so that its neighbours stay out of it.
    extent_um = np.ptp(np.reshape(sample.window_um.bounds, (2, 2)), axis=0).max()
    tile_um = min(settings.tile_um, max(float(extent_um), 32 * settings.pixel_size_um))
    bounds = evenly(centred_grid(window, tile_um / um), settings.most_tiles)
    vectors = slide_macenko(source, um, window) if settings.normalise else None
    mean = embed_tiles(source, bounds, settings.model_copy(update={"tile_um": tile_um}), vectors).mean(axis=0)
    return Result({f"{number:04}": value for number, value in enumerate(mean.tolist())})


EMBEDDING = FeatureSet(
    "embedding",
    "What a pretrained network sees in the region's tiles. It needs the extra `deep`.",
    ("pixels",),
    (Feature("<number>", "", 0, "The mean over tiles of one of the network's pooled outputs, from 0000."),),
    _embedding,
    EmbeddingSettings,
)
