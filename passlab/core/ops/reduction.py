"""Ops that merge the elements along some axes with a combiner."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.combiners import Combiner, as_combiner
from passlab.core.composite import as_value
from passlab.core.graph import emit
from passlab.core.op import define, require
from passlab.core.ops.checks import check_axis, check_combiner, check_ints, check_scalar_of
from passlab.core.ops.shape import broadcast, ints, iota, reshape, scalar_for
from passlab.core.types import Shape, Type

if TYPE_CHECKING:
    from passlab.core.value import Value


def reduced_type(x: Type, axes: Shape) -> Type:
    """`x` without the axes, which must be in increasing order."""
    check_ints("axes", axes)
    require(list(axes) == sorted(set(axes)), f"the axes {axes} must increase")
    for axis in axes:
        check_axis(axis, x.ndim)
    return x.with_shape(size for axis, size in enumerate(x.shape) if axis not in axes)


def keepdims_shape(shape: Shape, axes: Iterable[int]) -> Shape:
    """The shape in which a reduction's result broadcasts against its operand."""
    axes = set(axes)
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def group_axes(shape: Shape, axes: Shape) -> tuple[Shape, Shape]:
    """The same reduction with neighbouring axes of a kind merged and those of size 1 dropped: its shape and axes."""
    runs = itertools.groupby((axis for axis, size in enumerate(shape) if size != 1), key=axes.__contains__)
    groups = [(math.prod(shape[axis] for axis in run), reduced) for reduced, run in runs]
    return tuple(size for size, _ in groups), tuple(axis for axis, (_, reduced) in enumerate(groups) if reduced)


def _reduce_type(*operands: Type, axes: Shape, combiner: Combiner) -> tuple[Type, ...]:
    require(operands, "there is nothing to reduce")
    check_combiner(combiner, operands[0])
    arity = combiner.arity
    require(len(operands) == 2 * arity, f"the combiner {combiner} takes {arity} arrays and as many initial values")
    for x, init in zip(operands[:arity], operands[arity:], strict=True):
        check_scalar_of("the initial value", init, x)
    positions = operands[0].with_dtype(np.int64)
    require(arity == 1 or operands[1] == positions, "the positions must be {}", positions)
    return tuple(reduced_type(x, axes) for x in operands[:arity])


def _reduce(*operands: np.ndarray, axes: Shape, combiner: Combiner) -> tuple[np.ndarray, ...]:
    return combiner.reduce(operands[: combiner.arity], axes, operands[combiner.arity :])


define(
    "reduce",
    _reduce_type,
    _reduce,
    arithmetic=True,
    correctly_rounded=False,
    doc="Merges the elements along `axes`, and the initial value once. The result lacks those axes.",
)


def reduce(x: Any, init: Any, combiner: Any, axes: Iterable[int]) -> Any:
    """`x` and `init` are tuples where the combiner has several results. An `init` of None is the identity."""
    combiner = as_combiner(combiner)
    xs = [as_value(each) for each in (x if isinstance(x, tuple | list) else (x,))]
    inits = combiner.identities(xs[0].dtype) if init is None else init if isinstance(init, tuple | list) else (init,)
    require(inits[0] is not None, "{} has no identity in {}, so it needs an initial value", combiner, xs[0].dtype)
    starts = map(scalar_for, xs, inits)
    return emit("reduce", *xs, *starts, axes=tuple(sorted(ints(axes))), combiner=combiner)


def reduce_keeping_axes(x: Value, combiner: Any, axes: Sequence[int]) -> Any:
    """A reduction from the identity, whose result broadcasts against `x`."""
    return reshape(reduce(x, None, combiner, axes), keepdims_shape(x.shape, axes))


def arg_reduce(x: Value, combiner: Any, axes: Iterable[int]) -> tuple[Value, Value]:
    """The best values by "argmax" or "argmin", and their row-major positions within the reduced axes."""
    x, axes = as_value(x), sorted(axes)
    if len(axes) == 1:
        positions = iota(x.shape, axes[0])
    else:
        window = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        positions = broadcast(reshape(iota((math.prod(window),)), window), x.shape)
    return reduce((x, positions), None, combiner, axes)


def _cumulative_type(x: Type, *, axis: int, combiner: Combiner) -> Type:
    check_axis(axis, x.ndim)
    check_combiner(combiner, x, arity=1)
    return x


define(
    "cumulative",
    _cumulative_type,
    lambda x, *, axis, combiner: combiner.accumulate(x, axis),
    arithmetic=True,
    correctly_rounded=False,
    doc="Each element merged with all those before it along `axis`.",
)


def cumulative(x: Value, combiner: Any, axis: int) -> Value:
    return emit("cumulative", as_value(x), axis=int(axis), combiner=as_combiner(combiner))
