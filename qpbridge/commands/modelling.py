"""Commands for tables of features and outcomes, and for saved models."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qpbridge.commands.options import (
    Clinical,
    LeaveOut,
    Maps,
    Names,
    Negative,
    OutFolder,
    PixelSize,
    Positive,
    Scheduler,
    Sheet,
    Threshold,
    Workers,
    names,
    outcome_of,
    pairs,
    text,
)

_Where = Annotated[
    list[str] | None,
    typer.Option(metavar="COL=VALUE", help="Use only these rows; repeat it for other values."),
]


def model(
    table: Annotated[Path, typer.Argument(help="A row a region, with its features, patient and outcome.")],
    target: Annotated[str, text("COL", "The outcome.")],
    patient: Annotated[str, text("COL", "The patient's ID.")],
    out: OutFolder,
    features: Annotated[Names, text("A,B", "By default, every other numeric column.")] = None,
    ignore: Annotated[Names, text("A,B", "Columns that are not features.")] = None,
    allow: Annotated[Names, text("A,B", "Features that may alone determine the outcome.")] = None,
    baseline: Annotated[Names, text("A,B", "Clinical columns to add, and to compare with.")] = None,
    where: _Where = None,
    positive: Positive = None,
    negative: Negative = None,
    leave_out: LeaveOut = None,
    threshold: Threshold = None,
    specimen: Annotated[str | None, text("COL", "If outcomes belong to specimens, their ID.")] = None,
    batches: Annotated[Names, text("A,B", "Columns such as TMA block or scanner.")] = None,
    site: Annotated[str | None, text("COL", "Hold out each of these in turn.")] = None,
    assignment: Annotated[str | None, text("COL", "A column of train, validation and test.")] = None,
    leave_one_out: Annotated[bool, typer.Option("--leave-one-out", help="Hold out each patient.")] = False,
    split: Annotated[
        Literal["patient", "row"], typer.Option(help="`row` shows a leak; it is no validation.")
    ] = "patient",
    selector: Annotated[str, text("NAME", "How features are chosen.")] = "mrmr",
    classifier: Annotated[Names, text("A,B", "By default svm_rbf. Inner folds choose among several.")] = None,
    feature_count: Annotated[Names, text("N,M", "By default 10. Inner folds choose among several.")] = None,
    compare: Annotated[bool, typer.Option("--compare", help="Also fit each family of features.")] = False,
    folds: Annotated[int, typer.Option(metavar="N")] = 5,
    repeats: Annotated[int, typer.Option(metavar="N")] = 10,
    permutations: Annotated[int, text("N", "0 skips the test.")] = 199,
    seed: Annotated[int, typer.Option(metavar="N")] = 0,
    sheet: Sheet = None,
    workers: Workers = None,
) -> None:
    """Cross-validate and fit a model on a table of features: by default, mRMR and an RBF SVM."""
    from qpbridge.modelling.from_table import model_table
    from qpbridge.modelling.verdict import verdict
    from qpbridge.study.loading import validated
    from qpbridge.study.model_settings import ModelSettings
    from qpbridge.study.settings import OutcomeSettings

    schemes = [
        name for name, on in (("sites", site), ("fixed", assignment), ("leave_one_out", leave_one_out)) if on
    ]
    if len(schemes) > 1:
        raise typer.BadParameter("give only one of --site, --assignment and --leave-one-out")
    outcome = outcome_of(target, positive, negative, leave_out, threshold)
    lists = {
        "allow_predictors": allow,
        "predictors": baseline,
        "batches": batches,
        "classifier": classifier,
        "feature_count": feature_count,
    }
    settings: dict[str, Any] = {key: names(given) for key, given in lists.items() if given}
    settings |= {
        "scheme": next(iter(schemes), "folds"),
        "site": site,
        "assignment": assignment,
        "split": split,
    }
    settings |= {
        "selector": selector,
        "compare": compare or bool(baseline),
        "folds": folds,
        "repeats": repeats,
    }
    validation, notes = model_table(
        table,
        target=validated(OutcomeSettings, outcome, "--target"),
        patient=patient,
        out=out,
        specimen=specimen,
        features=names(features),
        ignore=names(ignore),
        where=pairs(where, "--where"),
        sheet=sheet,
        settings=validated(ModelSettings, settings | {"permutations": permutations, "seed": seed}, "model"),
        workers=workers,
    )
    print(*notes, *verdict(validation), f"Open {out / 'report.html'}", sep="\n")


def survival(
    table: Annotated[Path, typer.Argument(help="A table of patients.")],
    time: Annotated[str, text("COL", "Time to the event or to the last contact.")],
    event: Annotated[str, text("COL", "Whether the event happened.")],
    out: OutFolder,
    group: Annotated[str | None, text("COL", "The groups to compare.")] = None,
    cut: Annotated[float | None, text("X", "For a --group of numbers: this or more is high.")] = None,
    adjust: Annotated[Names, text("A,B", "Further terms of the Cox model.")] = None,
    patient: Annotated[str | None, text("COL", "The patient's ID, if they have several rows.")] = None,
    follow_up: Annotated[str | None, text("COL", "Time to the last contact, if --time lacks it.")] = None,
    start: Annotated[
        str | None, text("COL", "The date on which follow-up began, if times are dates.")
    ] = None,
    events: Annotated[Names, text("A,B", "The values of --event that are events.")] = None,
    censored: Annotated[Names, text("A,B", "Those that are not.")] = None,
    unit: Annotated[
        Literal["days", "weeks", "months", "years"] | None, typer.Option(help="Of times.")
    ] = None,
    horizon: Annotated[float | None, text("YEARS", "For the time-dependent AUC; needs --unit.")] = None,
    allow_missing_times: Annotated[
        bool, typer.Option("--allow-missing-times", help="Go on, though that biases the curves.")
    ] = False,
    where: _Where = None,
    sheet: Sheet = None,
) -> None:
    """Kaplan-Meier curves, the log-rank test and a Cox model."""
    from qpbridge.modelling.survival import survival_table
    from qpbridge.modelling.verdict import survival_verdict
    from qpbridge.study.loading import validated
    from qpbridge.study.settings import SurvivalSettings

    given: dict[str, Any] = {
        "time": time,
        "event": event,
        "follow_up": follow_up,
        "start": start,
        "unit": unit,
    }
    given |= {"events": names(events), "censored": names(censored), "adjust": names(adjust)}
    given |= {"horizon_years": horizon, "allow_missing_times": allow_missing_times}
    settings = validated(SurvivalSettings, given, "survival")
    found, notes = survival_table(
        table,
        settings,
        out,
        group=group,
        cut=cut,
        patient=patient,
        where=pairs(where, "--where"),
        sheet=sheet,
    )
    print(*notes, *survival_verdict(found), f"Open {out / 'report.html'}", sep="\n")


def predict(
    model: Annotated[Path, typer.Argument(help="The folder `model` that `run` or `model` wrote.")],
    source: Annotated[Path, typer.Argument(help="A study file, project, slide folder or table of features.")],
    out: OutFolder,
    clinical: Clinical = None,
    patient: Annotated[str | None, text("COL", "The patient's ID, in a table of features.")] = None,
    maps: Maps = None,
    pixel_size: PixelSize = None,
    sheet: Sheet = None,
    write_back: Annotated[bool, typer.Option(help="Whether to put the results into the project.")] = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Apply a saved model to new patients. Where their outcomes are known, also score it."""
    from qpbridge.prediction import predict

    predicted = predict(
        model,
        source,
        out,
        clinical=clinical or (),
        patient=patient,
        maps=maps or (),
        pixel_size_um=pixel_size,
        sheet=sheet,
        write_back=write_back,
        workers=workers,
        scheduler=scheduler,
    )
    print(*predicted.notes, f"Open {out / 'predictions.csv'}", sep="\n")
    if predicted.has_failures:
        raise typer.Exit(1)
