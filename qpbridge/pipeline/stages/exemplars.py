"""Xu's slide vector: tiles, their textures, the tumour among them, its exemplars and their embeddings."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import shapely

from qpanalysis import colour, tiling
from qpanalysis.arrays import Floats
from qpanalysis.backbones import Backbone, require_deep
from qpanalysis.features import ascii_names
from qpanalysis.features.embedding import EmbeddingSettings, embed_tiles
from qpbridge import slide_pictures
from qpbridge.errors import InputError
from qpbridge.pipeline.cache import Array, Cache, Stored, Table
from qpbridge.pipeline.sections import Problem, Section, Tiling
from qpbridge.pipeline.stages.examples import PROBABILITY, check_examples, classify_tiles
from qpbridge.pipeline.stages.features import with_features
from qpbridge.pipeline.state import State
from qpbridge.pipeline.tiles import keep_pictures, on_each, tile_objects
from qpbridge.pipeline.weights import study_backbone
from qpbridge.slides import SlideFile
from qpbridge.study.slide_settings import ExemplarSettings

_TUMOUR, _EMBEDDING = "tumour", "embedding"
_POSITION_UM = 4.0  # the pixel in which the paper measures a tile's place
_BASELINE_NEIGHBOURS = 16
_SHOWN_EXEMPLARS = 12


@dataclass(frozen=True)
class _Clusters:
    """Each tile's weight in the slide vector: its cluster's size if it is an exemplar, else 0."""

    tiles: Table  # `tumour`, `cluster`, `weight`, and `tissue_weight` for no tumour detection
    drawing: Table
    tumour_tiles: int
    exemplars: int
    converged: bool


@dataclass(frozen=True)
class _Variant:
    settings: EmbeddingSettings | None  # None for texture, in place of a network
    weights: str = "weight"  # a column of `_Clusters.tiles`


def check_exemplars(state: State) -> State:
    study = state.study
    require_deep(study.method)
    check_examples(state, _TUMOUR, study.tumour)
    if study.backbone.fine_tune:
        raise InputError(f"{study.method} uses its backbone as it is. Take `fine_tune` out.")
    if not study.tumour.learn:
        state = state.noting(
            "No tumour detector is trained, so every tile of the tissue measured counts as tumour. Unless "
            "your annotations confine it, outline the tumour on some slides, and set `learn` under [tumour]."
        )
    return replace(state, own_features=tuple(_variants(state, Backbone(name=study.backbone.name))))


def find_tumour(state: State) -> State:
    settings = state.study.exemplars
    side_px = round(settings.tile_um / settings.texture_pixel_size_um)

    def task(s: Section) -> partial[Tiling]:
        side = settings.tile_um / s.image.pixel_size_um
        return partial(_textures, state.runner.cache, s.image.pixels(), s.window, side, side_px)

    def use(section: Section, tiles: Tiling) -> Section:
        problem = None if tiles.bounds.rows else Problem("too little tissue for a tile")
        return section.adding({"tiles": tiles.bounds.rows}, tilings={_TUMOUR: tiles}, problem=problem)

    state, _ = on_each(state, "Measuring texture", task, use)
    tumour = state.study.tumour
    return classify_tiles(state, _TUMOUR, tumour, tumour.kernel) if tumour.learn else state


def embed_exemplars(state: State) -> State:
    cache, settings = state.runner.cache, state.study.exemplars

    def clustering(s: Section) -> partial[_Clusters]:
        tiles = s.tilings[_TUMOUR], s.scores.get(_TUMOUR)
        return partial(_cluster, cache, s.region, *tiles, s.image.pixel_size_um, settings)

    def use(section: Section, found: _Clusters) -> Section:
        values = {"tumour_tiles": found.tumour_tiles, "exemplars": found.exemplars}
        problem = None if found.tumour_tiles else Problem("no tumour found")
        return section.adding(values, found.drawing, problem=problem)

    state, clusters = on_each(state, "Clustering tiles", clustering, use)
    if unsettled := sum(not found.converged for found in clusters.values()):
        state = state.noting(f"Slides whose clusters did not settle, so all their tiles count: {unsettled}.")
    state, stains = on_each(
        state,
        "Estimating stains",
        lambda s: partial(_stains, s.image.pixels(), s.image.pixel_size_um, s.window),
    )

    def embedding(variant: _Variant, s: Section) -> partial[list[float]]:
        weights = clusters[s.key].tiles.load([variant.weights])[variant.weights].to_numpy(float)
        bounds = s.tilings[_TUMOUR].bounds.load()[weights > 0]
        tiles = s.image.pixels(), bounds, weights[weights > 0], stains[s.key]
        if variant.settings is None:
            return partial(_mean_texture, *tiles, round(settings.tile_um / settings.pixel_size_um))
        return partial(_mean_embedding, *tiles, variant.settings)

    vectors = {}
    for family, variant in _variants(state, study_backbone(state), fetch=True).items():
        state, vectors[family] = on_each(state, f"Computing {family}", partial(embedding, variant))
    keys, regions = [s.key for s in state.usable], [s.region for s in state.usable]
    for family, found in vectors.items():
        features = pd.DataFrame([found[key] for key in keys], regions)
        state = with_features(state, features.rename(columns=f"{family}.{{:04}}".format))
    return _with_plate(state, state.usable[0], clusters[keys[0]])


def _variants(state: State, backbone: Backbone, *, fetch: bool = False) -> dict[str, _Variant]:
    """By the family of features that each makes: the method itself, then its ablations."""
    settings = state.study.exemplars

    def using(network: Backbone, *, normalise: bool = True) -> EmbeddingSettings:
        sizes = settings.model_dump(include={"tile_um", "pixel_size_um"})
        return EmbeddingSettings(backbone=network.name, weights=network.weights, normalise=normalise, **sizes)

    ablations = {
        "no_detection": _Variant(using(backbone), "tissue_weight"),
        "no_normalisation": _Variant(using(backbone, normalise=False)),
        "no_clustering": _Variant(using(backbone), "tumour"),
        "lbp": _Variant(None),
    }
    others = [Backbone(name=name) for name in settings.other_backbones]
    return {
        _EMBEDDING: _Variant(using(backbone)),
        **{name: ablations[name] for name in settings.ablations},
        **{
            name: _Variant(using(other.fetch() if fetch else other))
            for name, other in zip(ascii_names(settings.other_backbones), others, strict=True)
        },
    }


def _textures(cache: Cache, file: SlideFile, window: shapely.Geometry, side: float, side_px: int) -> Tiling:
    bounds = tiling.tile_grid(window, side)
    textures = [
        tiling.lbp_histograms(tile[..., 0]) for tile in tiling.read_tiles(file.open(), bounds, side_px)
    ]
    width = len(textures[0]) if textures else 0
    return Tiling(cache.put_array(bounds, (4,), float), cache.put_array(textures, (width,), float))


def _cluster(
    cache: Cache, region: str, tiles: Tiling, scores: Table | None, um: float, settings: ExemplarSettings
) -> _Clusters:
    bounds, textures = tiles.bounds.load(), tiles.inputs.load()
    centres = (bounds[:, 1::-1] + bounds[:, :1:-1]) / 2 * um / _POSITION_UM
    probability = scores.load()[PROBABILITY] if scores else pd.Series(np.nan, range(len(bounds)))
    table = pd.DataFrame({"tumour": ~(probability < 0.5), "cluster": np.nan, "weight": 0, "tissue_weight": 0})

    def exemplars_of(rows: pd.Index, column: str) -> tiling.Exemplars:
        options = settings.model_dump(include={"distance", "standardise"})
        found = tiling.find_exemplars(textures[rows], centres[rows], **options)
        table.loc[rows[found.rows], column] = found.sizes
        return found

    converged, tumour = True, table.index[table["tumour"]]
    if len(tumour):
        found = exemplars_of(tumour, "weight")
        table.loc[tumour, "cluster"], converged = found.cluster + 1, found.converged
    if "no_detection" in settings.ablations:
        exemplars_of(table.index, "tissue_weight")
    shown = {
        "tumour probability": probability,
        "cluster": table["cluster"],
        "exemplar weight": table["weight"],
    }
    classes = np.select([table["weight"] > 0, table["tumour"]], ["Tumor: Exemplar", "Tumor"], "Other")
    drawing = tile_objects(
        cache, region, _TUMOUR, bounds, pd.DataFrame(shown).dropna(axis=1, how="all"), classes
    )
    return _Clusters(cache.put(table), drawing, len(tumour), int((table["weight"] > 0).sum()), converged)


def _stains(file: SlideFile, pixel_size_um: float, window: shapely.Geometry) -> list[list[float]]:
    return list(colour.slide_macenko(file.open(), pixel_size_um, window).tolist())


def _mean_embedding(
    file: SlideFile, bounds: Floats, weights: Floats, stains: list[list[float]], settings: EmbeddingSettings
) -> list[float]:
    described = embed_tiles(file.open(), bounds, settings, np.array(stains) if settings.normalise else None)
    return list(np.average(described, axis=0, weights=weights).tolist())


def _mean_texture(
    file: SlideFile, bounds: Floats, weights: Floats, stains: list[list[float]], side_px: int
) -> list[float]:
    tiles = tiling.read_tiles(file.open(), bounds, side_px)
    reds = (colour.normalise_macenko(tile, np.array(stains))[..., 0] for tile in tiles)
    described = [tiling.lbp_histograms(red, _BASELINE_NEIGHBOURS) for red in reds]
    return list(np.average(described, axis=0, weights=weights).tolist())


def _with_plate(state: State, section: Section, clusters: _Clusters) -> State:
    shapes = section.outline, section.window, section.tilings[_TUMOUR].bounds, clusters.tiles
    task = partial(_draw, state.runner.cache, section.image.pixels(), *shapes)
    return state.plating(
        f"From slide to exemplars: {section.region}",
        "A black line marks each cluster's exemplar. Those of the largest clusters are shown enlarged.",
        state.runner.run("Drawing exemplars", {0: task})[0],
    )


def _draw(
    cache: Cache,
    file: SlideFile,
    outline: shapely.Geometry,
    tissue: shapely.Geometry,
    array: Array,
    table: Table,
) -> dict[str, Stored]:
    slide, bounds, tiles, whole = file.open(), array.load(), table.load(), outline.bounds
    tumour, alike = tiles["tumour"].to_numpy(), np.zeros(len(bounds), int)
    exemplars = bounds[tiles.query("weight > 0").sort_values("weight", ascending=False, kind="stable").index]
    clusters = tiles["cluster"][tumour].to_numpy(int)
    pictures = {
        "The slide": slide_pictures.marked(slide, whole),
        "Its tissue": slide_pictures.marked(slide, whole, [(tissue, slide_pictures.TISSUE)]),
        "Tissue tiles": slide_pictures.tinted(slide, whole, bounds, alike, bounds[:0]),
        "Tumour tiles": slide_pictures.tinted(slide, whole, bounds[tumour], alike[tumour] + 1, bounds[:0]),
        "Clusters": slide_pictures.tinted(slide, whole, bounds[tumour], clusters, exemplars),
        "Exemplars": slide_pictures.montage([*tiling.read_tiles(slide, exemplars[:_SHOWN_EXEMPLARS], 256)]),
    }
    return keep_pictures(cache, pictures)
