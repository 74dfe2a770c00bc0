"""Pieces of imagery side by side, with objects drawn on them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib import rc_context

from skyspot.formats.dataset import Dataset, LabelledImage
from skyspot.geometry import Detections, intersections
from skyspot.imagery import Scene, Window, open_scene
from skyspot.report.drawing import (
    Picture,
    display_limits,
    draw_frame,
    draw_objects,
    read_to_show,
    shortened,
    swatch,
    to_colors,
)
from skyspot.report.style import MUTED, PAGE_WIDTH, STYLE

GAP, TEXT_ROW, LETTER, LEAST_OBJECT = 0.12, 0.19, 0.072, 0.15  # inches
FADED_BELOW = 0.0027  # inches per pixel: about 2,000 px across half a page
LARGEST_VIEW_PX = 2560  # more of a scene would shrink its objects to nothing

# Labels that stand for an outcome, chosen for their `class_look`: sky blue, vermilion, dashed yellow and dotted grey.
HIT, FALSE_ALARM, MISSED, IGNORED = 1, 5, 15, 31
LOOKS = 36  # after so many labels, the looks repeat


@dataclass(frozen=True)
class Panel:
    """`colors` (H, W, 3) show `window`. `objects` and `frame` are in the same pixels as `window`."""

    colors: np.ndarray
    window: Window
    objects: Detections = field(default_factory=Detections)
    lines: Sequence[str] = ()
    frame: Window | None = None


def panel_side(columns: int) -> float:
    """The inches that a panel takes in a gallery of that many columns."""
    return (PAGE_WIDTH - GAP * (columns - 1)) / columns


def overview_columns(dataset: Dataset) -> int:
    """How many whole images go side by side: two, unless the typical object would then be too small to see."""
    shares = [
        image.objects.sizes.max(axis=1) / min(max(image.width, image.height), LARGEST_VIEW_PX)
        for image in dataset.images
    ]
    return 1 if dataset.target_count and np.median(np.concatenate(shares)) * panel_side(2) < LEAST_OBJECT else 2


def scene_colors(scene: Scene, window: Window, columns: int) -> np.ndarray:
    """(H, W, 3) uint8, at the resolution that a gallery of that many columns shows.

    Small marks stand out only on a faded picture: one column is for small objects, and much shrinking makes any small.
    """
    inches_per_px = panel_side(columns) / max(window.width, window.height)
    tile = read_to_show(scene, window, inches_per_px)
    return to_colors(tile, display_limits(tile), faded=columns == 1 or inches_per_px < FADED_BELOW)


def image_colors(image: LabelledImage, window: Window, columns: int, bands: Sequence[int] | None) -> np.ndarray:
    with open_scene(image.path, name=image.name, bands=bands) as scene:
        return scene_colors(scene, window, columns)


def window_around(center: np.ndarray, side_px: float, width: int, height: int) -> Window:
    """A square around `center`, moved and cut so as to lie in an image of that size."""
    size = np.minimum(math.ceil(side_px), (width, height))
    corner = (center - size / 2).round().clip(0, (width, height) - size)
    return Window(*corner.astype(int).tolist(), *size.tolist())


def overview_window(image: LabelledImage, centers: np.ndarray) -> Window:
    """The whole image, or of a large one the part around the most central of (N, 2) `centers`."""
    centers = centers if len(centers) else np.array(image.ground.point_on_surface().coords)
    center = centers[np.abs(centers - np.median(centers, axis=0)).sum(axis=1).argmin()]
    return window_around(center, LARGEST_VIEW_PX, image.width, image.height)


def labels_shown(panels: Sequence[Panel]) -> list[int]:
    return np.unique(np.concatenate([_seen(panel).labels for panel in panels])).tolist()


def class_legend(panels: Sequence[Panel], classes: Sequence[str]) -> dict[int, str]:
    """The classes that the panels show. A label past the last class is one that `with_ignored` gave."""
    return {label: classes[label] if label < len(classes) else "ignored" for label in labels_shown(panels)}


def with_ignored(objects: Detections, class_count: int) -> Detections:
    """Give flagged labels the look of `IGNORED`, under a number that no class has."""
    ignored = IGNORED + LOOKS * math.ceil(max(class_count - IGNORED, 0) / LOOKS)
    return objects.replace(labels=np.where(objects.flags == 0, objects.labels, ignored))


@rc_context(STYLE)
def gallery(
    panels: Sequence[Panel], columns: int, legend: Mapping[int, str], *, points: bool = False, margin: float = 0
) -> Picture:
    """Panels in reading order, each under its lines of text. `legend` names the objects' labels; `margin` is inches."""
    side = panel_side(columns)
    width = columns * (side + GAP) - GAP + 2 * margin
    names = [shortened(name, 30) for name in legend.values()]
    legend_columns = max(int(width / (0.5 + LETTER * max(map(len, names), default=0))), 1)
    legend_height = 0.23 * math.ceil(len(names) / legend_columns) + GAP * bool(names)
    text_height = TEXT_ROW * max(len(panel.lines) for panel in panels)

    scales = [side / max(panel.window.width, panel.window.height) for panel in panels]  # inches per pixel
    heights = [panel.window.height * scale for panel, scale in zip(panels, scales, strict=True)]
    row_heights = [
        max(heights[first : first + columns]) + text_height + GAP for first in range(0, len(panels), columns)
    ]
    height = legend_height + sum(row_heights) - GAP + 2 * margin
    figure = Picture((width, height))
    for index, (panel, scale) in enumerate(zip(panels, scales, strict=True)):
        row, column = divmod(index, columns)
        left, top = margin + column * (side + GAP), height - margin - legend_height - sum(row_heights[:row])
        for number, line in enumerate(panel.lines):
            text, y = shortened(line, int(side / LETTER)), top - TEXT_ROW * number - 0.13
            figure.text(left, y, text, size=8.5, color=MUTED if number else None, transform=figure.dpi_scale_trans)
        bottom = top - text_height - heights[index]
        axes = figure.add_axes(
            (left / width, bottom / height, panel.window.width * scale / width, heights[index] / height)
        )
        axes.set_axis_off()
        x1, y1, x2, y2 = panel.window.bounds
        axes.imshow(panel.colors, extent=(x1, x2, y2, y1), aspect="auto")
        axes.set_autoscale_on(False)
        draw_objects(axes, _seen(panel), scale, points)
        if panel.frame:
            draw_frame(axes, panel.frame)
    if names:
        handles = [swatch(label) for label in legend]
        figure.legend(
            handles,
            names,
            loc="upper left",
            ncols=legend_columns,
            fontsize=9,
            borderaxespad=margin * 72 / 9,
            borderpad=0.1,
            handlelength=1.1,
        )
    return figure


def _seen(panel: Panel) -> Detections:
    return panel.objects[intersections(panel.objects.boxes, np.array(panel.window.bounds)) > 0]
