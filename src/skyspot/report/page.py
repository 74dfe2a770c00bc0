"""A page: one HTML file that needs nothing else, whose figures can also be saved singly."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from skyspot.errors import SkyspotError
from skyspot.files import refuse_existing, refuse_unwritable, replacing, user_path
from skyspot.formats.dataset import Fault
from skyspot.formats.layers.layer import printable
from skyspot.report.style import check_picture, save_picture
from skyspot.table import Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CSS_PX_PER_INCH = 96


class Plate(NamedTuple):
    """A figure, the name that it is saved by, and how to read it."""

    name: str
    figure: "Figure"
    caption: str


@dataclass(frozen=True)
class Section:
    """Its parts are shown in this order. `slider` holds the counts that the page's script works from."""

    heading: str
    text: str = ""
    faults: Sequence[Fault] = ()
    slider: Mapping[str, Any] | None = None
    tables: Sequence[Table] = ()
    plates: Sequence[Plate] = ()


@dataclass(frozen=True, repr=False)
class Page:
    """`headline` holds the few figures that are shown large, and `facts` what is needed to read them."""

    title: str
    sections: Sequence[Section]
    headline: Mapping[str, str] = field(default_factory=dict)
    facts: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<Page: {self.title}; figures: {', '.join(self.figures)}>"

    @property
    def figures(self) -> dict[str, "Figure"]:
        """Each matplotlib figure, by name."""
        return {plate.name: plate.figure for section in self.sections for plate in section.plates}

    def html(self) -> str:
        from jinja2 import Environment, PackageLoader, StrictUndefined

        templates = Environment(loader=PackageLoader("skyspot.report", "."), autoescape=True, undefined=StrictUndefined)
        return printable(templates.get_template("page.html").render(page=self, embed=embed))

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        check_page(path, overwrite=overwrite)
        with replacing(user_path(path)) as draft:
            draft.write_text(self.html(), encoding="utf-8")

    def save_figure(self, name: str, path: str | Path, *, overwrite: bool = False) -> None:
        """Write one of `figures` as PDF, SVG, PNG or JPEG."""
        if name not in self.figures:
            raise SkyspotError(f"This page has no figure called {name}. Choose from: {', '.join(self.figures)}.")
        check_picture(path, overwrite=overwrite)
        save_picture(self.figures[name], path)

    def _repr_html_(self) -> str:
        # A frame keeps the page's style and script apart from the notebook's.
        return f'<iframe srcdoc="{escape(self.html())}" style="width: 100%; height: 80vh; border: 0"></iframe>'


def check_page(path: str | Path, *, overwrite: bool) -> None:
    """Raise every refusal that can come before any work."""
    path = user_path(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise SkyspotError(f"{path}: a page is one file, whose name must end with .html.")
    refuse_unwritable(path)
    refuse_existing(path, overwrite)


class Embedded(NamedTuple):
    address: str
    suffix: str
    width_px: int


def embed(figure: "Figure") -> Embedded:
    """A figure as a data address: SVG, or JPEG if it shows imagery."""
    buffer = BytesIO()
    if any(axes.images for axes in figure.axes):
        suffix, kind = "jpg", "jpeg"
        figure.savefig(buffer, format=suffix, pil_kwargs={"quality": 85, "subsampling": 0})  # thin lines keep colour
    else:
        suffix, kind = "svg", "svg+xml"
        figure.savefig(buffer, format=suffix, metadata={"Date": None})
    address = f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return Embedded(address, suffix, round(figure.get_figwidth() * CSS_PX_PER_INCH))
