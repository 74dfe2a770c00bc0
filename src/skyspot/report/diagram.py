"""Diagrams of a network, its head and the papers' blocks that it uses, which are tinted wherever they sit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from skyspot.report.drawing import Picture, shortened
from skyspot.report.style import MUTED, NO_DATA, PAGE_WIDTH, STYLE
from skyspot.spec.architecture import Architecture

BLOCK_NAMES = {"cta": "CTA", "cot": "CoT", "conv": "Conv 3×3", "none": ""}
PAPERS_COLOR = "#FBE3B0"
ROW, COLUMNS = 0.62, 6  # inches; and across the page

Cell = tuple[int, float]


@dataclass
class Graph:
    """Boxes of text by column and row, and arrows between them."""

    title: str
    boxes: dict[Cell, str] = field(default_factory=dict)
    arrows: list[tuple[Cell, Cell]] = field(default_factory=list)

    def add(self, cell: Cell, text: str, *inputs: Cell) -> Cell:
        self.boxes[cell] = text
        self.arrows += [(source, cell) for source in inputs]
        return cell


@rc_context(STYLE)
def draw_network(name: str, architecture: Architecture) -> Figure:
    graphs = [_network(name, architecture), _head(architecture), *_blocks(architecture)]
    heights = [max(row for _, row in graph.boxes) + 1.7 for graph in graphs]
    figure = Picture((PAGE_WIDTH, ROW * sum(heights)))
    layout = {"left": 0.02, "right": 0.98, "top": 0.99, "bottom": 0.01, "hspace": 0}
    for axes, graph, height in zip(
        figure.subplots(len(graphs), height_ratios=heights, gridspec_kw=layout), graphs, heights, strict=True
    ):
        axes.set(xlim=(-0.5, COLUMNS - 0.5), ylim=(height - 1.1, -1.1))
        _draw(axes, graph)
    return figure


def _draw(axes: Axes, graph: Graph) -> None:
    axes.set_axis_off()
    axes.text(-0.5, -0.65, graph.title, weight="bold")
    patches = {}
    for cell, text in graph.boxes.items():
        color = PAPERS_COLOR if any(name in text for name in ("SFC", "CTA", "CoT", "Auxiliary")) else NO_DATA
        plate = {"boxstyle": "round,pad=0.4", "fc": color, "lw": 0}
        patches[cell] = axes.text(*cell, text, ha="center", va="center", size=8.5, bbox=plate).get_bbox_patch()
    for start, end in graph.arrows:
        style = {"arrowstyle": "-|>", "color": MUTED, "lw": 0.9, "patchA": patches[start], "patchB": patches[end]}
        axes.annotate("", end, start, arrowprops=style, zorder=4)  # after the boxes, which have no size until drawn


def _network(name: str, architecture: Architecture) -> Graph:
    graph = Graph(f"{shortened(name, 40)}: {architecture.backbone} backbone, {architecture.neck} neck")
    rows = {2**row: row for row in range(1, architecture.strides_px[-1].bit_length())}
    below = graph.add((1, 0), "Image")
    for stride, row in rows.items():
        below = graph.add((1, row), f"Stride {stride}\n{_stage(stride, architecture)}".strip(), below)

    levels = [rows[stride] for stride in architecture.strides_px]
    two_way = architecture.neck != "top-down"
    merge = (
        f"ELAN, {_block(architecture.neck_block, architecture)}"
        if two_way
        else _block(architecture.neck_block, architecture)
    )
    outputs = {levels[-1]: graph.add((3, levels[-1]), "SPPCSPC" if two_way else "Pooling pyramid", (1, levels[-1]))}
    for coarser, row in pairwise(reversed(levels)):
        skip = [(1, row - 1)] * (architecture.skip_connections and row > 1)
        lateral = graph.add((2, row), "Conv 1×1" + ",\nplus SFC of the finer" * len(skip), (1, row), *skip)
        text = f"Upsample, {'join' if two_way else 'add'}\n{merge}".strip(", \n")
        outputs[row] = graph.add((3, row), text, lateral, outputs[coarser])
    for finer, row in pairwise(levels if two_way else ()):
        outputs[row] = graph.add((4, row), f"Downsample, join\n{merge}".strip(", "), outputs[finer], outputs[row])
    for row in levels:
        graph.add((4 + two_way, row), f"Head, stride {2**row}", outputs[row])
        if architecture.auxiliary:
            graph.add((0, row), "Auxiliary head\n(training only)", (1, row))
    return graph


def _stage(stride: int, architecture: Architecture) -> str:
    if architecture.has_timm_backbone:
        return ""
    block = _block(architecture.shallow_block if stride <= 8 else architecture.deep_block, architecture)
    parts = ["SFC" * (architecture.sfc and stride <= 8), *(["ELAN", block] if stride > 2 else ["stem"])]
    return ", ".join(filter(None, parts))


def _block(name: str, architecture: Architecture) -> str:
    is_improved = name == "cot" and architecture.global_residual and architecture.local_fusion
    return "CoT-I" if is_improved else BLOCK_NAMES.get(name, name)


def _head(architecture: Architecture) -> Graph:
    coupled, box = architecture.head == "coupled", "Box and objectness" if architecture.anchored else "Box"
    results = [f"{box},\nclasses"] if coupled or architecture.head == "shared" else [box, "Classes"]
    graph, middle = Graph(f"Each head ({architecture.head})"), (len(results) - 1) / 2
    last = graph.add((0, middle), "From the neck")
    if stem := _block(architecture.head_block, architecture) or "Conv 1×1" * (architecture.head == "decoupled"):
        last = graph.add((1, middle), stem, last)
    layer = "RepConv 3×3" if coupled and architecture.neck != "yolov7-tiny" else "Conv 3×3"
    for row, result in enumerate(results):
        branch = graph.add((last[0] + 1, row), layer, last)
        graph.add((last[0] + 3, row), result, graph.add((last[0] + 2, row), "Conv 1×1", branch))
    return graph


def _blocks(architecture: Architecture) -> Iterator[Graph]:
    used = {architecture.shallow_block, architecture.deep_block, architecture.neck_block, architecture.head_block}
    if architecture.sfc or architecture.skip_connections:
        graph = Graph("SFC: stride-free convolution")
        parts = graph.add((1, 0), "Every second row\nand column, 4 ways", graph.add((0, 0), "X"))
        graph.add((4, 0), "Y, at half the size", graph.add((3, 0), "Conv 1×1", graph.add((2, 0), "Join", parts)))
        yield graph
    if "cta" in used:
        graph = Graph("CTA: convolutional triplet attention")
        x, planes = graph.add((0, 1), "X"), ("channels and rows", "channels and columns", "rows and columns")
        filters = [graph.add((1, row), f"3×3 over\n{plane}", x) for row, plane in enumerate(planes)]
        joined = graph.add((3, 1), "Join", *(graph.add((2, cell[1]), "Add X, Mish", cell) for cell in filters))
        graph.add((5, 1), "Y", graph.add((4, 1), "Conv 1×1", joined))
        yield graph
    if "cot" in used:
        side, graph = architecture.cot_kernel, Graph(f"{_block('cot', architecture)}: contextual transformer")
        x = graph.add((0, 1), "X")
        key, value = graph.add((1, 0), f"K = Conv {side}×{side}", x), graph.add((1, 2), "V = Conv 1×1", x)
        logits = graph.add((2, 1), "T = two Conv 1×1\nof [K, X]", key, x)
        over = f"{side}×{side} window" if architecture.cot_form == "local" else "whole map"
        dynamic = graph.add((3, 2), f"D = T × V, softmax\nover the {over}", logits, value)
        terms = ["X"] * architecture.global_residual + ["D", "K ⊙ V" if architecture.local_fusion else "K"]
        graph.add((4, 0), f"Y = {' + '.join(terms)}", key, dynamic)
        yield graph
