"""`skyspot demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.options import Json, Overwrite


def demo(
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder to write to.")] = Path("skyspot-demo"),
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train on a generated scene, scan another, and write a map layer and a picture. Downloads nothing."""
    from skyspot.api.demo import demo

    with progress_bar() as progress:
        result = demo(out, overwrite=overwrite, progress=progress)
    if as_json:
        files = {"layer": str(result.layer), "picture": str(result.picture)}
        print_json({"found": result.found.counts, "drawn": result.drawn, "map50": result.map50, **files})
        return
    print(
        f"Found {len(result.found)} objects on a new scene that holds {result.drawn}: mAP50 {100 * result.map50:.1f}."
    )
    print(f"Map layer: {result.layer}\nPicture:   {result.picture}")
