"""One look for every picture, and one way to save it."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skyspot.errors import SkyspotError
from skyspot.files import refuse_existing, refuse_unwritable, replacing, user_path
from skyspot.formats.layers.colors import CLASS_COLORS, class_color
from skyspot.formats.writing import refuse_input

if TYPE_CHECKING:
    from matplotlib.figure import Figure

INK = "#1F2933"
MUTED = "#66717E"
NO_DATA = "#E4E7EB"
DPI = 150
PAGE_WIDTH, HALF_WIDTH = 11.0, 5.25  # inches: a figure across a page, and one of two side by side
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".pdf", ".svg")

STYLE: Any = {
    "text.parse_math": False,  # a class named "$5 to $10" is text
    "text.usetex": False,
    "text.color": INK,
    "font.size": 10,
    "figure.facecolor": "white",
    "figure.constrained_layout.wspace": 0.06,
    "figure.dpi": DPI,
    "axes.edgecolor": MUTED,
    "axes.linewidth": 0.6,
    "axes.titlesize": 9.5,
    "axes.labelsize": 9,
    "axes.labelcolor": MUTED,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, so a browser finds a font for any script
    "svg.hashsalt": "skyspot",  # the same figure gives the same file
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}
"""Build figures inside `matplotlib.rc_context(STYLE)`."""


def class_look(index: int) -> dict[str, Any]:
    """A class's colour, with dashes once the colours have all been used."""
    dashes = ("solid", (0, (3, 1.5)), (0, (1, 1)))
    return {"edgecolor": class_color(index), "linestyle": dashes[index // len(CLASS_COLORS) % len(dashes)]}


def check_picture(path: str | Path, *, inputs: Iterable[str | Path] = (), overwrite: bool) -> None:
    """Raise every refusal that can come before any work."""
    path = user_path(path)
    if path.suffix.lower() not in PICTURE_SUFFIXES:
        raise SkyspotError(f"{path}: a picture's name must end with one of {', '.join(PICTURE_SUFFIXES)}.")
    refuse_unwritable(path)
    refuse_input(path, inputs)
    refuse_existing(path, overwrite)


def save_picture(figure: "Figure", path: str | Path) -> None:
    with replacing(user_path(path)) as draft:
        figure.savefig(draft, dpi=DPI)
