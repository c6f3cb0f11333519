"""The type of a value: a dtype, a static shape and, for quantised integers, a scale and an offset."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from passlab.core.errors import LimitError, UnsupportedError, VerifyError

Shape = tuple[int, ...]
DType = np.dtype[Any]

MAX_RANK = 32
MAX_ELEMENTS = 1 << 48  # so that no address calculation overflows 64 bits

_NUMPY_NAMES: dict[DType, str] = {
    np.dtype(bool): "bool",
    **{np.dtype(f"{kind}{size}"): f"{kind}{8 * size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{np.dtype(f"f{size}"): f"f{8 * size}" for size in (2, 4, 8)},
    **{np.dtype(f"c{size}"): f"c{8 * size}" for size in (8, 16)},
}
_NUMPY_DTYPES = {name: dtype for dtype, name in _NUMPY_NAMES.items()}


def is_bfloat16(dtype: DType) -> bool:
    return dtype.kind == "V" and dtype.type.__name__ == "bfloat16"


class _DTypes(Mapping[str, DType]):
    """Each dtype by its short name. bfloat16 comes from ml_dtypes, which is slow to import, so only on demand."""

    def __getitem__(self, name: str) -> DType:
        if name != "bf16":
            return _NUMPY_DTYPES[name]
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)

    def __iter__(self) -> Iterator[str]:
        return iter((*_NUMPY_DTYPES, "bf16"))

    def __len__(self) -> int:
        return len(_NUMPY_DTYPES) + 1


class _ShortNames(Mapping[DType, str]):
    def __getitem__(self, dtype: DType) -> str:
        return "bf16" if is_bfloat16(dtype) else _NUMPY_NAMES[dtype]

    def __iter__(self) -> Iterator[DType]:
        return iter(DTYPES.values())

    def __len__(self) -> int:
        return len(DTYPES)


DTYPES, SHORT_NAMES = _DTypes(), _ShortNames()


class Quantization(NamedTuple):
    """A stored integer n stands for `scale * (n - offset)`."""

    scale: float
    offset: int


class Type(NamedTuple):
    """Make one with `tensor`, which checks it."""

    dtype: DType
    shape: Shape
    quant: Quantization | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Iterable[int]) -> Type:
        return tensor(self.dtype, shape, self.quant)

    def with_dtype(self, dtype: Any) -> Type:
        return tensor(dtype, self.shape)

    def __str__(self) -> str:
        quant = f"<{self.quant.scale!r}, {self.quant.offset}>" if self.quant else ""
        return f"{SHORT_NAMES[self.dtype]}{quant}[{','.join(map(str, self.shape))}]"

    def __repr__(self) -> str:
        return str(self)


def tensor(dtype: Any, shape: Iterable[int] = (), quant: Quantization | None = None) -> Type:
    """The interned type with these parts."""
    return _intern(dtype, tuple(shape), quant)


@functools.lru_cache(maxsize=1 << 14)
def _intern(given: Any, shape: Shape, quant: Quantization | None) -> Type:
    dtype = np.dtype(given)
    if dtype not in SHORT_NAMES:
        raise UnsupportedError(f"the dtype {dtype} is not supported: use bool, an integer, a float or a complex type")
    shape = tuple(map(int, shape))
    if min(shape, default=0) < 0:
        raise VerifyError(f"the shape {shape} has a negative size")
    if len(shape) > MAX_RANK or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise LimitError(f"the shape {shape} is past the limits of {MAX_RANK} axes and 2**48 elements")
    if quant and not (dtype.kind in "iu" and dtype.itemsize <= 4 and 0 < quant.scale < math.inf):
        raise VerifyError(f"a quantised type needs integers of up to 32 bits and a positive scale: {dtype}, {quant}")
    return _intern_canonical(DTYPES[SHORT_NAMES[dtype]], shape, quant)


_intern_canonical = functools.lru_cache(maxsize=1 << 14)(Type)


def type_of(array: np.ndarray | np.generic) -> Type:
    return tensor(array.dtype, array.shape)


def is_float(dtype: DType) -> bool:
    return dtype.kind == "f" or is_bfloat16(dtype)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize == 2 and is_float(dtype)


def row_major_strides(shape: Shape) -> Shape:
    """The distance, in elements, between neighbours along each axis."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
