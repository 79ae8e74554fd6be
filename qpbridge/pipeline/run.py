"""`run` and `check`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from qpbridge.modelling.files import write_validation
from qpbridge.modelling.survival import write_survival
from qpbridge.outputs import Outputs
from qpbridge.pipeline.accounting import join_notes
from qpbridge.pipeline.cluster import connected, require_cluster
from qpbridge.pipeline.edit_history import EditHistory, history_file
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.files import write_measurements
from qpbridge.pipeline.presets import check_sections, preset_of
from qpbridge.pipeline.recipe import store_recipe
from qpbridge.pipeline.record import run_record
from qpbridge.pipeline.review_queue import rank_regions
from qpbridge.pipeline.runner import Runner, scratch_runner
from qpbridge.pipeline.stages.features import chosen_sets
from qpbridge.pipeline.stages.registration import named_groups
from qpbridge.pipeline.stages.sources import read_sources
from qpbridge.pipeline.state import Settled, Stage, State
from qpbridge.pipeline.unchanged import Watch
from qpbridge.pipeline.upkeep import cache_to_read, record_use, using_cache
from qpbridge.pipeline.write_back import apply_changes, write_changes
from qpbridge.qupath.install import require_installation
from qpbridge.qupath.reading import Reader
from qpbridge.report.study import write_study_report
from qpbridge.study.cluster_settings import ClusterSettings
from qpbridge.study.loading import load_study, validated
from qpbridge.study.patients import read_patients
from qpbridge.study.settings import Study


@dataclass(frozen=True)
class Finished:
    state: State
    out: Path
    in_qupath: list[str]  # where the results now are, or how to get them there
    inputs: list[Path]  # all that it read, if that is known and nobody changed it meanwhile


def run_study(
    path: Path,
    out: Path | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    write_back: bool = True,
) -> Finished:
    """Results go to `results` beside the study file, unless `out` says otherwise."""
    study, outputs = load_study(path), Outputs(out or path.parent / "results", "run")
    with study_runner(path, study, "run", workers, scheduler) as runner:
        watch = Watch(path, study, outputs.folder)
        earlier = EditHistory.load(path)
        state = _through(preset_of(study.method).analysing, measure(study, runner))
        history = earlier.after(state)
        state = history.shown_in(rank_regions(state))
        with outputs.replacing(run_record(state, path) | {"edits": history.counts()}) as folder:
            _write(state, folder)
            history.save(path)  # before anyone can see the predictions
        watch.before_writing_projects()
        in_qupath = apply_changes(state, outputs.folder, now=write_back)
        inputs = watch.inputs()
        return Finished(state, outputs.folder, in_qupath, inputs and [*inputs, history_file(path).absolute()])


@contextmanager
def study_runner(
    path: Path, study: Study, command: str, workers: int | None, scheduler: str | None = None
) -> Iterator[Runner]:
    """With the study's cache to itself. `workers` keeps the work here, whatever the study file says."""
    settings = ClusterSettings() if workers else study.cluster
    if scheduler:
        settings = validated(ClusterSettings, {"scheduler": scheduler}, "--scheduler")
    require_cluster(settings)
    with using_cache(path) as cache, connected(settings, cache) as cluster:
        yield (runner := Runner(cache, workers, cluster))
        record_use(path, command, runner.used)


def _write(state: State, folder: Path) -> None:
    write_measurements(state, folder)
    if state.validation:
        write_validation(state.validation, folder, recipe=store_recipe(state, folder / "model"))
    if state.survival:
        write_survival(state.survival, folder)
    write_study_report(state, folder / "report.html")
    write_changes(state, folder)  # last, so that it sees the projects as they now are


def check_study(path: Path, workers: int | None = None) -> State:
    """Read and join everything, and find the cores where there are none. Nothing is written."""
    with scratch_runner(workers, also_read=cache_to_read(path)) as runner:
        return _survey(load_study(path), runner, "parser")


def measure(study: Study, runner: Runner, trained: Settled | None = None) -> State:
    """As far as the features."""
    return _through(preset_of(study.method).measuring, _survey(study, runner, "auto", trained))


def _survey(study: Study, runner: Runner, reader: Reader, trained: Settled | None = None) -> State:
    if study.engine == "qupath":
        require_installation()
    check_sections(study)
    state = State(study, runner, read_patients(study), preset_of(study.method).feature_sets, trained)
    chosen_sets(state)
    engine_of(state)
    state = read_sources(state, reader)
    named_groups(state)
    state = _through(preset_of(study.method).surveying, state)
    return state.noting(*join_notes(state))


def _through(stages: Sequence[Stage], state: State) -> State:
    for stage in stages:
        state = stage(state)
    return state
