"""`skyspot inspect`."""

from skyspot.cli.console import print_json, print_table
from skyspot.cli.data_options import Data, with_read_options
from skyspot.cli.options import Json, Overwrite, PageOut, Recipe, Settings
from skyspot.formats.options import ReadOptions


@with_read_options
def inspect(
    data: Data,
    read: ReadOptions,
    out: PageOut = None,
    recipe: Recipe = None,
    settings: Settings = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Count a labelled data set's images and objects, and list its faults. The page also shows training's crops."""
    from skyspot.api.inspect import inspect as take_inventory
    from skyspot.spec.overrides import parse_overrides

    changes = parse_overrides(settings)
    found = take_inventory(data, out=out, recipe=recipe, settings=changes, overwrite=overwrite, **vars(read))
    if as_json:
        print_json(found.to_json())
        return
    for name, text in found.summary.items():
        print(f"{name}: {text}")
    for table in found.tables:
        print_table(table.header, table.rows)
    print("Faults:" if found.dataset.faults else "No faults.")
    for fault in found.dataset.faults:
        print(f"  {fault}")
    if found.doubts:
        print("Worth a look:", *found.doubts, sep="\n  ")
