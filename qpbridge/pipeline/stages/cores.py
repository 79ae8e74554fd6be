"""A TMA's sections: each core found, labelled, and given its patient."""

from collections.abc import Mapping
from dataclasses import replace

import geopandas as gpd
import pandas as pd

from qpbridge.errors import InputError
from qpbridge.objects.ownership import claim
from qpbridge.pipeline.engines import engine_of
from qpbridge.pipeline.engines.grid import Grid
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Problem, Section
from qpbridge.pipeline.stages.matching import Array, match_arrays
from qpbridge.pipeline.state import State
from qpbridge.study.cores import identify_cores
from qpbridge.study.images import Image
from qpbridge.study.maps import TmaMap


def core_sections(state: State, users_cores: Mapping[Image, gpd.GeoDataFrame]) -> State:
    found = engine_of(state).find_cores([image for image, cores in users_cores.items() if cores.empty])
    arrays = [
        _identified(image, grid.readings() if grid else [users_cores[image]], state, ours=grid is not None)
        for image in state.images
        if not isinstance(grid := found.get(image.name), Failure)
    ]
    arrays, notes = match_arrays(state, arrays)
    sound_blocks = {array.image.block for array in arrays if not array.misfit}
    if stopping := [f"{a.image.name}: {a.misfit}." for a in arrays if a.image.block not in sound_blocks]:
        raise InputError("\n".join(stopping))

    problems = {
        name: Problem("no cores were found", failure.message, failed=True)
        for name, failure in found.items()
        if isinstance(failure, Failure)
    }
    sections, grids = {}, {}
    for array in arrays:
        image, cores, identities = array.image, array.cores, array.identities
        if array.misfit:
            problems[image.name] = Problem("the cores do not fit the block", f"{array.misfit}.", failed=True)
            continue
        if array.ours:
            labels = identities["label"]
            cores = grids[image.name] = claim(cores.assign(name=labels, core=labels), image.name)
        own = [
            _core(image, core, identities.loc[row]) for row, core in cores.loc[identities.index].iterrows()
        ]
        mapped = _stand_ins(image, state.maps.get(image.block), Problem("in the map but not on the slide"))
        sections[image.name] = own + [s for s in mapped if s.label not in {"", *identities["label"]}]
    for image in state.images:
        if image.name in problems:
            sections[image.name] = _stand_ins(image, state.maps.get(image.block), problems[image.name])
    state = replace(state, grids=grids, sections=[s for image in state.images for s in sections[image.name]])
    doubts = {name: grid.doubts for name in grids if isinstance(grid := found[name], Grid) and grid.doubts}
    notes += [f"Check the core labels of {name}: {'; '.join(why)}." for name, why in doubts.items()]
    return state.noting(*notes).showing(doubted_grids=[*doubts])


def _identified(image: Image, readings: list[gpd.GeoDataFrame], state: State, *, ours: bool) -> Array:
    misfits = []
    for cores in readings:
        try:
            identities = identify_cores(cores, state.maps.get(image.block), image.mounted, named=not ours)
            return Array(image, cores, ours, identities)
        except InputError as error:
            misfits.append(str(error))
    return Array(image, readings[-1], ours, pd.DataFrame(), misfits[-1])


def _core(image: Image, core: pd.Series, identity: pd.Series) -> Section:
    patient = image.patient if pd.isna(identity["patient"]) else identity["patient"]
    place = None if pd.isna(identity["row"]) else (int(identity["row"]), int(identity["column"]))
    problem = Problem("missing core") if core["missing"] else None
    section = Section(image, identity["label"], core["object_id"], patient, place, problem=problem)
    return section.outlined(core["outline"])


def _stand_ins(image: Image, tma_map: TmaMap | None, problem: Problem) -> list[Section]:
    """Sections that stand for cores we do not have, so that their patients are accounted for."""
    if tma_map is None:
        return [Section(image, "", patient=image.patient, problem=problem)]
    return [
        Section(
            image,
            p.label,
            None,
            p.patient,
            None if pd.isna(p.row) else (int(p.row), int(p.column)),
            problem=problem,
        )
        for p in tma_map.places.dropna(subset="patient").itertuples()
    ]
