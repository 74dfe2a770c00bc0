"""Scores as tables in percent. They are made from `Scores.to_json`, so that a run's stored scores serve too."""

from collections.abc import Mapping
from typing import Any

from skyspot.table import Table, percent


def class_table(scores: Mapping[str, Any], caption: str = "") -> Table:
    rows = [
        [
            name,
            f"{row['objects']:,}",
            *(percent(row[key]) for key in ("ap50", "ap", "precision", "recall", "f1")),
            bias(row["count_bias"]),
        ]
        for name, row in scores["classes"].items()
    ]
    return Table(["Class", "Objects", "AP50", "AP", "P", "R", "F1", "Count bias"], rows, caption)


def size_table(scores: Mapping[str, Any]) -> Table:
    rows = [
        [name, f"{row['objects']:,}", percent(row["ap50"]), percent(row["ap"])]
        for name, row in scores["sizes"].items()
        if row["objects"]
    ]
    return Table(["Size, px", "Objects", "AP50", "AP"], rows)


def bias(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:+.1%}"
