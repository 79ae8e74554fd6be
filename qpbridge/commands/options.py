"""Options that several commands share."""

import csv
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


Names = list[str] | None
OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the results.")]
OutFile = Annotated[Path, typer.Option("--out", metavar="F", help="The file to write.")]
PixelSize = Annotated[
    float | None,
    typer.Option("--pixel-size", metavar="UM", min=0.001, help="µm per pixel, in place of what is recorded."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Processes on this machine; by default one a core.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDR", help="A Dask scheduler, whose workers share your disks.")
]
Sheet = Annotated[
    str | None, typer.Option(metavar="NAME", help="The sheet to read, if a workbook has several.")
]
Clinical = Annotated[list[Path] | None, typer.Option(metavar="F", help="A clinical table; may be repeated.")]
Maps = Annotated[list[Path] | None, typer.Option("--map", metavar="F", help="A TMA map; may be repeated.")]
Method = Annotated[str, typer.Option(metavar="M", help="The method.")]
Positive = Annotated[Names, text("A,B", "The outcome's values that are the class to predict.")]
Negative = Annotated[Names, text("A,B", "Those of the other class, if it has over two.")]
LeaveOut = Annotated[Names, text("A,B", "Those that belong to neither class.")]
Threshold = Annotated[float | None, text("X", "For an outcome of numbers: this or more is high.")]
Units = Annotated[Literal["um", "px"] | None, typer.Option(help="Of a cell table's positions.")]
FieldSize = Annotated[Names, text("W,H", "Of each field of a cell table, in those units.")]
Markers = Annotated[Names, text("A,B", "A cell table's columns of + and -.")]
Roles = Annotated[Names, text("ROLE=COL", "A cell table's region, patient, x, y or classification.")]


def names(given: Names) -> list[str]:
    """`A,B`, as often as it is given. A name with a comma in it is in double quotes."""
    rows = csv.reader(given or (), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def outcome_of(
    column: str, positive: Names, negative: Names, leave_out: Names, threshold: float | None
) -> dict[str, Any]:
    """The settings of [outcome]. A class of several values is named after them all."""
    if bool(negative) != bool(positive) and len(names(positive)) != 1:
        raise typer.BadParameter("name the values of both classes, with --positive and --negative")
    classes = {" or ".join(names(values)): names(values) for values in (positive, negative)}
    return {
        "column": column,
        "threshold": threshold,
        "leave_out": names(leave_out),
        "positive": next(iter(classes)) or None,
        "levels": classes if negative else None,
    }


def layout_of(units: str | None, field_size: Names, markers: Names, columns: Names) -> dict[str, Any]:
    """Those settings of [cell_table] that are given."""
    try:
        size = [*map(float, names(field_size))]
    except ValueError as error:
        raise typer.BadParameter("write it as 800,600", param_hint="--field-size") from error
    given = {"units": units, "field_size": size, "markers": names(markers)}
    roles = {role: found[-1] for role, found in pairs(columns, "--column").items()}
    return {name: value for name, value in {**given, **roles}.items() if value}


def pairs(rules: Names, option: str) -> dict[str, list[str]]:
    """Each name's values, from `NAME=VALUE` as often as it is given."""
    found: dict[str, list[str]] = {}
    for rule in rules or ():
        name, equals, value = rule.partition("=")
        if not equals:
            raise typer.BadParameter("write it as NAME=VALUE", param_hint=option)
        found.setdefault(name.strip(), []).append(value)
    return found
