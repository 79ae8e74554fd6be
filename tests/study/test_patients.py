import pytest

from qpbridge.errors import InputError
from qpbridge.study.clinical import near_misses
from qpbridge.study.loading import load_study
from qpbridge.study.patients import read_patients

CLINICAL = """id,ypT,cycles,tmb
01,ypT0,3,1
02,YPT1,4,2
03,ypT2,3,3
04,ypT3,2,4
05,ypT2,,5
06,,3,6
"""
LEVELS = """[outcome]
column = "ypT"
levels = {good = ["ypT0", "ypT1"], poor = ["ypT2", "ypT3"]}
positive = "good"
"""


@pytest.fixture
def patients(tmp_path):
    def read(settings, clinical=CLINICAL):
        (tmp_path / "c.csv").write_text(clinical)
        (tmp_path / "s.toml").write_text(
            f'sources = "x"\n[[clinical]]\nfile = "c.csv"\npatient = "id"\n{settings}'
        )
        return read_patients(load_study(tmp_path / "s.toml"))

    return read


def test_levels_and_filters_give_each_exclusion_one_reason(patients):
    found = patients(LEVELS + '[[filter]]\ncolumn = "cycles"\nabove = 2')
    assert found.classes.dropna().to_dict() == {"01": "good", "02": "good", "03": "poor"}
    assert found.excluded.dropna().to_dict() == {
        "04": "cycles is not above 2",
        "05": "cycles is unknown",
        "06": "ypT is unknown",
    }
    assert (found.outcome.positive, found.outcome.negative) == ("good", "poor")


def test_a_filter_can_keep_the_unknown(patients):
    found = patients('[[filter]]\ncolumn = "cycles"\none_of = [3.0]\nkeep_unknown = true')
    assert list(found.excluded.dropna().index) == ["02", "04"]


@pytest.mark.parametrize(
    ("rule", "classes"),
    [
        ("threshold = 3", "low low high high high high"),
        ("quantiles = [0.25, 0.75]", "low low - - high high"),
        ("quantiles = [0.4, 0.4]", "low low low high high high"),
    ],
)
def test_numbers_are_cut(patients, rule, classes):
    found = patients(f'[outcome]\ncolumn = "tmb"\n{rule}')
    assert found.classes.fillna("-").tolist() == classes.split()
    assert found.outcome.positive == "high"
    assert found.excluded.notna().tolist() == found.classes.isna().tolist()


def test_tables_join_by_patient_and_not_by_row(patients, tmp_path):
    (tmp_path / "d.csv").write_text("case;response\n03;yes\n01;no\n99;Yes\n")
    found = patients('[[clinical]]\nfile = "d.csv"\npatient = "case"\n[outcome]\ncolumn = "response"')
    assert found.classes.dropna().to_dict() == {"01": "no", "03": "yes", "99": "yes"}
    (tmp_path / "d.csv").write_text("case,ypT\n03,ypT0\n")
    with pytest.raises(InputError, match="disagree on 'ypT' for patients 03"):
        patients('[[clinical]]\nfile = "d.csv"\npatient = "case"\n' + LEVELS)


@pytest.mark.parametrize(
    ("settings", "extra_row", "message"),
    [
        (LEVELS, "07,ypTx,3,1", "levels lack: ypTx"),
        (LEVELS, "02,ypT1,3,1", "patient 02 is in rows 3, 8"),
        (LEVELS + '[[filter]]\ncolumn = "tmb"\nbelow = 3', "", "one class only, good"),
        (LEVELS.replace('"ypT3"', '"ypT3", "ypT0"'), "", "both classes"),
        (LEVELS.replace('= "good"', '= "god"'), "", "Did you mean 'good'"),
        (LEVELS.replace('"ypT"', '"yPTT"'), "", "Did you mean 'ypT'"),
        ('[outcome]\ncolumn = "ypT"', "", "has 4 values"),
        (
            '[outcome]\ncolumn = "tmb"\ntreshold = 3',
            "",
            "no setting 'outcome.treshold'. Did you mean 'threshold'",
        ),
        ('[[filter]]\ncolumn = "ypT"\nnone_of = "ypT9"', "", "which no patient has"),
        ('[[filter]]\ncolumn = "ypT"\nabove = 1', "", "'ypT0' in row 2 is not a number"),
        ("[outcome\n", "", "not valid TOML"),
    ],
)
def test_bad_input_is_named(patients, settings, extra_row, message):
    with pytest.raises(InputError, match=message):
        patients(settings, CLINICAL + extra_row)


def test_a_level_can_be_left_out(patients):
    found = patients(LEVELS + 'leave_out = "ypTx"', CLINICAL + "07,ypTx,3,1")
    assert found.excluded["07"] == "ypT is left out"


def test_near_misses():
    assert near_misses(["7", "s12-5", "P10", "3.0"], ["007", "S12-005", "P1", "3"]) == {
        "7": "007",
        "s12-5": "S12-005",
        "3.0": "3",
    }
