"""Yin's features of invasion, as a feature set."""

from qpanalysis.features.feature_set import Feature, FeatureSet, Result
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.features.sample import Sample

_FEATURES = {  # unit and definition
    "retraction.area_um2": ("µm²", "The cracks' area, in the area of one crop."),
    "retraction.area_share": ("", "Their area over the tissue's."),
    "retraction.count": ("count", "Cracks, in the area of one crop."),
    "retraction.count_per_mm2": ("1/mm²", "Cracks, for the tissue's area."),
    "retraction.edge_um": ("µm", "The length of their edges, in the area of one crop."),
    "retraction.edge_um_per_mm2": ("µm/mm²", "That length, for the tissue's area."),
    "retraction.tissue_share": ("", "The share of the crops that is not white."),
    "retraction.space_share": ("", "The share that is white, and part of a space too wide to be a crack."),
    "retraction.crack_area_um2.<summary>": ("µm²", "The mean, median, sd and max of a crack's area."),
    "retraction.width_um": ("µm", "Twice the cracks' area over the length of their edges."),
    "retraction.eccentricity.mean": ("", "Of the ellipses with the cracks' moments."),
    "retraction.nest_edge_share": (
        "",
        "The share of the nests' edge with stroma that has a crack within 3 µm.",
    ),
    "cytoplasm.share": ("", "The nests less their nuclei, over the tissue."),
    "cytoplasm.per_nuclear_area": ("", "The same, over the nests' nuclei."),
    "cytoplasm.eosin.<summary>": ("OD", "The mean and sd of its eosin, by the standard stain vectors."),
    "cytoplasm.red_less_blue": ("", "Its mean red less its mean blue, of 255."),
    "cytoplasm.green.<bin>": ("", "The share of it in each of 8 equal bins of green."),
    "desmoplasia.stroma.share": ("", "The share of the tissue that lies outside the nests."),
    "desmoplasia.<objects>.count": (
        "count",
        "`nuclei`, or connected pieces of `stroma`, in the area of one crop.",
    ),
    "desmoplasia.<objects>.count_per_mm2": ("1/mm²", "The same, for the tissue's area."),
    "desmoplasia.stroma.grey_bin.<bin>": ("", "The share of the stroma in each of 16 equal bins of grey."),
    "desmoplasia.nuclei.area_bin.<bin>": (
        "",
        "The share of nuclei in each of 25 bins of 10 µm², from 10 µm².",
    ),
    "desmoplasia.<objects>.<measure>.<summary>": (
        "",
        "The mean, median and sd of their area, perimeter, both axes, eccentricity, solidity, extent, "
        "form factor and Feret diameter; 30 Zernike magnitudes, to order 9; the mean and sd of haematoxylin, "
        "eosin and grey; and the 21 co-occurrence statistics of `texture`, in 8 greys at 3 px.",
    ),
}


def _invasion(sample: Sample, settings: InvasionSettings) -> Result:
    from qpanalysis.invasion.measures import measure_invasion  # which imports this package

    return measure_invasion(sample, settings)


def _too_coarse(sample: Sample, settings: InvasionSettings) -> str | None:
    if (um := sample.pixel_size_um or 0) <= 2 * settings.pixel_size_um:
        return None
    return (
        f"the image's pixels of {um:g} µm are over twice its pixel_size_um; use a finer scan, or raise that"
    )


INVASION = FeatureSet(
    "invasion",
    "Retraction clefts, pink cytoplasm and desmoplasia in H&E, after [Yin et al.](yin2020.md) "
    "[Signs of invasion](invasion.md) says how the masks are made, and what they get wrong.",
    ("pixels",),
    tuple(Feature(name, unit, 0, definition) for name, (unit, definition) in _FEATURES.items()),
    _invasion,
    InvasionSettings,
    _too_coarse,
)
