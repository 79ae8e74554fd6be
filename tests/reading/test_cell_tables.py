import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from qpbridge.errors import InputError
from qpbridge.objects.cell_table import CellTableLayout, read_cell_table
from qpbridge.objects.table import measurement_names, positions

LAYOUT = {"region": "field", "x": "x", "y": "y", "units": "um", "field_size": (100, 50)}


@pytest.fixture
def read(tmp_path):
    def run(text, **layout):
        (tmp_path / "cells.csv").write_text(text, "utf-8")
        return read_cell_table(tmp_path / "cells.csv", CellTableLayout(**LAYOUT | layout))

    return run


def test_columns_become_objects(read):
    text = "field;who;X;Y;type;area;note\n01;007;1,5;2;Tumor;30,25;fine\n02;007;99;50;;;odd\n"
    cells = read(text, patient="who", classification="type")
    assert cells["image"].tolist() == ["01", "02"]
    assert cells["case_id"].tolist() == ["007", "007"]
    assert cells["classification"].fillna("").tolist() == ["Tumor", ""]
    assert positions(cells).tolist() == [[1.5, 2], [99, 50]]
    assert measurement_names(cells) == ["area"]
    np.testing.assert_array_equal(cells["area"], [30.25, np.nan])
    assert cells["object_id"].is_unique


@pytest.mark.parametrize(
    ("yes", "no"), [("CD8+", "CD8-"), ("1", "0"), ("TRUE", "false"), ("pos", "Neg"), "+-"]
)
def test_markers_become_classes_and_a_blank_is_never_negative(read, yes, no):
    calls = [f"{yes},CK+", f"{yes},CK-", f"{no},CK-", ",CK-", ",CK+", ","]
    text = "field,x,y,CD8,phenotype\n" + "".join(f"a,1,1,{call}\n" for call in calls)
    classes = read(text, markers=["CD8", "phenotype"])["classification"].fillna("")
    assert classes.tolist() == ["CD8: CK", "CD8", "Negative", "CD8 unknown", "CK: CD8 unknown", ""]


def test_regions_that_repeat_between_patients(read):
    text = "field,who,x,y\n1,a,1,1\n1,b,1,1\n"
    with pytest.raises(InputError, match="regions_per_patient"):
        read(text, patient="who")
    assert read(text, patient="who", regions_per_patient=True)["image"].tolist() == ["a_1", "b_1"]


def test_positions_on_the_slide_are_centred_in_their_field(read):
    text = "field,x,y\na,5000,7000\na,5080,7040\n"
    with pytest.raises(InputError, match='origin = "slide"'):
        read(text)
    assert positions(read(text, origin="slide")).tolist() == [[10, 5], [90, 45]]


@pytest.mark.parametrize(
    ("text", "layout", "reason"),
    [
        ("field,x,y\na,1,1\na,200,100\n", {}, "row 3.*same units"),
        ("field,x,y\n" + "a,50,25\n" * 1000, {}, "one corner.*same units"),
        ("field,x,y\na,1,\na,1,1\n", {}, "'y' is blank in row 2"),
        ("field,x,y\na,1,one\n", {}, "'one' in row 2"),
        ("fields,x,y\na,1,1\n", {}, "Did you mean 'fields'"),
        ("field,x,y\n", {}, "no cells"),
        ("field,x,y,CK\na,1,1,0.7\n", {"markers": ["CK"]}, "neither positive nor negative"),
        ("field,x,y,p\na,1,1,CK+\na,1,1,CD8+\n", {"markers": ["p"]}, "several markers"),
    ],
    ids=range(8),
)
def test_bad_tables_name_the_cause(read, text, layout, reason):
    with pytest.raises(InputError, match=reason):
        read(text, **layout)


def test_a_misspelt_setting_is_refused():
    with pytest.raises(ValidationError, match="marker"):
        CellTableLayout(**LAYOUT, marker=["CK"])


@pytest.mark.data
def test_keren(data):
    path = data / "cells" / "keren-tnbc" / "cells.csv.gz"
    columns = {
        "region": "patient",
        "patient": "patient",
        "x": "x_px",
        "y": "y_px",
        "classification": "phenotype",
    }
    cells = read_cell_table(path, CellTableLayout(**columns, units="px", field_size=(2048, 2048)))
    assert (len(cells), cells["image"].nunique(), cells["classification"].nunique()) == (113_455, 21, 16)
    np.testing.assert_array_equal(positions(cells), pd.read_csv(path)[["x_px", "y_px"]])


@pytest.mark.data
def test_vectra(data):
    path, markers = data / "cells" / "vectra-lung" / "cells.csv.gz", ["phenotype_ck", "phenotype_cd8"]
    columns = {"region": "patientImage_id", "patient": "patient_id", "x": "x", "y": "y", "markers": markers}
    cells = read_cell_table(path, CellTableLayout(**columns, units="um", field_size=(674, 503)))
    assert (len(cells), cells["case_id"].nunique()) == (167_453, 32)
    assert ((cells["classification"] == "CD8") == (pd.read_csv(path)["phenotype_cd8"] == "CD8+")).all()
