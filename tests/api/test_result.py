import geopandas as gpd
import numpy as np
import pytest
from geopandas.testing import assert_geodataframe_equal
from placed_scenes import CLASSES, TWO, placed, plain

from skyspot.api.result import Result
from skyspot.errors import SkyspotError

PIXELS = np.zeros((800, 1000), np.uint8)


def test_a_selection_still_knows_its_scene():
    found = Result.of(TWO, CLASSES, placed(), PIXELS)
    sure = found[found.scores > 0.6]
    assert sure.counts == {"ship": 1, "plane": 0, "tank": 0}
    assert repr(sure) == "<Result: 1 ship in a.tif>" and repr(found[:0]) == "<Result: nothing in a.tif>"


def test_the_data_frame_equals_the_saved_layer(tmp_path):
    found = Result.of(TWO, CLASSES, placed(), PIXELS)
    found.save(str(tmp_path / "a.gpkg"))
    assert_geodataframe_equal(found.to_geopandas(), gpd.read_file(tmp_path / "a.gpkg", layer=0))
    assert found[:0].to_geopandas().crs.to_epsg() == 32633
    with pytest.raises(SkyspotError, match="already exists"):
        found.save(tmp_path / "a.gpkg")
    found[:1].save(tmp_path / "a.gpkg", overwrite=True)
    assert len(gpd.read_file(tmp_path / "a.gpkg", layer=0)) == 1


def test_without_georeferencing_the_data_frame_is_in_pixels():
    frame = Result.of(TWO, CLASSES, plain(), PIXELS).to_geopandas()
    assert frame.crs is None and frame["length_m"].isna().all()
    np.testing.assert_array_equal(frame.bounds, TWO.boxes)


def test_plot_shows_itself_in_a_notebook():
    figure = Result.of(TWO, CLASSES, plain(), PIXELS[:50]).plot()
    assert figure._repr_png_().startswith(b"\x89PNG")
