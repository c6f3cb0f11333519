"""Operators whose result has a shape that the data decides.

Shapes are static, so these read their inputs' values while tracing, and the program is compiled for those values.
"""

from __future__ import annotations

import numpy as np

from passlab.frontends.onnx.operators.table import Known, Tensor, operator


@operator("NonZero")
def nonzero(x: Known) -> Known:
    return np.argwhere(x).T.astype(np.int64, order="C")


@operator("Compress", folds=True)
def compress(x: Tensor, condition: Known, *, axis: int | None = None) -> Tensor:
    return np.take(x, np.flatnonzero(condition), axis=axis)


@operator("Unique")
def unique(x: Known, *, axis: int | None = None, sorted: int = 1) -> tuple[Known, ...]:
    values, first, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(first.size) if sorted else np.argsort(first)
    return np.take(values, order, axis), first[order], np.argsort(order)[inverse.ravel()], counts[order]


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Known,
    scores: Known,
    limit: int = 0,
    overlap: float = 0,
    floor: float = -np.inf,
    *,
    center_point_box: int = 0,
) -> Known:
    """For each image and class, take the best box, drop those that overlap it too much, and repeat."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = np.minimum(first, second), np.maximum(first, second)
    areas = (high - low).prod(axis=-1)
    chosen = []
    for image, label in np.ndindex(scores.shape[:2]):
        left = np.argsort(-scores[image, label], kind="stable")
        left = left[scores[image, label, left] > floor]
        for _ in range(limit):
            if not left.size:
                break
            best, left = left[0], left[1:]
            chosen.append((image, label, best))
            sides = np.minimum(high[image, left], high[image, best]) - np.maximum(low[image, left], low[image, best])
            shared = np.maximum(sides, 0).prod(axis=-1)
            left = left[~(shared / (areas[image, left] + areas[image, best] - shared) > overlap)]
    return np.array(chosen, np.int64).reshape(-1, 3)
