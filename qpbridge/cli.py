"""The command line. Exit status: 0 all done, 1 some region or image failed, 2 bad input."""

import io
import logging
import sys

import typer

from qpanalysis.errors import AnalysisError
from qpbridge.commands import modelling, projects, steps, studies
from qpbridge.errors import InputError, QuPathError

app = typer.Typer(
    help="From a QuPath project and a clinical spreadsheet to a validated outcome model, and back.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS = (
    *(studies.demo, studies.init, studies.check, studies.run, modelling.predict),
    *(steps.dearray, steps.detect, steps.register, steps.features, modelling.model, modelling.survival),
    *(projects.export, projects.import_, projects.undo, projects.scripts, projects.doctor),
)
for command in _COMMANDS:
    app.command(command.__name__.rstrip("_"))(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("qpbridge").setLevel(logging.INFO)
    try:
        app(arguments, prog_name="qpbridge")
    except (InputError, AnalysisError, QuPathError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | AnalysisError) else 1)
