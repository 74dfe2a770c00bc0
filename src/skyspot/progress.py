"""How long jobs tell their caller where they are."""

from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Called with a short description of the work in hand, and the fraction of the job that is done."""


def silent(description: str, fraction: float) -> None:
    """The `Progress` that shows nothing."""
