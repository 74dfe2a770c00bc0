"""The label-reading options, defined once for every command that takes DATA."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from skyspot.cli.options import BANDS_HELP, GSD_HELP, comma_items, parse_bands
from skyspot.errors import SkyspotError
from skyspot.formats.options import FORMATS, ReadOptions

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A data set's folder, a YOLO data.yaml, a COCO JSON, or images with --labels."),
]


def _option(name: str, metavar: str | None, description: str) -> Any:
    return typer.Option(name, metavar=metavar, help=description, rich_help_panel="Reading the labelled data")


def _read_options(
    labels: Annotated[Path | None, _option("--labels", "FILE", "The labels for DATA's images.")] = None,
    label_format: Annotated[str | None, _option("--format", "NAME", f"One of {', '.join(FORMATS)}.")] = None,
    aoi: Annotated[
        str | None, _option("--aoi", "FILE|all", "The area that was labelled; 'all' if the rest is truly empty.")
    ] = None,
    oriented: Annotated[bool, _option("--oriented", None, "Use oriented boxes.")] = False,
    gsd: Annotated[float | None, _option("--gsd", "METRES", GSD_HELP)] = None,
    bands: Annotated[str | None, _option("--bands", "3,2,1", BANDS_HELP)] = None,
    layer: Annotated[str | None, _option("--layer", "NAME", "The layer of a vector file. Default: the first.")] = None,
    class_column: Annotated[str | None, _option("--class-column", "NAME", "The column of class names.")] = None,
    image_column: Annotated[
        str | None, _option("--image-column", "NAME", "The column that ties each label to its scene.")
    ] = None,
    rename: Annotated[
        list[str] | None, _option("--rename", "OLD=NEW", "Rename a class; A,B=NEW merges two. Repeatable.")
    ] = None,
    classes: Annotated[str | None, _option("--classes", "A,B", "Keep only these classes, after renaming.")] = None,
    ignore_classes: Annotated[
        str | None, _option("--ignore-classes", "A,B", "Turn these classes' boxes into ignore regions.")
    ] = None,
    point_size: Annotated[
        str | None, _option("--point-size", "15px|2m", "The side of the box around each point label.")
    ] = None,
    static_objects: Annotated[
        bool, _option("--static-objects", None, "The objects do not move: a map label holds for every scene above it.")
    ] = False,
    skip_bad: Annotated[bool, _option("--skip-bad", None, "Count and leave out faulty labels and images.")] = False,
) -> ReadOptions:
    return ReadOptions(
        labels=labels,
        format=label_format,
        aoi=aoi,
        oriented=oriented,
        gsd_m=gsd,
        bands=parse_bands(bands),
        layer=layer,
        class_column=class_column,
        image_column=image_column,
        rename=_new_names(rename or []),
        classes=comma_items(classes),
        ignore_classes=comma_items(ignore_classes),
        point_size=point_size,
        static_objects=static_objects,
        skip_bad=skip_bad,
    )


def with_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a typer command's `read: ReadOptions` parameter with the options that it is built from."""
    shared = inspect.signature(_read_options).parameters
    own = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != "read"]
    parameters = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in (*own, *shared.values())]

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        read = _read_options(**{name: arguments.pop(name) for name in shared})
        command(read=read, **arguments)

    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _new_names(rules: list[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for rule in rules:
        old, _, new = rule.partition("=")
        if not comma_items(old) or not new.strip() or "=" in new:
            raise SkyspotError(f"--rename {rule}: write OLD=NEW, or A,B=NEW to merge. Repeat --rename for each rule.")
        names |= dict.fromkeys(comma_items(old), new.strip())
    return names
