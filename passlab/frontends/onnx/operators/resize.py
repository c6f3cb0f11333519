"""Resize, one axis at a time. Which inputs each output mixes, and with what weights, is worked out while tracing."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.frontends.onnx.operators.table import Floats, Ints, Tensor, along, choose, is_integer, one_of, operator

_ROUNDINGS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def linear_weight(distance: Tensor) -> Tensor:
    return np.maximum(1 - distance, 0)


def cubic_weight(distance: Tensor, a: float = -0.75) -> Tensor:
    """Keys' cubic convolution kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = a * (distance - 1) * (distance - 2) * (distance - 2)
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


@dataclass(frozen=True, slots=True)
class Axis:
    axis: int
    old: int
    new: int
    scale: float
    region: tuple[float, float] = (0.0, 1.0)

    def sources(self, mode: str) -> np.ndarray:
        """Where in the input each output lies."""
        at = np.arange(self.new, dtype=np.float64)
        centred = (at + 0.5) / self.scale - 0.5
        spread = at * (self.old - 1) / max(self.new - 1, 1)
        start, end = self.region
        cropped = (spread if self.new > 1 else at + (self.old - 1) / 2) * (end - start) + start * (self.old - 1)
        modes = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (self.old - self.new / self.scale) / 2,
            "pytorch_half_pixel": centred if self.new > 1 else at,
            "tf_half_pixel_for_nn": centred + 0.5,
            "align_corners": spread,
            "asymmetric": at / self.scale,
            "tf_crop_and_resize": cropped,
        }
        return choose("coordinate_transformation_mode", mode, modes)


@operator("Upsample", wide=True)
def upsample(x: Tensor, scales: Floats, *, mode: str = "nearest") -> Tensor:
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="", opset=11)


@operator("Resize", wide=True)
def resize(
    x: Tensor,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    axes: Ints | None = None,
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    coordinate_transformation_mode: str = "half_pixel",
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    opset: int,
) -> Tensor:
    if opset < 11:  # its second input is the scales
        return upsample(x, roi or [], mode=mode)
    one_of("mode", mode, "nearest", "linear", "cubic")
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    weight, radius = (linear_weight, 1) if mode == "linear" else (functools.partial(cubic_weight, a=cubic_coeff_a), 2)
    result = x.astype(np.float64) if is_integer(x) and mode != "nearest" else x
    for plan in _plan(x.shape, axes, scales, sizes, roi if crops else None, keep_aspect_ratio_policy):
        at = plan.sources(coordinate_transformation_mode)
        if np.array_equal(at, np.arange(plan.old)):
            continue
        if mode == "nearest":
            rounding = choose("nearest_mode", nearest_mode or ("ceil" if plan.scale < 1 else "floor"), _ROUNDINGS)
            # Scales are float32, so a position that is whole at that precision counts as whole.
            result = _pick(result, rounding(at.astype(np.float32)), plan)
        else:
            squeeze = min(plan.scale, 1) if antialias else 1
            result = _mix(result, plan, *_taps(at, plan.old, weight, radius, squeeze, bool(exclude_outside)))
        if crops:
            outside = along((at < 0) | (at > plan.old - 1), plan.axis, x.ndim)
            result = np.where(outside, result.dtype.type(extrapolation_value), result)
    if result.dtype != x.dtype:
        result = np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max).astype(x.dtype)
    return result


def _plan(
    shape: tuple[int, ...],
    axes: Ints | None,
    scales: Floats | None,
    sizes: Ints | None,
    roi: Floats | None,
    policy: str,
) -> list[Axis]:
    axes = axes or list(range(len(shape)))
    old = [shape[axis] for axis in axes]
    if sizes:
        scales = [size / length if length else 1 for size, length in zip(sizes, old, strict=True)]
        if pick := choose("keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}):
            scales = [pick(scales)] * len(axes)
            sizes = [math.floor(scales[0] * length + 0.5) for length in old]
    elif scales and min(scales) > 0:
        sizes = [int(np.float32(scale) * np.float32(length)) for scale, length in zip(scales, old, strict=True)]
    else:
        raise ValueError("it needs either sizes or positive scales")
    regions = zip(roi[: len(axes)], roi[len(axes) :], strict=True) if roi else [(0.0, 1.0)] * len(axes)
    return [Axis(*fields) for fields in zip(axes, old, sizes, scales, regions, strict=True)]


def _pick(x: Tensor, at: np.ndarray, plan: Axis) -> Tensor:
    index = np.clip(at, 0, plan.old - 1).astype(np.int64)
    copies = plan.new // plan.old
    if np.array_equal(index, np.repeat(np.arange(plan.old), copies)):
        return np.repeat(x, copies, axis=plan.axis)  # needs no table of indices
    return np.take(x, index, axis=plan.axis)


def _taps(
    at: np.ndarray, length: int, weight: Callable[[Any], Any], radius: int, squeeze: float, exclude_outside: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The inputs that each output mixes and their weights, as [tap, output]. To antialias, the kernel widens."""
    reach = math.ceil(radius / squeeze)
    taps = np.floor(at) + np.arange(1 - reach, reach + 1)[:, None]
    weights = weight(np.absolute(taps - at) * squeeze)
    if exclude_outside:
        weights *= (taps >= 0) & (taps < length)
    total = weights.sum(axis=0)
    return taps, weights / np.where(total == 0, 1, total)


def _mix(x: Tensor, plan: Axis, taps: np.ndarray, weights: np.ndarray) -> Tensor:
    rows = zip(taps, weights.astype(x.dtype), strict=True)
    return functools.reduce(np.add, (_pick(x, at, plan) * along(weight, plan.axis, x.ndim) for at, weight in rows))
