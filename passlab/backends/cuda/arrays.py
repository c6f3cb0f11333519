"""An array that is on the GPU: one of passlab's results, or another library's as it comes in."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from passlab.backends.cuda import dlpack
from passlab.backends.cuda.device import Block, Device, as_bytes
from passlab.backends.cuda.driver import LEGACY_STREAM
from passlab.backends.cuda.gpu import gpu
from passlab.backends.cuda.pool import PooledBlock
from passlab.backends.cuda.source import Parameter, Source
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.core.types import DType, Shape, Type, row_major_strides, tensor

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

    @staticmethod
    def owning(type: Type, block: Block) -> DeviceArray:
        return DeviceArray(type.shape, type.dtype, block.address, block)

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
            if isinstance(self.owner, PooledBlock):
                gpu().pool.lend(self.owner)
        return dlpack.capsule(self.address, self.shape, self.strides, self.dtype, gpu().number, self)

    def copy_to_host(self) -> np.ndarray:
        array, device = np.empty(self.shape, self.dtype), gpu()
        if self.size:
            device.begin([self])  # no `end` is needed, as a download waits
            packed = self.packed(device)
            device.download(packed.address, as_bytes(array))
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("an array on the GPU cannot become NumPy's without a copy")
        return np.asarray(self.copy_to_host(), dtype)

    def packed(self, device: Device) -> DeviceArray:
        """Itself if it is row-major and aligned, as kernels expect. Otherwise a copy that is, made on the GPU."""
        if (self.given_strides is None and self.address % VECTOR_BYTES == 0) or not self.size:
            return self
        axes = [(size, stride) for size, stride in zip(self.shape, self.strides, strict=True) if size > 1]
        word = math.gcd(8, self.dtype.itemsize, self.address, *(stride for _, stride in axes))
        axes = [(size, stride // word) for size, stride in (*axes, (self.dtype.itemsize // word, word))]
        lowest = sum((size - 1) * stride for size, stride in axes if stride < 0)
        block = device.allocate(self.size * self.dtype.itemsize)
        device.load(_gathering(tuple(axes), word, lowest))((self.address + lowest * word, block.address))
        return DeviceArray(self.shape, self.dtype, block.address, block)


@functools.lru_cache(maxsize=256)
def _gathering(axes: tuple[tuple[int, int], ...], word: int, lowest: int) -> Source:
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
