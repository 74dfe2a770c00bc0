"""`skyspot compare`."""

from typing import Annotated

from typer import Argument

from skyspot.cli import options
from skyspot.cli.console import print_json, print_table, progress_bar
from skyspot.cli.data_options import Data, with_read_options
from skyspot.formats.options import ReadOptions


@with_read_options
def compare(
    data: Data,
    sources: Annotated[
        list[str], Argument(metavar="MODEL|FILE...", help="Two or more models or result files, the baseline first.")
    ],
    read: ReadOptions,
    out: options.PageOut = None,
    split: options.Split = None,
    protocol: options.Protocol = None,
    max_detections: options.MaxDetections = None,
    device: options.Device = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score models or result files on the same imagery, and test their differences."""
    from skyspot.api.compare import compare

    with progress_bar() as progress:
        comparison = compare(
            data,
            *sources,
            out=out,
            split=split,
            protocol=protocol,
            max_detections=max_detections,
            device=device,
            overwrite=overwrite,
            progress=progress,
            **vars(read),
        )
    if as_json:
        print_json(comparison.to_json())
        return
    for table in comparison.tables:
        print_table(table.header, table.rows)
    for name, text in comparison.facts.items():
        print(f"{name:14}{text}")
