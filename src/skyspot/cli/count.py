"""`skyspot count`."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from skyspot.cli.console import messages, print_json, print_table
from skyspot.cli.options import Json, Overwrite

HEADINGS = {"scanned_km2": "scanned km²", "per_km2": "per km²"}
LONGEST_TABLE = 60  # rows shown when the table also goes to a file


def count(
    layer: Annotated[Path, Argument(help="A layer or CSV of objects, from detect or from anywhere else.")],
    zones: Annotated[Path | None, Option(help="A vector file of polygons to count in.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", help="A .csv, .json, .gpkg or .geojson file.")] = None,
    total: Annotated[
        Literal["same-objects", "different-dates"] | None,
        Option(help="Add up scenes that overlap: shared ground counts once, or once for each scene."),
    ] = None,
    by_scene: Annotated[bool, Option("--by-scene", help="Count each scene apart.")] = False,
    aoi: Annotated[
        str | None, Option(metavar="FILE|all", help="The ground that was surveyed or reviewed; all is every zone.")
    ] = None,
    min_score: Annotated[float | None, Option(help="Leave out lower scores. Objects with no score are kept.")] = None,
    layer_name: Annotated[str | None, Option("--layer", help="The layer of objects. Default: the first.")] = None,
    class_column: Annotated[str | None, Option(help="The column of classes, or none.")] = None,
    zones_layer: Annotated[str | None, Option(help="The layer of zones. Default: the first.")] = None,
    zone_column: Annotated[str | None, Option(help="The column that names zones. Equal names are joined.")] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Count a layer's objects by zone and class, with their density over the ground scanned."""
    from skyspot.api.count import count

    records = count(
        layer,
        zones,
        out,
        total=total,
        by_scene=by_scene,
        aoi=aoi,
        min_score=min_score,
        layer_name=layer_name,
        class_column=class_column,
        zones_layer=zones_layer,
        zone_column=zone_column,
        overwrite=overwrite,
    ).to_json()
    if as_json:
        print_json(records)
    elif out is None or len(records) <= LONGEST_TABLE:
        names = [name for name in records[0] if name == "count" or any(row[name] is not None for row in records)]
        rows = ([_shown(name, record[name]) for name in names] for record in records)
        print_table([HEADINGS.get(name, name) for name in names], rows)
    if out is not None:
        messages.print(f"Wrote {len(records):,} rows to {out}")


def _shown(name: str, value: object) -> object:
    if isinstance(value, float):
        return f"{value:.1%}" if name == "coverage" else f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) else value
