"""A region's crops, and the three patterns' features over them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
import shapely

from qpanalysis.arrays import Floats, Rgb, ratio
from qpanalysis.colour import grey
from qpanalysis.features.feature_set import Result
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.features.sample import Sample
from qpanalysis.features.summaries import summarise
from qpanalysis.invasion import objects
from qpanalysis.invasion.masks import Masks, find_masks, grown, pieces
from qpanalysis.shapes import mask_of, mask_outline
from qpanalysis.tiling import centred_grid, evenly, read_tiles

_SUMMARIES = "mean", "median", "sd"
_LEAST_STROMA_UM2 = 16.0
_CRACK_REACH_UM = 3.0
_AREA_STEP_UM2, _AREA_BINS = 10, 25
_COLOURS = {"white": (86, 180, 233), "cracks": (0, 158, 115), "nuclei": (240, 228, 66), "nests": (213, 94, 0)}

_Corner = tuple[float, float]


def measure_invasion(sample: Sample, settings: InvasionSettings) -> Result:
    """Objects and pixels are pooled over the crops, and counts are for the area of one."""
    um, totals = settings.pixel_size_um, Counter[str]()
    pooled: dict[str, list[Floats]] = defaultdict(list)
    outlines = defaultdict(list)
    for corner, masks in crops(sample, settings):
        totals.update(_totals(masks, um))
        for name, values in _objects(masks, um).items():
            pooled[name].append(values)
        for name, mask in (("Cracks", masks.cracks > 0), ("Nests", masks.nests), ("Stroma", masks.stroma)):
            outlines[name].append(mask_outline(mask, corner, um))
    if not totals["tissue"]:
        return Result({})
    each = {name: np.concatenate(parts) for name, parts in pooled.items()}
    drawn = {name: _joined(parts) for name, parts in outlines.items()}
    features = _features(totals, each, um, settings.crop_px**2 / totals["inside"])
    return Result(features, outlines_um={name: shape for name, shape in drawn.items() if not shape.is_empty})


def crops(sample: Sample, settings: InvasionSettings) -> Iterator[tuple[_Corner, Masks]]:
    """Each with its top left corner in µm."""
    assert sample.pixels is not None and sample.pixel_size_um is not None
    um, step = settings.pixel_size_um, settings.pixel_size_um / sample.pixel_size_um
    window = shapely.transform(sample.window_um, lambda points: points / sample.pixel_size_um)
    bounds = evenly(centred_grid(window, settings.crop_px * step), settings.most_crops)
    for origin, image in zip(bounds[:, :2], read_tiles(sample.pixels, bounds, settings.crop_px), strict=True):
        # The white beyond the image would pass for a space, and swallow the cracks that reach it.
        limits = np.array([(0, 0), (sample.pixels.width, sample.pixels.height)])
        (left, top), (right, bottom) = np.rint((limits - origin) / step).clip(0).astype(int).tolist()
        image = np.ascontiguousarray(image[top:bottom, left:right])
        if image.size:
            x, y = ((origin / step + (left, top)) * um).tolist()
            frame = (x, y), um, (image.shape[0], image.shape[1])
            nests = None if sample.tumour_um is None else mask_of(sample.tumour_um, *frame)
            yield (x, y), find_masks(image, mask_of(sample.window_um, *frame), nests, settings)


def mask_stages(sample: Sample, settings: InvasionSettings) -> dict[str, Rgb]:
    """One crop, with each mask laid over it."""
    for _, masks in crops(sample, settings.model_copy(update={"most_crops": 1})):

        def over(mask: np.ndarray, colour: str, image: Rgb = masks.image) -> Rgb:
            return np.where(
                mask[..., None], (0.3 * image + 0.7 * np.array(_COLOURS[colour])).astype(np.uint8), image
            )

        cracks = masks.cracks > 0
        return {
            "The crop": masks.image,
            "All that is white": over(masks.white, "white"),
            "Spaces too wide to be cracks": over(masks.spaces, "white"),
            "Cracks": over(cracks, "cracks"),
            "Their edges": over(grown(cracks, 1) & ~cracks, "cracks"),
            "Nuclei": over(masks.nuclei > 0, "nuclei"),
            "Cytoplasm of the nests": over(masks.cytoplasm, "nests"),
            "Stroma": over(masks.stroma, "white"),
        }
    return {}


def _joined(shapes: list[shapely.Geometry]) -> shapely.Geometry:
    return shapes[0] if len(shapes) == 1 else shapely.union_all(shapes)


def _totals(masks: Masks, um: float) -> dict[str, float]:
    """Counts of pixels, and sums over them."""
    cytoplasm, stroma = masks.cytoplasm, masks.stroma
    rim, by_crack = masks.nest_edge, grown(masks.cracks > 0, round(_CRACK_REACH_UM / um))
    parts = {"inside": masks.inside, "tissue": masks.tissue, "spaces": masks.spaces, "rim": rim}
    parts |= {"cracked_rim": rim & by_crack, "cytoplasm": cytoplasm, "stroma": stroma}
    parts |= {"nest_nuclei": masks.nests & (masks.nuclei > 0)}
    eosin, (red, green, blue) = masks.stains[1][cytoplasm].astype(float), masks.image[cytoplasm].T.astype(int)
    greys = np.bincount(grey(masks.image[stroma]).astype(int) // 16, minlength=16)
    return {
        **{name: np.count_nonzero(mask) for name, mask in parts.items()},
        **{"eosin": eosin.sum(), "eosin_squared": eosin @ eosin, "red_less_blue": (red - blue).sum()},
        **{f"green.{n}": count for n, count in enumerate(np.bincount(green // 32, minlength=8), 1)},
        **{f"grey.{n}": count for n, count in enumerate(greys, 1)},
    }


def _objects(masks: Masks, um: float) -> dict[str, Floats]:
    greys = grey(masks.image)
    layers = {"haematoxylin": masks.stains[0], "eosin": masks.stains[1], "grey": greys}
    levels = (greys * (objects.LEVELS / 256)).astype(np.int32)
    columns = {f"cracks.{name}": values for name, values in objects.shape_columns(masks.cracks, um).items()}
    for kind, own in (
        ("nuclei", masks.nuclei),
        ("stroma", pieces(masks.stroma, _LEAST_STROMA_UM2 / um**2, np.inf)),
    ):
        described = objects.shape_columns(own, um) | objects.zernike_columns(own)
        described |= objects.intensity_columns(own, layers) | objects.texture_columns(own, levels)
        columns |= {f"{kind}.{name}": values for name, values in described.items()}
    return columns


def _features(totals: Counter[str], each: dict[str, Floats], um: float, per_crop: float) -> dict[str, float]:
    tissue_mm2, cytoplasm = totals["tissue"] * um**2 / 1e6, totals["cytoplasm"]
    areas, edge_um, nuclei = (
        each["cracks.area_um2"],
        each["cracks.perimeter_um"].sum(),
        each["nuclei.area_um2"],
    )
    eosin = ratio(totals["eosin"], cytoplasm)
    sizes = np.bincount(
        np.minimum(nuclei // _AREA_STEP_UM2, _AREA_BINS).astype(int), minlength=_AREA_BINS + 1
    )
    retraction = {
        "area_um2": areas.sum() * per_crop,
        "area_share": areas.sum() / tissue_mm2 / 1e6,
        "count": len(areas) * per_crop,
        "count_per_mm2": len(areas) / tissue_mm2,
        "edge_um": edge_um * per_crop,
        "edge_um_per_mm2": edge_um / tissue_mm2,
        "tissue_share": totals["tissue"] / totals["inside"],
        "space_share": totals["spaces"] / totals["inside"],
        **summarise("crack_area_um2", areas, (*_SUMMARIES, "max")),
        "width_um": ratio(2 * areas.sum(), edge_um),
        **summarise("eccentricity", each["cracks.eccentricity"], ["mean"]),
        "nest_edge_share": ratio(totals["cracked_rim"], totals["rim"]),
    }
    pink = {
        "share": cytoplasm / totals["tissue"],
        "per_nuclear_area": ratio(cytoplasm, totals["nest_nuclei"]),
        "eosin.mean": eosin,
        "eosin.sd": np.sqrt(np.maximum(ratio(totals["eosin_squared"], cytoplasm) - eosin**2, 0)),
        "red_less_blue": ratio(totals["red_less_blue"], cytoplasm),
        **_shares("green", (totals[f"green.{n}"] for n in range(1, 9))),
    }
    desmoplasia = {"stroma.share": totals["stroma"] / totals["tissue"]}
    for kind in ("nuclei", "stroma"):
        count = len(each[f"{kind}.area_um2"])
        desmoplasia |= {f"{kind}.count": count * per_crop, f"{kind}.count_per_mm2": count / tissue_mm2}
    desmoplasia |= _shares("stroma.grey_bin", (totals[f"grey.{n}"] for n in range(1, 17)))
    desmoplasia |= _shares("nuclei.area_bin", sizes[1:].tolist())
    for name, values in each.items():
        desmoplasia |= {} if name.startswith("cracks") else summarise(name, values, _SUMMARIES)
    patterns = {"retraction": retraction, "cytoplasm": pink, "desmoplasia": desmoplasia}
    return {f"{pattern}.{name}": value for pattern, own in patterns.items() for name, value in own.items()}


def _shares(name: str, counts: Iterable[float]) -> dict[str, float]:
    counts = list(counts)
    return {f"{name}.{number}": ratio(count, sum(counts)) for number, count in enumerate(counts, 1)}
