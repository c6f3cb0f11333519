"""Read an ONNX file with one copy of its weights. Protobuf's own parser would make three.

A protobuf message is a run of fields, and parsing them one at a time gives the same message. So the file is walked
field by field down to each initializer's `raw_data`, which goes straight into an array. Protobuf parses the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from io import BufferedReader
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from passlab.frontends.onnx.messages import proto

VARINT, FIXED64, LENGTH_PREFIXED, FIXED32 = 0, 1, 2, 5
ALIGNMENT = 64
LARGE = 1 << 12  # bytes. A smaller field is left to protobuf whole.


def read_file(file: BufferedReader, size: int) -> tuple[proto.ModelProto, dict[int, np.ndarray]]:
    """The model, and the bytes that were left out of it, by the position of their initializer."""
    model, weights = proto.ModelProto(), {}
    free = np.empty(size + size // (LARGE // ALIGNMENT) + ALIGNMENT, np.uint8)  # one block takes fewer page faults
    for graph_size in _large_fields(file, size, model, "graph"):
        for tensor_size in _large_fields(file, graph_size, model.graph, "initializer"):
            for length in _large_fields(file, tensor_size, model.graph.initializer.add(), "raw_data"):
                data, free = np.split(free[-free.ctypes.data % ALIGNMENT :], [length])
                if file.readinto(data.data) != length:
                    raise DecodeError("the file ends early")
                weights[len(model.graph.initializer) - 1] = data
    return model, weights


def _large_fields(file: BufferedReader, size: int, message: Any, name: str) -> Iterator[int]:
    """Merge the next `size` bytes into the message, but for large fields of this name: the caller reads those."""
    wanted, end = message.DESCRIPTOR.fields_by_name[name].number << 3 | LENGTH_PREFIXED, file.tell() + size
    while (start := file.tell()) < end:
        key = _varint(file)
        length = _payload_length(file, key & 7)
        if (stop := file.tell() + length) > end:
            raise DecodeError("a field runs past the end of its message")
        if key == wanted and length >= LARGE:
            yield length
        else:
            file.seek(start)
            message.MergeFromString(file.read(stop - start))


def _payload_length(file: BufferedReader, kind: int) -> int:
    if kind in (VARINT, LENGTH_PREFIXED):
        number = _varint(file)
        return 0 if kind == VARINT else number
    if kind not in (FIXED32, FIXED64):
        raise DecodeError(f"ONNX has no field of the kind {kind}")
    return 4 if kind == FIXED32 else 8


def _varint(file: BufferedReader) -> int:
    """Seven bits to a byte, the lowest first. The top bit says that more follow."""
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise DecodeError("a number does not end")
