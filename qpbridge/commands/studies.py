"""Commands for a whole study."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qpbridge.commands.options import (
    Clinical,
    FieldSize,
    LeaveOut,
    Maps,
    Markers,
    Method,
    Negative,
    OutFolder,
    PixelSize,
    Positive,
    Roles,
    Scheduler,
    Sheet,
    Threshold,
    Units,
    Workers,
    layout_of,
    outcome_of,
    text,
)

_Study = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.")]
_Engine = Annotated[Literal["builtin", "qupath"], typer.Option(help="Who finds cores, tissue and cells.")]


def demo(
    method: Method = "mi2021",
    out: OutFolder = Path("qpbridge-demo"),
    engine: _Engine = "builtin",
    effect: Annotated[bool, typer.Option(help="Whether to plant an effect for the method to find.")] = True,
    workers: Workers = None,
) -> None:
    """Simulate a study with a planted effect, and run it."""
    from qpbridge.demo import simulate, study_name
    from qpbridge.pipeline.presets import preset_of
    from qpbridge.qupath.install import require_installation
    from qpbridge.study.loading import load_study

    preset_of(method)
    if engine == "qupath":
        require_installation()
    study = out / "study.toml"
    earlier = load_study(study) if study.is_file() else None
    if earlier and (earlier.name, earlier.engine) == (study_name(method, effect), engine):
        print(f"{out} holds the simulated study already, so it is run as it stands.")
    else:
        simulate(method, out, engine=engine, workers=workers, effect=effect)
    run(study, None, workers, write_back=True)


def init(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Projects, slide folders or a cell table.")
    ],
    clinical: Clinical = None,
    sheet: Sheet = None,
    maps: Maps = None,
    outcome: Annotated[str | None, text("COL", "The clinical column to predict.")] = None,
    positive: Positive = None,
    negative: Negative = None,
    leave_out: LeaveOut = None,
    threshold: Threshold = None,
    time: Annotated[str | None, text("COL", "For survival: time to the event or the last contact.")] = None,
    event: Annotated[str | None, text("COL", "For survival: whether the event happened.")] = None,
    within: Annotated[float | None, text("T", "Predict whether the event comes within this time.")] = None,
    method: Method = "mi2021",
    engine: _Engine = "builtin",
    pixel_size: PixelSize = None,
    units: Units = None,
    field_size: FieldSize = None,
    markers: Markers = None,
    column: Roles = None,
    patient_pattern: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Finds the patient in an image's name, as ^(P[0-9]+)_."),
    ] = None,
    maf: Annotated[Path | None, typer.Option(metavar="F", help="A MAF file, for mutational burden.")] = None,
    out: Annotated[Path, typer.Option(metavar="F", help="The study file to write.")] = Path("study.toml"),
) -> None:
    """Look at the sources, and write a commented study file and an image table."""
    from qpbridge.pipeline.presets import preset_of
    from qpbridge.study.init import init_study, still_to_fill_in
    from qpbridge.study.loading import validated
    from qpbridge.study.settings import OutcomeSettings, SurvivalSettings

    preset_of(method)
    if bool(time) != bool(event) or (within is not None and not event):
        raise typer.BadParameter("give both --time and --event")
    outcome = outcome or (None if within is None else event)
    if not outcome and (positive or negative or leave_out or threshold is not None):
        raise typer.BadParameter("name the column to predict, with --outcome")
    classes = outcome_of(outcome or "", positive, negative, leave_out, threshold) | {"within": within}
    written = init_study(
        sources,
        out,
        clinical=clinical or (),
        sheet=sheet,
        maps=maps or (),
        method=method,
        engine=engine,
        pixel_size_um=pixel_size,
        patient_pattern=patient_pattern,
        maf=maf,
        outcome=validated(OutcomeSettings, classes, "--outcome") if outcome else None,
        survival=SurvivalSettings(time=time, event=event) if time and event else None,
        layout=layout_of(units, field_size, markers, column),
    )
    if gaps := still_to_fill_in(out):
        print("Before it can run:", *gaps, sep="\n")
    print(f"Review {' and '.join(map(str, written))}, then run: qpbridge check {out}")


def check(study: _Study, workers: Workers = None) -> None:
    """Audit a study's inputs and joins. Changes nothing."""
    from qpbridge.pipeline.run import check_study
    from qpbridge.pipeline.summary import has_failures, summary

    state = check_study(study, workers)
    print(*summary(state), sep="\n")
    if has_failures(state):
        raise typer.Exit(1)
    print(f"The study is ready to run: qpbridge run {study}")


def run(
    study: _Study,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="By default, `results` beside the study.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    write_back: Annotated[
        bool, typer.Option(help="Whether to put the results into the QuPath project.")
    ] = True,
) -> None:
    """From slides to a validated model, a report, and results in QuPath."""
    from qpbridge.pipeline import unchanged

    out = out or study.parent / "results"
    if said := unchanged.last_said(study, out, write_back):
        print(*said, "Nothing has changed since the last run.", f"Open {out / 'report.html'}", sep="\n")
        return

    from qpbridge.pipeline.run import run_study
    from qpbridge.pipeline.summary import has_failures, summary

    finished = run_study(study, out, workers=workers, scheduler=scheduler, write_back=write_back)
    print(*(said := summary(finished.state)), sep="\n")
    runner, failed = finished.state.runner, has_failures(finished.state)
    print(f"Tasks: {runner.computed:,} run, {runner.reused:,} from the cache.", *finished.in_qupath, sep="\n")
    if finished.inputs and not (failed or runner.crashes):
        unchanged.remember(study, finished.inputs, out, write_back, [*said, *finished.in_qupath])
    if failed:
        print("What FAILED is left out of the results. Mend it and run again: only that is redone.")
    print(f"Open {finished.out / 'report.html'}")
    if failed:
        raise typer.Exit(1)


def cache(
    study: _Study,
    clear: Annotated[bool, typer.Option("--clear", help="Delete all of it.")] = False,
    unused: Annotated[
        bool, typer.Option("--unused", help="Delete only what the last finished run did not need.")
    ] = False,
) -> None:
    """Show the size of a study's cache, or clear it."""
    from qpbridge.pipeline.upkeep import CACHE_FOLDER, cache_size, clear_cache

    if clear or unused:
        print(f"Deleted {clear_cache(study, only_unused=unused)}.")
    whole, spare = cache_size(study)
    print(f"{study.parent / CACHE_FOLDER} holds {whole}.")
    if spare.files:
        print(f"The last finished run did not need {spare}. To delete those, add --unused.")
