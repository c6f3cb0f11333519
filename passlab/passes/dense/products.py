"""Recognise a product in a stage, whatever op it came from, and sort its axes by the factors that use them."""

from __future__ import annotations

import math
from dataclasses import dataclass

from passlab.core.index import Index, Ranges
from passlab.core.ir import Instruction
from passlab.core.types import DType
from passlab.passes.kernel.nests import Statements, accesses, body_of, continues
from passlab.passes.kernel.sharing import is_plain_stage

from .writer import Code, Sizes, cone


@dataclass(frozen=True)
class Product:
    """`epilogue(sum(left[batch, rows, inner] * right[batch, inner, columns]))`

    The columns run along the result's memory, so vectors run along them, and `right` is the factor that is loaded
    as vectors. Which of the user's operands that is depends on the result's layout.
    """

    batch: Sizes  # every other axis of the stage
    rows: Sizes
    columns: Sizes
    inner: Sizes
    left: Code
    right: Code
    epilogue: Code
    total: int  # the id under which the epilogue takes the sum
    dtype: DType
    parts: tuple[DType, ...] = ()  # if the factors are words, what each holds

    @property
    def m(self) -> int:
        return math.prod(self.rows.values())

    @property
    def n(self) -> int:
        return math.prod(self.columns.values())

    @property
    def k(self) -> int:
        return math.prod(self.inner.values())

    @property
    def batches(self) -> int:
        return math.prod(self.batch.values())

    @property
    def last_column(self) -> str:
        return list(self.columns)[-1]

    @property
    def is_lanewise(self) -> bool:
        """Whether both factors vary along the columns, as in a depthwise convolution."""
        return self.last_column in self.left.variables

    def __str__(self) -> str:
        return f"{f'{self.batches} of ' * (self.batches > 1)}{self.m}x{self.k} by {self.k}x{self.n}"


def product_in(stage: Instruction, outer_rows: Ranges | None = None) -> Product | str:
    """The product that a stage computes, or why the template does not apply. `outer_rows` are axes round it."""
    contracts = [each for each in stage.regions[0].walk() if each.op == "contract"] if stage.regions else []
    if not is_plain_stage(stage) or stage.results or len(contracts) != 1 or contracts[0] not in body_of(stage):
        return "it is not one product and its epilogue"
    (contract,), body = contracts, body_of(stage)
    before = body[: body.index(contract)]
    if contract.has_effect or any(each.has_effect for each in before if each.op != "check"):
        return "its factors are checked or stored as they are read"
    if any("check" in region.ops for each in body for region in each.regions):
        return "its epilogue checks indices in an inner loop, which would fail past the end of a ragged tile"
    sizes, inner = {**(outer_rows or {}), **dict(stage.attrs["axes"])}, dict(contract.attrs["axes"])
    if not stage.attrs["axes"] or 0 in (*sizes.values(), *inner.values()):
        return "it has one result, or no work"
    left, right = (cone((*before, *body_of(contract)), output) for output in contract.regions[0].outputs)
    epilogue = cone([each for each in body if each is not contract])
    last = _fastest_axis(epilogue.statements, dict(stage.attrs["axes"]))
    if last not in right.variables:
        left, right = right, left
    if last not in right.variables:
        return "neither factor varies along the result's rows"
    rows = {name: size for name, size in sizes.items() if name not in right.variables}
    columns = _columns(last, sizes, left, [*right.indices, *epilogue.indices])
    batch = {name: size for name, size in sizes.items() if name not in rows and name not in columns}
    return Product(batch, rows, columns, inner, left, right, epilogue, contract.results[0], contract.types[0].dtype)


def _fastest_axis(epilogue: Statements, sizes: Sizes) -> str:
    stores = [access.at for access in accesses(epilogue, {}) if access.writes]
    return min(reversed(list(sizes)), key=lambda name: abs(stores[0].stride(name) or math.inf) if stores else 0)


def _columns(last: str, sizes: Sizes, left: Code, indices: list[Index]) -> Sizes:
    """The last axis, and those before it that continue it in every index."""
    names = [last]
    for name in reversed(list(sizes)[: list(sizes).index(last)]):
        if not (continues(name, names[0], sizes[names[0]], indices) and left.variables.isdisjoint((name, last))):
            break
        names.insert(0, name)
    return {name: sizes[name] for name in names}
