"""What every picture is made of: a figure, imagery in display colours, marks for objects, and text that fits."""

import math
import warnings
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch, PathPatch, Rectangle
from matplotlib.path import Path

from skyspot.formats.layers.colors import CLASS_COLORS
from skyspot.formats.layers.layer import printable
from skyspot.geometry import Detections
from skyspot.imagery import Scene, Tile, Window
from skyspot.imagery.bands import RGB
from skyspot.report.style import DPI, INK, NO_DATA, STYLE, class_look

SMALLEST_BOX = 0.05  # inches; anything smaller is drawn as a dot
OUTLINES_PER_PATH = 2000  # the renderer fails on much longer paths


class Picture(Figure):
    """A figure that shows itself in a notebook, without pyplot's global state."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        # Ticks are made as they are drawn, so the style must hold then too.
        with rc_context(STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from font")  # the picture itself shows a stand-in
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        buffer = BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def read_to_show(scene: Scene, window: Window, inches_per_px: float) -> Tile:
    """The three bands to show, or the one, at no more than the page's resolution."""
    scale = min(1.0, inches_per_px * DPI)
    tile = scene.read(window, size=(math.ceil(window.width * scale), math.ceil(window.height * scale)))
    if scene.bands_chosen or not set(RGB) <= set(scene.band_names):
        bands = [0, 1, 2] if len(scene.band_names) >= 3 else [0]
    else:
        bands = [scene.band_names.index(name) for name in RGB]
    return Tile(tile.pixels[..., bands], tile.valid, window)


def display_limits(overview: Tile) -> tuple[float, float]:
    """The values to show as black and white."""
    values = overview.pixels if overview.valid is None else overview.pixels[overview.valid]
    if values.dtype == np.uint8 or not values.size:
        return 0, 255
    low, high = np.percentile(values, (0.5, 99.5))
    if low == high:
        low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1


def to_colors(tile: Tile, limits: tuple[float, float], faded: bool) -> np.ndarray:
    """(H, W, 3) uint8."""
    low, high = limits
    levels = ((tile.pixels.astype(np.float32) - low) / (high - low)).clip(0, 1) * np.ones(3, np.float32)
    if faded:
        levels = 0.55 * levels + 0.3 * levels.mean(axis=2, keepdims=True)
    if tile.valid is not None:
        levels[~tile.valid] = to_rgb(NO_DATA)
    return (levels * 255).round().astype(np.uint8)


def draw_objects(axes: Axes, objects: Detections, inches_per_px: float, points: bool) -> None:
    sizes = objects.sizes.max(axis=1) * inches_per_px
    dotted = (sizes < SMALLEST_BOX) | points
    dot_pt = np.clip(150 / math.sqrt(1 + dotted.sum()), 1.0, 4.5)  # a crowd of large dots would hide the scene
    line_pt = np.clip(np.median(sizes[~dotted]) * 8, 0.6, 1.4) if not dotted.all() else 0
    # Dots go down in no order of class, so that a crowd shows its true mix of colours.
    rows = np.random.default_rng(0).permutation(np.flatnonzero(dotted))
    colors = to_rgba_array(CLASS_COLORS)[objects.labels[rows] % len(CLASS_COLORS)]
    x, y = objects.centers[rows].T
    axes.scatter(x, y, dot_pt**2, colors, edgecolors="black", linewidths=(dot_pt - 1) / 7, zorder=2, rasterized=True)
    labels, counts = np.unique(objects.labels, return_counts=True)
    for label in labels[np.argsort(-counts)]:  # rare classes go on top
        look = class_look(label)
        rings = objects.outlines[~dotted & (objects.labels == label)]
        for first in range(0, len(rings), OUTLINES_PER_PATH):
            path = Path.make_compound_path_from_polys(rings[first : first + OUTLINES_PER_PATH])
            # A dark rim keeps every colour visible on every ground.
            axes.add_artist(PathPatch(path, fill=False, edgecolor="black", alpha=0.55, linewidth=line_pt + 0.8))
            axes.add_artist(PathPatch(path, fill=False, linewidth=line_pt, zorder=1.5, **look))


def draw_frame(axes: Axes, window: Window) -> None:
    for color, width in (("black", 2.2), ("white", 1.1)):
        frame = Rectangle((window.x, window.y), window.width, window.height, fill=False, ec=color, lw=width, zorder=3)
        axes.add_artist(frame)


def swatch(label: int) -> Patch:
    look = class_look(label)
    return Patch(facecolor=look["edgecolor"] if look["linestyle"] == "solid" else INK, linewidth=1.5, **look)


def shortened(text: str, length: int) -> str:
    text = "".join(filter(str.isprintable, " ".join(printable(text).split())))
    return text if len(text) <= length else f"{text[: length // 2]}…{text[1 - length // 2 :]}"
