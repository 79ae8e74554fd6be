"""Options that several commands share."""

import csv
from pathlib import Path
from typing import Annotated, Any

import typer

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


def names(given: str | None) -> list[str]:
    """`A,B`, where a name with a comma in it is in double quotes."""
    return [name.strip() for name in next(csv.reader([given or ""], skipinitialspace=True)) if name.strip()]


def pairs(rules: list[str] | None, option: str) -> dict[str, list[str]]:
    """Each name's values, from `NAME=VALUE` as often as it is given."""
    found: dict[str, list[str]] = {}
    for rule in rules or ():
        name, equals, value = rule.partition("=")
        if not equals:
            raise typer.BadParameter("write it as NAME=VALUE", param_hint=option)
        found.setdefault(name.strip(), []).append(value)
    return found


def text(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)
