"""Turn a reduction over scattered axes into two that each have a fast kernel.

    sum(x[16, 512, 32, 16], axes=(1, 3))  ->  sum(sum(x, axes=(1,)), axes=(2,))

The first runs over the largest axis, and so does nearly all of the work as a plain row or column reduction. That
pays only if it shrinks the data enough: the axis must have at least `threshold` elements.
"""

from __future__ import annotations

from typing import Any

from passlab.core import Decline, Error, Node, decline, ops, rule, rule_pass
from passlab.core.numerics import accumulator_dtype
from passlab.core.ops.reduction import group_axes
from passlab.core.ops.statistics import blocked_moments, finish_moments
from passlab.core.rewrite import rewriting
from passlab.core.types import Shape

THRESHOLD = 128


def first_axis(shape: Shape, axes: Shape, threshold: int) -> int | Decline:
    """The axis to reduce first."""
    if len(axes) < 2:
        return decline("it reduces a single axis" if axes else "it reduces no axis")
    if len(group_axes(shape, axes)[1]) < 2:
        return decline("already a row or column reduction")
    largest = max(axes, key=shape.__getitem__)
    if shape[largest] < threshold:
        return decline(f"its largest axis has {shape[largest]} elements, below the threshold of {threshold}")
    return largest


@rule("reduce", kind="reassociating")
def split_reduction(node: Node, *, threshold: int = THRESHOLD) -> Any:
    combiner, axes = node.attrs["combiner"], node.attrs["axes"]
    xs, inits = node.operands[: combiner.arity], node.operands[combiner.arity :]
    first = first_axis(xs[0].shape, axes, threshold)
    if isinstance(first, Decline):
        return first
    if combiner.identity(xs[0].dtype) is None:
        return decline("the combiner has no known identity")
    if combiner.needs_order(xs[0].dtype) and not rewriting().source.fast_math:
        return decline("a part of a product could overflow where the whole does not: fast_math=True allows that")
    rest = [axis - (axis > first) for axis in axes if axis != first]
    # The partial sums of a narrow float must not be rounded to it.
    wide_xs, wide_inits = ([each.astype(accumulator_dtype(each.dtype)) for each in part] for part in (xs, inits))
    # The initial value counts once, so the first stage starts from the identity.
    partial = ops.reduce(wide_xs, None, combiner, [first])
    final = ops.reduce(partial, wide_inits, combiner, rest)
    return [new.astype(x.dtype) for new, x in zip(final if combiner.arity > 1 else [final], xs, strict=True)]


@rule("moments", kind="reassociating")
def split_moments(node: Node, *, threshold: int = THRESHOLD) -> Any:
    """Variances do not add up, so the second stage also counts how far apart the partial means are."""
    (x,), axes = node.operands, node.attrs["axes"]
    first = first_axis(x.shape, axes, threshold)
    if isinstance(first, Decline):
        return first
    return finish_moments(x, axes, node.attrs["ddof"], *blocked_moments(x, axes, first, x.shape[first]))


def _check_options(threshold: int = THRESHOLD) -> None:
    if type(threshold) is not int or threshold < 1:
        raise Error(f"threshold must be a positive number of elements, not {threshold!r}")


split_reductions = rule_pass("split_reductions", [split_reduction, split_moments], __doc__)
vars(split_reductions)["check_options"] = _check_options
