"""The figures of every part that has run into one folder, as JSON and as Markdown tables."""

import json
import os
import platform
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

from skyspot.files import replacing

LIBRARIES = ("skyspot", "torch", "timm", "openvino", "nncf", "rasterio", "numpy")
NOTABLE_FLAGS = ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_tile")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

Row = dict[str, Any]


class Results:
    """Both files are written after every row, so a part that is cut short keeps what it has measured."""

    def __init__(self, folder: Path, rivals: Sequence[str]) -> None:
        self._path = folder / "results.json"
        self.tables: dict[str, list[Row]] = json.loads(self._path.read_text("utf-8")) if self._path.exists() else {}
        self._setting = {"Hardware": _hardware(), "Versions": _versions(rivals), "Commit": _commit()}

    def add(self, table: str, labels: Mapping[str, str], figures: Mapping[str, Sequence[float]]) -> None:
        """Store a row, in place of an earlier one with the same labels. A figure is a list of its measurements."""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        row = {"labels": labels, "figures": figures, "time": now, "setting": self._setting}
        rows = self.tables.setdefault(table, [])
        place = next((index for index, old in enumerate(rows) if old["labels"] == labels), len(rows))
        rows[place : place + 1] = [row]
        print(" | ".join([*labels.values(), *(f"{name} {_spread(values)}" for name, values in figures.items())]))
        for suffix, text in ((".json", json.dumps(self.tables, indent=1)), (".md", self._markdown())):
            with replacing(self._path.with_suffix(suffix)) as draft:
                draft.write_text(text, encoding="utf-8")

    def _markdown(self) -> str:
        lines = ["# Benchmark results", "", "A figure is the median of its runs, with their range in brackets."]
        for title, rows in self.tables.items():
            labels, figures = (_distinct(name for row in rows for name in row[key]) for key in ("labels", "figures"))
            cells = [[*labels, *figures], ["---"] * len(labels) + ["---:"] * len(figures)]
            for row in rows:
                spreads = [_spread(row["figures"].get(name, ())) for name in figures]
                cells.append([*(row["labels"].get(name, "") for name in labels), *spreads])
            lines += ["", f"## {title}", "", *(f"| {' | '.join(line)} |" for line in cells), ""]
            lines += [f"- {key}: {'; '.join(_distinct(row['setting'][key] for row in rows))}" for key in self._setting]
        return "\n".join(lines) + "\n"


def _distinct(items: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(items))


def _spread(values: Sequence[float]) -> str:
    if not values:
        return ""
    middle = median(values)
    style = ",.0f" if middle >= 100 or isinstance(values[0], int) else ".1f" if middle >= 10 else ".2f"
    return f"{middle:{style}}" + (f" ({min(values):{style}} to {max(values):{style}})" if len(values) > 1 else "")


def _hardware() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    pairs = (line.partition(":") for line in (cpuinfo.read_text().splitlines() if cpuinfo.exists() else ()))
    cpu = {key.strip(): value.strip() for key, _, value in pairs}
    flags = [flag for flag in NOTABLE_FLAGS if flag in cpu.get("flags", "").split()]
    return ", ".join([f"{CORES} cores of {cpu.get('model name', platform.machine())}", *flags, platform.system()])


def _versions(rivals: Sequence[str]) -> str:
    ours = (f"{name} {version(name)}" for name in LIBRARIES)
    return ", ".join([f"Python {platform.python_version()}", *ours, *(pin.replace("==", " ") for pin in rivals)])


def _commit() -> str:
    try:
        command = ["git", "rev-parse", "--short", "HEAD"]
        return subprocess.check_output(command, cwd=Path(__file__).parent, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
