import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from skyspot.errors import SkyspotError
from skyspot.imagery import Window, tile_grid


def test_the_last_tile_moves_back_to_the_edge():
    grid = tile_grid(2500, 700, 1024, 200)
    assert grid.rows() == [[Window(0, 0, 1024, 700), Window(824, 0, 1024, 700), Window(1476, 0, 1024, 700)]]


@pytest.mark.parametrize(("length", "origins"), [(4000, [0, 819, 1638, 2457, 2976]), (1024, [0]), (1025, [0, 1])])
def test_origins_are_those_of_the_dota_kit(length, origins):
    assert list(tile_grid(length, 1024, 1024, 205).xs) == origins


@given(st.integers(1, 200), st.integers(1, 200), st.integers(8, 90), st.floats(0, 0.8))
def test_a_grid_covers_the_raster_with_at_least_the_overlap(width, height, tile_px, share):
    overlap_px = int(tile_px * share)
    grid, whole = tile_grid(width, height, tile_px, overlap_px), Window(0, 0, width, height)
    covered = np.zeros((height, width), bool)
    for window in (window for row in grid.rows() for window in row):
        assert window.intersection(whole) == window
        covered[window.slices_in(whole)] = True
    assert covered.all()
    assert all(0 < step <= tile_px - overlap_px for step in [*np.diff(grid.xs), *np.diff(grid.ys)])


@pytest.mark.parametrize("overlap_px", [-1, 64, 100])
def test_an_impossible_overlap_is_refused(overlap_px):
    with pytest.raises(SkyspotError, match="cannot overlap"):
        tile_grid(100, 100, 64, overlap_px)
