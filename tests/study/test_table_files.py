import gzip

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qpbridge.errors import InputError
from qpbridge.tables import column, numbers, plain_numbers, read_table, write_csv

CLEAN = "Patient,Site,Size µm\n007,Zürich,1.5\n8,Köln,\n"
SAVED = {
    "bom": CLEAN.encode("utf-8-sig"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "german": CLEAN.replace(",", ";").replace("1.5", "1,5").encode(),
    "separator line": ("sep=|\n" + CLEAN.replace(",", "|")).encode(),
    "title": ("Cohort of 2020,,\n,,\n" + CLEAN + ",,\n\n").encode(),
    "comments": ("#Patient,Site,Size\n#STRING,STRING,NUMBER\n" + CLEAN).encode(),
    "totals": (CLEAN + "Total,,1.5\n").encode(),
    "spaces": CLEAN.replace(",", " , ").encode(),
    "not available": CLEAN.replace("Köln,", "Köln,[Not Available]").encode(),
    "greek mu": CLEAN.replace("µ", "\u03bc").encode(),
}


def assert_clean(table):
    assert list(table.columns) == ["Patient", "Site", "Size µm"]
    assert table["Patient"].tolist() == ["007", "8"]
    assert table["Site"].tolist() == ["Zürich", "Köln"]
    np.testing.assert_array_equal(numbers(column(table, "size µm")), [1.5, np.nan])


@pytest.mark.parametrize("way", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, way):
    (tmp_path / "t.csv").write_bytes(SAVED[way])
    assert_clean(read_table(tmp_path / "t.csv"))


def test_plain_numbers_leaves_every_doubtful_column_to_numbers(tmp_path):
    (tmp_path / "t.csv").write_text("a;b;c;d\n1;1,234;x;-2e3\n;2;3;0.5\n")
    found = plain_numbers(read_table(tmp_path / "t.csv"))
    assert list(found) == ["a", "d"]
    np.testing.assert_array_equal(found, [[1, -2000], [np.nan, 0.5]])


def test_gzip_and_workbooks(tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(read_table(tmp_path / "t.csv.gz"))
    book = openpyxl.Workbook()
    for row in (["Title"], [], ["Patient", "Site", "Size µm"], ["007", "Zürich", 1.5], [8, "Köln"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    assert_clean(read_table(tmp_path / "t.xlsx"))
    book.create_sheet("Key")
    for row in (["a", "b"], ["c", "d"]):
        book["Key"].append(row)
    book.save(tmp_path / "t.xlsx")
    assert_clean(read_table(tmp_path / "t.xlsx", "Sheet"))
    with pytest.raises(InputError, match="several sheets"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;x\n", "decimals or thousands"),
        ("a,b\n1,x\n>5,x\n", "'>5' in row 3"),
        ("a,a\n1,2\n", "more than one column named a"),
        ("b,c\n1,2\n", "no column 'a'"),
        ("", "empty"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        numbers(column(read_table(tmp_path / "t.csv"), "a"))


def test_written_text_is_no_formula_and_reads_back_unchanged(tmp_path):
    table = pd.DataFrame(
        {"=name": ["=1+1", "@x", "-A", "-3", "Ünï"], "value": [-1.5, 0.1 + 0.2, 3, 4, np.nan]}
    )
    write_csv(table, tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text("utf-8-sig").splitlines()
    assert [line.split(",")[0] for line in lines] == ["'=name", "'=1+1", "'@x", "'-A", "-3", "Ünï"]
    back = read_table(tmp_path / "t.csv")
    assert back.iloc[:, 0].tolist() == table["=name"].tolist()
    np.testing.assert_array_equal(numbers(back["value"]), table["value"])
