"""What the user has edited between runs, and whether predictions had been shown by then.

It lies beside the study file and not in the cache, since it cannot be computed again.
"""

import json
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import TypeAdapter

from qpbridge.atomic import replacing
from qpbridge.errors import InputError, listing
from qpbridge.outputs import write_json
from qpbridge.pipeline.snapshots import Snapshot, changes, take_snapshots
from qpbridge.pipeline.state import State

_FORMAT = 1


@dataclass(frozen=True)
class Edit:
    round: int  # counts the runs that found edits
    region: str
    image: str
    kind: str
    detail: str
    after_predictions: bool


@dataclass(frozen=True)
class EditHistory:
    predictions_shown: bool = False
    edits: list[Edit] = field(default_factory=list)
    images: dict[str, Snapshot] = field(default_factory=dict)  # as the last run that used each had it

    @classmethod
    def load(cls, study: Path) -> Self:
        if not (file := history_file(study)).exists():
            return cls()
        try:
            content = json.loads(file.read_bytes())
            if content["format"] > _FORMAT:
                raise InputError(f"{file} is from a later version of qpbridge. Update qpbridge.")
            return TypeAdapter(cls).validate_python({one.name: content[one.name] for one in fields(cls)})
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{file} cannot be read. It records the edits that were made in review, so restore it from a "
                "backup. If you delete it, the report counts edits from now on only."
            ) from error

    def save(self, study: Path) -> None:
        if self != self.load(study):
            with replacing(history_file(study)) as draft:
                write_json({"format": _FORMAT, **asdict(self)}, draft)

    def after(self, state: State) -> Self:
        """With the edits that this run is the first to use. What an image holds at first is no edit."""
        images = {name: replace(one, used=False) for name, one in self.images.items()} | take_snapshots(state)
        number = self.edits[-1].round + 1 if self.edits else 1
        found = [
            Edit(number, region, name, kind, detail, self.predictions_shown)
            for name, before in self.images.items()
            for region, kind, detail in changes(before, images[name])
        ]
        shown = self.predictions_shown or state.predictions is not None
        return replace(self, predictions_shown=shown, edits=self.edits + found, images=images)

    def counts(self) -> dict[str, Any]:
        """For run.json."""
        table = self._table()

        def count(rows: pd.DataFrame) -> dict[str, int]:
            return {"edits": len(rows), "after_predictions": int(rows["after_predictions"].sum())}

        def by_kind(rows: pd.DataFrame) -> dict[str, dict[str, int]]:
            return {kind: count(same) for kind, same in rows.groupby("kind")}

        by_region = {region: by_kind(rows) for region, rows in table.groupby("region")}
        return {**count(table), "by_kind": by_kind(table), "by_region": by_region}

    def shown_in(self, state: State) -> State:
        if late := [edit.region for edit in self.edits if edit.after_predictions]:
            state = state.noting(
                f"Edits made after predictions had been shown: {len(late)} of {len(self.edits)}, in "
                f"{listing(dict.fromkeys(late))}. They can bias the result, so report them with it."
            )
        return state.tabling(edits=self._table())

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame(self.edits, columns=[one.name for one in fields(Edit)])


def history_file(study: Path) -> Path:
    return study.with_suffix(".edits.json")
