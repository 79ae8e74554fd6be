"""Which class each cell counts as."""

import pandas as pd

from qpbridge.errors import InputError, listing, suggestion
from qpbridge.objects.classes import has_class
from qpbridge.pipeline.state import State

MOST_CLASSES = 64


def class_groups(state: State) -> dict[str, str | None]:
    """For every class on the reference stain, the class that it counts as; None for cells to leave out."""
    stain, settings = state.reference_stain, state.study.cells.classes
    found = {
        name for s in state.usable if s.cells and s.image.stain == stain for name in s.cells.classes if name
    }
    classes = pd.Series(sorted(found), dtype="str")
    groups = pd.Series(None, classes.index, "str")
    # A class that is named in full wins over the class that it is derived from.
    members = sorted(
        ((name, group) for group, names in settings.items() for name in names), key=lambda m: m[0].count(":")
    )
    for name, group in members:
        if not (matching := has_class(classes, [name])).any() and state.trained is None:
            raise InputError(
                f"[cells.classes] names '{name}', which no cell has. {suggestion(name, classes)}"
            )
        if len(both := {other for same, other in members if same.casefold() == name.casefold()}) > 1:
            raise InputError(f"[cells.classes] puts '{name}' in {listing(sorted(both))}. Keep it in one.")
        groups[matching] = group
    groups = groups.fillna(classes).mask(has_class(classes, state.study.regions.ignore))
    if groups.nunique() > MOST_CLASSES:
        raise InputError(
            f"The cells have {groups.nunique()} classes; the limit is {MOST_CLASSES}. "
            "Group them under [cells.classes]."
        )
    counted = dict(zip(classes, groups.to_numpy(object, na_value=None), strict=True))
    if state.trained is None:
        return counted
    known = state.trained.class_names
    if known and (new := sorted(set(groups.dropna()) - set(known)) or ([] if found else ["none"])):
        raise InputError(
            f"The model knows the cell classes {listing(known)}, and these cells have {listing(new)}. "
            "Class them as the training cells were."
        )
    return {name: name for name in known} | counted  # so that a class with no cell here still has its zeros
