"""The options that `train` and `ablate` share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from skyspot.cli import options
from skyspot.cli.data_options import with_read_options
from skyspot.formats.options import ReadOptions

Training = dict[str, Any]
"""Arguments for `make_job`."""

_SHARED = {
    "epochs": options.Epochs,
    "model": options.Architecture,
    "recipe": options.Recipe,
    "settings": options.Settings,
    "val": options.Val,
    "weights": options.Weights,
    "seed": options.Seed,
    "device": options.Device,
}


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a typer command's `training: Training` parameter with those options, and with the label-reading ones."""

    @functools.wraps(command)
    def run(read: ReadOptions, **arguments: Any) -> None:
        from skyspot.spec.overrides import parse_overrides

        training = {name: arguments.pop(name) for name in _SHARED} | vars(read)
        command(training=training | {"settings": parse_overrides(training["settings"])}, **arguments)

    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _SHARED.items()]
    parameters: list[inspect.Parameter] = []
    for name, own in inspect.signature(command).parameters.items():
        parameters += shared if name == "training" else [own.replace(kind=keyword)]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    return with_read_options(run)
