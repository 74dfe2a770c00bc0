"""Heat maps over a scene, as a picture or as a GeoTIFF."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from matplotlib import colormaps

from skyspot.files import replacing
from skyspot.geometry import Detections
from skyspot.imagery import Georeference, Scene, Window
from skyspot.report.drawing import Picture
from skyspot.report.gallery import Panel, class_legend, gallery, scene_colors

MOST_COLUMNS = 3
GROUND_BRIGHTNESS = 0.55  # the grey scene stays darker than the heat


@dataclass(frozen=True)
class HeatMap:
    """One model's heat.

    Attributes:
        heat: (H, W) float32 from 0 to 1, its greatest value. It covers the scene, at a coarser grid if that is large.
        targets: The detections that it explains, in scene pixels, numbered by `classes`.
        subject: Those detections, in words.
        method: "LayerCAM" or "Grad-CAM".
    """

    model: str
    subject: str
    heat: np.ndarray
    targets: Detections
    classes: tuple[str, ...]
    method: str
    layer: str

    def __str__(self) -> str:
        return f"{self.model}: {self.method} at layer {self.layer}, for {self.subject}"


def draw_heat(scene: Scene, window: Window, maps: Sequence[HeatMap]) -> Picture:
    """Each model's detections, and its heat beside them or under them."""
    columns = min(max(len(maps), 2), MOST_COLUMNS)
    colors = scene_colors(scene, window, columns)
    classes = list(dict.fromkeys(name for each in maps for name in each.classes))
    pairs = []
    for each in maps:
        labels = np.array([classes.index(name) for name in each.classes])[each.targets.labels]
        found = Panel(colors, window, each.targets.replace(labels=labels), [each.model, each.subject])
        heated = _heated(colors, _part_of(each.heat, scene, window))
        lines = [f"{each.method} at layer {each.layer}: {each.model}", "from purple (little) to yellow (its own peak)"]
        pairs.append((found, Panel(heated, window, lines=lines)))
    if len(maps) == columns:  # a column for each model
        panels = [panel for row in zip(*pairs, strict=True) for panel in row]
    else:
        panels, columns = [panel for pair in pairs for panel in pair], 2
    return gallery(panels, columns, class_legend(panels, classes), margin=0.2)


def write_heat(path: Path, scene_size: tuple[int, int], georeference: Georeference, maps: Sequence[HeatMap]) -> None:
    """A float band for each model, over the same ground as the scene."""
    import rasterio
    from affine import Affine
    from rasterio.control import GroundControlPoint

    height, width = maps[0].heat.shape
    across, down = scene_size[0] / width, scene_size[1] / height
    if georeference.transform is None:
        points = [GroundControlPoint(row / down, col / across, x, y) for col, row, x, y in georeference.control_points]
        placement: dict[str, object] = {"gcps": points}
    else:
        placement = {"transform": georeference.transform @ Affine.scale(across, down)}
    layout = {"driver": "GTiff", "dtype": "float32", "tiled": True, "compress": "deflate", "crs": georeference.crs}
    with (
        replacing(path) as draft,
        rasterio.open(draft, "w", width=width, height=height, count=len(maps), **layout, **placement) as file,
    ):
        file.write(np.stack([each.heat for each in maps]))
        file.descriptions = list(map(str, maps))


def _part_of(heat: np.ndarray, scene: Scene, window: Window) -> np.ndarray:
    x1, y1, x2, y2 = np.multiply(window.bounds, heat.shape[::-1] * 2) / ((scene.width, scene.height) * 2)
    return heat[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))]


def _heated(colors: np.ndarray, heat: np.ndarray) -> np.ndarray:
    shrinking = heat.shape[1] > colors.shape[1]
    heat = cv2.resize(heat, colors.shape[1::-1], interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)
    heat = heat / (heat.max() or 1)
    cover = 0.8 * np.minimum(4 * heat, 1)[..., None]
    ground = GROUND_BRIGHTNESS * colors.mean(axis=2, keepdims=True)
    return ((1 - cover) * ground + cover * 255 * colormaps["plasma"](heat)[..., :3]).round().astype(np.uint8)
