"""Small scenes and objects for the tests of outputs and counts."""

from affine import Affine
from rasterio.crs import CRS

from skyspot.formats.writing import SceneReport, open_writer
from skyspot.geometry import Detections
from skyspot.imagery import Georeference, SceneHeader

CLASSES = ("ship", "plane", "tank")
UTM = "EPSG:32633"
EAST, NORTH = 500_000, 4_000_000
TWO = Detections([[10, 20, 50, 30], [100.25, 200.5, 110, 230]], [0.9, 0.5], [0, 1])


def placed(name="a.tif", crs=UTM, x=EAST, y=NORTH, step=0.5, size=1000):
    """A north-up scene whose top-left corner is at `x`, `y`."""
    where = Georeference(CRS.from_user_input(crs), Affine(step, 0, x, 0, -step, y), (size / 2, size / 2))
    return SceneHeader(name, size, size, where, where.pixel_size_m)


def plain(name="a.jpg", gsd_m=None):
    return SceneHeader(name, 1000, 800, None, gsd_m and (gsd_m, gsd_m))


def write(out, *scenes, to=None, classes=CLASSES, **options):
    """Write scenes, each a header or a report, paired with its objects."""
    with open_writer(out, to, classes=classes, **options) as writer:
        for scene, objects in scenes:
            report = scene if isinstance(scene, SceneReport) else SceneReport(scene, count=len(objects))
            writer.append(report.header, objects)
            writer.finish_scene(report)
    return out
