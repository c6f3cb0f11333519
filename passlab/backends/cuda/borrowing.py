"""Other libraries' arrays on a GPU, taken without a copy."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np

from passlab.backends.cuda import dlpack
from passlab.backends.cuda.arrays import DeviceArray
from passlab.backends.cuda.driver import LEGACY_STREAM
from passlab.core.errors import Error, UnsupportedError
from passlab.core.types import DTYPES, DType, Shape, row_major_strides


def borrowed(given: Any) -> Any:
    """Another library's array as a `DeviceArray` of the same memory, if it is on a GPU. Anything else stays itself."""
    kind = type(given)
    if kind is DeviceArray or kind is np.ndarray:
        return given
    torch = sys.modules.get("torch")
    try:
        if torch and kind in (torch.Tensor, torch.nn.Parameter) and given.is_cuda:
            return _from_tensor(torch, given)
        if hasattr(kind, "__dlpack_device__") and given.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return _from_capsule(given.__dlpack__(stream=LEGACY_STREAM))
        interface = getattr(given, "__cuda_array_interface__", None)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"an argument of type {kind.__name__} does not lend its memory: {error}") from error
    return given if not isinstance(interface, dict) else _from_interface(interface, given)


def _from_tensor(torch: Any, tensor: Any) -> DeviceArray:
    """PyTorch's DLPack takes longer than all the rest of a call, names no stream, and ignores a pending negation."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error("passlab gives no gradients, but a tensor requires them: detach it or use torch.no_grad()")
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    address, dtype, number = tensor.data_ptr(), _dtype_of(tensor.dtype), tensor.get_device()
    strides = None if tensor.is_contiguous() else tuple(step * dtype.itemsize for step in tensor.stride())
    stream = torch._C._cuda_getCurrentRawStream(number) or LEGACY_STREAM
    return DeviceArray(tuple(tensor.shape), dtype, address, tensor, strides, stream, number)


@functools.cache
def _dtype_of(torch_dtype: Any) -> DType:
    for dtype in DTYPES.values():
        if str(torch_dtype) == f"torch.{dtype.name}":
            return dtype
    raise UnsupportedError(f"{torch_dtype} is not supported")


def _from_capsule(capsule: Any) -> DeviceArray:
    found = dlpack.Tensor.of(capsule)
    shape, dtype = tuple(found.shape[: found.ndim]), found.dtype
    strides = [step * dtype.itemsize for step in found.strides[: found.ndim]] if found.strides else None
    address = found.data + found.byte_offset
    return DeviceArray(shape, dtype, address, capsule, _unusual(strides, shape, dtype), device_number=found.device_id)


def _from_interface(interface: dict[str, Any], owner: Any) -> DeviceArray:
    shape, dtype = tuple(map(int, interface["shape"])), np.dtype(interface["typestr"])
    if interface.get("mask") is not None or not dtype.isnative:
        raise UnsupportedError("an array on the GPU cannot have a mask, or its bytes swapped")
    strides, stream = _unusual(interface.get("strides"), shape, dtype), interface.get("stream") or LEGACY_STREAM
    return DeviceArray(shape, dtype, int(interface["data"][0] or 0), owner, strides, int(stream))


def _unusual(strides: Any, shape: Shape, dtype: DType) -> Shape | None:
    if strides is None:
        return None
    axes = zip(shape, strides, row_major_strides(shape), strict=True)
    return (
        None
        if all(size == 1 or stride == step * dtype.itemsize for size, stride, step in axes)
        else tuple(map(int, strides))
    )
