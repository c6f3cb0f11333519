"""The arrays that a constant's text spells out, such as `{ {1, 2}, {3, 4} }` or `(1.5, -inf)`."""

from __future__ import annotations

import math
import re

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.numerics import is_inexact, round_to
from passlab.core.op import require
from passlab.core.ops.meanings import make_complex
from passlab.core.types import DType
from passlab.frontends.hlo.syntax import Shape, describe, leaves

_NUMBER = re.compile(r"[^\s,(){}]++")
_NAN_PAYLOAD = re.compile(r"(?<=nan)\(0x[0-9a-fA-F]++\)")
_TRUTH = {"true": 1, "false": 0}


def arrays_of(text: str, shape: Shape) -> list[np.ndarray]:
    """One for each array in the shape."""
    if "..." in text:
        raise UnsupportedError("XLA left out this constant's numbers: dump with --xla_dump_large_constants=true")
    text = _NAN_PAYLOAD.sub("", text)
    outline = "".join(_NUMBER.sub("x", text).replace(",", "").split())
    require(outline == _outline(shape, len(outline)), f"its numbers and brackets do not make a {describe(shape)}")
    words, arrays, done = _NUMBER.findall(text), [], 0
    for type in (each.type for each in leaves(shape)):
        count = type.size * (2 if type.dtype.kind == "c" else 1)
        arrays.append(_numbers(words[done : done + count], type.dtype).reshape(type.shape))
        done += count
    return arrays


def _outline(shape: Shape, longest: int) -> str:
    """The brackets of such a literal, with an x for each number. One that is too long to match is never built."""
    if isinstance(shape, tuple):
        outline = ""
        for part in shape:
            outline += _outline(part, longest - len(outline))
        return f"({outline})"
    outline = "(xx)" if shape.type.dtype.kind == "c" else "x"
    sizes = shape.sizes[: shape.sizes.index(0) + 1] if 0 in shape.sizes else shape.sizes
    require(math.prod(size or 1 for size in sizes) <= longest, f"it has too few numbers for a {shape}")
    for size in reversed(sizes):
        outline = f"{{{outline * size}}}"
    return outline


def _numbers(words: list[str], dtype: DType) -> np.ndarray:
    if is_inexact(dtype):
        with np.errstate(all="ignore"):
            wide = np.array(list(map(float, words)))
            return round_to(make_complex(wide[::2], wide[1::2]) if dtype.kind == "c" else wide, dtype)
    return np.array([_TRUTH[word] if word in _TRUTH else int(word) for word in words], dtype)
