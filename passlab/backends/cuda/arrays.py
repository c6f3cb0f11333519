"""Arrays that are on the GPU: other libraries' as they come in, and passlab's results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlab.backends.cuda import dlpack
from passlab.backends.cuda.device import Device, as_bytes
from passlab.backends.cuda.gpu import LEGACY_STREAM, gpu
from passlab.backends.cuda.source import Parameter, Source
from passlab.core.errors import Error, UnsupportedError
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.core.types import DType, Shape, row_major_strides, tensor

COPYING_THREADS = 256


class DeviceArray:
    """An array on the GPU. Other libraries take it by DLPack or the CUDA array interface."""

    def __init__(
        self,
        shape: Shape,
        dtype: DType,
        address: int,
        owner: Any,
        strides: Shape | None = None,
        stream: int = LEGACY_STREAM,
        device_number: int | None = None,
    ) -> None:
        self.shape, self.dtype, self.address = shape, dtype, address
        self.owner = owner  # what keeps the memory alive
        self.given_strides = strides  # in bytes; None if it is row-major
        self.stream = stream  # on which it may still be being written
        self.device_number = device_number  # where it is known

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype}{list(self.shape)}>"

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def strides(self) -> Shape:
        return self.given_strides or tuple(step * self.dtype.itemsize for step in row_major_strides(self.shape))

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        data = self.address if self.size else 0, False
        return {
            "version": 3,
            "shape": self.shape,
            "typestr": self.dtype.str,
            "strides": self.given_strides,
            "data": data,
            "stream": self.stream,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, gpu().number

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is exported only where it is, without a copy: use copy_to_host()")
        if stream not in (None, -1, 0, self.stream):
            gpu().order(self.stream, stream)
        return dlpack.capsule(self.address, self.shape, self.strides, self.dtype, gpu().number, self)

    def copy_to_host(self) -> np.ndarray:
        array, device = np.empty(self.shape, self.dtype), gpu()
        if self.size:
            with device.using([self]):
                packed = self.packed(device)
                device.download(packed.address, as_bytes(array))
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the GPU cannot become NumPy's without a copy")
        return np.asarray(self.copy_to_host(), dtype)

    def packed(self, device: Device) -> DeviceArray:
        """Itself if it is row-major and aligned, as kernels expect. Otherwise a copy that is, made on the GPU."""
        if not self.size or (self.given_strides is None and self.address % VECTOR_BYTES == 0):
            return self
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        word = math.gcd(8, self.dtype.itemsize, self.address, *(stride for _, stride in axes))
        axes = [(size, stride // word) for size, stride in (*axes, (self.dtype.itemsize // word, word))]
        lowest = sum((size - 1) * stride for size, stride in axes if stride < 0)
        block = device.allocate(self.size * self.dtype.itemsize)
        device.launch(_gathering(axes, word, lowest), (self.address + lowest * word, block.address))
        return DeviceArray(self.shape, self.dtype, block.address, block)


def _gathering(axes: list[tuple[int, int]], word: int, lowest: int) -> Source:
    """A kernel that copies strided words, from the lowest of them on, into a row."""
    count, steps = math.prod(size for size, _ in axes), row_major_strides(tuple(size for size, _ in axes))
    place = " + ".join(f"at // {step} % {size} * {stride}" for (size, stride), step in zip(axes, steps, strict=True))
    lines = [
        f"at = {COPYING_THREADS}*block + thread",
        f"ok = inside(at, {count})",
        f"store_if(packed, at, load_if(strided, {place} + {-lowest}, ok), ok)",
    ]
    span = 1 + sum((size - 1) * abs(stride) for size, stride in axes)
    parameters = (
        Parameter("strided", tensor(f"u{word}", [span]), False),
        Parameter("packed", tensor(f"u{word}", [count]), True),
    )
    return Source.of("pack", lines, parameters, -(-count // COPYING_THREADS), COPYING_THREADS)


def borrowed(given: Any) -> Any:
    """Another library's array as a `DeviceArray` of the same memory, if it is on a GPU. Anything else stays itself."""
    kind = type(given)
    if kind is DeviceArray or kind is np.ndarray:
        return given
    try:
        # DLPack comes first, as PyTorch names neither its stream nor bfloat16 in the other interface.
        if hasattr(kind, "__dlpack_device__") and given.__dlpack_device__()[0] in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return _from_capsule(given.__dlpack__(stream=LEGACY_STREAM))
        interface = getattr(given, "__cuda_array_interface__", None)
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"an argument of type {kind.__name__} does not lend its memory: {error}") from error
    return given if not isinstance(interface, dict) else _from_interface(interface, given)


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
