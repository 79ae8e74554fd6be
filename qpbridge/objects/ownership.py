"""Whose object is it? The answer is in its ID, so it needs no side file and survives copying a project.

Our IDs are version 8 UUIDs, `sssssfff-ffff-MMMM-MMMM-ppppppcccccc`:
    s  tells groups apart           f  the sum of the group's fingerprints, which any edit breaks
    M  a fixed mark                 p  the position in the group
    c  the code of the class that we gave it; for a display object, its own fingerprint
"""

import geopandas as gpd
import numpy as np
import pandas as pd

from qpanalysis.arrays import Flags, Integers
from qpbridge.errors import InputError
from qpbridge.objects.fingerprints import (
    Hashes,
    class_codes,
    fingerprints,
    stored_cores,
    stored_shapes,
    text_hash,
    value_hashes,
)
from qpbridge.objects.ids import id_texts, id_words
from qpbridge.objects.table import OUR_PREFIX, measurement_names, parent_rows

CLASS_CODE = f"{OUR_PREFIX}class code"  # the measurement that marks a class as predicted
LARGEST_GROUP = 2**24
_MADE, _DISPLAY = "8b1d-9e0b", "8d15-91a7"
_SUM_MASK, _CHECK_MASK = 2**28 - 1, 2**24 - 1


def claim(objects: gpd.GeoDataFrame, salt: str, *, display: bool = False) -> gpd.GeoDataFrame:
    """One group that we just made, rounded as QuPath will store it, with IDs that mark it as ours.

    A group is an image's TMA grid, one region's cells, or objects for display. `salt` names it, such as by
    image and region. Links from `parent_id` to an `object_id` within the group are kept. Afterwards, any
    change but to `project`, `image`, `parent_id` or `core` counts as an edit by the user.
    """
    if len(objects) > LARGEST_GROUP:
        raise InputError(f"{salt} has over {LARGEST_GROUP:,} objects. Divide it into smaller regions.")
    objects = objects.copy()
    outlines = stored_shapes(objects["outline"].to_numpy())
    cores = (objects["object_type"] == "tmaCore").to_numpy()
    outlines[cores] = stored_cores(objects["outline"].to_numpy()[cores])
    objects["outline"] = gpd.GeoSeries(outlines, objects.index)
    nuclei = np.where(objects["object_type"] == "cell", objects["nucleus"].to_numpy(), np.array(None))
    objects["nucleus"] = gpd.GeoSeries(stored_shapes(nuclei), objects.index)
    objects["classification"] = class_names(objects["classification"])
    names = measurement_names(objects)
    objects[names] = objects[names].astype(np.float32).astype(float)

    hashes = fingerprints(objects)
    group = (
        text_hash(f"{salt}\n{value_hashes(objects, names).sum()}") >> 44 << 28 | int(hashes.sum()) & _SUM_MASK
    )
    mark = int((_DISPLAY if display else _MADE).replace("-", ""), 16)
    words = np.empty((len(objects), 2), np.uint64)
    words[:, 0] = group << 16 | mark >> 16
    words[:, 1] = hashes & _CHECK_MASK if display else class_codes(objects["classification"])
    words[:, 1] |= np.arange(len(objects), dtype=np.uint64) << 24 | (mark & 0xFFFF) << 48
    ids, parents = id_texts(words).array, parent_rows(objects)
    objects["parent_id"] = objects["parent_id"].mask(parents >= 0, ids.take(parents, allow_fill=True))
    objects["object_id"] = ids
    return objects


def users_objects(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    """An image's objects as they would be had we never written: what a study may use as input.

    Left out are our unedited objects, all display objects, our measurements and our predicted classes.
    """
    objects = _without_predictions(objects)
    dropped = _are_ours(objects) | _marked(objects, _DISPLAY)
    parents, parent_ids = parent_rows(objects), objects["parent_id"].array.copy()
    for _ in range(dropped.sum()):  # climb to the nearest ancestor that stays
        if not (orphans := ~dropped & (parents >= 0) & dropped[parents]).any():
            break
        parent_ids[orphans] = objects["parent_id"].array[parents[orphans]]
        parents[orphans] = parents[parents[orphans]]
    kept = objects.assign(parent_id=parent_ids)[~dropped].reset_index(drop=True)
    names = measurement_names(kept)
    return kept.drop(columns=[n for n in names if n.startswith(OUR_PREFIX) or kept[n].isna().all()])


def own_ids(objects: gpd.GeoDataFrame) -> list[str]:
    """The objects of an image that we may replace. An edited display object is not among them."""
    return list(objects["object_id"][_are_ours(_without_predictions(objects))])


def users_labels(objects: gpd.GeoDataFrame) -> pd.Series:
    """The classes that are fit to train on: missing wherever a class is still the one that we gave."""
    classes = _without_predictions(objects)["classification"]
    made, ours = made_by_us(objects), _marked(objects, _DISPLAY)
    ours[made] = id_words(objects["object_id"][made])[:, 1] & _CHECK_MASK == class_codes(classes[made])
    return classes.mask(ours)


def made_by_us(objects: gpd.GeoDataFrame) -> Flags:
    """The cores, cells and outlines that qpbridge found, whether or not they were edited since."""
    return _marked(objects, _MADE)


def class_names(classes: pd.Series) -> pd.Series:
    """As QuPath spells them: `Tumor:Positive` becomes `Tumor: Positive`, and a blank is missing."""
    codes, distinct = pd.factorize(classes)
    names = (
        distinct.astype("str")
        .str.replace(r"\s*:[\s:]*", ": ", regex=True)
        .str.replace(r"[\r\n]+", " ", regex=True)
    )
    names = names.str.strip(": \t")
    return pd.Series(names.where(names != "").array.take(codes, allow_fill=True), classes.index)


def _without_predictions(objects: gpd.GeoDataFrame) -> gpd.GeoDataFrame:
    if CLASS_CODE not in objects:
        return objects
    classes = objects["classification"]
    return objects.assign(classification=classes.mask(objects[CLASS_CODE] == class_codes(classes)))


def _are_ours(objects: gpd.GeoDataFrame) -> Flags:
    made, display = made_by_us(objects), _marked(objects, _DISPLAY)
    ours = np.zeros(len(objects), bool)
    if display.any():
        checks = id_words(objects["object_id"][display])[:, 1]
        ours[display] = (fingerprints(objects[display]) ^ checks) & _CHECK_MASK == 0
    if not made.any():
        return ours
    keys, groups = np.unique(id_words(objects["object_id"][made])[:, 0] >> 16, return_inverse=True)
    sums: Hashes = np.zeros(len(keys), np.uint64)
    np.add.at(sums, groups, fingerprints(objects[made]))
    intact = (sums ^ keys) & _SUM_MASK == 0
    intact[groups[_has_added_sibling(objects, ~made & ~display)[made]]] = False
    parents = parent_rows(objects)
    while True:  # a group that holds a user's object is the user's, and so may make its own parent theirs
        ours[made] = intact[groups]
        holding = groups[_ancestors(parents, ~ours & ~display)[made]]
        if not intact[holding].any():
            return ours
        intact[holding] = False


def _has_added_sibling(objects: gpd.GeoDataFrame, foreign: Flags) -> Flags:
    """Cores and cells whose parent also holds a core or cell that we did not make."""
    kinds = objects["object_type"].replace("detection", "cell")
    families = kinds + objects["parent_id"].fillna("")
    return np.asarray(families.isin(families[foreign & kinds.isin(["cell", "tmaCore"])].unique()))


def _ancestors(parents: Integers, of: Flags) -> Flags:
    found, rows = np.zeros(len(parents), bool), parents[of]
    while len(rows := rows[(rows >= 0) & ~found[rows]]):
        found[rows] = True
        rows = parents[rows]
    return found


def _marked(objects: gpd.GeoDataFrame, mark: str) -> Flags:
    return np.array(
        objects["object_id"].str.fullmatch(f"[0-9a-f]{{8}}-[0-9a-f]{{4}}-{mark}-[0-9a-f]{{12}}"), bool
    )
