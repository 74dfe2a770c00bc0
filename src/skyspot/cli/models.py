"""`skyspot models`: the presets, or one network, with sizes and settings."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyspot.cli.console import print_json, print_table, progress_bar
from skyspot.cli.options import Device, Json, Overwrite, Settings
from skyspot.errors import SkyspotError
from skyspot.spec import built_in


def models(
    model: Annotated[
        str | None,
        Argument(
            metavar="[NAME|MODEL]",
            help=f"A preset, a run folder, a model file or {built_in.NAME}. Default: every preset.",
        ),
    ] = None,
    classes: Annotated[int | None, Option("--classes", help="The number of classes of a preset. Default: 80.")] = None,
    settings: Settings = None,
    latency: Annotated[bool, Option("--latency", help="Also time one 640 x 640 tile.")] = False,
    out: Annotated[Path | None, Option("--out", "-o", metavar="DIAGRAM.png", help="Also draw the network.")] = None,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List the architectures with their parameters and GFLOPs, or show one with its settings."""
    from skyspot.api.describe import describe
    from skyspot.report.style import check_picture, save_picture
    from skyspot.spec.architecture import ARCHITECTURES
    from skyspot.spec.metadata import QUOTED_SIDE_PX
    from skyspot.spec.overrides import parse_overrides

    if out is not None:
        if model is None:
            raise SkyspotError("-o draws one network. Name it, as in: skyspot models yolo-dcti -o network.png")
        check_picture(out, overwrite=overwrite)
    names, changes = list(ARCHITECTURES) if model is None else [model], parse_overrides(settings)
    found = []
    with progress_bar() as progress:
        for done, name in enumerate(names):
            progress(f"Measuring {name}", done / len(names))
            found.append(describe(name, classes=classes, settings=changes, latency=latency, device=device))
    if out is not None:
        save_picture(found[0].diagram(), out)
    if as_json:
        print_json({one.name: one.to_json() for one in found} if model is None else found[0].to_json())
        return

    header = ["Model", "Classes", "Parameters", "Fused", f"GFLOPs at {QUOTED_SIDE_PX}", *(["ms"] if latency else [])]
    rows = [
        [one.name, one.classes, f"{one.parameters:,}", f"{one.parameters_fused:,}", f"{one.gflops:.1f}"]
        + ([f"{one.latency_ms:.1f}"] if latency else [])
        for one in found
    ]
    print_table(header, rows)
    if model is not None:
        fields = found[0].architecture.model_dump(exclude_none=True)
        print_table(["Setting", "Value"], [(key, json.dumps(value).strip('"')) for key, value in fields.items()])
