"""Element types that passlab lacks, such as f8e4m3fn and s4. Inside a program, a wider type carries their values."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.core import ops
from passlab.frontends.hlo.syntax import NARROW_FLOATS

_FLOAT32_EXPONENT = 0x7F800000


def rounded(x: Any, element: str) -> Any:
    """The nearest value of that type, in the type that carries it. Integers wrap."""
    if element not in NARROW_FLOATS:
        unused = 8 - int(element[1:])
        return x << unused >> unused
    import ml_dtypes

    dtype = getattr(ml_dtypes, NARROW_FLOATS[element])
    info = ml_dtypes.finfo(dtype)
    binade = ops.bitcast(ops.bitcast(x, np.int32) & _FLOAT32_EXPONENT, np.float32)
    spacing = np.maximum(binade, float(info.smallest_normal)) * float(info.eps)
    nearest = np.rint(x / spacing) * spacing
    # Some of these types have no infinity, and some no negative zero.
    too_large, negative_zero = np.array([np.inf, -0.0]).astype(dtype).astype(np.float32)
    nearest = np.where((abs(nearest) > float(info.max)) | np.isinf(x), np.copysign(too_large, x), nearest)
    return nearest if np.signbit(negative_zero) else np.where(nearest == 0, 0, nearest)


def saturated(x: Any, element: str) -> Any:
    """A float converts to the nearest end of an integer type's range."""
    bits, is_signed = int(element[1:]), element[0] == "s"
    return np.clip(x, -is_signed << bits - 1, (1 << bits - is_signed) - 1)
