"""`skyspot export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from skyspot.cli.console import print_json
from skyspot.cli.options import MODEL_HELP, Json, Overwrite
from skyspot.files import user_path


def export(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    out: Annotated[Path, Option("--out", "-o", metavar="FILE.onnx", help="The file to write.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a model as one ONNX file, which detects without PyTorch.

    A finished run gives the export that training validated, usually 8-bit. Its model.safetensors gives float32.
    """
    from skyspot.api import export as api

    info = api.export(model, out, overwrite=overwrite)
    size = user_path(out).stat().st_size
    if as_json:
        print_json({"path": str(out), "precision": info.precision, "bytes": size, "classes": info.classes})
    else:
        print(f"Wrote {out} ({info.precision}, {size / 1e6:.1f} MB).")
