"""The `skyspot` program."""

import atexit
import gc
import logging
import sys
from io import TextIOWrapper
from typing import Annotated

import typer

from skyspot.cli.ablate import ablate
from skyspot.cli.compare import compare
from skyspot.cli.console import NoticeHandler, messages
from skyspot.cli.convert import convert
from skyspot.cli.count import count
from skyspot.cli.demo import demo
from skyspot.cli.detect import detect
from skyspot.cli.evaluate import evaluate
from skyspot.cli.explain import explain
from skyspot.cli.export import export
from skyspot.cli.inspect import inspect
from skyspot.cli.models import models
from skyspot.cli.train import train
from skyspot.errors import SkyspotError

OBJECTS_PER_COLLECTION = 20_000
"""Imports make many objects and little garbage, and at Python's own rate it searches them over and over."""

app = typer.Typer(
    help="Find small objects in satellite and drone imagery.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

# The help lists them in this order, which is that of the work.
for command in (demo, inspect, train, evaluate, detect, count, compare, explain, ablate, convert, export, models):
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("skyspot"))
        raise typer.Exit


@app.callback()
def show_notices(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    logger = logging.getLogger("skyspot")
    logger.handlers = [NoticeHandler()]
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _skip_last_collections() -> None:
    """They would be a fifth of a small `detect`. PyTorch's Triton needs them, or it prints pages of leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    atexit.register(_skip_last_collections)
    if isinstance(sys.stdout, TextIOWrapper):  # a pipe's encoding may lack the letters of a class's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(windows_expand_args=False)  # or else a pattern, or a URL's % signs, would be expanded despite quotes
    except SkyspotError as error:
        messages.print(f"Error: {error}", style="red")
        sys.exit(2)
