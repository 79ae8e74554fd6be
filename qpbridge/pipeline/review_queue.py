"""The regions that most need a look, in order, for review.csv and groovy/review.groovy."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from qpbridge.outputs import write_json
from qpbridge.pipeline.accounting import region_table
from qpbridge.pipeline.sections import WHOLE_IMAGE, Section, by_region
from qpbridge.pipeline.state import State

# In order of rank. Errors come last, so that the rest can be judged without seeing a prediction.
KINDS = FAILURE, QUALITY, REGISTRATION, ERROR = (
    "failed step",
    "failed quality check",
    "failed registration",
    "confident error",
)
CONFIDENT = 0.8  # the least probability of the wrong class
_MOST_MARRED_SHARE = 0.25  # of a slide's tissue, under pen or blur
# The reviewer has decided these, or there is nothing to see.
_SETTLED = {"missing core", "wholly ignored", "in the map but not on the slide"}
_COLUMNS = ["region", "image", "object_id", "patient", "kind", "reason"]

_Finding = tuple[Section, str, float, str]  # with its kind, urgency within that kind, and reason


def rank_regions(state: State) -> State:
    """A row for each finding. Those of one section share a rank, that of the most urgent."""
    findings = [*_problems(state), *_marred(state), *_registrations(state), *_errors(state)]
    findings.sort(key=lambda finding: (KINDS.index(finding[1]), -finding[2]))
    rows = [(s.region, s.image.name, s.object_id, s.patient, kind, why) for s, kind, _, why in findings]
    queue = pd.DataFrame(rows, columns=_COLUMNS, dtype="str").drop_duplicates()
    queue.insert(0, "rank", queue.groupby(["image", "region"], sort=False).ngroup() + 1)
    return state.tabling(review=queue.sort_values("rank", kind="stable", ignore_index=True))


def queue_measurements(state: State, sections: list[Section]) -> pd.DataFrame:
    """By region, for sections of one image. Every column is there, so that an old mark is cleared."""
    queue = _rows_of(state, {sections[0].image.name}).set_index("region")
    marks = {"review rank": queue["rank"].groupby(level=0).first()} | {
        f"review, {kind}": pd.Series(1, queue.index[queue["kind"] == kind].unique()) for kind in KINDS
    }
    return pd.DataFrame(marks, [section.region for section in sections], dtype=float)


def write_queue(state: State, project: Path, folder: Path) -> None:
    """One project's part of the queue, so that the script need not open every image to find the next."""
    entries = {i.name: i.entry for i in state.images if i.entry and i.entry.project == project}
    outlines = {(s.image.name, s.region): s.outline for s in state.sections if s.label and s.outline.area}
    stops = []
    for rank, rows in _rows_of(state, set(entries)).groupby("rank"):
        first = rows.iloc[0]
        entry, outline = entries[first["image"]], outlines.get((first["image"], first["region"]))
        stops.append(
            {
                "rank": rank,
                "entry": str(entry.entry_id),
                "image": entry.name,
                "region": first["region"],
                "object_id": first["object_id"],
                "bounds": outline and outline.bounds,
                "findings": rows[["kind", "reason"]].to_dict("records"),
            }
        )
    write_json({"format": 1, "stops": stops}, folder / "review.json")


def _rows_of(state: State, images: set[str]) -> pd.DataFrame:
    queue = state.review.tables.get("review", pd.DataFrame(columns=["rank", *_COLUMNS]))
    return queue[queue["image"].isin(images)]


def _wanted(state: State) -> list[Section]:
    """Those that the study would use if they were sound."""
    if not state.study.has_patients:
        return state.sections
    included = set(state.patients.excluded.index[state.patients.excluded.isna()])
    return [s for s in state.sections if s.patient in included or (s.problem and s.problem.failed)]


def _problems(state: State) -> Iterator[_Finding]:
    for image in state.images:
        if image.name in state.review.doubted_grids:
            yield Section(image, "", WHOLE_IMAGE), QUALITY, 1, "the core labels are in doubt"
    for section in _wanted(state):
        if (problem := section.problem) and problem.reason not in _SETTLED:
            # What stands in for each core of an image that has none is one finding.
            place = section if section.object_id else Section(section.image, "", WHOLE_IMAGE)
            reason = ": ".join(filter(None, [problem.reason, problem.detail.rstrip(".")]))
            yield place, FAILURE if problem.failed else QUALITY, 0, reason


def _marred(state: State) -> Iterator[_Finding]:
    for section in _wanted(state):
        marred_mm2 = section.values.get("pen_mm2", 0) + section.values.get("blurred_mm2", 0)
        if marred_mm2 and not section.problem:
            share = marred_mm2 / (marred_mm2 + section.tissue.area * section.image.pixel_size_um**2 / 1e6)
            if share > _MOST_MARRED_SHARE:
                yield section, QUALITY, share - 1, f"pen and blur take {share:.0%} of the tissue"


def _registrations(state: State) -> Iterator[_Finding]:
    for section in _wanted(state):
        for fixed, alignment in section.alignments.items() if not section.problem else ():
            if not alignment.passed:
                yield section, REGISTRATION, 0, f"not registered to {fixed}: {alignment.reason}"


def _errors(state: State) -> Iterator[_Finding]:
    if state.predictions is None:
        return
    outcome, table = state.predictions
    regions, known = by_region(state.usable, state.reference_stain), region_table(state)["outcome"]
    for region, probability in table["probability"].items():
        wrong, confidence = (
            (outcome.negative, 1 - probability)
            if known[region] == outcome.positive
            else (outcome.positive, probability)
        )
        if confidence >= CONFIDENT:
            reason = f"{outcome.name} is {known[region]}, but the model is {confidence:.0%} sure of {wrong}"
            yield regions[region][0], ERROR, confidence, reason
