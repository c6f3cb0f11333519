"""Turn ONNX's stored tensors into read-only arrays."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from passlab.core.errors import ParseError
from passlab.frontends.onnx.messages import proto

# The usual types, each with the field that holds its elements where `raw_data` does not. `onnx` decodes the others.
_USUAL: dict[int, tuple[type, str]] = {
    proto.TensorProto.FLOAT: (np.float32, "float_data"),
    proto.TensorProto.DOUBLE: (np.float64, "double_data"),
    proto.TensorProto.INT64: (np.int64, "int64_data"),
    proto.TensorProto.INT32: (np.int32, "int32_data"),
    proto.TensorProto.BOOL: (np.bool_, "int32_data"),
}


def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype for one of ONNX's element type numbers."""
    if code in _USUAL:
        return np.dtype(_USUAL[code][0])
    from onnx import helper

    try:
        return helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ParseError(f"{code} is not an ONNX element type") from None


def read_tensor(tensor: proto.TensorProto, model: Path | None, raw_data: np.ndarray | None = None) -> np.ndarray:
    """`raw_data` has the tensor's bytes, if they were read apart from it."""
    try:
        dtype_of(tensor.data_type)
        if any(size < 0 for size in tensor.dims):
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == proto.TensorProto.EXTERNAL:
            raw_data = _read_external(tensor, model)
        array = _elements(tensor) if raw_data is None else _decoded(tensor, raw_data)
    except (ValueError, TypeError, OSError, ParseError) as error:
        raise ParseError(f"cannot read the tensor {tensor.name!r}: {error}") from None
    array.flags.writeable = False
    return array


def _elements(tensor: proto.TensorProto) -> np.ndarray:
    if tensor.data_type not in _USUAL or tensor.HasField("segment"):
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    dtype, field = _USUAL[tensor.data_type]
    raw = tensor.HasField("raw_data")
    flat: np.ndarray = np.frombuffer(tensor.raw_data, dtype) if raw else np.array(getattr(tensor, field), dtype)
    return flat.reshape(tuple(tensor.dims))


def read_sparse_tensor(tensor: proto.SparseTensorProto, model: Path | None) -> np.ndarray:
    values, at = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.put(at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape), values)
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise ParseError(f"cannot read the sparse tensor {tensor.values.name!r}: {error}") from None
    return dense


def _read_external(tensor: proto.TensorProto, model: Path | None) -> np.ndarray:
    """Read, not mapped: a mapped file that is then overwritten would kill the process."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path = _beside(model, entries.get("location", ""))
    dtype, offset, size = dtype_of(tensor.data_type), int(entries.get("offset", 0)), path.stat().st_size
    length = int(
        entries.get("length", size - offset if _may_be_packed(dtype) else math.prod(tensor.dims) * dtype.itemsize)
    )
    if not 0 <= offset <= offset + length <= size:
        raise ValueError(f"it lies at bytes {offset} to {offset + length} of {path.name}, which has {size}")
    return np.fromfile(path, np.uint8, length, offset=offset)


def _may_be_packed(dtype: np.dtype[Any]) -> bool:
    """The types of 8 bits or fewer that NumPy lacks. Some have several elements to a byte."""
    return dtype.kind == "V" and dtype.itemsize == 1


def _decoded(tensor: proto.TensorProto, data: np.ndarray) -> np.ndarray:
    dtype = dtype_of(tensor.data_type)
    if _may_be_packed(dtype):
        return _elements(proto.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes()))
    return data.view(dtype).reshape(tuple(tensor.dims))


def _beside(model: Path | None, location: str) -> Path:
    """The file that `location` names, which no path and no link may place outside the model's folder."""
    if model is None:
        raise ValueError("its data is in another file, so give the model's path instead of a ModelProto")
    path = Path(os.path.realpath(model.parent / location))
    # The two differ where the model is itself a link, as in the Hugging Face cache.
    folders = model.parent.resolve(), model.resolve().parent
    if Path(location).is_absolute() or ".." in Path(location).parts or not any(map(path.is_relative_to, folders)):
        raise ValueError(f"its data file {location!r} lies outside the model's folder")
    if not path.is_file():
        raise ValueError(f"its data file {location!r} is not in {model.parent}")
    return path
