"""Commands for tables of features and outcomes."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from qpbridge.commands.options import OutFolder, Sheet, Workers, names


def model(
    table: Annotated[Path, typer.Argument(help="A row a region, with its features, patient and outcome.")],
    target: Annotated[str, typer.Option(metavar="COL", help="The outcome, of two classes.")],
    patient: Annotated[str, typer.Option(metavar="COL", help="The patient's ID.")],
    out: OutFolder,
    features: Annotated[
        str | None, typer.Option(metavar="A,B", help="By default, every other numeric column.")
    ] = None,
    ignore: Annotated[str | None, typer.Option(metavar="A,B", help="Columns that are not features.")] = None,
    where: Annotated[list[str] | None, typer.Option(metavar="COL=VALUE", help="Use only these rows.")] = None,
    positive: Annotated[str | None, typer.Option(metavar="CLASS", help="The class to predict.")] = None,
    split: Annotated[
        Literal["patient", "row"], typer.Option(help="`row` shows a leak; it is no validation.")
    ] = "patient",
    permutations: Annotated[
        int, typer.Option(metavar="N", min=0, max=100_000, help="0 skips the test.")
    ] = 199,
    seed: Annotated[int, typer.Option(metavar="N", min=0)] = 0,
    sheet: Sheet = None,
    workers: Workers = None,
) -> None:
    """Cross-validate and fit mRMR and an SVM on a table of features."""
    from qpbridge.modelling.from_table import model_table
    from qpbridge.modelling.verdict import verdict
    from qpbridge.study.settings import ModelSettings

    if not all("=" in rule for rule in where or ()):
        raise typer.BadParameter("write it as COL=VALUE", param_hint="--where")
    validation, notes = model_table(
        table,
        target=target,
        patient=patient,
        out=out,
        features=names(features),
        ignore=names(ignore),
        where=dict(rule.rsplit("=", 1) for rule in where or ()),
        positive=positive,
        sheet=sheet,
        settings=ModelSettings(split=split, permutations=permutations, seed=seed),
        workers=workers,
    )
    print(*notes, *verdict(validation), f"Open {out / 'report.html'}", sep="\n")
