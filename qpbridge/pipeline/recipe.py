"""How a model's features were made: stored with it, and followed for new slides."""

import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from qpanalysis.features import BUILT_IN_SETS, find_feature_set
from qpanalysis.segmentation import BUNDLED_NETWORK
from qpbridge.errors import InputError
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.state import Settled, State
from qpbridge.qupath.project import find_project
from qpbridge.qupath.results import file_digest
from qpbridge.study.images import HE
from qpbridge.study.loading import validated
from qpbridge.study.settings import Study

_SETTINGS = {"method", "engine", "regions", "tissue", "cells", "markers", "quality", "registration", "qupath"}
_BUNDLED = Path(str(BUNDLED_NETWORK))


def store_recipe(state: State, folder: Path) -> dict[str, Any]:
    """The recipe, with every default spelt out. The files that it needs are copied to the model's folder."""
    study, sets = state.study, chosen_sets(state)
    settings = study.model_dump(mode="json", include=_SETTINGS)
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
    if "stardist" in state.settled.detectors.values():
        network = study.cells.model or _BUNDLED
        settings["cells"]["model"] = f"nuclei{network.suffix}"
        (shutil.copytree if network.is_dir() else shutil.copyfile)(
            network, folder / f"nuclei{network.suffix}"
        )
    for name in study.saved_classifiers:
        for file in _classifier_files(study, name)[:1]:
            shutil.copyfile(file, folder / f"classifier {file.name}")
    return {"settings": settings, "settled": asdict(state.settled)}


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
    changes = {name: getattr(stored, name) for name in (*_SETTINGS, "features")}
    study = study.model_copy(update=changes | {"cells": stored.cells.model_copy(update=cells)})
    for name in study.saved_classifiers:
        kept = model.parent / f"classifier {name}.json"
        if {*map(file_digest, _classifier_files(study, name))} != {file_digest(kept)}:
            raise InputError(
                f"The project's classifier '{name}' is absent, or not the one used in training. "
                f"Put {kept} among its classifiers, as {name}.json."
            )
    return study, Settled(
        _either_name(settled.detectors), _either_name(settled.classifiers), settled.class_names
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
