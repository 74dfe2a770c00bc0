"""What commands show. Results go to standard output; notices and progress go to standard error."""

import json
import logging
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console

from skyspot.progress import Progress, silent

# Markup is off, because file and class names are the user's text.
messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class NoticeHandler(logging.Handler):
    """Prints each of the library's notices once, above any progress bar."""

    def __init__(self) -> None:
        super().__init__()
        self.shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if text not in self.shown:
            self.shown.add(text)
            messages.print(text, style="yellow" if record.levelno >= logging.WARNING else None)


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """A bar with the time left, shown only on a terminal."""
    if not messages.is_terminal:
        yield silent
        return
    from rich import progress

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=messages,
        transient=True,
        refresh_per_second=2,
    ) as bar:
        task = bar.add_task("Starting", total=1)
        yield lambda description, fraction: bar.update(task, description=description, completed=fraction)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table whose first column names the rows, and whose others hold figures."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    table = Table(box=SIMPLE_HEAD, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="right" if index else "left", overflow="fold")
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200).print(table)
