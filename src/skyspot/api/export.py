"""A trained model as one portable ONNX file."""

import logging
from pathlib import Path

from skyspot.api.models import find_model
from skyspot.errors import SkyspotError, needs_train_extra
from skyspot.files import refuse_existing, replacing, user_path
from skyspot.inference.onnx_file import read_onnx
from skyspot.spec.metadata import ModelInfo

log = logging.getLogger(__name__)


def export(model: str | Path, out: str | Path, *, overwrite: bool = False) -> ModelInfo:
    """Write `model` to the `.onnx` file `out`, and return the metadata that travels inside it.

    A finished run gives the export that training validated, which is usually 8-bit. Weights, whether a `.safetensors`
    file or a run that was killed, give a float32 export that is checked against PyTorch.
    """
    files, out = find_model(model), user_path(out)
    if out.suffix.lower() != ".onnx" or out.is_dir():
        raise SkyspotError(f"{out}: a model is exported to one ONNX file. Give a file name that ends in .onnx.")
    if files.export and out.exists() and out.samefile(files.export):
        raise SkyspotError(f"{out} is the model itself. Choose another name.")
    refuse_existing(out, overwrite)
    files.note_terms()

    if files.export:
        exported = read_onnx(files.export)
        with replacing(out) as draft:
            draft.write_bytes(exported.content)
        if not files.is_built_in:
            log.info("Copied %s, which is exported already. For a float32 export, give the weights.", files.export)
        return exported.info

    with needs_train_extra(f"Exporting {files.path}"):
        from skyspot.nn.export import export_onnx
        from skyspot.nn.weights import load_weights
    network, info = load_weights(files.need_weights("exporting"))
    export_onnx(network, info, out)
    return info
