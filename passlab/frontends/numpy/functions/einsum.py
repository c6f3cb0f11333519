"""`np.einsum`, as transposes, sums and matrix products. It contracts two operands at a time, smallest result first."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .linear import factors, matmul, summed_product
from .shapes import broadcast_to, diagonal
from .table import array, implements

Label = str | int  # a letter, or for an axis under `...`, its distance from the last of them


class Term(NamedTuple):
    value: Any
    labels: list[Label]

    @property
    def sizes(self) -> dict[Label, int]:
        return dict(zip(self.labels, self.value.shape, strict=True))

    def grouped(self, *groups: Sequence[Label]) -> Any:
        """With one axis for each group of labels. A label that it lacks has size 1."""
        order = [self.labels.index(label) for group in groups for label in group if label in self.labels]
        shape = [math.prod(self.sizes.get(label, 1) for label in group) for group in groups]
        return self.value.transpose(order).reshape(shape)


def _spelled(sublist: Sequence[Any]) -> str:
    return "".join("..." if each is ... else chr(ord("A") + each + 6 * (each > 25)) for each in sublist)


def _labels(text: str, ndim: int) -> list[Label]:
    before, dots, after = text.partition("...")
    spare = ndim - len(before + after)
    if not all(map(str.isalpha, before + after)) or spare < 0 or (spare and not dots):
        raise ValueError(f"the einsum subscripts {text!r} do not fit {ndim} axes")
    return [*before, *range(spare)[::-1], *after]


def parse(subscripts: str, values: Sequence[Any]) -> tuple[list[Term], list[Label]]:
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    if inputs.count(",") + 1 != len(values):
        raise ValueError(f"the einsum subscripts {subscripts!r} do not fit {len(values)} operands")
    terms = [Term(value, _labels(text, value.ndim)) for text, value in zip(inputs.split(","), values, strict=True)]
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if isinstance(label, str) and counts[label] == 1))
    wanted = _labels(output, len(output.replace("...", "")) + sum(isinstance(label, int) for label in counts))
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise ValueError(f"the output of {subscripts!r} repeats a subscript, or has one that no operand has")
    return terms, wanted


def _without_repeats(term: Term) -> Term:
    value, labels = term
    for label, count in Counter(labels).items():
        for _ in range(count - 1):
            pair = [axis for axis, each in enumerate(labels) if each == label][:2]
            if value.shape[pair[0]] != value.shape[pair[1]]:
                raise ValueError(f"the axes that einsum labels {label!r} differ in size")
            value, labels = diagonal(value, 0, *pair), [*(x for at, x in enumerate(labels) if at not in pair), label]
    return Term(value, labels)


def _without_broadcast(term: Term, sizes: dict[Label, int]) -> Term:
    if any(size not in (1, sizes[label]) for label, size in term.sizes.items()):
        raise ValueError(f"einsum: an operand of shape {term.value.shape} does not broadcast with the others")
    labels = [label for label, size in term.sizes.items() if size == sizes[label]]
    return Term(term.value.reshape([sizes[label] for label in labels]), labels)


def _summed(term: Term, needed: set[Label]) -> Term:
    axes = tuple(axis for axis, label in enumerate(term.labels) if label not in needed)
    value = term.value.sum(axes, term.value.dtype) if axes else term.value
    return Term(value, [label for label in term.labels if label in needed])


def _product(a: Term, b: Term, needed: set[Label]) -> Term:
    a, b = _summed(a, needed.union(b.labels)), _summed(b, needed.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    if inner and rows and columns:
        labels, sizes, batches = batch + rows + columns, a.sizes | b.sizes, [[label] for label in batch]
        product = matmul(a.grouped(*batches, rows, inner), b.grouped(*batches, inner, columns))
        return Term(product.reshape([sizes[label] for label in labels]), labels)
    # In the larger operand's order, which is then read straight through.
    order = list(dict.fromkeys(a.labels + b.labels if a.value.size >= b.value.size else b.labels + a.labels))
    left, right = (term.grouped(*[[label] for label in order]) for term in (a, b))
    value = summed_product(left, right, tuple(map(order.index, inner))) if inner else left * right
    return Term(value, [label for label in order if label in needed])


@implements(np.einsum)
def einsum(*operands: Any, dtype: Any = None, optimize: Any = False, casting: Any = "safe", order: Any = "K") -> Any:
    if not isinstance(operands[0], str):
        output = f"->{_spelled(operands[-1])}" if len(operands) % 2 else ""
        operands = (",".join(map(_spelled, operands[1::2])) + output, *operands[:-1:2])
    terms, wanted = parse(operands[0], factors(*[array(each, dtype) for each in operands[1:]]))
    terms = list(map(_without_repeats, terms))
    sizes: dict[Label, int] = {}
    for label, size in (pair for term in terms for pair in term.sizes.items()):
        sizes[label] = size if sizes.get(label, 1) == 1 else sizes[label]
    terms = [_without_broadcast(term, sizes) for term in terms]

    def needed_after(pair: tuple[int, int]) -> set[Label]:
        return set(wanted).union(*(term.labels for at, term in enumerate(terms) if at not in pair))

    def result_size(pair: tuple[int, int]) -> int:
        return math.prod(
            sizes[label] for label in needed_after(pair) & {*terms[pair[0]].labels, *terms[pair[1]].labels}
        )

    while len(terms) > 1:
        first, second = pair = min(itertools.combinations(range(len(terms)), 2), key=result_size)
        terms[first] = _product(terms[first], terms[second], needed_after(pair))
        del terms[second]
    result = _summed(terms[0], set(wanted)).grouped(*[[label] for label in wanted])
    return broadcast_to(result, [sizes[label] for label in wanted])
