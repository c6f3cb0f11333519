"""Numbers and arrays as text, with every bit kept."""

from __future__ import annotations

import base64
import math
from typing import Any, NamedTuple

import numpy as np

from passlab.core.literal import Literal
from passlab.core.numerics import round_to
from passlab.core.text.scanner import INTEGER, NUMBER, REFERENCE, Scanner
from passlab.core.types import SHORT_NAMES, DType, Shape, Type, is_float

MAX_INLINE = 32  # elements; a larger array goes in the data section


class Written(NamedTuple):
    """An element or a list as it was written, before its type is known."""

    position: int
    content: str | tuple[Written, Written] | list[Written]  # a word, the parts of a complex number, or a list


def is_large(literal: Literal) -> bool:
    return literal.type.size > MAX_INLINE and not literal.is_splat


def _bits_dtype(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def format_float(number: Any) -> str:
    """The first of several spellings that reads back as the same bits."""
    with np.errstate(invalid="ignore"):
        value = float(number)
    spellings = ("nan", "-nan") if math.isnan(value) else (repr(float(str(number))), repr(value))
    for spelling in spellings:
        if round_to(float(spelling), number.dtype).tobytes() == number.tobytes():
            return spelling
    return f"nan:{int(np.asarray(number).view(_bits_dtype(number.dtype))):#x}"


def _format_array(array: Any) -> str:
    if array.ndim:
        return f"[{', '.join(map(_format_array, array))}]"
    if array.dtype.kind == "c":
        return f"({format_float(array.real)}, {format_float(array.imag)})"
    return format_float(array) if is_float(array.dtype) else str(array.item())


def format_elements(literal: Literal) -> str:
    """One element if all are the same, and otherwise nested lists."""
    if literal.type.size == 0:
        return "[]"
    if literal.recipe:
        literal = Literal(literal.array, literal.type)
    return _format_array(literal.scalar if literal.is_splat else literal.array)


def read_elements(scanner: Scanner, depth: int = 0) -> Written:
    scanner.check_nesting(depth)
    position = scanner.position
    if scanner.take("["):
        items: list[Written] = []
        while scanner.another("]", not items):
            items.append(read_elements(scanner, depth + 1))
        return Written(position, items)
    if scanner.take("("):
        real = read_elements(scanner, depth + 1)
        scanner.expect(",")
        imag = read_elements(scanner, depth + 1)
        scanner.expect(")")
        return Written(position, (real, imag))
    if reference := scanner.match(REFERENCE):
        return Written(position, reference[0])
    for word in ("True", "False", "..."):
        if scanner.take(word):
            return Written(position, word)
    return Written(position, scanner.require(NUMBER, "a number or a list")[0])


def as_literal(scanner: Scanner, written: Written, type: Type) -> Literal:
    if not isinstance(written.content, list):
        element = np.frombuffer(element_bytes(scanner, written, type.dtype), type.dtype)
        return Literal(element.reshape(()) if type.size else np.empty(type.shape, type.dtype), type)
    flat = type.ndim > 1 and not any(isinstance(item.content, list) for item in written.content)
    leaves = _leaves(scanner, written, (type.size,) if flat else type.shape)
    content = b"".join(element_bytes(scanner, leaf, type.dtype) for leaf in leaves)
    return Literal(np.frombuffer(content, type.dtype).reshape(type.shape), type)


def _leaves(scanner: Scanner, written: Written, shape: Shape) -> list[Written]:
    level = [written]
    for size in shape:
        below: list[Written] = []
        for position, content in level:
            if not isinstance(content, list) or len(content) != size:
                raise scanner.error(f"the type calls for a list of {size} here", position)
            below += content
        level = below
    return level


def element_bytes(scanner: Scanner, written: Written, dtype: DType) -> bytes:
    position, content = written
    if dtype.kind == "c" and not isinstance(content, list):
        parts = content if isinstance(content, tuple) else (written, Written(position, "0"))
        return b"".join(element_bytes(scanner, part, np.finfo(dtype).dtype) for part in parts)
    element = _element(content, dtype) if isinstance(content, str) else None
    if element is None:
        what = content[:40] if isinstance(content, str) else "a list" if isinstance(content, list) else "a pair"
        raise scanner.error(f"{what} is not a value of {SHORT_NAMES[dtype]}", position)
    return element.tobytes()


def _element(word: str, dtype: DType) -> np.ndarray | None:
    if dtype.kind == "b":
        return np.asarray(word in ("True", "1")) if word in ("True", "False", "1", "0") else None
    if not is_float(dtype):
        fits = INTEGER.fullmatch(word) and np.iinfo(dtype).min <= int(word) <= np.iinfo(dtype).max
        return np.asarray(int(word), dtype) if fits else None
    if word.startswith("nan:"):
        bits = int(word[4:], 16)
        if bits >> 8 * dtype.itemsize:
            return None
        number = np.asarray(bits, _bits_dtype(dtype)).view(dtype)
        with np.errstate(invalid="ignore"):
            return number if np.isnan(number) else None
    if not NUMBER.fullmatch(word):
        return None
    number = round_to(float(word), dtype)
    return None if np.isinf(number) and "inf" not in word else number


def encode(literal: Literal) -> str:
    """The elements' bytes, in row-major order, as base64."""
    return base64.b64encode(literal.array.tobytes()).decode("ascii")


def decode(scanner: Scanner, type: Type) -> Literal:
    """The literal whose base64 is the rest of this line."""
    try:
        content = base64.b64decode(scanner.text[scanner.position :].rstrip(), validate=True)
    except ValueError:
        raise scanner.error("the data is not base64", scanner.position) from None
    if len(content) != type.nbytes:
        raise scanner.error(f"{type} needs {type.nbytes} bytes, but the data has {len(content)}", scanner.position)
    if type.dtype.kind == "b" and content.translate(None, b"\0\1"):
        raise scanner.error("the bytes of a bool array must be 0 or 1", scanner.position)
    return Literal(np.frombuffer(content, type.dtype).reshape(type.shape), type)
