"""Turn ONNX's stored tensors into read-only arrays."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from passlab.core.errors import ParseError


def dtype_of(code: int) -> np.dtype[Any]:
    """The dtype for one of ONNX's element type numbers."""
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise ParseError(f"{code} is not an ONNX element type") from None


def read_tensor(tensor: onnx.TensorProto, model: Path | None, raw_data: np.ndarray | None = None) -> np.ndarray:
    """`raw_data` has the tensor's bytes, if they were read apart from it."""
    try:
        dtype_of(tensor.data_type)
        if any(size < 0 for size in tensor.dims):
            raise ValueError(f"its shape is {list(tensor.dims)}")
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            raw_data = _read_external(tensor, model)
        array = numpy_helper.to_array(tensor) if raw_data is None else _decoded(tensor, raw_data)
    except (ValueError, TypeError, OSError, ParseError) as error:
        raise ParseError(f"cannot read the tensor {tensor.name!r}: {error}") from None
    array.flags.writeable = False
    return array


def read_sparse_tensor(tensor: onnx.SparseTensorProto, model: Path | None) -> np.ndarray:
    values, at = read_tensor(tensor.values, model), read_tensor(tensor.indices, model)
    try:
        dense = np.zeros(tuple(tensor.dims), values.dtype)
        dense.put(at if at.ndim == 1 else np.ravel_multi_index(tuple(at.T), dense.shape), values)
    except (ValueError, TypeError, IndexError, MemoryError) as error:
        raise ParseError(f"cannot read the sparse tensor {tensor.values.name!r}: {error}") from None
    return dense


def _read_external(tensor: onnx.TensorProto, model: Path | None) -> np.ndarray:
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


def _decoded(tensor: onnx.TensorProto, data: np.ndarray) -> np.ndarray:
    dtype = dtype_of(tensor.data_type)
    if _may_be_packed(dtype):
        return numpy_helper.to_array(
            onnx.TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=data.tobytes())
        )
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
