"""`skyspot convert`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from skyspot.cli.console import print_json, progress_bar
from skyspot.cli.data_options import Data, with_read_options
from skyspot.cli.options import Json, Overwrite
from skyspot.formats.options import CONVERT_FORMATS, ReadOptions


@with_read_options
def convert(
    data: Data,
    read: ReadOptions,
    out: Annotated[
        Path, Option("--out", "-o", help="A folder for images and labels, or a .json, .csv or .gpkg for labels alone.")
    ],
    to: Annotated[str | None, Option("--to", metavar="|".join(CONVERT_FORMATS), help="The format to write.")] = None,
    tile: Annotated[int | None, Option("--tile", metavar="PX", help="Cut the scenes into square tiles.")] = None,
    overlap: Annotated[int | None, Option("--overlap", metavar="PX", help="Between tiles. Default: a fifth.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a labelled data set in another format, whole or cut into tiles."""
    from skyspot.api.convert import convert as write_as

    with progress_bar() as progress:
        written = write_as(
            data, out, to, tile_px=tile, overlap_px=overlap, overwrite=overwrite, progress=progress, **vars(read)
        )
    images, objects = len(written.images), sum(len(image.objects) for image in written.images)
    if as_json:
        print_json({"out": str(out), "images": images, "objects": objects})
    else:
        print(f"Wrote {out}. {'Tiles' if tile else 'Images'}: {images:,}. Labels: {objects:,}.")
