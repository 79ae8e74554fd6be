import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from qpanalysis import statistics as st
from qpanalysis.errors import AnalysisError


def followed(seed=0, patients=80):
    generator = np.random.default_rng(seed)
    risk = generator.normal(size=patients)
    times = generator.exponential(24 * np.exp(-risk))
    return pd.DataFrame({"months": times, "dead": (generator.random(patients) < 0.6) * 1.0, "risk": risk})


@pytest.mark.parametrize(
    ("name", "censored", "event"),
    [
        ("OS_STATUS", "0:LIVING", "1:DECEASED"),
        ("Disease Free Status", "0:DiseaseFree", "1:Recurred/Progressed"),
        ("DSS_STATUS", "0:ALIVE OR DEAD TUMOR FREE", "1:DEAD WITH TUMOR"),
        ("Vital status", "Alive", "dead"),
        ("censored", "Alive", "Dead"),
        ("recurrence_any", "No tumor recurrence", "Tumor recurrence"),
        ("status", "Progression-free", "Progressed"),
        ("survival_status", "0.0", "1.0"),
        ("status", 0, 1),
        ("death", False, True),
        ("Relapse", "No", "Yes"),
    ],
)
def test_clear_codings(name, censored, event):
    decoded = st.decode_events(pd.Series([censored, event, None], name=name))
    np.testing.assert_array_equal(decoded, [0, 1, np.nan])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("status", [1, 2]),
        ("status", [1, 1]),
        ("status", [0, 1, 2]),
        ("OS censored", [0, 1]),
        ("is_alive", [0, 1]),
        ("Survival", [0, 1]),
        ("recurrence_free", ["Yes", "No"]),
        ("status", ["Yes", "No"]),
        ("status", ["1:LIVING", "0:DECEASED"]),
        ("status", ["Alive", "Dead", "Dead of other causes"]),
        ("status", ["No recurrence", "Recurrence", "Dead"]),
        ("status", [None]),
    ],
)
def test_ambiguous_codings_are_never_guessed(name, values):
    with pytest.raises(AnalysisError, match="not certain"):
        st.decode_events(pd.Series(values, name=name))


def test_named_codings():
    status = pd.Series(["DOD", "NED", "?"], name="status")
    assert st.decode_events(pd.Series([1.0, 2.0]), ["2"]).tolist() == [0, 1]
    np.testing.assert_array_equal(st.decode_events(status, ["dod"], ["NED"]), [1, 0, np.nan])
    with pytest.raises(AnalysisError, match="not certain"):
        st.decode_events(status, ["DOD"])
    with pytest.raises(AnalysisError, match="never has the value 'dead'"):
        st.decode_events(status, ["Dead"])


def test_a_death_never_takes_the_time_of_last_contact():
    event, death, contact = pd.Series([1, 1, 0]), pd.Series([9, None, None]), pd.Series([4, 5, 6])
    np.testing.assert_array_equal(st.merge_times(event, death, contact), [9, np.nan, 6])
    with pytest.raises(AnalysisError, match="exchanged"):
        st.merge_times(event, contact, death)


@pytest.mark.parametrize("lost", [0, 1])
def test_times_missing_for_one_status_stop_the_analysis(lost):
    table = followed()
    time = table["months"].mask((table["dead"] == lost) & (table.index > 15))
    with pytest.raises(AnalysisError, match="would bias"):
        st.analyse_survival(time, table["dead"])
    assert (
        st.analyse_survival(time, table["dead"], allow_missing_times=True).summary["patients"] == time.count()
    )


def test_dropped_patients_are_counted_by_status():
    table = followed().assign(arm=list("ab") * 40)
    table.loc[:3, ["months", "dead", "arm"]] = [
        [np.nan, 1, "a"],
        [-2, 0, "a"],
        [5, np.nan, "a"],
        [5, 1, None],
    ]
    summary = st.analyse_survival(table["months"], table["dead"], group=table["arm"]).summary
    assert summary["patients"] == 76
    assert [list(row.values()) for row in summary["dropped"]] == [
        ["negative time", 0, 1, 0],
        ["no group", 1, 0, 0],
        ["no status", 0, 0, 1],
        ["no time", 1, 0, 0],
    ]


def test_a_patient_counts_once_and_the_cut_is_fixed():
    table = followed()
    cores = pd.concat([table.assign(risk=table["risk"] + shift) for shift in (-1, 1)]).reset_index()
    settings = {"cut": 0, "horizon_years": 1, "unit": "months"}
    survival = st.analyse_survival(
        cores["months"], cores["dead"], group=cores["risk"], patients=cores["index"], **settings
    )
    summary = json.loads(json.dumps(survival.summary, allow_nan=False))
    assert summary["logrank_p"] == pytest.approx(
        st.log_rank(table["months"], table["dead"], table["risk"] > 0).p
    )
    assert summary["horizon_auc"] == st.time_dependent_auc(table["months"], table["dead"], table["risk"], 12)
    assert summary["cox"][0]["term"] == "risk: high vs low"
    assert summary["cox"][0]["ci"][0] > 1
    assert survival.at_risk([12])["high"] == [len(table.query("risk > 0 and months >= 12"))]


def test_one_predicted_class_is_no_error():
    table = followed()
    summary = st.analyse_survival(table["months"], table["dead"], group=table["risk"], cut=9).summary
    assert (summary["logrank_p"], summary["cox"]) == (None, [])


def test_bad_requests_are_explained():
    table = followed()
    for settings, message in [
        ({"horizon_years": 5}, "unit of the times"),
        ({"group": table["risk"]}, "cut-off that was fixed"),
        ({"patients": pd.Series(table.index // 2)}, "differ in 'months'"),
        ({"adjust": table[["dead"]]}, "used twice"),
        ({"adjust": pd.DataFrame({"sex": ["F"] * 80})}, "does not vary"),
    ]:
        with pytest.raises(AnalysisError, match=message):
            st.analyse_survival(table["months"], table["dead"], **settings)


@pytest.mark.parametrize("seed", range(5))
def test_a_level_without_events_has_no_hazard_ratio(seed):
    table = followed(seed).assign(stage=np.repeat(["a", "b"], [76, 4]))
    table.loc[76:, "dead"] = 0
    ratios = st.cox_regression(table["months"], table["dead"], table[["risk", "stage"]]).hazard_ratios
    without = st.cox_regression(table["months"], table["dead"], table[["risk"]][:76]).hazard_ratios
    assert np.isnan(ratios["stage: b vs a"].value)
    assert ratios["risk"].ci == pytest.approx(without["risk"].ci)


def test_rare_levels_do_not_spoil_the_others():
    table = followed().assign(stage=np.repeat(["I", "II", "III", "X"], [2, 38, 39, 1]))
    table.loc[[0, 1, 79], ["months", "dead"]] = [[30, 0], [40, 0], [0, 0]]
    ratios = st.cox_regression(table["months"], table["dead"], table[["stage"]]).hazard_ratios
    assert {term: np.isnan(ratio.value) for term, ratio in ratios.items()} == {
        "stage: I vs II": True,
        "stage: III vs II": False,
        "stage: X vs II": True,
    }


def test_without_censoring_the_horizon_auc_is_the_plain_one():
    table = followed()
    plain = roc_auc_score(table["months"] <= 12, table["risk"])
    assert st.time_dependent_auc(table["months"], np.ones(80), table["risk"], 12) == pytest.approx(plain)
    assert np.isnan(st.time_dependent_auc(table["months"], table["dead"], table["risk"], 1e6))


@pytest.mark.data
@pytest.mark.parametrize(
    ("file", "time", "event", "patient", "group"),
    [
        ("msk-bladder/data_clinical_patient.txt", "OS_MONTHS", "OS_STATUS", "PATIENT_ID", "SEX"),
        ("nmibc-tma/spots.csv", "fu_mo", "recurrence_any", "patient", "sex"),
        (
            "tcga-blca/cbioportal_clinical_data.tsv",
            "Overall Survival (Months)",
            "Overall Survival Status",
            "Patient ID",
            "Sex",
        ),
    ],
)
def test_real_tables(data, file, time, event, patient, group):
    path = data / "clinical" / file
    table = pd.read_csv(path, sep="," if path.suffix == ".csv" else "\t", skiprows=4 * ("msk" in file))
    summary = st.analyse_survival(
        table[time], st.decode_events(table[event]), group=table[group], patients=table[patient]
    ).summary
    usable = table[(table[time] >= 0) & table[[event, group]].notna().all(axis=1)].drop_duplicates(patient)
    assert summary["patients"] == len(usable)
    assert summary["events"] == usable[event].str.contains("DECEASED|^Tumor").sum()


@pytest.mark.data
def test_tcga_deaths_are_in_their_own_column(data):
    table = pd.read_csv(data / "clinical/tcga-blca/robertson2017_table_s1.csv")
    event = st.decode_events(table["Vital status"])
    death, contact = (
        pd.to_numeric(table[name], errors="coerce") for name in ("Days until death", "Days to last followup")
    )
    with pytest.raises(AnalysisError, match="name both"):
        st.analyse_survival(contact, event)
    assert (
        st.analyse_survival(st.merge_times(event, death, contact), event).summary["events"] == death.count()
    )


@pytest.mark.data
def test_xu_log_rank(data):
    table = pd.read_csv(data / "xu2019/loo_scores.csv").merge(
        pd.read_csv(data / "xu2019/tmb_labels.csv"), on="patient"
    )
    days = pd.to_numeric(table["days"], errors="coerce")
    p = [
        st.analyse_survival(days, st.decode_events(table["dead"]), group=table[name], cut=0).summary[
            "logrank_p"
        ]
        for name in ("xception", "lbp")
    ]
    assert p == pytest.approx([0.0734, 0.928], abs=5e-4)
