"""`skyspot inspect`."""

from skyspot.cli.console import print_json, print_table
from skyspot.cli.data_options import Data, with_read_options
from skyspot.cli.options import Json
from skyspot.formats.options import ReadOptions


@with_read_options
def inspect(data: Data, read: ReadOptions, as_json: Json = False) -> None:
    """Count a labelled data set's images and objects, and list its faults."""
    from skyspot.api.inspect import inspect as take_inventory

    found = take_inventory(data, **vars(read))
    if as_json:
        print_json(found.to_json())
        return
    dataset = found.dataset
    print(f"Format: {dataset.format}")
    print(f"Images: {found.images:,} ({found.empty_images:,} empty, {len(dataset.unlabelled):,} left out)")
    print(f"Objects: {found.objects:,} as written, {dataset.target_count:,} to learn and score")
    if flagged := [f"{count:,} {name.replace('_', ' ')}" for name, count in found.flagged.items() if count]:
        print(f"Flagged: {', '.join(flagged)}")
    if found.sizes_px:
        print("Longer side: {smallest:g} to {largest:g} px, median {median:g}".format(**found.sizes_px))
    if dataset.rotated and not read.oriented:
        print("The labels are rotated: --oriented keeps their corners.")
    names = {**found.classes, **found.targets}
    print_table(
        ["Class", "As written", "To learn"],
        ([name, found.classes.get(name), found.targets.get(name)] for name in names),
    )
    if found.splits:
        print_table(
            ["Split", "Images", "To learn"], ([name, *counts.values()] for name, counts in found.splits.items())
        )
    print("Faults:" if dataset.faults else "No faults.")
    for fault in dataset.faults:
        print(f"  {fault}")
