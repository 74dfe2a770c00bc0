"""Vets an exported model before any engine parses it.

The `onnx` package is not part of the small install, so this walks the few protobuf fields that matter itself.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from skyspot.errors import SkyspotError
from skyspot.spec.metadata import METADATA_KEY, ModelInfo, damaged_model, parse_info

CHECKSUM_KEY = "skyspot.graph_sha256"

# Field numbers, from onnx.proto.
_GRAPH, _PROPERTY, _KEY, _VALUE, _EXTERNAL_DATA = 7, 14, 1, 2, 13
_WAYS_TO_TENSORS = {
    "model": {_GRAPH: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
}


@dataclass(frozen=True)
class OnnxFile:
    """A whole, self-contained export."""

    path: Path
    content: bytes = field(repr=False)
    info: ModelInfo
    checksum: str  # of the graph and its weights, so new metadata leaves it as it was


def read_onnx(path: Path) -> OnnxFile:
    """Read an export, refusing any file that is not exactly what skyspot wrote."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SkyspotError(f"{path} could not be read: {error.strerror}. Check the path and permissions.") from error
    try:
        model = memoryview(content)
        (graph,) = (value for number, value in _fields(model) if number == _GRAPH)
        entries = [dict(_fields(value)) for number, value in _fields(model) if number == _PROPERTY]
        properties = {str(entry.get(_KEY, b""), "utf-8"): str(entry.get(_VALUE, b""), "utf-8") for entry in entries}
        external = _has_external_data(model, "model")
    except (ValueError, IndexError, RecursionError) as error:
        raise damaged_model(path, "it is not a whole ONNX file") from error
    info = parse_info(properties.get(METADATA_KEY), path)
    if external:
        raise damaged_model(path, "it keeps its weights in other files (external data), which skyspot does not read")
    checksum = hashlib.sha256(graph).hexdigest()
    if checksum != properties.get(CHECKSUM_KEY):
        raise damaged_model(path, "its graph or weights have changed since it was exported")
    return OnnxFile(path, content, info, checksum)


def _has_external_data(message: memoryview, kind: str) -> bool:
    if kind == "tensor":
        return any(number == _EXTERNAL_DATA for number, _ in _fields(message))
    ways = _WAYS_TO_TENSORS[kind]
    return any(_has_external_data(value, ways[number]) for number, value in _fields(message) if number in ways)


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and content of each field that holds text, bytes or a message. Numeric fields are passed over."""
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        match tag & 7:
            case 0:
                _, position = _varint(message, position)
            case 1:
                position += 8
            case 5:
                position += 4
            case 2:
                length, position = _varint(message, position)
                yield tag >> 3, message[position : position + length]
                position += length
            case _:
                raise ValueError("not protobuf")
    if position > len(message):
        raise ValueError("cut short")


def _varint(message: memoryview, position: int) -> tuple[int, int]:
    """The integer at `position`, and the position after it."""
    value = 0
    for index in range(10):
        byte = message[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("not protobuf")
