"""Keeps the libraries that export and run models from reporting their use to their makers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

OPT_OUTS = (
    "OPENVINO_TELEMETRY_OPTOUT",  # OpenVINO and NNCF
    "ORT_DISABLE_TELEMETRY",  # ONNX Runtime, which NNCF calibrates with
)


@contextmanager
def no_telemetry() -> Iterator[None]:
    """Wrap the import of OpenVINO, and the import and use of NNCF.

    Each library settles the matter for the whole process as it starts, so the environment is put back afterwards.
    """
    before = {name: os.environ.get(name) for name in OPT_OUTS}
    os.environ.update(dict.fromkeys(OPT_OUTS, "1"))
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
