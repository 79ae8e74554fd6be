import uuid
import zlib

import numpy as np
import pandas as pd
import pytest
import shapely
from made_objects import cells, grid, tma, users

from qpbridge.objects.ids import id_texts, id_words
from qpbridge.objects.ownership import CLASS_CODE, claim, own_ids, users_labels, users_objects
from qpbridge.objects.table import COLUMNS, join_tables, object_table


def test_ids_agree_with_the_uuid_module():
    words = np.random.default_rng(0).integers(0, 2**64, (50, 2), np.uint64)
    texts = id_texts(words)
    assert list(texts) == [str(uuid.UUID(int=int(high) << 64 | int(low))) for high, low in words]
    assert (id_words(texts) == words).all()


def test_ids_are_repeatable_unique_version_8_uuids():
    twins = join_tables([cells(), cells()])
    ids = [*claim(twins, "a")["object_id"], *claim(twins, "b")["object_id"]]
    assert len(set(ids)) == 20
    assert {uuid.UUID(text).version for text in ids} == {8}
    assert list(claim(twins, "a")["object_id"]) == ids[:10]


def test_the_id_scheme_never_changes():
    square = users("detection", classification="Tumor").assign(Area=0.1)
    assert claim(square, "salt")["object_id"][0] == "8f260898-0cd3-8b1d-9e0b-00000031f1b3"


@pytest.mark.parametrize("name", ["DAB", "qpbridge: risk"])
def test_other_values_give_other_ids(name):
    first, second = (set(claim(cells().assign(**{name: value}), "a")["object_id"]) for value in (1, 2))
    assert not first & second


def test_unedited_objects_are_ours_in_any_order():
    objects = tma().sample(frac=1, random_state=0).assign(**{"qpbridge: risk": 0.5})
    assert own_ids(objects) == list(objects["object_id"])
    assert users_objects(objects).empty
    assert list(users_objects(objects).columns) == list(COLUMNS)


@pytest.mark.parametrize(
    ("column", "value"),
    [
        ("classification", "Immune"),
        ("name", "odd"),
        ("DAB", 0.2),
        ("Area µm^2", np.nan),
        ("metadata", '{"note": "check"}'),
        ("outline", shapely.box(0, 0, 9, 9)),
        ("nucleus", None),
    ],
)
def test_an_edit_gives_the_user_that_group_and_the_grid_above_it(column, value):
    objects = tma()
    objects.loc[4, column] = value
    assert own_ids(objects) == list(objects["object_id"][9:])
    assert list(users_objects(objects)["object_id"]) == list(objects["object_id"][:9])


def test_deleting_or_adding_a_cell_is_an_edit():
    objects = tma()
    assert own_ids(objects.drop(5)) == list(objects["object_id"][9:])
    assert own_ids(join_tables([objects, users("detection", objects["object_id"][0])])) == own_ids(
        objects.drop(5)
    )


@pytest.mark.parametrize(("column", "value"), [("missing", True), ("case_id", "P7"), ("grid_column", 5)])
def test_a_corrected_grid_is_kept_while_its_cells_stay_ours(column, value):
    objects = tma()
    objects.loc[0, column] = value
    assert own_ids(objects) == list(objects["object_id"][4:])


def test_an_annotation_in_a_core_keeps_the_grid_but_one_beside_it_does_not():
    objects = tma()
    assert len(users_objects(join_tables([objects, users("annotation", objects["object_id"][1])]))) == 5
    assert len(users_objects(join_tables([objects, users("annotation")]))) == 1


def test_display_objects_are_never_input_and_once_edited_are_never_replaced():
    region = users("annotation")
    shown = claim(
        join_tables([users("annotation", region["object_id"][0], n) for n in (2, 3)]), "a", display=True
    )
    objects = join_tables([region, shown, users("cell", shown["object_id"][0], 4)])
    objects.loc[2, "name"] = "mine now"
    assert own_ids(objects) == [shown["object_id"][0]]
    kept = users_objects(objects)
    assert list(kept["object_type"]) == ["annotation", "cell"]
    assert kept["parent_id"][1] == region["object_id"][0]


def test_only_classes_that_the_user_set_are_labels():
    objects = tma()
    objects.loc[5, "classification"] = "Immune"
    assert users_labels(users_objects(objects)).dropna().to_dict() == {5: "Immune"}


def test_a_predicted_class_is_not_the_users_until_they_change_it():
    objects = join_tables([users("cell", number=n, classification=name) for n, name in enumerate("AB")])
    objects[CLASS_CODE] = float(zlib.crc32(b"A") % 2**24)
    assert users_objects(objects)["classification"].dropna().to_dict() == {1: "B"}
    assert users_labels(objects).dropna().to_dict() == {1: "B"}


def test_links_within_a_group_follow_the_new_ids():
    region = users("annotation", "outer")
    claimed = claim(join_tables([region, cells(2, region["object_id"][0])]), "a")
    assert list(claimed["parent_id"]) == ["outer", *[claimed["object_id"][0]] * 2]


def test_claimed_shapes_are_valid_float32_and_close_to_the_originals():
    bow_tie = shapely.Polygon([(0, 0), (10, 10), (10, 0), (0, 10)])
    ring = shapely.Point(70000.123, 9.7).buffer(50).difference(shapely.Point(70000, 9).buffer(20))
    shapes = [bow_tie, ring, shapely.MultiPolygon([shapely.box(0.1, 0, 5, 5)]), *cells()["outline"]]
    stored = claim(object_table({"outline": shapes, "object_type": "annotation"}), "a")["outline"]
    points = shapely.get_coordinates(stored)
    assert stored.is_valid.all()
    assert (points == points.astype(np.float32)).all()
    assert (shapely.hausdorff_distance(stored.to_numpy(), shapes) < 0.18).all()


def test_empty_tables_and_objects_without_ids_pass_through():
    assert claim(grid().head(0), "a").empty
    assert own_ids(grid().head(0)) == []
    pd.testing.assert_frame_equal(users_objects(cells()), cells())
