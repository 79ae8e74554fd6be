"""The command line. Exit status: 0 all done, 1 some region or image failed, 2 bad input."""

import io
import logging
import os
import sys

import typer

from qpanalysis.errors import AnalysisError
from qpbridge.commands import modelling, projects, steps, studies
from qpbridge.commands.examples import examples
from qpbridge.errors import InputError, QuPathError
from qpbridge.stopping import RunError, Stopped, is_full_disk, stopping_on_signals

app = typer.Typer(
    help="From a QuPath project and a clinical spreadsheet to a validated outcome model, and back.",
    epilog="To see it at work on a simulated study: qpbridge demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_RESUME = "A study keeps its finished work, and the same command resumes it."
_MAKE_ROOM = "The disk is full. Make room, as by `qpbridge cache STUDY --unused`."
_COMMANDS = (
    *(studies.demo, studies.init, studies.check, studies.run, modelling.predict, studies.cache),
    *(steps.dearray, steps.detect, steps.register, steps.features, modelling.model, modelling.survival),
    *(projects.export, projects.import_, projects.undo, projects.scripts, projects.doctor),
)
for command in _COMMANDS:
    name = command.__name__.rstrip("_")
    app.command(name, epilog=examples(name))(command)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if arguments is None:  # the process is ours, and none that it starts may import from the working folder
        os.environ["PYTHONSAFEPATH"] = "1"
    logging.basicConfig(format="%(message)s")
    logging.getLogger("qpbridge").setLevel(logging.INFO)
    try:
        with stopping_on_signals():
            app(arguments, prog_name="qpbridge")
    except Stopped as stop:
        print(f"Stopped by {stop}. {_RESUME}", file=sys.stderr)
        sys.exit(stop.status)
    except (InputError, AnalysisError, QuPathError, RunError, OSError) as error:
        if is_full_disk(error):
            print(f"Error: {error}\n{_MAKE_ROOM} {_RESUME}", file=sys.stderr)
            sys.exit(1)
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | AnalysisError) else 1)
