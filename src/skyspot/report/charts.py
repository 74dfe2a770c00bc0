"""Charts, each from plain numbers. Series differ in dashes or marks as well as in colour."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from skyspot.report.drawing import Picture, shortened
from skyspot.report.style import HALF_WIDTH, INK, MUTED, NO_DATA, PAGE_WIDTH, STYLE

Curve = tuple[np.ndarray, np.ndarray]
Values = Sequence[float] | np.ndarray

# Those of Okabe and Ito's colours that show well on white.
SERIES_COLORS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1)), (0, (4, 1.5, 1, 1.5)))
MARKERS = "osD^v"
MOST_MARKED_POINTS = 12
MOST_NUMBERED_CLASSES = 30
LEGEND_ROW, CELL = 0.3, 0.42  # inches; a smaller cell has no room for two lines


@rc_context(STYLE)
def curves(
    panels: Sequence[tuple[str, Mapping[str, Curve]]],
    x_label: str,
    y_label: str = "",
    *,
    top: float | None = None,
    order: Sequence[str] = (),
) -> Figure:
    """Small charts, each a title and lines by name. `top` gives all the same height; without it, each has its own.

    Lines take their looks by `order`, which may name some that are absent, so that a name looks alike in all figures.
    """
    drawn = dict.fromkeys(name for _, lines in panels for name in lines)
    names = list(order or drawn)
    columns = math.ceil(len(panels) / math.ceil(len(panels) / (6 if top else 5)))
    rows, width = math.ceil(len(panels) / columns), min(PAGE_WIDTH / columns, HALF_WIDTH)
    figure = _figure(columns * width, rows * (min(0.75 * width, 2.4) + 0.5) + 0.3)
    if len(names) > 1:
        _line_legend(figure, {name: names.index(name) for name in drawn})
    for index, (title, lines) in enumerate(panels):
        axes = figure.add_subplot(rows, columns, index + 1)
        for name, (x, y) in lines.items():
            axes.plot(x, y, **_look(names.index(name), marked=len(x) <= MOST_MARKED_POINTS), clip_on=False)
        axes.set_title(title, loc="left")
        axes.margins(x=0)
        axes.update_datalim([(0, 0)])
        axes.set_ylim(0, top)
        axes.locator_params(nbins=4, steps=[1, 2, 2.5, 5, 10])
        axes.tick_params(labelleft=top is None or index % columns == 0)
        axes.set(xlabel=x_label * (index + columns >= len(panels)), ylabel=y_label * (index % columns == 0))
        _quieten(axes, "both")
    return figure


@rc_context(STYLE)
def bars(
    categories: Sequence[str], series: Mapping[str, Values], label: str, number: str, first_look: int = 0
) -> Figure:
    """A bar for each category and series, with its value in the format `number`."""
    figure = _figure(HALF_WIDTH, len(categories) * (0.1 + 0.15 * len(series)) + 0.75)
    axes, thickness = figure.add_subplot(), 0.76 / len(series)
    drawn = []
    for index, values in enumerate(series.values()):
        places = np.arange(len(categories)) + (index - (len(series) - 1) / 2) * thickness
        drawn.append(axes.barh(places, values, thickness, color=_look(first_look + index)["color"]))
        axes.bar_label(drawn[-1], [format(x, number) for x in values], padding=3, size=8)
    axes.set_yticks(range(len(categories)), [shortened(name, 24) for name in categories])
    axes.use_sticky_edges = not (np.array(list(series.values())) < 0).any()
    axes.margins(x=0.16)
    axes.axvline(0, color=MUTED, linewidth=0.6)
    axes.set(xlabel=label, ylim=(len(categories) - 0.4, -0.6))
    axes.locator_params(axis="x", nbins=5)
    _quieten(axes, "x")
    if len(series) > 1:
        _legend(figure, drawn, list(series))
    return figure


@rc_context(STYLE)
def histogram(values: np.ndarray, x_label: str, y_label: str) -> Figure:
    """Of whole numbers from 0 up."""
    figure = _figure(HALF_WIDTH, 3.25)
    axes, step = figure.add_subplot(), int(values.max()) // 40 + 1
    edges = np.arange(0, values.max() + step + 1, step) - 0.5
    axes.hist(values, edges.tolist(), color=SERIES_COLORS[0], rwidth=0.85)
    axes.set(xlabel=x_label, ylabel=y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
    _quieten(axes, "y")
    return figure


@rc_context(STYLE)
def size_ranges(sizes_px: Mapping[str, np.ndarray]) -> Figure:
    """Each class's quartiles as a box, and its extremes as whiskers."""
    figure = _figure(HALF_WIDTH, 0.25 * len(sizes_px) + 0.75)
    axes, line = figure.add_subplot(), {"color": MUTED, "linewidth": 0.8}
    axes.boxplot(
        list(sizes_px.values()), orientation="horizontal", whis=(0, 100), widths=0.6, patch_artist=True,
        tick_labels=[shortened(name, 24) for name in sizes_px], whiskerprops=line, capprops=line,
        boxprops={"facecolor": SERIES_COLORS[5], "linewidth": 0}, medianprops={"color": INK},
    )  # fmt: skip
    axes.set(xlabel="Longer side, px", ylim=(len(sizes_px) + 0.6, 0.4))
    _in_octaves(axes, "x", np.concatenate(list(sizes_px.values())))
    _quieten(axes, "x")
    return figure


@rc_context(STYLE)
def size_scatter(sizes_px: np.ndarray) -> Figure:
    """(N, 2) widths and heights."""
    figure = _figure(HALF_WIDTH, 3.25)
    axes = figure.add_subplot(xlabel="Width, px", ylabel="Height, px")
    shown = sizes_px[:: len(sizes_px) // 20_000 + 1]
    alpha = float(np.clip(12 / math.sqrt(len(shown)), 0.1, 0.8))
    axes.scatter(shown[:, 0], shown[:, 1], s=7, color=SERIES_COLORS[0], alpha=alpha, linewidths=0, rasterized=True)
    for axis in "xy":
        _in_octaves(axes, axis, sizes_px)
    _quieten(axes, "both")
    return figure


@rc_context(STYLE)
def radar(categories: Sequence[str], series: Mapping[str, Values]) -> Figure:
    """Percentages, on one spoke for each category."""
    figure = _figure(HALF_WIDTH, 3.9)
    _line_legend(figure, {name: index for index, name in enumerate(series)})
    axes: Any = figure.add_subplot(projection="polar", theta_offset=math.pi / 2, theta_direction=-1, ylim=(0, 100))
    angles = np.linspace(0, 2 * math.pi, len(categories) + 1)
    for index, values in enumerate(series.values()):
        axes.plot(angles, [*values, values[0]], **_look(index, marked=True), clip_on=False)
    axes.set_xticks(angles[:-1], [shortened(name, 18) for name in categories], size=8)
    for label, across in zip(axes.get_xticklabels(), np.sin(angles).round(3), strict=False):
        label.set_horizontalalignment("left" if across > 0 else "right" if across < 0 else "center")
    axes.set_rgrids([25, 50, 75, 100], angle=180 / len(categories), size=7, color=MUTED, ha="right", va="top")
    axes.tick_params(axis="x", pad=0)
    axes.grid(color=NO_DATA)
    axes.spines["polar"].set_color(NO_DATA)
    return figure


@rc_context(STYLE)
def confusion_matrix(counts: np.ndarray, classes: Sequence[str]) -> Figure:
    """Each row as percentages of its total, with the counts where they fit. Background is the last row and column."""
    names, totals = [*(shortened(name, 24) for name in classes), "background"], counts.sum(axis=1)
    shares = 100 * counts / np.maximum(totals, 1)[:, None]
    cell = min(max(CELL, 1.6 / len(names)), 8.9 / len(names))
    side = cell * len(names)
    room = 0.5 + 0.075 * max(map(len, names))
    figure = _figure(min(side + room + 0.7, PAGE_WIDTH), side + 0.7 * room)
    axes, cells = figure.add_subplot(xlabel="Detected as", ylabel="Labelled as"), np.arange(len(names))
    axes.pcolormesh(cells, cells, shares, cmap="Blues", vmin=0, vmax=100, edgecolors="white", linewidth=0.5)
    for row, column in np.argwhere(counts) if len(classes) <= MOST_NUMBERED_CLASSES else ():
        share = shares[row, column]
        text = (f"{share:.0f}%" if share >= 1 else "<1%") + f"\n{counts[row, column]:,}" * (cell >= CELL)
        axes.text(
            column,
            row,
            text,
            color="white" if share > 60 else INK,
            size=min(8, 19 * cell),
            ha="center",
            va="center",
            in_layout=False,
        )
    size = min(9, 60 * cell)
    axes.set_xticks(cells, names, rotation=40, ha="right", rotation_mode="anchor", size=size)
    axes.set_yticks(cells, [f"{name} ({total:,})" for name, total in zip(names, totals, strict=True)], size=size)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
    return figure


def _figure(width: float, height: float) -> Figure:
    return Picture((width, height), layout="constrained")


def _line_legend(figure: Figure, looks: Mapping[str, int]) -> None:
    _legend(figure, [Line2D([], [], **_look(index)) for index in looks.values()], list(looks))


def _legend(figure: Figure, handles: Sequence[Any], names: Sequence[str]) -> None:
    labels = [shortened(name, 48) for name in names]
    columns = max(int(figure.get_figwidth() / (0.7 + 0.08 * max(map(len, labels)))), 1)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW * math.ceil(len(labels) / columns))
    figure.legend(handles, labels, loc="outside upper left", ncols=columns, fontsize=9, handlelength=2.4)


def _look(index: int, marked: bool = False) -> dict[str, Any]:
    return {
        "color": SERIES_COLORS[index % len(SERIES_COLORS)],
        "linestyle": DASHES[index % len(DASHES)],
        "marker": MARKERS[index % len(MARKERS)] if marked else "",
        "markersize": 3.5,
        "linewidth": 1.5,
    }


def _quieten(axes: Axes, grid: Any) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis=grid, color=NO_DATA, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(length=0)


def _in_octaves(axes: Axes, axis: str, values: np.ndarray) -> None:
    """A logarithmic axis that spans `values`, with plain numbers on it."""
    low, high = math.floor(math.log2(values.min() / 1.05)), math.ceil(math.log2(values.max() * 1.05))
    ticks = 2.0 ** np.arange(low, high + 1, (high - low) // 10 + 1)
    axes.set(**{f"{axis}scale": "log", f"{axis}lim": (2.0**low, 2.0**high)})
    getattr(axes, f"{axis}axis").set_ticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()
