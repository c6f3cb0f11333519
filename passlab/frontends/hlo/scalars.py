"""HLO gives reducers, comparators and scatter's updates as computations on scalars. passlab has no such operands.

So a computation is either recognised as one that a primitive has built in, or applied to whole arrays at once.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.combiners import COMBINERS, Combiner
from passlab.core.errors import LimitError
from passlab.core.evaluate import Machine
from passlab.core.graph import current_graph
from passlab.core.ir import Instruction, Region
from passlab.core.op import require
from passlab.core.types import DType, is_float
from passlab.core.value import Value
from passlab.core.verify import MAX_NODES
from passlab.frontends.each_element import for_each_element, is_elementwise

_DESCENDING = {"less": False, "less_equal": False, "greater": True, "greater_equal": True}
_ONLY_ORDER_MATTERS = {*_DESCENDING, "equal", "not_equal", "where", "bitwise_and", "bitwise_or", "invert"}


def check_size(count: int = 0) -> None:
    """Refuse to go on where this count, or that of the graph's values, is past the limit."""
    if max(count, current_graph().next_id) > MAX_NODES:
        raise LimitError(f"the program would have more than {MAX_NODES:,} nodes")


class ScalarFunction:
    def __init__(self, region: Region) -> None:
        require(not any(each.shape for each in region.parameter_types + region.output_types), "it must work on scalars")
        self.region = region
        self._definitions = {id: each for each in region.parameters + region.body for id in each.results}

    @property
    def dtypes(self) -> list[DType]:
        return [each.dtype for each in self.region.parameter_types]

    def __call__(self, *arrays: Value) -> tuple[Value, ...]:
        """Its results for each element of the arrays."""
        return self._apply(self.region, arrays)

    def _apply(self, region: Region, arrays: Sequence[Value]) -> tuple[Value, ...]:
        require(len(arrays) == len(self.dtypes), f"its computation must take {len(arrays)} scalars")
        check_size(current_graph().next_id + region.size)
        return for_each_element(region, list(map(ops.convert, arrays, self.dtypes)))

    @cached_property
    def combiners(self) -> list[Combiner | None] | None:
        """If each result merges just its own old and new value: how. A None among them takes the new one."""
        parameters, count = self.region.parameter_ids, len(self.region.outputs)
        if len(parameters) != 2 * count:
            return None
        found: list[Combiner | None] = []
        for output, old, new in zip(self.region.outputs, parameters[:count], parameters[count:], strict=True):
            root = self._unconverted(output)
            if root.results == (new,):
                found.append(None)
            elif root.op in COMBINERS and {self._unconverted(arg).results[0] for arg in root.args} == {old, new}:
                found.append(COMBINERS[root.op])
            else:
                return None
        return found

    def _unconverted(self, id: int) -> Instruction:
        """XLA does arithmetic on a narrow float between two conversions. passlab's own ops do the same."""
        while self._keeps_precision(instruction := self._definitions[id]):
            id = instruction.args[0]
        return instruction

    def _keeps_precision(self, instruction: Instruction) -> bool:
        if instruction.op != "convert":
            return False
        source, target = self._definitions[instruction.args[0]].types[0].dtype, instruction.types[0].dtype
        own = [dtype for dtype in self.dtypes if is_float(dtype)]
        is_wide_enough = all(target == dtype or target.itemsize > dtype.itemsize for dtype in own)
        return bool(own) and is_float(source) and is_float(target) and is_wide_enough

    @cached_property
    def arg_combiner(self) -> Combiner | None:
        """argmax or argmin, if it picks among (value, position) pairs as they do.

        One that only compares and selects sees nothing but the order of its operands, so a few cases prove it.
        """
        dtypes = self.dtypes
        if len(dtypes) != 4 or dtypes[:2] != dtypes[2:] or dtypes[0].kind == "c" or dtypes[1].kind != "i":
            return None
        if not all(each.op in _ONLY_ORDER_MATTERS or self._keeps_precision(each) for each in self.region.body):
            return None
        if dtypes[0] == dtypes[1] and not self._keeps_pairs_apart():
            return None
        numbers = [0, 1, np.nan] if is_float(dtypes[0]) else [0, 1]
        cases = [
            (a, i, b, 1 - i) for a, b, i in itertools.product(numbers, numbers, (0, 1)) if i == 0 or a == a or b == b
        ]
        columns = [np.array(column, dtype) for column, dtype in zip(zip(*cases, strict=True), dtypes, strict=True)]
        got = [Machine().run(self.region, *map(np.asarray, case)) for case in zip(*columns, strict=True)]
        with np.errstate(all="ignore"):
            for combiner in (COMBINERS["argmax"], COMBINERS["argmin"]):
                wanted = np.array(combiner.combine(columns[:2], columns[2:]), float).T
                if np.array_equal(np.array(got, float), wanted, equal_nan=True):
                    return combiner
        return None

    def _keeps_pairs_apart(self) -> bool:
        """Whether no value is compared with a position, nor swapped for one."""
        roles: dict[int, set[int]] = {id: {at % 2} for at, id in enumerate(self.region.parameter_ids)}
        for each in self.region.body:
            seen = set().union(*(roles[arg] for arg in each.args))
            if len(seen) > 1:
                return False
            roles[each.results[0]] = set() if each.types[0].dtype == bool else seen
        return True

    def sort_key(self, arrays: Sequence[Value]) -> tuple[Value, bool] | None:
        """For a comparator that is `key(left) < key(right)`: the keys of the arrays, and whether they descend."""
        root = self._definitions[self.region.outputs[0]]
        if root.op not in _DESCENDING or not is_elementwise(self.region):
            return None
        left, right = root.args
        forms: dict[Hashable, int] = {}
        as_written, mirrored = self._numbered(forms, 0), self._numbered(forms, 1)
        sides: dict[int, set[int]] = {id: {at % 2} for at, id in enumerate(self.region.parameter_ids)}
        for each in self.region.body:
            sides.update(dict.fromkeys(each.results, set().union(*(sides[arg] for arg in each.args))))
        if as_written[left] != mirrored[right] or len(sides[left]) != 1:
            return None
        key_of = Region(self.region.parameters, self.region.body, (left,), self._definitions[left].types)
        (key,) = self._apply(key_of, [x for x in arrays for _ in range(2)])
        return key, _DESCENDING[root.op] != (sides[left] == {1})

    def _numbered(self, forms: dict[Hashable, int], swap: int) -> dict[int, int]:
        """Numbers that are equal for equal expressions. With `swap`, left and right operands change places."""
        numbers = {id: -1 - (at ^ swap) for at, id in enumerate(self.region.parameter_ids)}
        for each in self.region.body:
            form: Any = each.op, *each.attrs.items(), *(numbers[arg] for arg in each.args)
            numbers.update({id: forms.setdefault((form, at), len(forms)) for at, id in enumerate(each.results)})
        return numbers
