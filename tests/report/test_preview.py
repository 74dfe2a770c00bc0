import numpy as np
import pytest
from matplotlib.colors import to_rgb
from matplotlib.text import Text
from PIL import Image

from skyspot.errors import SkyspotError
from skyspot.geometry import Detections
from skyspot.imagery import open_scene
from skyspot.report.preview import draw_preview
from skyspot.report.style import check_picture, class_color, save_picture


def preview(pixels, objects, classes=("ship", "plane"), points=False, **options):
    with open_scene(pixels, **options) as scene:
        return draw_preview(scene, objects, classes, points=points)


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text)]


def shows(figure, path, axes, point, label):
    """Whether the saved picture has a class's colour at a point of the scene."""
    save_picture(figure, path)
    picture = np.asarray(Image.open(path).convert("RGB"))[::-1] / 255
    x, y = figure.axes[axes].transData.transform(point).astype(int)
    return np.abs(picture[y - 1 : y + 2, x - 1 : x + 2] - to_rgb(class_color(label))).max(axis=2).min() < 0.1


def test_boxes_lie_on_their_objects_and_names_stay_text(tmp_path):
    objects = Detections([[10, 10, 40, 30], [60, 5, 80, 25], [100, 5, 120, 25]], labels=[0, 1, 1])
    figure = preview(np.zeros((50, 400, 3), np.uint8), objects, (r"$\nosuch{$", "_港", "absent"), name="$x^$.tif")
    assert len(figure.axes) == 1 and shows(figure, tmp_path / "a.png", 0, (25, 30), 0)
    assert [text.get_text() for text in figure.legends[0].texts] == ["_港  (2)", r"$\nosuch{$  (1)"]
    assert "$x^$.tif" in texts(figure)


def test_tiny_objects_get_dots_and_close_ups(tmp_path):
    objects = Detections([[100, 100, 104, 104], [5000, 200, 5004, 204]], labels=[0, 1])
    figure = preview(np.zeros((300, 6000), np.uint8), objects, gsd_m=2)
    assert len(figure.axes) == 3 and {"A", "B", "20 m"} <= set(texts(figure))
    assert shows(figure, tmp_path / "a.png", 0, (5002, 202), 1)
    assert shows(figure, tmp_path / "a.png", 2, (5000, 202), 1)


def test_faint_16_bit_imagery_is_stretched_and_empty_ground_is_marked():
    pixels = np.full((100, 100), 1000, np.uint16)
    pixels[:2, :2] = 1020
    shown = preview(pixels, Detections()).axes[0].images[0].get_array()
    assert (shown.min(), shown.max()) == (0, 255)
    figure = preview(np.full((100, 100), np.nan, np.float32), Detections())
    assert figure.axes[0].images[0].get_array().min() > 200 and "No objects in 100 × 100 pixels" in texts(figure)


def test_a_long_legend_is_cut_and_says_so():
    objects = Detections(np.tile([0, 0, 9, 9], (30, 1)), labels=range(30))
    figure = preview(np.zeros((10, 10), np.uint8), objects, [f"class {n}" for n in range(30)], points=True)
    assert figure.legends[0].texts[-1].get_text() == "6 more classes  (6)"


def test_refusals_before_any_work(tmp_path):
    (photo := tmp_path / "photo.png").touch()
    with pytest.raises(SkyspotError, match="must end with"):
        check_picture(tmp_path / "a.gpkg", overwrite=False)
    with pytest.raises(SkyspotError, match="already exists"):
        check_picture(photo, overwrite=False)
    with pytest.raises(SkyspotError, match="would replace the input"):
        check_picture(photo, inputs=[photo], overwrite=True)
