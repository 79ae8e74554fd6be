import numpy as np
import pandas as pd
import pytest

from qpbridge.errors import InputError
from qpbridge.modelling.rows import Rows
from qpbridge.modelling.survival import analyse, survival_table
from qpbridge.study.clinical import Clinical
from qpbridge.study.settings import ClinicalSettings, SurvivalSettings
from qpbridge.study.values import days, durations

_RANDOM = np.random.default_rng(0)
DAYS, DEAD = _RANDOM.integers(1, 2000, 30), _RANDOM.random(30) < 0.6
START = pd.Series(pd.Timestamp("2012-01-01") + pd.to_timedelta(_RANDOM.integers(0, 2000, 30), "D"))
END = START + pd.to_timedelta(DAYS, "D")
TABLE = pd.DataFrame(
    {"id": range(30), "dead": DEAD * 1, "days": DAYS, "surgery": START, "end": END}
    | {"died": END.where(DEAD), "seen": END.where(~DEAD)}
)


def curve(path, source="rows", **settings):
    if source == "rows":
        columns = Rows.read(path, None, {})
        rows = columns.table.index
    else:
        columns = Clinical([ClinicalSettings(file=path, patient="id")])
        rows = columns.cases
    found = analyse(columns, SurvivalSettings(event="dead", **settings), rows.to_series(), None)
    return found.curves["all"]


def texts(values):
    return pd.Series(values.split("|"), dtype="str", name="end")


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT09:30:00Z",
        "%d/%m/%Y",
        "%m/%d/%Y 1:05 PM",
        "%d.%m.%y",
        "%B %d, %Y",
        "%d%b%Y",
        "%Y%m%d",
    ],
)
def test_every_form_of_date_gives_the_same_days(form):
    np.testing.assert_array_equal(days(END.dt.strftime(form)), (END - pd.Timestamp(0)).dt.days)


@pytest.mark.parametrize("source", ["rows", "clinical"])
def test_dates_give_the_curve_of_their_follow_up_times(tmp_path, source):
    TABLE.to_excel(path := tmp_path / "t.xlsx", index=False)
    expected = curve(path, time="days")
    pd.testing.assert_frame_equal(curve(path, source, time="end", start="surgery"), expected)
    in_years = curve(path, source, time="died", follow_up="seen", start="surgery", unit="years")
    pd.testing.assert_frame_equal(in_years, expected.assign(time=expected["time"] / 365.25))
    with pytest.raises(InputError, match=r"t.xlsx, column 'end': .* in row 2 is a date.*--start"):
        curve(path, source, time="end")
    with pytest.raises(InputError, match=r"column 'days': .* is not a date"):
        curve(path, source, time="days", start="surgery")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("01/02/2020|03/04/2020", "may be day first or month first"),
        ("19-03-14|18-11-20", "may be day first or year first"),
        ("25/02/2020|02/26/2020|27/02/2020", "'02/26/2020' in row 1 is not day first"),
        ("25/02/2020|31/02/2020", "'31/02/2020' in row 1 is not a date"),
        ("2020-01-25|9999-12-31", "not a date"),
        ("2020-01-25|March 2020", "not a date"),
        ("43831|43900", "not a date"),
        ("2020-03-04|25/03/2020", "exchanged by a spreadsheet"),
    ],
)
def test_doubtful_dates_are_refused(values, message):
    with pytest.raises(InputError, match=message):
        days(texts(values))


def test_a_column_may_mix_forms_and_have_gaps():
    found = days(texts("1970-01-21|14/01/1970|3/1/1970|unknown|2 Jan 1970"))
    np.testing.assert_array_equal(found, [20, 13, 2, np.nan, 1])


@pytest.mark.parametrize(
    "values", ["43831|43900|44012", "20200131|20190704|20210101", "03.2019|11.2020|01.2021", "2019|2020|2017"]
)
def test_dates_that_look_like_numbers_are_no_lengths_of_time(values):
    with pytest.raises(InputError, match="not a length of time"):
        durations(texts(values))


def test_ordinary_times_are_no_dates():
    assert durations(texts("2019|408|1.12|12.2015|1e3")).tolist() == [2019, 408, 1.12, 12.2015, 1000]


def test_nearly_equal_patients_are_reported_and_kept_apart(tmp_path):
    TABLE.assign(id=["007", *map(str, range(1, 30))]).to_csv(path := tmp_path / "t.csv", index=False)
    found, notes = survival_table(path, SurvivalSettings(time="days", event="dead"), tmp_path / "out")
    assert found.summary["patients"] == 30
    assert "'007' and '7'" in notes[-1]
