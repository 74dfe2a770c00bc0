"""A small table of text, the same in a terminal, a page and a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    """The first column names the rows, and the others hold figures."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

        caption = f"<caption>{escape(self.caption)}</caption>" if self.caption else ""
        body = "".join(line("td", row) for row in self.rows)
        # The classes stop a notebook from typesetting what lies between dollar signs.
        opening = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{opening}{caption}<thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"


def percent(fraction: float | None, sign: str = "") -> str:
    """A score in percent, without the symbol. A `sign` of "+" suits differences."""
    return "-" if fraction is None else f"{100 * fraction:{sign}.1f}"
