"""`skyspot explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.options import Bands, Device, Gsd, Json, Overwrite, parse_bands
from skyspot.errors import SkyspotError


def explain(
    image: Annotated[str, Argument(metavar="IMAGE", help="A file or URL.")],
    models: Annotated[
        list[str],
        Option("--model", "-m", metavar="MODEL", help="A model with weights, or the built-in one. Repeat to compare."),
    ],
    out: Annotated[
        Path, Option("--out", "-o", metavar="HEAT.png", help="A picture, or a .tif for a georeferenced image.")
    ],
    class_name: Annotated[str | None, Option("--class", metavar="NAME", help="Only this class. Default: all.")] = None,
    at: Annotated[
        str | None, Option(metavar="X,Y", help="Only the best detection at this pixel, however faint.")
    ] = None,
    layer: Annotated[
        str, Option(metavar="NAME", help="backbone, neck or head; or one stride of those, such as neck.8.")
    ] = "neck",
    pooled: Annotated[
        bool, Option("--pooled", help="Grad-CAM as published. The default, LayerCAM, places small objects better.")
    ] = False,
    bands: Bands = None,
    gsd: Gsd = None,
    device: Device = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Show which parts of an image make a model detect what it does, by LayerCAM or Grad-CAM."""
    from skyspot.api.explain import explain

    with progress_bar() as progress:
        explanation = explain(
            image,
            *models,
            out=out,
            class_name=class_name,
            at=None if at is None else _point(at),
            layer=layer,
            pooled=pooled,
            bands=parse_bands(bands),
            gsd_m=gsd,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        detections = {each.model: len(each.targets) for each in explanation.maps}
        print_json({"out": str(out), "method": explanation.maps[0].method, "layer": layer, "detections": detections})
        return
    for each in explanation.maps:
        print(each)


def _point(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        raise SkyspotError(f"--at {text}: give a pixel's x and y with a comma between them, such as 310,95.") from None
    return x, y
