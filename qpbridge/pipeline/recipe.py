"""How a model's features were made: stored with it, and followed for new slides."""

import hashlib
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from qpanalysis.features import BUILT_IN_SETS, find_feature_set
from qpanalysis.segmentation import BUNDLED_NETWORK
from qpbridge.digests import file_digest
from qpbridge.errors import InputError
from qpbridge.pipeline.presets import preset_of
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.state import Settled, State
from qpbridge.pipeline.weights import study_backbone, with_weights
from qpbridge.qupath.project import find_project
from qpbridge.slides import SlideFile
from qpbridge.study.images import HE
from qpbridge.study.loading import validated
from qpbridge.study.settings import Study

_SETTINGS = {"method", "engine", "regions", "tissue", "cells", "markers", "quality", "registration", "qupath"}
_TISSUE_SETTINGS = {"palest", "least_area_mm2", "pen", "blur"}
_BUNDLED = Path(str(BUNDLED_NETWORK))


def store_recipe(state: State, folder: Path) -> dict[str, Any]:
    """The recipe, with every default spelt out. The files that it needs are copied to the model's folder."""
    study, sets = state.study, chosen_sets(state)
    sets = {name: with_weights(chosen) for name, chosen in sets.items()}
    settings = study.model_dump(mode="json", include=_SETTINGS | set(preset_of(study.method).sections))
    settings["slides"] = study.slides.model_dump(include={*_TISSUE_SETTINGS, "patient_pattern"})
    settings["regions"]["kind"] = state.region_kind
    settings["registration"]["reference"] = state.reference_stain or None
    found = [one.groups for one in state.review.groups.values()]
    if not study.registration.groups and len({frozenset(map(frozenset, groups)) for groups in found}) == 1:
        settings["registration"]["groups"] = found[0]
    settings["features"] = {"sets": [*sets], "write_cells": study.features.write_cells} | {
        find_feature_set(name).name: chosen.model_dump(mode="json") for name, chosen in sets.items()
    }
    folder.mkdir(parents=True, exist_ok=True)
    settings["cells"]["model"] = None

    def carried(name: str, file: Path) -> str:
        """Weights go with the model, so that it gives the same features anywhere, and fetches nothing."""
        return Path(shutil.copyfile(file, folder / f"{name}{file.suffix}")).name

    if "backbone" in settings:
        settings["backbone"]["weights"] = carried("backbone", Path(str(study_backbone(state).weights)))
    if "exemplars" in settings and study.model.families == ["embedding"]:
        settings["exemplars"] |= {"ablations": [], "other_backbones": []}
    if "risk" in settings:
        settings["risk"] |= {"screen": [], "strata": []}
    if study.lymphocytes.model:
        settings["lymphocytes"]["model"] = carried("lymphocytes", study.lymphocytes.model)
    for name, own in settings["features"].items():
        if isinstance(own, dict) and own.get("weights"):
            own["weights"] = carried(name, Path(own["weights"]))
    files = {name: carried(name, file) for name, file in state.settled.files.items()}
    if "stardist" in state.settled.detectors.values():
        network = study.cells.model or _BUNDLED
        settings["cells"]["model"] = f"nuclei{network.suffix}"
        (shutil.copytree if network.is_dir() else shutil.copyfile)(
            network, folder / f"nuclei{network.suffix}"
        )
    for name in study.saved_classifiers:
        for file in _classifier_files(study, name)[:1]:
            shutil.copyfile(file, folder / f"classifier {file.name}")
    trained = state.validation.predictions.index if state.validation else []
    regions = sorted(mark for region, mark in region_marks(state).items() if region in trained)
    return {"settings": settings, "settled": asdict(state.settled) | {"files": files}, "regions": regions}


def region_marks(state: State) -> dict[str, str]:
    """What to know a region's pixels again by. Features that were out of fold cannot tell."""
    return {
        s.region: hashlib.sha256(
            f"{SlideFile(s.image.slide.path).fingerprint} {s.label}".encode()
        ).hexdigest()[:16]
        for s in state.usable
        if s.image.slide and s.tilings
    }


def follow_recipe(study: Study, recipe: dict[str, Any], model: Path) -> tuple[Study, Settled]:
    """The study, with the settings that made the training features. `model` is the saved model's file."""
    try:
        settings, settled = dict(recipe["settings"]), TypeAdapter(Settled).validate_python(recipe["settled"])
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The recipe in {model} is damaged. Restore it, or fit the model again.") from error
    stored = validated(Study, settings | {"sources": "."}, str(model), model.parent)
    for name in set(stored.features.sets or ()) - {*BUILT_IN_SETS, *(study.features.sets or ())}:
        raise InputError(  # loading it would run whatever code the model names
            f"The model needs the feature set '{name}', which is not part of qpbridge. If you trust it, give "
            "a study file that names it under [features]."
        )
    network = stored.cells.model
    if network and network.is_file() and file_digest(network) == file_digest(_BUNDLED):
        network = None
    cells = {"model": network, "allow_mixed_detectors": study.cells.allow_mixed_detectors}
    own = preset_of(stored.method).sections
    weights = [stored.backbone.weights] if "backbone" in own else []
    if "embedding" in (stored.features.sets or ()):
        weights.append((stored.features.model_extra or {}).get("embedding", {}).get("weights"))
    if None in weights:  # a model must not make us fetch anything
        raise InputError(f"The recipe in {model} names no weights. Restore it, or fit the model again.")
    if foreign := set(preset_of(study.method).sections) - set(own):  # of the method that it was written for
        study = Study.model_construct(**{n: getattr(study, n) for n in study.model_fields_set - foreign})
    changes = {name: getattr(stored, name) for name in (*_SETTINGS, *own, "features")}
    changes["slides"] = study.slides.model_copy(
        update=stored.slides.model_dump(include=_TISSUE_SETTINGS)
        | {"patient_pattern": study.slides.patient_pattern or stored.slides.patient_pattern}
    )
    study = study.model_copy(update=changes | {"cells": stored.cells.model_copy(update=cells)})
    for name in study.saved_classifiers:
        kept = model.parent / f"classifier {name}.json"
        if {*map(file_digest, _classifier_files(study, name))} != {file_digest(kept)}:
            raise InputError(
                f"The project's classifier '{name}' is absent, or not the one used in training. "
                f"Put {kept} among its classifiers, as {name}.json."
            )
    return study, replace(
        settled,
        detectors=_either_name(settled.detectors),
        classifiers=_either_name(settled.classifiers),
        files={name: model.parent / file.name for name, file in settled.files.items()},
    )


def _either_name(by_stain: dict[str, Any]) -> dict[str, Any]:
    """An unnamed stain counts as H&E."""
    return {other: by_stain[one] for one, other in (("", HE), (HE, "")) if one in by_stain} | by_stain


def _classifier_files(study: Study, name: str) -> list[Path]:
    projects = filter(None, map(find_project, study.sources))
    return [
        f
        for p in projects
        for f in sorted(p.parent.glob("classifiers/*_classifiers/*.json"))
        if f.stem == name
    ]
