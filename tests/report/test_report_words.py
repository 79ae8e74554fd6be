import json
import re

import numpy as np
import pandas as pd
import pytest

from qpanalysis.models.classifiers import CLASSIFIERS
from qpbridge.pipeline.presets import PRESETS
from qpbridge.pipeline.stages.portraits import OTHER_COLOUR
from qpbridge.report import methods, opening, wording
from qpbridge.report.citations import WORKS
from qpbridge.sentences import Fact


@pytest.fixture
def table(tmp_path):
    rng = np.random.default_rng(0)
    columns = {
        "patient": [f"P{n}" for n in range(30)],
        "group": ["a", "b"] * 15,
        "months": rng.exponential(20, 30).round(1),
        "status": ["Dead"] * 8 + ["Alive"] * 22,
        **{name: rng.normal(size=30) for name in ("x", "y", "z")},
    }
    pd.DataFrame(columns).to_csv(tmp_path / "table.csv", index=False)
    return tmp_path / "table.csv"


def test_an_unknown_note_is_a_warning():
    found = opening.opening(None, None, ["Something new.", Fact("3 rows are left out.")])
    assert (found.checks, len(found.facts)) == (["Something new."], 1)


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (1141.7, ".3g", "1,140"),
        (999.9, ".3g", "1,000"),
        (-20104.0, ".4g", "-20,100"),
        (2.5e-7, ".2g", "2.5e-07"),
        (np.nan, ".2f", ""),
    ],
)
def test_numbers(value, style, text):
    assert wording.number(value, style) == text


def test_backticks_become_code_and_the_rest_stays_text():
    assert wording.with_code("Set `a<b`, not <i>.") == "Set <code>a&lt;b</code>, not &lt;i&gt;."


def test_every_method_and_classifier_has_its_words():
    assert set(PRESETS) <= set(WORKS)
    assert set(CLASSIFIERS) == set(methods._CLASSIFIERS)


def test_methods_of_a_model(cli, table, tmp_path):
    options = "--target group --patient patient --features x,y --permutations 0 --repeats 1"
    cli("model", table, *options.split(), "--folds", 3, "--classifier", "logistic", "--out", tmp_path / "out")
    text = (tmp_path / "out" / "methods.txt").read_text("utf-8")
    for said in ("2 features in 30 patients", "3-fold", "logistic regression", f"numpy {np.__version__}"):
        assert said in text
    for unused in ("permutations", "repeated", "Kaplan", "QuPath", "Vapnik"):
        assert unused not in text


def test_the_page_and_its_figures_agree_with_the_metrics(cli, table, tmp_path):
    options = "--target group --patient patient --features x --permutations 0 --repeats 2"
    cli("model", table, *options.split(), "--out", out := tmp_path / "out")
    metrics, page = json.loads((out / "metrics.json").read_text()), (out / "report.html").read_text("utf-8")
    row = re.findall(r">([^<]+)</td>", page.partition("<td>Held out</td>")[2].partition("</tr>")[0])
    shares = [
        f"{metrics[name]:.0%}" for name in ("accuracy", "majority_accuracy", "sensitivity", "specificity")
    ]
    interval = "{:.2f} to {:.2f}".format(*metrics["auc_ci"])
    assert row == ["30", f"{metrics['auc']:.2f}", interval, *shares, f"{metrics['brier']:.3f}"]
    curve = pd.read_csv(out / "figures" / "roc.csv")
    area = np.trapezoid(curve["true_positive_rate"], curve["false_positive_rate"])
    assert area == pytest.approx(metrics["auc"], abs=2e-3)
    assert "no clinical baseline" in page
    assert not re.search(r"\b1 features|`", page.partition("<script")[0])
    assert "gamma 1, in units of 1 / inputs" in (out / "methods.txt").read_text("utf-8")


def test_methods_and_warnings_of_survival(cli, table, tmp_path):
    cli(
        "survival",
        table,
        "--time",
        "months",
        "--event",
        "status",
        "--group",
        "group",
        "--out",
        tmp_path / "out",
    )
    text = (tmp_path / "out" / "methods.txt").read_text("utf-8")
    assert "30 patients (8 events)" in text
    assert "Cox DR" in text
    assert "AUC" not in text
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.index("log-rank p") < page.index("What to check") < page.index("are unreliable")


def test_a_table_of_cells_is_pictured_by_its_cells(cli, tmp_path):
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(rng.uniform(0, 200, (600, 2)), columns=["x", "y"]).assign(field=["a", "b"] * 300)
    cells["type"] = [*rng.choice([*"ABCDEFGHI"], 200), *["Tumor"] * 400]
    cells.to_csv(tmp_path / "cells.csv", index=False)
    layout = (
        'region = "field", x = "x", y = "y", classification = "type", units = "um", field_size = [200, 200]'
    )
    study = f'sources = "cells.csv"\ncell_table = {{ {layout} }}\nfeatures = {{ sets = "populations" }}'
    (tmp_path / "study.toml").write_text(study)
    cli("run", tmp_path / "study.toml", "--workers", 1)
    page = (tmp_path / "results" / "report.html").read_text("utf-8")
    regions = json.loads(page.partition('id="region-data">')[2].partition("</script>")[0])["regions"]
    assert [set(region["pictures"]) for region in regions.values()] == [{"dots", "outlines"}] * 2
    for name, count, colour in (region["classes"][0] for region in regions.values()):
        assert (name, count) == ("Tumor", 200)
        assert colour != OTHER_COLOUR
    assert "per pixel" not in (tmp_path / "results" / "methods.txt").read_text("utf-8")
