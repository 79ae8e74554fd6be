import datetime
import gzip
import random
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from qpbridge.errors import InputError
from qpbridge.study.values import typed
from qpbridge.tables import column, files, numbers, plain_numbers, read_grid, read_table, write_csv

HEAD, BODY = "id,site,days\n", '007,"Köln, Süd",408\n8,Bern,12.5\n9,Wien,\n'
CLEAN = HEAD + BODY
SAVED = {
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "trimmed row": CLEAN.replace("Wien,", "Wien"),
    "spaces before quotes": CLEAN.replace(',"', ', "'),
    "bare title": "Cohort\n\n" + CLEAN,
    "export details": "Exported by,Anna,\nRows,3,\n" + CLEAN,
    "groups of columns": "Who,Outcome,\n" + CLEAN,
    "headings on two rows": "id,Details,\n,site,days\n" + BODY,
    "many comments": "#a, b, c, d, e\n" * 200 + CLEAN,
    "headings again": CLEAN.replace("9,", HEAD + "9,"),
    "summary rows": CLEAN + "Mean,,210.25\nTotal,,420.5\n",
    "separator after the data": HEAD + BODY.replace("\n", ",\n"),
    "invisible marks": CLEAN.replace("007", "\u200b007\u00a0").replace("Bern", "Bern\0"),
    "code fence": f"```csv\n{CLEAN}```",
    "formula error": CLEAN.replace("Wien,", "Wien,#DIV/0!"),
}


@pytest.fixture
def read(tmp_path):
    def saved(content, name="t.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name)

    return saved


def workbook(path, rows, merged=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save(path)
    return book


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.reset_index(drop=True), expected.reset_index(drop=True))


@pytest.mark.parametrize("way", SAVED)
def test_layouts(read, way):
    expected = {"id": ["007", "8", "9"], "site": ["Köln, Süd", "Bern", "Wien"], "days": ["408", "12.5", None]}
    assert_same(read(SAVED[way]), pd.DataFrame(expected, dtype="str"))


@pytest.mark.parametrize(
    ("text", "headings"),
    [
        ("#id,days\n1,2\n3,4\n", ["#id", "days"]),
        (",id,days\n0,a,2\n", ["column 1", "id", "days"]),
        ("id,answer,\na,yes,late\nb,no,lost\n", ["id", "answer", "column 3"]),
        ("id\na\n", ["id"]),
        ("id,days", ["id", "days"]),
        ("id\tCell: MinCell: Max\na\t1\t2\n", ["id", "Cell: Min", "Cell: Max"]),
    ],
)
def test_unusual_headings(read, text, headings):
    assert list(read(text)) == headings


def test_rows_keep_their_numbers(read):
    assert list(read('Title\n\na,b\n1,"x\ny"\n2\n\n3,z\n').index) == [4, 5, 7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace('"', ""), "row 2 has 4 cells"),
        (CLEAN.replace("Wien", "Wien, Ost"), "row 4 has 4 cells"),
        ("site\tdays\n1\tBern\t3\n2\tWien\t4\n", "row 2 has 3 cells"),  # as R saves row names
        (CLEAN.replace("Bern", '"Bern'), "row 3 opens a quote"),
        (CLEAN.replace("12.5", '"12.5'), "row 3 opens a quote"),
        (CLEAN.replace("Bern", '"').replace("Wien", '"'), "row 3 opens a quote"),
        (CLEAN.replace("Bern", '"Bern').replace("Wien", '"Wien'), "row 3 opens a quote"),
        (CLEAN.replace("8,Bern", '",Bern').replace("9,", '",'), "row 3 opens a quote"),
        ("<html><table>", "web page"),
        ("a,b\n" + "1,2\n" * 3000 + "," * 50_000, "limits are"),
        (b"PK\x03\x04 cut short", "cannot be read"),
        (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_would_shift_or_lose_cells_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\tb\n1,234.5\tx\n2\tx", [1234.5, 2]),
        ("a;b\n1.234,5;x\n1\u00a0234;x", [1234.5, 1234]),
        ("a;b\n1,234;0,5\n2;1", [1.234, 2]),
        ("a;b\n1.234;0.5\n2;1", [1.234, 2]),
        ("a,b\n1.234,x\n2,x", [1.234, 2]),
        ("a;b\n1.5;x\n2,5;x", [1.5, 2.5]),
        ("a;b\n1.234;0,5\n2;1", None),
        ("a;b\n1.234;x\n408;x", None),
        ("a\tb\n1.234\t0,5\n408\t1", None),
        ("a\tb\n1.234\tx\n2,5\tx", None),
        ("a\tb\n1,234\t1,2\n2\t3", None),
        ("a\tb\n1,234\tx\n2.5\tx", None),
    ],
)
def test_decimal_and_thousands_marks(read, text, expected):
    table = read(text)
    if expected:
        assert numbers(table["a"]).tolist() == expected
    else:
        assert "a" not in plain_numbers(table)
        with pytest.raises(InputError, match=r"row 2 .* decimals or thousands"):
            typed(table["a"])


def test_spellings_of_unknown(read):
    spellings = ["NA", "n/a", "N.A.", "n/d", "[Not Available]", "'--", "Not Reported", "?", "#VALUE!"]
    values = typed(read("id,a\nx,1\n" + "".join(f"x,{text}\n" for text in spellings))["a"])
    np.testing.assert_array_equal(values, [1] + [np.nan] * len(spellings))


def test_spellings_of_a_level(read):
    assert set(typed(read("id,a\n1,Dead\n2,DEAD.\n3,\uff44ead\n")["a"])) == {"Dead"}
    with pytest.raises(InputError, match="row 2 is not a number"):
        numbers(read("id,a\n1,\uff16\n")["a"])


def test_the_content_and_not_the_name_says_what_a_file_is(read, tmp_path):
    workbook(tmp_path / "w.xlsx", [["id", "days"], ["007", 3]])
    for content, name in (((tmp_path / "w.xlsx").read_bytes(), "t.csv"), ("id\tdays\n007\t3", "t.xls")):
        assert read(content, name).to_numpy().tolist() == [["007", "3"]]


def test_sheets_of_notes_and_hidden_sheets_are_passed_over(tmp_path):
    book = workbook(tmp_path / "t.xlsx", [["Exported in May"], ["by Anna"]])
    for name in ("Data", "Lists"):
        for row in (["id", name], [1, datetime.date(2020, 1, 2)]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book["Lists"].sheet_state = "hidden"
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {"id": ["1"], "Data": ["2020-01-02"]}


def test_merged_cells(tmp_path):
    rows = [[], [None, "id", "Sizes"], [None, None, "a", "b"], [None, "P1", 1, 2], [None, None, 3, 4]]
    workbook(tmp_path / "t.xlsx", rows, ["B2:B3", "C2:D2", "B4:B5"])
    assert read_table(tmp_path / "t.xlsx").to_dict("split") == {
        "index": [4, 5],
        "columns": ["id", "a", "b"],
        "data": [["P1", "1", "2"], ["P1", "3", "4"]],
    }
    assert read_grid(tmp_path / "t.xlsx").loc[2].tolist() == ["id", "Sizes", "Sizes"]


def test_limits_on_size(read, tmp_path, monkeypatch):
    book = workbook(tmp_path / "t.xlsx", [["a"]])
    book.active["XFD1048576"] = "stray"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="stray"):
        read_table(tmp_path / "t.xlsx")
    monkeypatch.setattr(files, "_ALWAYS_UNPACKED", 2**20)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**21))
    for content in ((tmp_path / "t.xlsx").read_bytes(), gzip.compress(bytes(2**21))):
        with pytest.raises(InputError, match="unpacks to over 1 MB"):
            read(content)
    monkeypatch.setattr(files, "LARGEST_BYTES", 10)
    with pytest.raises(InputError, match="Split it"):
        read(CLEAN)


def test_any_text_is_written_without_a_formula_and_read_back(tmp_path):
    generator = random.Random(0)
    texts = ["".join(generator.choices("=+-@';,\"\n\t aé", k=6)).strip() or "a" for _ in range(3000)]
    table = pd.DataFrame({"id": map(str, range(len(texts))), "'=text": texts}, dtype="str")
    write_csv(table, tmp_path / "t.csv")
    assert_same(read_table(tmp_path / "t.csv"), table)
    opened = pd.read_csv(tmp_path / "t.csv").iloc[:, 1]
    assert not opened.str.contains(r"(?:^|[;\n])[=+\-@]").any()


@pytest.mark.data
@pytest.mark.parametrize(
    "name",
    ["nmibc-tma/spots.csv", "tcga-blca/robertson2017_table_s1.csv", "msk-bladder/data_clinical_patient.txt"],
)
def test_real_tables_as_a_german_spreadsheet_saves_them(data, read, name):
    path = data / "clinical" / name
    original = pd.read_csv(path, **{"sep": "\t", "skiprows": 4} if "msk" in name else {})
    text = original.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    tables = read_table(path), read(("Kohorte, März\r\n\r\n" + text).encode("cp1252"))
    for heading, values in original.select_dtypes("number").items():
        for table in tables:
            np.testing.assert_allclose(numbers(column(table, heading)), values)


@pytest.mark.data
def test_a_real_maf_file_under_comment_lines(data, read):
    path = data / "clinical" / "tcga-blca" / "mutations_nonsilent.maf.gz"
    content = b"#version 2.4\n#filedate 20170929\n" + gzip.decompress(path.read_bytes())
    assert_same(read(content, "t.maf"), pd.read_csv(path, sep="\t", dtype="str"))
