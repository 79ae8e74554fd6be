import numpy as np
import pytest
import shapely

from qpbridge.errors import InputError
from qpbridge.objects.table import object_table
from qpbridge.study.cores import identify_cores
from qpbridge.study.maps import core_label, normal_label, place_of, read_maps
from qpbridge.study.mounting import MOUNTINGS
from qpbridge.study.settings import MapSettings

BLOCK = np.array([["", "P1", "P2", "P3"], ["P4", "P5", "", "P6"], ["P7", "P8", "P9", "P10"]])
PLAIN = "\n".join(",".join(row) for row in BLOCK)
HEADED = "Block 1,,,,\n,1,2,3,4\n" + "\n".join(
    f"{letter},{','.join(row)}" for letter, row in zip("ABC", BLOCK, strict=True)
)
LISTED = "Core;Case\n" + "\n".join(f"{'abc'[r]}0{c + 1};{p}" for (r, c), p in np.ndenumerate(BLOCK) if p)
SECTORS = (
    "Row,Col 1,Col 2,,Col 3,Col 4\nRow A,,P1,,P2,P3\n\nRow B,P4,P5,,-,P6\nRow C,P7,P8,,P9,P10\nCut in May"
)
BY_PLACE = "Row,Column,Case\n" + "\n".join(f"{r + 1},{c + 1},{p}" for (r, c), p in np.ndenumerate(BLOCK))
LIST_COLUMNS = {"core_column": "core", "patient_column": "case"}


@pytest.fixture
def tma_map(tmp_path):
    def read(text, **settings):
        (tmp_path / "map.csv").write_text(text)
        return read_maps([MapSettings(file=tmp_path / "map.csv", block="T", **settings)], ["T"])["T"]

    return read


def cores_of(truth, **columns):
    rows, places = np.indices(truth.shape).reshape(2, -1)
    grid = {
        "grid_row": rows,
        "grid_column": places,
        "missing": truth.ravel() == "",
        "name": [*map(core_label, rows, places)],
    }
    return object_table(grid | {"outline": shapely.points(places, rows), "object_type": "tmaCore"} | columns)


def patients(truth, tma_map, mounted=None, named=False):
    found = identify_cores(cores_of(truth), tma_map, mounted, named=named)
    return found["patient"].reindex(range(truth.size)).fillna("").tolist()


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (PLAIN, {}),
        (HEADED, {}),
        (SECTORS, {}),
        (LISTED, LIST_COLUMNS),
        (BY_PLACE, LIST_COLUMNS | {"core_column": "Row + Column"}),
    ],
)
def test_every_form_of_map_gives_each_core_its_patient(tma_map, text, settings, named):
    assert patients(BLOCK, tma_map(text, **settings), named=named) == BLOCK.ravel().tolist()


@pytest.mark.parametrize("mounted", [name for name in MOUNTINGS if name != "upright"])
def test_a_turned_or_mirrored_section_is_caught_and_then_read_rightly(tma_map, mounted):
    slides = (turn(BLOCK) for turn in MOUNTINGS.values())
    on_slide = next(grid for grid in slides if np.array_equal(MOUNTINGS[mounted](grid), BLOCK))
    with pytest.raises(InputError, match=f"only if the section is {mounted}\\."):
        patients(on_slide, tma_map(PLAIN))
    assert patients(on_slide, tma_map(PLAIN), mounted) == on_slide.ravel().tolist()


def test_lost_cores_are_never_taken_for_a_mirrored_section(tma_map):
    generator, found = np.random.default_rng(0), tma_map(PLAIN)
    for _ in range(30):
        on_slide = np.where(generator.random(BLOCK.shape) < 0.2, "", BLOCK)
        assert patients(on_slide, found) == BLOCK.ravel().tolist()


def test_a_lost_row_never_shifts_the_patients(tma_map):
    with pytest.raises(InputError, match="2 rows and 4 columns"):
        patients(BLOCK[1:], tma_map(PLAIN))


def test_an_empty_outer_row_of_the_map_need_not_be_found(tma_map):
    text = ",1,2,3,4\nA,,,,\n" + "\n".join(
        f"{letter},{','.join(row)}" for letter, row in zip("BCD", BLOCK, strict=True)
    )
    found = identify_cores(cores_of(BLOCK), tma_map(text), None, named=False)
    assert found.loc[1, ["label", "patient"]].tolist() == ["B-2", "P1"]


def test_labels_and_positions_that_disagree_stop_the_study(tma_map):
    with pytest.raises(InputError, match="core A-1 lies where"):
        patients(BLOCK, tma_map(HEADED.replace("1,2,3,4", "4,3,2,1")), named=True)


def test_case_ids_serve_without_a_map_and_must_agree_with_one(tma_map):
    cores = cores_of(BLOCK, case_id="X")
    assert set(identify_cores(cores, None, None, named=True)["patient"]) == {"X"}
    with pytest.raises(InputError, match="Case ID X in QuPath, but is P1"):
        identify_cores(cores, tma_map(PLAIN), None, named=True)


def test_repeated_labels_are_refused(tma_map):
    with pytest.raises(InputError, match="Relabel"):
        identify_cores(cores_of(BLOCK, name="A-1"), None, None, named=True)
    with pytest.raises(InputError, match="A-2 is listed again"):
        tma_map(LISTED + "\nA-2;P99", **LIST_COLUMNS)


def test_labels():
    assert {normal_label(text) for text in ("A1", "a01", "A-1", "A 1", "1-A")} == {"A-1"}
    assert all(place_of(core_label(row, 4)) == (row, 4) for row in range(702))


def test_a_list_with_no_patient_or_a_misspelt_block_is_refused(tma_map, tmp_path):
    with pytest.raises(InputError, match="names no patient"):
        tma_map("Core,Case\nA1,", **LIST_COLUMNS)
    (tmp_path / "map.csv").write_text("Block,Core,Case\nTMA 01,A1,P1")
    with pytest.raises(InputError, match="block 'TMA 01', but the images have 'TMA1'"):
        read_maps([MapSettings(file=tmp_path / "map.csv", block_column="Block", **LIST_COLUMNS)], ["TMA1"])
