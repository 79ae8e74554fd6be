import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.estimator_checks import check_estimator

from qpanalysis.errors import AnalysisError
from qpanalysis.models import MrmrSelector


def table(seed, classes=2):
    generator = np.random.default_rng(seed)
    outcome = np.arange(50) % classes
    values = generator.normal(size=(50, 6)) @ generator.normal(size=(6, 30)) + generator.normal(size=(50, 30))
    return (values + outcome[:, None] * generator.random(30)) * generator.lognormal(0, 3, 30), outcome


def test_scikit_learns_checks():
    check_estimator(MrmrSelector(2), on_skip=None)


@pytest.mark.filterwarnings("ignore:Features .* are constant", "ignore:invalid value")
@pytest.mark.parametrize("seed", range(4))
def test_same_choice_as_the_package(seed):
    with warnings.catch_warnings():
        mrmr = pytest.importorskip("mrmr")
        values, outcome = table(seed, 2 + seed % 2)
        values[:, 3] = 7
        theirs = mrmr.mrmr_classif(
            pd.DataFrame(values), pd.Series(outcome), 12, n_jobs=1, show_progress=False
        )
    for rule in ("mrmr", "mrmr-selection"):
        assert MrmrSelector(12, rule).fit(values, outcome).order_.tolist() == theirs


@pytest.mark.parametrize("seed", range(4))
def test_mrmre_rule_by_its_definition(seed):
    values, outcome = table(seed)
    information = -0.5 * np.log(1 - (np.corrcoef(np.c_[values, outcome].T) - np.eye(31)) ** 2)
    chosen = [information[30].argmax()]
    while len(chosen) < 10:
        others = set(range(30)) - set(chosen)
        chosen.append(
            max(others, key=lambda column: information[column, 30] - information[column, chosen].mean())
        )
    assert MrmrSelector(10, "mrmre").fit(values, outcome).order_.tolist() == chosen


@pytest.mark.parametrize("rule", ["mrmr", "mrmre"])
def test_a_copy_is_not_chosen_next(rule):
    values, outcome = table(0)
    values[:, 0] = outcome + np.random.default_rng(0).normal(0, 0.1, 50)
    values[:, 1] = 3 * values[:, 0]
    first, second = MrmrSelector(2, rule).fit(values, outcome).order_
    assert first == 0
    assert second != 1


def test_mispaired_rows_are_refused():
    values, outcome = table(0)
    with pytest.raises(AnalysisError, match="indexed differently"):
        MrmrSelector().fit(pd.DataFrame(values), pd.Series(outcome)[::-1])


def test_short_and_empty_selections_are_explained():
    values, outcome = table(0)
    values[:, 2:] = 0.1
    with pytest.warns(UserWarning, match="only 2 of the 10"):
        MrmrSelector().fit(values, outcome)
    with pytest.raises(AnalysisError, match="no feature both varies"):
        MrmrSelector().fit(values[:, 2:], outcome)


def test_the_package_is_imported_late_and_silences_nothing():
    pytest.importorskip("category_encoders")
    code = """
import sys, warnings, numpy
from qpanalysis.models import MrmrSelector
assert not {"mrmr", "statsmodels"} & set(sys.modules)
MrmrSelector(1, "mrmr-selection").fit(numpy.arange(8.0).reshape(4, 2), [0, 0, 1, 1])
warnings.warn("still heard")
"""
    assert (
        "still heard"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    )
