import numpy as np
import pandas as pd
import pytest

from qpanalysis import statistics as st
from qpanalysis.errors import AnalysisError
from qpanalysis.statistics import comparisons


@pytest.mark.parametrize(
    ("counts", "ratio", "fisher_p", "chi_squared_p"),
    [  # Eminaga et al. 2023, tables 7 to 10, as R computes them
        ([[85, 56], [58, 101]], (2.6343, 1.6141, 4.3334), 4.781e-5, 6.214e-5),
        ([[47, 61], [26, 87]], (2.5669, 1.3899, 4.8192), 0.001581, 0.001952),
        ([[77, 30], [47, 47]], (2.5542, 1.3748, 4.8075), 0.002165, 0.002285),
        ([[23, 27], [11, 42]], (3.2139, 1.2664, 8.5803), 0.01132, 0.01196),
        ([[177, 28], [196, 11]], (0.3556, 0.1550, 0.7630), 0.004093, 0.006439),
        ([[175, 30], [192, 15]], (0.4566, 0.2205, 0.9098), 0.01792, 0.02472),
        ([[163, 42], [184, 23]], (0.4860, 0.2668, 0.8671), 0.01017, 0.01331),
    ],
)
def test_published_tables(counts, ratio, fisher_p, chi_squared_p):
    odds = st.fisher(counts)
    assert [odds.value, *odds.ci, odds.p, st.chi_squared(counts).p] == pytest.approx(
        [*ratio, fisher_p, chi_squared_p], rel=5e-4
    )


def test_drawn_tables_agree_with_listed_ones(monkeypatch):
    counts = [[9, 3, 1, 4], [4, 6, 3, 1]]
    exact = st.association(counts)
    monkeypatch.setattr(comparisons, "_MOST_TABLES", 1)
    drawn = st.association(counts)
    assert (exact.test, drawn.test) == ("Fisher", "Fisher, Monte Carlo")
    assert drawn.p == pytest.approx(exact.p, abs=0.005)


def test_copying_a_patients_rows_adds_no_certainty():
    scores, positive = np.random.default_rng(0).normal(size=30), np.arange(30) < 12
    rows = np.repeat(np.arange(30), 3)
    assert st.delong(scores[rows], positive[rows], rows).ci == pytest.approx(st.delong(scores, positive).ci)


def test_a_separating_level_has_no_odds_ratio():
    predictors = pd.DataFrame({"stage": np.repeat(list("abc"), [20, 20, 4])})
    positive = pd.Series(np.repeat([1, 0, 1, 0, 1], [5, 15, 10, 10, 4]))
    ratios = st.logistic_regression(predictors, positive).odds_ratios
    assert ratios["stage: b vs a"].value == pytest.approx(3)
    assert np.isnan(ratios["stage: c vs a"].value)


def test_backward_selection_may_keep_nothing():
    model = st.backward_aic(pd.DataFrame({"x": [0, 0, 1, 1] * 5}), pd.Series([0, 1] * 10))
    assert model.odds_ratios == {}
    assert model.probability(pd.DataFrame({"x": [1]}))[0] == pytest.approx(0.5)


def test_redundant_predictors_are_named():
    with pytest.raises(AnalysisError, match="'months' follows exactly"):
        st.variance_inflation(pd.DataFrame({"years": [1, 2, 4, 7], "months": [12, 24, 48, 84]}))


def test_table_one_counts_patients_not_cores():
    patients = pd.DataFrame(
        {
            "age": [50, 60, 70, 55, 65, None],
            "sex": list("FFMMMM"),
            "blank": np.nan,
            "response": list("nnnyyy"),
        }
    )
    cores = patients.loc[[0, 0, 0, 1, 2, 3, 3, 4, 5]].reset_index()
    table = st.table_one(cores.drop(columns="index"), cores["response"], cores["index"])
    assert table.columns[2:5].tolist() == ["all", "response: n", "response: y"]
    assert table.iloc[:, :6].to_numpy().tolist() == [
        ["patients", "", "6", "3", "3", ""],
        ["age", "median (quartiles)", "60 (55 to 65)", "60 (55 to 65)", "60 (57.5 to 62.5)", "Wilcoxon"],
        ["age", "missing", "1", "0", "1", ""],
        ["sex", "F", "2 (33%)", "2 (67%)", "0 (0%)", "Fisher"],
        ["sex", "M", "4 (67%)", "1 (33%)", "3 (100%)", ""],
        ["blank", "missing", "6", "3", "3", ""],
    ]
    assert table["p"][3] == pytest.approx(0.4)
