"""A paper's methods, from what this run did: the way from slides to features."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pandas as pd

from qpanalysis.features.embedding import EmbeddingSettings
from qpanalysis.features.invasion_settings import InvasionSettings
from qpanalysis.networks.settings import Plexus, Search, Training
from qpanalysis.patches import PatchSettings
from qpbridge.modelling.dataset import family_of
from qpbridge.pipeline.sections import Section
from qpbridge.pipeline.stages.cells import USER
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.state import State
from qpbridge.qupath.install import find_installation
from qpbridge.report.citations import Citations
from qpbridge.report.methods import StudyMethods, version
from qpbridge.report.wording import counted, series
from qpbridge.study.follow_up import CENSORED_EARLY
from qpbridge.study.loading import section_of

_REGISTRATIONS = {
    "nonrigid": "by a search over rotation and mirroring, refined as far as a non-rigid transform",
    "affine": "by a search over rotation and mirroring, refined as far as an affine transform",
    "rigid": "rigidly, after a search over rotation and mirroring",
    "mi2021": "rigidly, by mutual information",
}
_REGIONS = {"cores": "tissue microarray cores", "annotations": "annotated regions", "images": "images"}
_TESTS = {
    "Wilcoxon": "Wilcoxon's rank-sum test",
    "Fisher": "Fisher's exact test",
    "Fisher, Monte Carlo": "Fisher's test by Monte Carlo",
}


def study_methods(state: State) -> StudyMethods:
    return StudyMethods(partial(_measuring, state), partial(_statistics, state))


def _measuring(state: State, cite: Citations) -> Iterator[str]:
    study, sizes = state.study, sorted({f"{s.image.pixel_size_um:.3g}" for s in state.usable}, key=float)
    if study.simulated:
        yield "All slides and patients were simulated."
    stains = [*dict.fromkeys(s.image.stain for s in state.usable if s.image.stain)]
    size = sizes[0] if len(sizes) == 1 else f"{sizes[0]} to {sizes[-1]}"
    # The pixels of a table of cells may be nominal.
    facts = [series(stains)] if stains else []
    facts += [f"{size} µm per pixel"] if any(image.slide for image in state.images) else []
    brackets = f" ({'; '.join(facts)})" if facts else ""
    yield (
        f"We measured {len(state.features):,} {_REGIONS[state.region_kind]}{brackets} "
        f"by a workflow adapted from a published method {cite(study.method)}."
    )
    for part in (_tissue, _registration, _cells, *_OWN_STEPS.get(study.method, ()), _features):
        yield from part(state, cite)


def _engine(state: State, cite: Citations) -> str:
    if state.study.engine == "builtin":
        return "qpbridge"
    return f"QuPath {f'{found.version} ' if (found := find_installation()) else ''}{cite('qupath')}"


def _tissue(state: State, cite: Citations) -> Iterator[str]:
    study = state.study
    if study.engine == "builtin" and any(image.entry for image in state.images):
        yield f"Images and annotations were read from a QuPath project {cite('qupath')}."
    if state.grids:
        yield f"Cores were located by {_engine(state, cite)}."
    if state.review.slides:
        artefacts = [name for name in ("pen", "blur") if getattr(study.slides, name)]
        yield f"Tissue was outlined by qpbridge{f', leaving out {series(artefacts)}' if artefacts else ''}."
    elif state.reads_slides:
        by = f" with the pixel classifier {study.tissue.classifier}" if study.tissue.classifier else ""
        yield f"Tissue that had not been annotated was outlined by {_engine(state, cite)}{by}."
    if study.regions.include:
        yield f"Only tissue in annotations of class {series(study.regions.include, 'or')} was measured."
    limits = [
        f"{getattr(study.quality, f'most_{name}_share'):.0%} {name}"
        for name in ("lost", "folded", "blurred")
        if any(pd.notna(s.values.get(f"{name}_share")) for s in state.usable)
    ]
    if limits:
        yield f"A section was excluded if its tissue was over {series(limits, 'or')}, or had too few cells."
        if study.quality.most_area_cv:
            yield f"The limit on a core's variation in area (CV) was {study.quality.most_area_cv:g}."
        if study.quality.every_section:
            yield "A core had to pass in every section."


def _registration(state: State, _: Citations) -> Iterator[str]:
    settings = state.study.registration
    if pairs := [one.passed for section in state.sections for one in section.alignments.values()]:
        yield (
            f"Serial sections were registered {_REGISTRATIONS[settings.method]}. A pair needed a Dice "
            f"overlap of at least {settings.least_dice:g} and an estimated error of at most "
            f"{settings.most_error_um:g} µm; {sum(pairs)} of {len(pairs)} passed."
        )


def _cells(state: State, cite: Citations) -> Iterator[str]:
    study, detectors = state.study, state.settled.detectors
    for detector in dict.fromkeys(detectors.values()):
        stains = [stain for stain, own in detectors.items() if own == detector and stain]
        cells = f"Cells on {series(stains)}" if stains else "Cells"
        if detector == USER:
            yield f"{cells} had been detected beforehand."
        elif detector == "stardist":
            model = f"the StarDist model {study.cells.model.name}" if study.cells.model else None
            model = model or "qpbridge's StarDist-type network"
            yield f"{cells} were detected by {model} {cite('stardist')}{_in_qupath(state, cite)}."
        else:
            yield f"{cells} were detected by the watershed of {_engine(state, cite)}."
    ours = {s.image.stain for s in state.usable if s.cells and not s.cells.detected_by_user}
    if ours and study.engine == "builtin":
        yield f"Stain vectors were estimated for each slide by Macenko's method {cite('macenko')}."
    for stain, ihc in {s.image.stain: s.image.is_ihc for s in state.usable if s.cells}.items():
        settings, cells = study.classing(stain, ihc=ihc), f"{stain} cells".strip()
        if settings.classifier:
            yield f"The {cells} were classed by the QuPath classifier {settings.classifier}."
        elif stain in state.settled.classifiers:
            source = "a logistic regression on annotated cells" if settings.learn else None
            yield f"The {cells} were classed by {source or 'the default cell classifier of qpbridge'}."
        elif ihc and any(s.image.stain == stain and (stain in ours or _was_classed(s)) for s in state.usable):
            marker = study.marker(stain)
            grades = f" (grades from {series(marker.threshold)})" if len(marker.threshold) > 1 else ""
            yield (
                f"A cell was {stain}-positive from a mean DAB optical density of {marker.threshold[0]:g} in "
                f"the {marker.compartment}{grades}."
            )


def _was_classed(section: Section) -> bool:
    """Whether this run gave classes to cells that it did not detect."""
    return any("classification" in table.columns for table in section.cell_values[:1])


def _in_qupath(state: State, cite: Citations) -> str:
    return f" in {_engine(state, cite)}" if state.study.engine == "qupath" else ""


def _backbone(name: str, weights: Path | None, cite: Citations) -> str:
    source = f"weights from {weights.name}" if weights else "pretrained weights"
    return f"the network {name} ({source}; {version('timm')} {cite('timm')}; {version('torch')})"


def _exemplars(state: State, cite: Citations) -> Iterator[str]:
    study, settings = state.study, state.study.exemplars
    yield (
        f"Tiles of {settings.tile_um:g} µm were described by local binary patterns {cite('lbp')} at "
        f"{settings.texture_pixel_size_um:g} µm per pixel."
    )
    if study.tumour.learn:
        yield (
            f"A support vector machine {cite('svm')} ({study.tumour.kernel} kernel), trained on "
            f"annotations of {series(study.tumour.learn)}, kept the tumour tiles."
        )
    yield (
        f"Affinity propagation {cite('affinity')} chose exemplar tiles, which were read at "
        f"{settings.pixel_size_um:g} µm per pixel, normalised by Macenko's method {cite('macenko')} and "
        f"embedded by {_backbone(study.backbone.name, study.backbone.weights, cite)}. "
        "Embeddings were averaged, weighted by cluster size."
    )


def _patches(state: State, cite: Citations) -> Iterator[str]:
    study, settings = state.study, section_of(state.study, "patches", PatchSettings)
    sides = series(f"{settings.square_um / 2**scale:g}" for scale in range(4))
    colours = (
        f", normalised by Macenko's method {cite('macenko')} and, at the finest scale, by Reinhard's "
        f"{cite('reinhard')}"
        if settings.normalise
        else ""
    )
    yield f"Patches of {sides} µm were cut at {settings.patch_px} pixels{colours}."
    backbone = _backbone(study.backbone.name, study.backbone.weights, cite)
    trained = (
        f"{backbone} was fine-tuned"
        if study.backbone.fine_tune
        else f"a linear head was trained on {backbone}"
    )
    yield f"For each scale, {trained}."
    yield from _training(state)
    own = study.lymphocytes
    if own.learn:
        source = f"a linear classifier of tiles, trained on annotations of {series(own.learn)}"
    else:
        source = f"the tile model {own.model.name}" if own.model else "the classes of the cells"
    yield f"Lymphocytes were mapped by {source}, and spatial features were computed from all the maps."


def _risk(state: State, cite: Citations) -> Iterator[str]:
    study, settings = state.study, state.study.risk
    if study.search is None:
        network = section_of(study, "network", Plexus)
        shape = f"{network.block} blocks, depth {network.depth}, width {network.width}"
    else:
        shape = f"the best of {section_of(study, 'search', Search).budget} architectures in each training set"
    yield (
        f"Up to {settings.most_tiles} tiles a slide, of {settings.tile_px} pixels at "
        f"{settings.pixel_size_um:g} µm per pixel, were scored by PlexusNet {cite('plexusnet')} "
        f"({shape}; {version('torch')})."
    )
    yield from _training(state)
    first, second = state.settled.risk["bins"]
    chosen = "fixed beforehand" if settings.bins else "chosen within each training set"
    threshold = {
        "median": "the median",
        "mean_plus_sd": "the mean plus 1.05 SD",
        "literal": "the published threshold",
    }
    cohort = "training patients" if settings.centre == "reference" else "the cohort being scored"
    yield (
        "The risk score was the difference between two bins of a patient's ten-bin histogram of tile scores "
        f"({chosen}; {first} and {second} in the final model), "
        f"less {threshold[settings.threshold]} for {cohort}."
    )


def _training(state: State) -> Iterator[str]:
    training = section_of(state.study, "training", Training)
    yield (
        f"Tiles took their patient's outcome. Training ran for up to {training.epochs} epochs in batches of "
        f"{training.batch}, and stopped early on {training.validation_share:.0%} of the training patients. "
        "Networks were nested in the validation, so that each patient was tested by networks that had not "
        "seen them."
    )


def _features(state: State, cite: Citations) -> Iterator[str]:
    for settings in chosen_sets(state).values():
        if isinstance(settings, InvasionSettings):
            yield (
                f"Retraction, cytoplasm and desmoplasia were measured in up to {settings.most_crops} crops a "
                f"region, of {settings.crop_px} pixels at {settings.pixel_size_um:g} µm per pixel."
            )
        elif isinstance(settings, EmbeddingSettings):
            colours = f"normalised by Macenko's method {cite('macenko')} and " if settings.normalise else ""
            yield (
                f"Up to {settings.most_tiles} tiles a region, of up to {settings.tile_um:g} µm at "
                f"{settings.pixel_size_um:g} µm per pixel, were {colours}embedded by "
                f"{_backbone(settings.backbone, settings.weights, cite)}, and averaged."
            )
    counts = Counter(map(family_of, state.features))
    sets = f": {series(f'{name} ({n:,})' for name, n in counts.items())}" if len(counts) > 1 else ""
    yield f"This gave {counted(counts.total(), 'feature')}{sets}."


def _statistics(state: State, cite: Citations) -> Iterator[str]:
    if tests := [name for name in dict.fromkeys(state.characteristics.get("test", ())) if name]:
        named = (_TESTS.get(name, f"the {name} test") for name in tests)
        yield f"Patients' characteristics were compared between the outcomes by {series(named, 'or')}."
    if "screen" in state.review.tables:
        yield (
            f"The risk groups were tested against {counted(len(state.study.risk.screen), 'variable')}, with "
            f"Benjamini and Hochberg's correction {cite('benjamini')}."
        )
    if state.survival and state.validation:
        yield "For survival, patients were grouped by their mean held-out probability, cut at 0.5."
    if early := (state.patients.excluded == CENSORED_EARLY).sum():
        yield (
            f"Patients who were censored before the outcome's time ({early}) were left out of the model. "
            "For survival, they were scored by the model that was fitted on the others."
        )


_OWN_STEPS = {"xu2019": [_exemplars], "harmon2020": [_patches], "eminaga2023": [_risk]}
