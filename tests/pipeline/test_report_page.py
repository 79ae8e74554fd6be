import json
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from chromium_page import chromium

from qpbridge.pipeline.run import run_study
from qpbridge.pipeline.sections import Problem
from qpbridge.pipeline.stages import portraits
from qpbridge.report.study import write_study_report

HOSTILE = """</script><img src=x onerror="alert('{{1}}')"><!--"""


@pytest.fixture(scope="module")
def state(small_study, tmp_path_factory):
    folder = shutil.copytree(small_study, tmp_path_factory.mktemp("report") / "study")
    return run_study(folder / "study.toml", folder / "again", write_back=False).state


@pytest.fixture(scope="module")
def awkward(state, tmp_path_factory):
    """The report of that study, had its first measured core been named in markup and failed in a section."""
    first = state.usable[0]
    name = f"{first.image.block}/{HOSTILE}"
    sections = [replace(s, label=HOSTILE) if s.region == first.region else s for s in state.sections]
    last = max(place for place, section in enumerate(sections) if section.region == name)
    sections[last] = replace(sections[last], problem=Problem("unreadable", HOSTILE, failed=True))
    rows = state.validation.predictions.rename({first.region: name})
    changed = replace(
        state,
        sections=sections,
        features=state.features.rename({first.region: name}),
        validation=replace(state.validation, predictions=rows),
        predictions=(state.predictions[0], rows),
    )
    path = tmp_path_factory.mktemp("awkward") / "report.html"
    write_study_report(portraits.draw_portraits(changed), path)
    return path, name


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium was not found")
def test_a_reader_selects_cores_and_prints_in_chromium(state, awkward):
    path, name = awkward
    with chromium() as page:

        def shown(part="name"):
            return page.value(f"document.querySelector('dialog[open] .{part}')?.textContent")

        page.open(path)
        assert shown() is None
        page.click(f"svg [data-region={json.dumps(name)}]")
        assert shown() == name
        assert HOSTILE in shown("said")
        assert page.value("document.querySelectorAll('[onerror], [src=x]').length") == 0
        widths = "[...document.querySelectorAll('dialog img')].map((i) => i.decode().then(() => i.width))"
        assert [width > 100 for width in page.value(f"Promise.all({widths})")] == [True] * 4

        page.press("ArrowRight")
        following = next(s for s in state.usable if s.region == shown())
        assert following.region == state.features.index[1]
        assert f"Tumor: {following.cells.classes['Tumor']}" in shown("legend")
        assert f"{state.predictions[1].loc[following.region, 'probability']:.2f}" in shown("said")
        cells = "[...document.querySelector('.values table + table').rows[1].cells].map((c) => c.textContent)"
        feature, value, _ = page.value(cells)
        assert float(value) == pytest.approx(state.features.loc[following.region, feature], rel=1e-3)
        page.press("Escape")
        assert shown() is None

        page.value("document.querySelector('svg.cores [tabindex=\"0\"]').focus()")
        for key in ("ArrowDown", "ArrowRight", "Enter"):
            page.press(key)
        assert shown() == "TMA1/B-2"
        page.press("Escape")

        page.click("#region-search")
        page.call("Input.insertText", text="tma2/c-3")
        page.click("#region-list tr:not([hidden]) button")
        assert shown() == "TMA2/C-3"
        page.press("Escape")

        page.click(".pictures img")
        assert page.value("document.querySelectorAll('.enlarged').length") == 1
        page.click("nav a:last-child")
        assert page.value("document.querySelector(':target').textContent") == "Methods"

        assert len(re.findall(rb"/Type /Page\b", page.pdf())) > 3
        assert page.complaints == []


def test_maps_are_figures_with_their_data(state, awkward):
    path, name = awkward
    maps = {}
    for kind in ("prediction", "quality"):
        drawn = ElementTree.parse(path.parent / "figures" / f"{kind} map TMA1.svg")
        assert HOSTILE in [text.text for text in drawn.iterfind(".//{*}text")]
        maps[kind] = pd.read_csv(path.parent / "figures" / f"{kind} map TMA1.csv", index_col="region")
    predicted = maps["prediction"]["prediction"].drop(name).dropna()
    assert len(predicted) > 4
    assert np.allclose(predicted, state.predictions[1].loc[predicted.index, "probability"])
    assert "excluded" in maps["quality"].loc[name, "mark"]


def test_the_opening_ends_on_what_to_check(awkward):
    opening = awkward[0].read_text("utf-8").partition('class="result"')[2].partition("</div>")[0]
    result, _, checks = opening.partition("What to check")
    assert "AUC" in result
    assert "Sections that failed (1)" in checks
    assert "No patient was lost" in checks


def test_examples_are_the_ends_of_the_leading_features(state):
    assert [one.feature for one in state.review.extremes] == list(state.validation.chosen["feature"][:5])
    rows = state.validation.predictions
    for one in state.review.extremes:
        values = state.features.loc[rows.index, one.feature]
        assert (one.low.iloc[0], one.high.iloc[-1]) == (values.min(), values.max())
        assert one.low.max() < one.high.min()
        assert rows.loc[one.low.index, "patient"].is_unique


def test_a_markers_feature_is_shown_on_that_marker(state):
    chosen = pd.DataFrame({"feature": ["ihc.positive_fraction.Ki67", "morphology.area_um2.mean"]})
    drawn = portraits.draw_portraits(replace(state, validation=replace(state.validation, chosen=chosen)))
    marker, other = drawn.review.extremes
    assert set(marker.of_marker) == {*marker.low.index, *marker.high.index}
    assert {portrait.stain for portrait in marker.of_marker.values()} == {"Ki67"}
    assert not other.of_marker


def test_a_large_study_is_capped_and_keeps_its_examples(state, monkeypatch):
    examples = {name for one in state.review.extremes for name in (*one.low.index, *one.high.index)}
    monkeypatch.setattr(portraits, "_MOST_REGIONS", len(examples))
    monkeypatch.setattr(portraits, "_MOST_BYTES", 150_000)
    listed = portraits.draw_portraits(state).review.portraits
    assert set(listed) == examples
    assert (
        0
        < sum(file.path.stat().st_size for p in listed.values() if p for file in p.pictures.values())
        <= 150_000
    )


def test_methods_say_what_this_run_did(small_study):
    text = (small_study / "results" / "methods.txt").read_text("utf-8")
    for said in (
        "were simulated",
        "9 permutations",
        "repeated 2 times",
        "Mi H",
        "Schmidt",
        "Ding C",
        "Kaplan",
    ):
        assert said in text
    for unused in ("PlexusNet", "timm", "Breiman", "watershed"):
        assert unused not in text
    paragraphs, _, references = text.rpartition("\n\n")
    assert [*dict.fromkeys(re.findall(r"\[\d+\]", paragraphs))] == re.findall(r"\[\d+\]", references)


def test_no_column_shows_that_the_study_did_not_name(study):
    clinical = study.with_name("clinical.csv")
    pd.read_csv(clinical, dtype=str).assign(Surname="Confidential").to_csv(clinical, index=False)
    run_study(study, write_back=False)
    page = (study.parent / "results" / "report.html").read_text("utf-8")
    assert not re.search("Surname|Confidential", page)
    assert str(study.parent) not in page
