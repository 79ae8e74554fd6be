"""Commands that go in and out of QuPath projects."""

from pathlib import Path
from typing import Annotated

import typer

from qpbridge.commands.options import Names, OutFile, PixelSize, names, text

_Project = Annotated[Path, typer.Argument(help="A .qpproj file, or its folder.")]


def export(
    sources: Annotated[
        list[Path], typer.Argument(metavar="SOURCE...", help="Projects, or files of objects.")
    ],
    out: OutFile,
    pixel_size: PixelSize = None,
) -> None:
    """Write objects to .parquet, .csv, .geojson or .h5ad. Needs no slides."""
    from qpbridge import read_objects
    from qpbridge.errors import listing
    from qpbridge.objects.files import write_objects

    if out.resolve() in map(Path.resolve, sources):
        raise typer.BadParameter("it is one of the sources", param_hint="--out")
    objects = read_objects(*sources, pixel_size_um=pixel_size)
    print(f"Wrote {len(objects):,} objects to {listing(write_objects(objects, out))}.")


def import_(
    project: _Project,
    table: Annotated[Path, typer.Argument(help="A table with a column object_id.")],
    columns: Annotated[Names, text("A,B", "By default, the classes and new numbers.")] = None,
    predicted: Annotated[
        bool, typer.Option("--predicted", help="The classes are predictions, and replace none of yours.")
    ] = False,
) -> None:
    """Write a table's measurements and classes onto objects, by ID."""
    from qpbridge import import_table

    print(import_table(project, table, names(columns) or None, predicted=predicted))


def undo(
    project: _Project,
    force: Annotated[
        bool, typer.Option("--force", help="Also give up what was saved in QuPath since.")
    ] = False,
) -> None:
    """Take back the last write."""
    import qpbridge

    print(qpbridge.undo(project, force=force))


def scripts(project: _Project) -> None:
    """Put the Groovy scripts into the project's script menu."""
    from qpbridge.qupath.script_menu import install_scripts

    for path, state in install_scripts(project).items():
        print(f"{path.name}: {state}")
    print("In QuPath, they are under Automate > Project scripts > qpbridge.")


def doctor() -> None:
    """Say what is installed, what works, and how to mend the rest."""
    from importlib import metadata

    from qpbridge.qupath.doctor import diagnose

    print(f"qpbridge: {metadata.version('qpbridge')}")
    for what, state, remedy in diagnose():
        print(f"{what}: {state}" + (remedy and f"\n    {remedy}"))
