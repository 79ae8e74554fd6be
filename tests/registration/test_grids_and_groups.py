import numpy as np
import pandas as pd
import pytest
from serial_sections import he, ihc

from qpanalysis.errors import AnalysisError
from qpanalysis.registration import Rigid, group_sections, match_cores, match_layouts


def places(grid):
    """Each core's number by its place. 0 is a gap."""
    return {place: int(number) for place, number in np.ndenumerate(grid) if number}


def mounted(grid, quarter_turns, mirrored):
    return np.rot90(grid[:, ::-1] if mirrored else grid, quarter_turns)


def all_right(placement, fixed, moving):
    return all(fixed.get(placement(place), number) == number for place, number in moving.items())


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarter_turns", range(4))
def test_gaps_place_a_section_that_lost_a_row(quarter_turns, mirrored):
    grid = np.arange(1, 121).reshape(10, 12) * (np.random.default_rng(0).random((10, 12)) > 0.25)
    fixed, moving = places(grid), places(mounted(grid[1:], quarter_turns, mirrored))
    assert all_right(match_layouts(fixed, moving).placement, fixed, moving)


def test_gaps_never_give_a_wrong_match():
    generator, matched = np.random.default_rng(0), 0
    for _ in range(300):
        shape = generator.integers(3, 11, 2)
        gaps, lost = generator.choice([0, 0.1, 0.3]), generator.choice([0.02, 0.1, 0.2])
        grid = np.arange(1, shape.prod() + 1).reshape(shape) * (generator.random(shape) >= gaps)
        first, second = grid * (generator.random((2, *shape)) > lost)
        fixed, moving = places(first), places(mounted(second, generator.integers(4), generator.integers(2)))
        if placement := match_layouts(fixed, moving).placement:
            assert all_right(placement, fixed, moving)
            matched += 1
    assert matched > 10


def test_a_full_grid_is_ambiguous_until_its_tissue_is_compared():
    grid = np.arange(1, 7).reshape(2, 3)
    numbers, turned = places(grid), places(mounted(grid, 1, True))
    assert match_layouts(numbers, turned).placement is None
    fixed = {place: he(number) for place, number in numbers.items()}
    moving = {place: ihc(number, Rigid(90), 0.7, mirrored=True) for place, number in turned.items()}
    found = match_cores(fixed, moving)
    assert [numbers[found.placement(place)] for place in turned] == list(turned.values())
    assert "mirrored" in found.reason


def test_another_block_with_the_same_layout_is_not_matched():
    found = match_cores({(0, 0): he(0), (0, 1): he(1)}, {(0, 0): ihc(2), (0, 1): ihc(3)})
    assert found.placement is None


def test_an_empty_grid_is_refused():
    with pytest.raises(AnalysisError, match="needs 1 to"):
        match_layouts([], [(0, 0)])


def areas(seed, sizes=(3, 2, 3, 2), drift=0.1):
    """Sections cut in runs, with the cores changing between the runs."""
    generator = np.random.default_rng(seed)
    runs = generator.normal(1, 0.15, (80, 1)) + generator.normal(0, drift, (80, len(sizes)))
    values = np.repeat(runs, sizes, axis=1) + generator.normal(0, 0.04, (80, sum(sizes)))
    return pd.DataFrame(values, columns=list("ABCDEFGHIJ"[: sum(sizes)]))


@pytest.mark.parametrize("seed", range(3))
def test_finds_the_runs_of_adjacent_sections(seed):
    table = areas(seed)
    table.iloc[0, 0], table.iloc[1, 4] = np.nan, 0
    found = group_sections(table, references=["C"])
    assert ["".join(sorted(group)) for group in found.groups] == ["ABC", "DE", "FGH", "IJ"]
    assert found.groups[0][0] == "C"
    assert found.within > found.between
    np.testing.assert_allclose(found.correlations, np.corrcoef(table[2:].T))


def test_the_order_of_cores_and_sections_changes_nothing():
    first, second = group_sections(areas(0)), group_sections(areas(0).iloc[::-1, ::-1])
    assert first.groups == second.groups
    pd.testing.assert_frame_equal(first.embedding, second.embedding)


@pytest.mark.parametrize("seed", range(3))
def test_sections_that_are_all_alike_stay_one_group(seed):
    assert len(group_sections(areas(seed, drift=0)).groups) == 1


@pytest.mark.parametrize("table", [areas(0, (2, 1)), areas(0)[:5], areas(0) * np.nan, areas(0, (1,))])
def test_too_little_to_group_is_one_group(table):
    found = group_sections(table)
    assert [sorted(group) for group in found.groups] == [list(table)]
    assert np.isnan(found.between)
