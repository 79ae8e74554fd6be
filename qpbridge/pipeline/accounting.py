"""What became of every region and every patient, and why."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.outputs import IDENTITY
from qpbridge.pipeline.sections import by_region
from qpbridge.pipeline.state import State
from qpbridge.study.clinical import near_misses

_UNMEASURED = "none of the model's features"


@dataclass(frozen=True)
class Flow:
    title: str
    total: int
    exclusions: dict[str, list[str]]  # by reason

    @property
    def remaining(self) -> int:
        return self.total - sum(map(len, self.exclusions.values()))


def region_table(state: State) -> pd.DataFrame:
    """`IDENTITY`, `outcome`, whether it was `measured` or `failed`, and any `reason` to leave it out.

    `case` is the ID on the slides. Where that names a specimen, it is also the column `specimen`.
    """
    rows = []
    for region, sections in by_region(state.sections).items():
        first = sections[0]
        problems = sorted((s.problem for s in sections if s.problem), key=lambda problem: not problem.failed)
        measured = len(problems) < len(sections)
        identity = region, first.image.block, first.label, first.image.cohort, first.patient
        rows.append(
            (*identity, measured, any(p.failed for p in problems), None if measured else problems[0].reason)
        )
    table = pd.DataFrame(rows, columns=[*IDENTITY, "measured", "failed", "reason"])
    table = table.astype(dict.fromkeys([*IDENTITY, "reason"], "str")).set_axis(table["region"].array)
    if any(sites := [sections[0].image.site for sections in by_region(state.sections).values()]):
        table.insert(len(IDENTITY), "site", pd.array(sites, "str"))
    cases, reasons, clinical = table["patient"], table["reason"], state.patients.clinical
    if state.study.has_patients:
        reasons = reasons.mask(reasons.isna() & cases.isna(), "no patient")
        reasons = reasons.mask(reasons.isna() & ~cases.isin(clinical.cases), "not in the clinical table")
        reasons = reasons.fillna(cases.map(state.patients.excluded).astype("str"))
    if clinical.of_specimens:
        table["patient"] = cases.map(clinical.patient_of).astype("str")
        table.insert(len(IDENTITY), "specimen", cases)
    if state.study.outcome:
        reasons = reasons.mask(
            reasons.isna() & ~table["cohort"].isin(model_cohorts(state)), "in another cohort"
        )
    if state.validation:
        reasons = reasons.mask(table.index.isin(state.validation.unmeasured), _UNMEASURED)
    return table.assign(reason=reasons, outcome=cases.map(state.patients.classes).astype("str"), case=cases)


def require_regions(state: State) -> None:
    if not state.usable:
        reasons = Counter(
            f"{s.problem.reason} {s.problem.detail}".strip() for s in state.sections if s.problem
        )
        raise InputError(
            f"No region could be measured: {listing(f'{why} ({n})' for why, n in reasons.most_common())}."
        )


def identities(regions: pd.DataFrame) -> pd.DataFrame:
    """The columns of `region_table` that say which region a row is, and whose."""
    return regions.filter([*IDENTITY, "specimen"])


def section_table(state: State) -> pd.DataFrame:
    rows = [
        {
            "region": s.region,
            "image": s.image.name,
            "stain": s.image.stain,
            "object_id": s.object_id,
            "patient": s.patient,
            "status": "measured" if s.problem is None else "failed" if s.problem.failed else "excluded",
            "reason": s.problem and s.problem.reason,
            "detail": s.problem and s.problem.detail,
            "area_mm2": s.window.area * s.image.pixel_size_um**2 / 1e6
            if s.area_known and not s.problem
            else None,
            "cells": s.cells and s.cells.count,
            **s.values,
            **({"registered_to": next(iter(s.alignments))} if s.alignments else {}),
        }
        for s in state.sections
    ]
    return pd.DataFrame(rows).astype({"cells": "Int64"})


def flows(state: State) -> list[Flow]:
    regions = region_table(state)
    names = {"cores": "Places in the arrays", "annotations": "Annotations", "images": "Whole images"}
    found = [Flow(names[state.region_kind], len(regions), _by_reason(regions["reason"]))]
    if lost := sum(map(len, state.left_out.values())):
        found.insert(0, Flow("Slides", len(state.images) + lost, state.left_out))
    if state.study.has_patients:
        reasons, clinical = state.patients.excluded, state.patients.clinical
        for reason, having in (
            ("no region", regions),
            ("no usable region", regions[regions["measured"]]),
            (_UNMEASURED, regions[regions["measured"] & (regions["reason"] != _UNMEASURED)]),
            ("in another cohort", regions[regions["reason"].isna()]),
        ):
            reasons = reasons.mask(reasons.isna() & ~clinical.cases.isin(having["case"]), reason)
        title = f"{'Specimens' if clinical.of_specimens else 'Patients'} in the clinical tables"
        found.append(Flow(title, len(clinical.cases), _by_reason(reasons)))
    return found


def join_notes(state: State) -> list[str]:
    """What fails to join, on both sides."""
    if not state.study.has_patients:
        return []
    on_slides, in_tables = (
        {s.patient for s in state.sections if s.patient},
        set(state.patients.clinical.cases),
    )
    without_row, without_region = sorted(on_slides - in_tables), sorted(in_tables - on_slides)
    pairs = near_misses(without_row, in_tables) | {
        b: a for a, b in near_misses(without_region, on_slides).items()
    }
    close = [f"'{one}' and '{other}'" for one, other in pairs.items()]
    found = {
        "Patients with a region but no clinical row": without_row,
        "Patients with a clinical row but no region": without_region,
        "Nearly the same, but not joined; correct one of each pair if they are one patient": close,
    }
    return [f"{title} ({len(ids)}): {listing(ids, 200)}." for title, ids in found.items() if ids]


def _by_reason(reasons: pd.Series) -> dict[str, list[str]]:
    return {reason: list(members.index) for reason, members in reasons.groupby(reasons, sort=False)}


def model_cohorts(state: State) -> list[str]:
    """Those to train on, and the external ones."""
    present, named = sorted({image.cohort for image in state.images}), state.study.model.cohorts
    external = state.study.model.external
    if named is None and len(set(present) - set(external)) > 1:
        raise InputError(
            f"The image table has several cohorts: {listing(map(repr, present))}. Name those to train on, as "
            "`cohorts` under [model], and any to test on as `external`."
        )
    for name in {*(named or ()), *external} - set(present):
        raise InputError(
            f"[model] names the cohort '{name}', which no image has. {suggestion(name, present)}"
        )
    return [*(named or present), *external]
