"""Commands for one step of the pipeline."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from qpbridge.commands.options import (
    FieldSize,
    Markers,
    Names,
    OutFile,
    OutFolder,
    PixelSize,
    Roles,
    Units,
    Workers,
    layout_of,
    names,
    text,
)

if TYPE_CHECKING:
    from qpbridge.steps.images import Done

_Images = Annotated[
    list[Path], typer.Argument(metavar="IMAGE...", help="Slides, their folder, or a project.")
]


def dearray(images: _Images, out: OutFolder, pixel_size: PixelSize = None, workers: Workers = None) -> None:
    """Find a TMA's cores, with their rows and columns. Needs no core size and no pixel size."""
    from qpbridge.steps.dearray import dearray

    _finish(dearray(images, out, workers=workers))


def detect(
    images: _Images,
    out: OutFolder,
    stain: Annotated[Literal["he", "hdab"] | None, typer.Option(help="By default, by its colours.")] = None,
    pixel_size: PixelSize = None,
    compartment: Annotated[
        Literal["nucleus", "cytoplasm", "membrane", "cell"], typer.Option(help="Where the DAB lies.")
    ] = "nucleus",
    threshold: Annotated[str, text("OD", "The least DAB of a positive cell; three give 1+, 2+, 3+.")] = "0.2",
    detector: Annotated[Literal["stardist", "watershed"] | None, typer.Option()] = None,
    model: Annotated[Path | None, text("F", "Your own StarDist model, as ONNX.")] = None,
    model_pixel_size: Annotated[float, typer.Option(metavar="UM", min=0.05, help="Of that model.")] = 0.5,
    workers: Workers = None,
) -> None:
    """Find and measure cells. They get a type on H&E, and are Positive or Negative on H-DAB."""
    from qpbridge.steps.detect import detect
    from qpbridge.study.loading import validated
    from qpbridge.study.settings import MarkerSettings

    given = {"compartment": compartment, "threshold": names([threshold]), "detector": detector}
    done = detect(
        images,
        out,
        stain=stain,
        pixel_size_um=pixel_size,
        marker=validated(MarkerSettings, given, "detect"),
        model=model,
        model_pixel_size_um=model_pixel_size,
        workers=workers,
    )
    _finish(done)


def register(
    fixed: Path,
    moving: Path,
    out: OutFolder,
    points: Annotated[Path | None, text("CSV", "Columns x and y, in the moving image's pixels.")] = None,
    pixel_size: PixelSize = None,
    moving_pixel_size: Annotated[
        float | None, typer.Option(metavar="UM", min=0.001, help="If it differs from the fixed image's.")
    ] = None,
    method: Annotated[Literal["nonrigid", "affine", "rigid", "mi2021"], typer.Option()] = "nonrigid",
) -> None:
    """Register a serial section to another, and say whether that worked."""
    from qpbridge.steps.register import register
    from qpbridge.study.settings import RegistrationSettings

    found = register(
        fixed,
        moving,
        out,
        points=points,
        pixel_size_um=pixel_size,
        moving_pixel_size_um=moving_pixel_size,
        settings=RegistrationSettings(method=method),
    )
    print(
        f"{'Passed' if found.passed else 'FAILED'}: {found.reason}.", f"Open {out / 'overlay.jpg'}", sep="\n"
    )
    if not found.passed:
        raise typer.Exit(1)


def features(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="Projects, GeoJSON, slides, cell tables or a study."),
    ],
    out: OutFile,
    sets: Annotated[Names, text("A,B", "By default, all that the sources allow.")] = None,
    pixel_size: PixelSize = None,
    units: Units = None,
    field_size: FieldSize = None,
    column: Roles = None,
    markers: Markers = None,
    origin: Annotated[Literal["field", "slide"] | None, typer.Option(help="Of its positions.")] = None,
    workers: Workers = None,
) -> None:
    """Write a row of features for each core, annotation or image, to .csv or .parquet."""
    from qpbridge.pipeline.summary import has_failures, summary
    from qpbridge.steps.features import features

    layout = layout_of(units, field_size, markers, column) | ({"origin": origin} if origin else {})
    state = features(
        sources, out, sets=names(sets), pixel_size_um=pixel_size, cell_table=layout, workers=workers
    )
    rows, columns = state.features.shape
    print(*summary(state), f"Wrote {columns:,} features of {rows:,} regions to {out}.", sep="\n")
    if has_failures(state):
        raise typer.Exit(1)


def _finish(done: "Done") -> None:
    print(*done.said, sep="\n")
    for failure in done.failures:
        print(f"FAILED {failure}", file=sys.stderr)
    if done.failures:
        raise typer.Exit(1)
