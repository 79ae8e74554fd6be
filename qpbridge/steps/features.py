"""A row of features for each region of some projects, files or a study."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from qpanalysis.features import BUILT_IN_SETS
from qpbridge.atomic import replacing
from qpbridge.errors import InputError
from qpbridge.pipeline.files import feature_table
from qpbridge.pipeline.implied import is_study_file, study_of
from qpbridge.pipeline.run import measure
from qpbridge.pipeline.state import State
from qpbridge.study.images import find_images
from qpbridge.study.settings import FeatureSettings, TissueSettings
from qpbridge.tables import write_csv

_FORMATS = ".csv", ".parquet"
_OF_CELLS = [name for name in BUILT_IN_SETS if name not in ("invasion", "embedding")]


def features(
    sources: Sequence[Path],
    out: Path,
    *,
    sets: Sequence[str] = (),
    pixel_size_um: float | None = None,
    cell_table: dict[str, Any] | None = None,
    workers: int | None = None,
) -> State:
    """Without `sets`, a study file's own, else every set of the TMA method that the sources allow.

    `cell_table` holds any settings of a study's `[cell_table]` that the headings cannot tell.
    """
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out} cannot hold features. End its name in {' or '.join(_FORMATS)}.")
    if out.resolve() in map(Path.resolve, sources):
        raise InputError(f"{out} is one of the sources. Give another --out.")
    with study_of(sources, workers, pixel_size_um=pixel_size_um, layout=cell_table) as (study, runner, _):
        notes, given = [], is_study_file(sources[0])
        images = [] if given or study.cell_table else find_images(sources)
        if any(image.slide and not image.slide.path.is_file() for image in images):
            study = study.model_copy(update={"tissue": TissueSettings(detect=False)})
            notes.append("Some slides are missing, so none is read, and each region is measured whole.")
        if wanted := list(sets or (() if given else _OF_CELLS)):
            kept = study.features.model_dump(include=set(wanted))
            study = study.model_copy(update={"features": FeatureSettings(sets=wanted, **kept)})
        state = measure(study, runner)
        table = feature_table(state)
    with replacing(out) as draft:
        write_csv(table, draft) if out.suffix.lower() == ".csv" else table.to_parquet(draft, index=False)
    return state.noting(*notes)
