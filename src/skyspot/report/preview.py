"""A picture of what was found: the whole scene, a legend, and close-ups where the objects are too small to see."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from skyspot.geometry import Detections, intersections
from skyspot.imagery import Scene, Tile, Window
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
from skyspot.report.style import INK, MUTED, STYLE

# Lengths on the page, in inches.
MAP_WIDTH, MAP_HEIGHT, TITLE_HEIGHT, MARGIN, GAP = 10.0, 8.0, 0.75, 0.25, 0.12
LEGEND_ROW, LEGEND_SWATCH, LEGEND_LETTER = 0.24, 0.5, 0.09
CLOSE_UP_BELOW = 0.13  # the median object's size that calls for close-ups

CLOSE_UPS = "ABCD"
CLOSE_UP_OBJECTS_ACROSS = 8
LEGEND_ROWS = 24


def draw_preview(scene: Scene, objects: Detections, classes: Sequence[str], *, points: bool = False) -> Figure:
    """Draw `objects`, in scene pixels, on an overview of `scene`. With `points`, each is a dot at its centre."""
    whole = scene.extent
    inches_per_px = min(MAP_WIDTH / scene.width, MAP_HEIGHT / scene.height)
    map_width, map_height = scene.width * inches_per_px, scene.height * inches_per_px
    overview = read_to_show(scene, whole, inches_per_px)
    limits = display_limits(overview)
    close_ups = _close_ups(objects, whole, inches_per_px)
    legend = _legend_entries(objects, classes)

    body_width = max(map_width, 0.7 * MAP_WIDTH)
    body_height = max(map_height, LEGEND_ROW * len(legend))
    side = (body_width - GAP * (len(CLOSE_UPS) - 1)) / len(CLOSE_UPS)
    bottom = MARGIN + (side + GAP if close_ups else 0)
    top = bottom + body_height
    legend_width = max((LEGEND_SWATCH + LEGEND_LETTER * len(label) for _, label in legend), default=0)
    size = np.array([body_width + legend_width + 2 * MARGIN, top + TITLE_HEIGHT])

    with rc_context(STYLE):
        figure = Picture(tuple(size))
        inches = figure.dpi_scale_trans

        def panel(x: float, y: float, width: float, height: float, tile: Tile, window: Window) -> Axes:
            axes = figure.add_axes((x / size[0], y / size[1], width / size[0], height / size[1]), xticks=[], yticks=[])
            x1, y1, x2, y2 = window.bounds
            faded = bool(close_ups) and window is whole  # so that small marks stand out
            axes.imshow(to_colors(tile, limits, faded), extent=(x1, x2, y2, y1), aspect="auto")
            axes.set_autoscale_on(False)
            seen = objects[intersections(objects.boxes, np.array(window.bounds)) > 0]
            draw_objects(axes, seen, width / window.width, points)
            if scene.header.pixel_size_m and min(width, height) > 1:
                _draw_scale_bar(axes, window.width * scene.header.pixel_size_m[0], min(0.35, 1.5 / width))
            return axes

        main = panel(MARGIN, top - map_height, map_width, map_height, overview, whole)
        for index, window in enumerate(close_ups):
            tile = read_to_show(scene, window, side / window.width)
            _link(
                main, panel(MARGIN + index * (side + GAP), MARGIN, side, side, tile, window), window, CLOSE_UPS[index]
            )
        figure.text(MARGIN, top + 0.38, shortened(scene.header.name, 70), size=13, weight="bold", transform=inches)
        figure.text(MARGIN, top + 0.14, _summary(scene, len(objects)), color=MUTED, transform=inches)
        corner = ((MARGIN + map_width + GAP) / size[0], top / size[1])
        if legend:
            handles, labels = zip(*legend, strict=True)
            figure.legend(handles, labels, loc="upper left", bbox_to_anchor=corner, borderaxespad=0, handlelength=1.1)
    return figure


def _close_ups(objects: Detections, whole: Window, inches_per_px: float) -> list[Window]:
    """Square windows on the busiest places, well apart. Empty if the overview already shows the objects."""
    if not len(objects):
        return []
    typical_px = np.median(objects.sizes.max(axis=1))
    side = math.ceil(max(typical_px, 8) * CLOSE_UP_OBJECTS_ACROSS)
    if typical_px * inches_per_px >= CLOSE_UP_BELOW or side > min(whole.width, whole.height):
        return []
    centers = objects.centers
    windows: list[Window] = []
    cells = (centers // side) @ (1, whole.width)
    apart = max(side, max(whole.width, whole.height) / 8)
    while len(centers) and len(windows) < len(CLOSE_UPS):
        found, counts = np.unique(cells, return_counts=True)
        middle = centers[cells == found[counts.argmax()]].mean(axis=0)
        x, y = (middle - side / 2).clip(0, (whole.width - side, whole.height - side)).astype(int).tolist()
        windows.append(Window(x, y, side, side))
        distant = np.abs(centers - middle).max(axis=1) > apart
        centers, cells = centers[distant], cells[distant]
    return sorted(windows, key=lambda window: window.x)


def _link(main: Axes, close_up: Axes, window: Window, letter: str) -> None:
    """Mark on the overview where a close-up lies, and give both the same letter."""
    draw_frame(main, window)
    plate = {"boxstyle": "square,pad=0.2", "fc": "white", "ec": INK, "lw": 0.5}
    tag: dict[str, Any] = {"weight": "bold", "size": 9, "bbox": plate}
    to_the_left = window.x > main.get_xlim()[1] / 2
    corner = (window.x if to_the_left else window.x + window.width, window.y)
    offset, align = ((-5, -3), "right") if to_the_left else ((5, -3), "left")
    main.annotate(letter, corner, offset, textcoords="offset points", ha=align, va="top", **tag)
    close_up.annotate(letter, (0, 1), (5, -5), xycoords="axes fraction", textcoords="offset points", va="top", **tag)


def _draw_scale_bar(axes: Axes, width_m: float, largest_share: float) -> None:
    room_m = width_m * largest_share
    power = 10 ** math.floor(math.log10(room_m))
    length_m = max(step * power for step in (1, 2, 5) if step * power <= room_m)
    label = f"{length_m / 1000:g} km" if length_m >= 1000 else f"{length_m:g} m"
    bar = AnchoredSizeBar(
        axes.transAxes, length_m / width_m, label, "lower right", pad=0.3, borderpad=0.4, sep=3, color=INK,
        label_top=True, fontproperties={"size": 8},
    )  # fmt: skip
    bar.patch.set(alpha=0.85, linewidth=0)
    axes.add_artist(bar)


def _legend_entries(objects: Detections, classes: Sequence[str]) -> list[tuple[Patch, str]]:
    """The classes that are present, the most numerous first."""
    counts = np.bincount(objects.labels[objects.labels >= 0])
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
    entries = []
    for label in order[:LEGEND_ROWS]:
        entries.append((swatch(label), f"{shortened(classes[label], 20)}  ({counts[label]:,})"))
    if len(rest := order[LEGEND_ROWS:]):
        entries.append((Patch(visible=False), f"{len(rest)} more classes  ({counts[rest].sum():,})"))
    return entries


def _summary(scene: Scene, count: int) -> str:
    found = {0: "No objects", 1: "1 object"}.get(count, f"{count:,} objects")
    scale = f" at {scene.header.pixel_size_m[0]:.3g} m" if scene.header.pixel_size_m else ""
    return f"{found} in {scene.width:,} × {scene.height:,} pixels{scale}"
