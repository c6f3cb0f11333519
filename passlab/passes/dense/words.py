"""Put a product of bytes on the CPU's dot instructions, which multiply and add several in each 32-bit lane.

    contract(k: 384) { i32(a[i, k]), i32(b[k, j]) }
    ->  contract(k: 96, parts=(u8, i8)) { word(a[i, 4k], ..., a[i, 4k + 3]), word(b[4k, j], ..., b[4k + 3, j]) }

The template then packs both factors, like any that take work to read.
"""

from __future__ import annotations

from dataclasses import replace

from passlab.core import Value, current_graph, emit
from passlab.core.index import Index
from passlab.core.ops.elementwise import where
from passlab.core.ops.words import BYTES, HALVES, WORD
from passlab.core.target import Target
from passlab.core.types import DType

from .products import Product
from .tiles import blocks
from .writer import Code, Writer


def in_words(writer: Writer, product: Product, target: Target) -> Product:
    """The same product over words, or the product as it is if its factors or the target do not allow that."""
    stored = _widened_from(product.left), _widened_from(product.right)
    if product.dtype != WORD or stored not in BYTES or not product.inner or not target.is_x86:
        return product
    # Without VNNI, the instruction for bytes saturates. The one for 16-bit parts is exact.
    parts = next(each for each in BYTES if each == stored) if target.has_vnni else HALVES
    axis = list(product.inner)[-1]
    inner = {**product.inner, axis: blocks(product.inner[axis], WORD.itemsize // parts[0].itemsize)}
    writer.buffers = {}  # so that the copies name their buffers as the old code does
    left, right = (_words(writer, code, product, axis, parts[0]) for code in (product.left, product.right))
    return replace(product, inner=inner, left=left, right=right, parts=parts)


def _widened_from(code: Code) -> DType | None:
    types = {id: type for each in code.statements for id, type in zip(each.results, each.types, strict=True)}
    last = code.statements[-1] if code.statements else None
    return types[last.args[0]].dtype if last and last.op == "convert" and last.args[0] in types else None


def _words(writer: Writer, code: Code, product: Product, axis: str, part: DType) -> Code:
    """Code for the word at each point of the shortened axis. Parts past the end of the old axis are 0."""
    length, count, bits = product.inner[axis], WORD.itemsize // part.itemsize, 8 * part.itemsize

    def number(position: int) -> Value:
        at = Index.of(axis) * count + position
        guards = ((at, length),) if 0 < length % count <= position else ()
        value = writer.copy(code, {axis: at}, guards) & (2**bits - 1)
        return (where(emit("inside", guards=guards), value, 0) if guards else value) << bits * position

    region = current_graph().region((), lambda: sum(map(number, range(1, count)), number(0)))
    return Code(list(region.body), region.outputs[0])
