"""The manual's commands and links."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer

from qpbridge.cli import app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "sample_projects/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [
        shlex.split(found, comments=True) for found in re.findall(r"(?:^|bin/|&& )qpbridge (.*)", lines, re.M)
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_takes_the_options_shown_and_every_link_leads_somewhere(page):
    for name, *arguments in commands(page):
        typer.main.get_command(app).commands[name].make_context(name, arguments)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings]


@pytest.mark.slow
def test_the_first_study_runs_as_written(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "sample_projects/mi2021", tmp_path / "sample"))
    page = ROOT / "docs/first-study.md"
    first, *others = commands(page)
    cli(*first)
    study = Path("mine.toml")
    text = study.read_text("utf-8").replace("[model]", blocks(page, "toml")[0] + "[model]")
    study.write_text(text + "permutations = 0\nrepeats = 1\n", "utf-8")
    printed = [cli(*command) for command in others]
    assert "AUC" in printed[1]
    assert "known from training" in printed[2]


def lay_out(source):
    """The files that the README names, from the simulated samples."""
    sample = ROOT / "sample_projects" / ("mi2021" if source == "my project" else "whole_slides")
    patients = pd.read_csv(sample / "clinical.csv")
    if source == "cells.csv":
        generator, number = np.random.default_rng(0), np.arange(20)
        patients = pd.DataFrame({"Patient": number, "Months": 6 * number + 1, "Status": "Dead"})
        cells = pd.DataFrame(generator.uniform(0, 800, (2000, 2)), columns=["x", "y"])
        cells.assign(Patient=number.repeat(100), Class=["Tumor", "Immune"] * 1000).to_csv(source, index=False)
    else:
        shutil.copytree(sample / "slides", "slides")
    if source == "my project":
        shutil.copytree(sample / "project", source)
        shutil.copy(sample / "maps/TMA1.csv", ".")
    patients.to_excel("patients.xlsx", index=False)


@pytest.mark.parametrize("source", ["my project", "slides", "cells.csv"])
def test_the_readmes_studies_work_as_written(cli, tmp_path, monkeypatch, request, source):
    monkeypatch.chdir(tmp_path)
    lay_out(source)
    *starts, check, run = commands(ROOT / "README.md")[1:]
    [start] = [command for command in starts if command[1] == source]
    assert "Before it can run" not in cli(*start)
    assert "ready to run" in cli(*check)
    if request.config.getoption("slow"):
        assert "AUC" in cli(*run)


@pytest.mark.parametrize("method", ["xu2019", "yin2020", "harmon2020", "eminaga2023"])
def test_each_sample_study_is_ready_to_run(cli, method):
    assert "ready to run" in cli("check", ROOT / "sample_projects" / method / "study.toml")
