"""Read and write DLPack capsules."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.types import DTYPES, DType, Shape, is_bfloat16

CUDA, CUDA_MANAGED = 2, 13  # DLDeviceType
_KINDS, _BFLOAT = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}, 4  # DLDataTypeCode

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLTensor, with which a DLManagedTensor begins."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),  # in elements; null if it is row-major
        ("byte_offset", ctypes.c_uint64),
    )

    @classmethod
    def of(cls, capsule: Any) -> Tensor:
        """The capsule is not consumed: its memory lives until the capsule goes."""
        return cls.from_address(_capsule_pointer(capsule, b"dltensor"))

    @property
    def dtype(self) -> DType:
        if self.lanes == 1 and (self.code, self.bits) == (_BFLOAT, 16):
            return DTYPES["bf16"]
        if self.lanes != 1 or self.code not in _KINDS or self.bits % 8:
            raise UnsupportedError(f"DLPack's type {self.code} of {self.lanes} x {self.bits} bits is not supported")
        return np.dtype(f"{_KINDS[self.code]}{self.bits // 8}")


class _Exposed:
    def __init__(self, interface: dict[str, Any], owner: Any) -> None:
        self.__array_interface__, self.owner = interface, owner


def capsule(address: int, shape: Shape, strides: Shape, dtype: DType, device: int, owner: Any) -> Any:
    """NumPy makes it, for an array that it never reads, and keeps the owner alive. Then it is pointed at the GPU."""
    typestr = "<u2" if is_bfloat16(dtype) else dtype.str
    interface = {"version": 3, "shape": shape, "strides": strides, "typestr": typestr, "data": (address, False)}
    made = np.asarray(_Exposed(interface, owner)).__dlpack__()
    tensor = Tensor.of(made)
    tensor.device_type, tensor.device_id = CUDA, device
    if is_bfloat16(dtype):
        tensor.code = _BFLOAT
    return made
