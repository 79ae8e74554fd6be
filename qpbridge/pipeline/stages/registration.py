"""Each region's serial sections, registered within their groups."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pandas as pd
import shapely

from qpanalysis import registration
from qpanalysis.registration import SectionGroups, TissueSection, VerdictLimits
from qpbridge.errors import InputError, suggestion
from qpbridge.pictures import jpeg
from qpbridge.pipeline.annotations import Annotations
from qpbridge.pipeline.cache import Cache
from qpbridge.pipeline.colours import Scan, scans
from qpbridge.pipeline.runner import Failure
from qpbridge.pipeline.sections import Alignment, Section, by_region
from qpbridge.pipeline.state import State
from qpbridge.study.images import stain_name
from qpbridge.study.settings import RegistrationSettings

_Part = tuple[Scan, shapely.Geometry]
_OVERLAY_PX = 320


def register_sections(state: State) -> State:
    regions = [found for found in by_region(state.usable, state.reference_stain).values() if len(found) > 1]
    if regions and not (state.reads_slides and all(s.image.slide for found in regions for s in found)):
        return state.noting("Serial sections are not registered, since their slides are not read.")
    (groups, discovered), annotations = _groups(state), Annotations(state)
    pairs, led = [], []
    for first, *others in regions:
        annotated = len(annotations.near(first.image.name, first.outline)) > 0
        by_stain = {section.image.stain: section for section in (first, *others)}
        for group in groups[first.image.block]:
            members = [by_stain[stain] for stain in group if stain in by_stain]
            led += [replace(section, leader=members[0].image.name) for section in members]
            pairs += [(members[0], section) for section in members[1:]]
            # Annotations need a way from the first section to each of the others.
            pairs += [(first, s) for s in members if annotated and first not in (s, members[0])]

    read = scans(state.runner, (section.image for pair in pairs for section in pair))
    settings, cache = state.study.registration, state.runner.cache
    tasks = {
        (moving.key, fixed.image.name): partial(
            _register, cache, (one, fixed.tissue), (other, moving.tissue), settings
        )
        for fixed, moving in pairs
        if isinstance(one := read[fixed.image.name], Scan)
        and isinstance(other := read[moving.image.name], Scan)
    }
    alignments: dict[tuple[str, str], dict[str, Alignment]] = defaultdict(dict)
    for (key, image), found in state.runner.run("Registering sections", tasks).items():
        alignments[key][image] = Alignment(False, found.message) if isinstance(found, Failure) else found
    if failed := len(pairs) - sum(one.passed for found in alignments.values() for one in found.values()):
        state = state.noting(
            f"{failed} of {len(pairs)} pairs of sections failed to register, and give no spatial features."
        )
    return state.changed(_aligned(section, alignments[section.key]) for section in led).showing(
        groups=discovered
    )


def align(
    cache: Cache, fixed: TissueSection, moving: TissueSection, settings: RegistrationSettings, side_px: int
) -> Alignment:
    limits = VerdictLimits(least_dice=settings.least_dice, most_error_um=settings.most_error_um)
    found = registration.register(fixed, moving, settings.method, limits)
    verdict, transform = found.verdict, found.transform
    return Alignment(
        verdict.passed,
        verdict.reason,
        {name: getattr(verdict, name) for name in ("dice", "error_um", "error_px", "evidence")},
        cache.keep(json.dumps(transform.to_data()).encode(), ".json"),
        cache.keep(jpeg(registration.overlay(fixed, moving, transform, side_px)), ".jpg"),
    )


def _register(cache: Cache, first: _Part, second: _Part, settings: RegistrationSettings) -> Alignment:
    return align(cache, first[0].section(first[1]), second[0].section(second[1]), settings, _OVERLAY_PX)


def _aligned(section: Section, alignments: dict[str, Alignment]) -> Section:
    values = dict(section.values)
    if main := next(iter(alignments.values()), None):
        values |= {name: main.scores[name] for name in ("dice", "error_um") if name in main.scores}
        values["registered"] = main.passed
    return replace(section, alignments=alignments, values=values)


def _groups(state: State) -> tuple[dict[str, list[list[str]]], dict[str, SectionGroups]]:
    """Each block's groups of stains, each led by its reference; and the evidence for those that we found."""
    stains: dict[str, list[str]] = defaultdict(list)
    for image in sorted(state.images, key=lambda image: image.stain != state.reference_stain):
        stains[image.block].append(image.stain)
    named, groups, discovered = named_groups(state), {}, {}
    for block, present in stains.items():
        if block in named:
            grouped = {stain for group in named[block] for stain in group}
            groups[block] = [*named[block], *([stain] for stain in present if stain not in grouped)]
        elif state.region_kind == "cores" and len(areas := _areas(state.usable, block)) and len(present) > 1:
            discovered[block] = registration.group_sections(areas, references=[state.reference_stain])
            groups[block] = discovered[block].groups
        else:
            groups[block] = [present]
    return groups, discovered


def named_groups(state: State) -> dict[str, list[list[str]]]:
    """The groups that the study names, by block."""
    given = state.study.registration.groups or {}
    blocks, stains = ({getattr(image, name) for image in state.images} for name in ("block", "stain"))
    by_block = dict.fromkeys(blocks, given) if isinstance(given, list) else given
    groups = {block: [[*map(stain_name, group)] for group in found] for block, found in by_block.items()}
    for block, found in groups.items() if state.trained is None else ():
        names = [stain for group in found for stain in group]
        for name, known in [(block, blocks), *((stain, stains) for stain in names)]:
            if name not in known:
                raise InputError(
                    f"[registration] names '{name}', which no image has. {suggestion(name, known)}"
                )
        if len(set(names)) < len(names):
            raise InputError("[registration] has a stain in two groups. Keep each in one.")
    return groups


def _areas(sections: Sequence[Section], block: str) -> pd.DataFrame:
    areas: dict[str, dict[str, float]] = defaultdict(dict)
    for s in sections:
        if s.image.block == block:
            areas[s.image.stain][s.label] = s.tissue.area * s.image.pixel_size_um**2
    return pd.DataFrame(areas)
