"""The study that a command's sources imply, for commands that can do without a study file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from qpbridge.errors import InputError
from qpbridge.pipeline.run import study_runner
from qpbridge.pipeline.runner import Runner, scratch_runner
from qpbridge.study.init import init_study
from qpbridge.study.loading import load_study
from qpbridge.study.settings import Study


def is_study_file(path: Path) -> bool:
    return path.suffix.lower() == ".toml"


@contextmanager
def study_of(
    sources: Sequence[Path], workers: int | None, scheduler: str | None = None, **options: Any
) -> Iterator[tuple[Study, Runner, Path]]:
    """A study, its runner and its file: the one given, else what `init` would write with these options."""
    if not any(map(is_study_file, sources)):
        if scheduler:
            raise InputError("--scheduler needs a study file, for its cache. Write one with `init`.")
        with scratch_runner(workers) as runner:
            [path, *_] = init_study(sources, runner.cache.folder / "study.toml", **options)
            try:
                study = load_study(path)
            except InputError as error:  # only a cell table leaves anything open
                raise InputError(
                    f"{str(error).replace(str(path), str(sources[0]))}\nFor a table of cells, "
                    "`features` takes --units, --field-size and --column; or write a study file with `init`."
                ) from error
            yield study, runner, path
        return
    if len(sources) > 1 or any(options.values()):
        raise InputError("A study file names its own sources, tables, maps and pixel size. Give it alone.")
    study = load_study(sources[0])
    with study_runner(sources[0], study, "measure", workers, scheduler) as runner:
        yield study, runner, sources[0]
