"""For each op that needs attributes or operands of other shapes, how to add one at random.

A recipe gets a value `x` to build on. It may raise an `Error` where `x` does not suit it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab import nn
from passlab.core import ops
from passlab.core.combiners import COMBINERS
from passlab.core.graph import emit
from passlab.core.op import require
from passlab.core.types import DTYPES, tensor
from passlab.core.value import Value
from passlab.debugger.fuzz.maker import Maker

Recipe = Callable[[Maker, Value], Any]

RECIPES: dict[str, Recipe] = {}
LEAST_RANKS: dict[str, int] = {}

_MERGES = ["add"] * 4 + ["maximum"] + [name for name, each in COMBINERS.items() if each.arity == 1]


def recipe(*names: str, rank: int = 0) -> Callable[[Recipe], Recipe]:
    def register(function: Recipe) -> Recipe:
        for name in names or (function.__name__,):
            RECIPES[name], LEAST_RANKS[name] = function, rank
        return function

    return register


@recipe()
def constant(m: Maker, x: Value) -> Any:
    return emit(
        "add", x, ops.constant(m.array(x.type)) if m.chance(0.5) else ops.full(x.shape, m.number(x.dtype), x.dtype)
    )


@recipe()
def where(m: Maker, x: Value) -> Any:
    flag = (
        emit(m.pick(("less", "greater", "equal")), x, m.like(x))
        if m.chance(0.7)
        else m.operand(np.dtype(bool), x.shape)
    )
    return emit("where", flag, *m.random.sample([x, m.like(x)], 2))


@recipe()
def convert(m: Maker, x: Value) -> Any:
    earlier = [each.dtype for each in m.pool]
    return emit("convert", x, dtype=m.pick(earlier) if earlier and m.chance(0.4) else m.dtype())


@recipe()
def bitcast(m: Maker, x: Value) -> Any:
    # The bits of a computed NaN are anyone's guess, so floats are cast only as they come in.
    source = x if x.dtype.kind in "iu" else m.fresh(x.type)
    return emit("bitcast", source, dtype=m.pick([each for each in DTYPES.values() if each.itemsize == x.itemsize]))


@recipe()
def scale2(m: Maker, x: Value) -> Any:
    return emit("scale2", x, m.given(np.asarray(m.numbers.integers(-12, 12, x.shape)).astype(x.dtype)))


@recipe()
def iota(m: Maker, x: Value) -> Any:
    return emit("add", x, ops.iota(x.shape, m.axis(x), x.dtype))


@recipe()
def reshape(m: Maker, x: Value) -> Any:
    divisors = [each for each in range(1, min(x.size, 70) + 1) if x.size % each == 0] or [1]
    first = m.pick(divisors)
    shapes = [(x.size,), (first, x.size // first), (x.size // first, 1, first), x.shape[::-1], (1, *x.shape)]
    return ops.reshape(x, m.pick(shapes))


@recipe(rank=2)
def transpose(m: Maker, x: Value) -> Any:
    return ops.transpose(x, m.random.sample(range(x.ndim), x.ndim))


@recipe()
def broadcast(m: Maker, x: Value) -> Any:
    return ops.broadcast(x, [*m.shape(m.between(0, 1)), *(m.size() if size == 1 else size for size in x.shape)])


@recipe("slice", rank=1)
def slice_of(m: Maker, x: Value) -> Any:
    parts = [
        range(size)[m.pick((None, 0, 1, size // 2)) : m.pick((None, None, -1)) : m.pick((1, 1, 1, 2, 3, -1))]
        for size in x.shape
    ]
    return ops.slice(x, [max(each.start, 0) for each in parts], [each.step for each in parts], map(len, parts))


@recipe(rank=1)
def concatenate(m: Maker, x: Value) -> Any:
    axis = m.axis(x)
    shapes = [
        (*x.shape[:axis], m.pick((x.shape[axis], m.size())), *x.shape[axis + 1 :]) for _ in range(m.between(1, 3))
    ]
    parts = [x, *(m.operand(x.dtype, shape) for shape in shapes)]
    return ops.concatenate(m.random.sample(parts, len(parts)), axis)


@recipe(rank=1)
def pad(m: Maker, x: Value) -> Any:
    low, high, interior = ([m.pick(widths) for _ in x.shape] for widths in ((0, 1, 3), (0, 1, 2), (0, 0, 0, 0, 1)))
    return ops.pad(x, m.operand(x.dtype, ()), low, high, interior)


@recipe(rank=1)
def windows(m: Maker, x: Value) -> Any:
    sizes, strides, dilations = ([m.between(1, most) for _ in x.shape] for most in (3, 2, m.pick((1, 2))))
    view = ops.windows(x, map(min, sizes, x.shape), strides, dilations)
    return ops.reduce(view, None, m.pick(("add", "maximum")), range(x.ndim, 2 * x.ndim)) if m.chance(0.7) else view


def _indices(m: Maker, x: Value, mode: str) -> list[Value]:
    require(x.size, "there is nothing to index")
    shape = tuple(m.between(1, 9) for _ in range(m.between(0, 2)))
    return [m.positions(size, shape, mode != "raise") for size in x.shape[: m.between(1, x.ndim)]]


@recipe(rank=1)
def gather(m: Maker, x: Value) -> Any:
    mode = m.pick(("raise", "clip"))
    return ops.gather(x, *_indices(m, x, mode), mode=mode)


@recipe(rank=1)
def scatter(m: Maker, x: Value) -> Any:
    indices = _indices(m, x, mode := m.pick(("raise", "clip", "drop")))
    updates = m.operand(x.dtype, (*indices[0].shape, *x.shape[len(indices) :]))
    return ops.scatter(x, updates, *indices, combiner=m.pick((None, None, "add", m.pick(_MERGES))), mode=mode)


@recipe("dynamic_slice", "dynamic_update", rank=1)
def dynamic(m: Maker, x: Value) -> Any:
    starts, shape = (
        [m.positions(size, (), True) for size in x.shape],
        [m.between(min(1, size), size) for size in x.shape],
    )
    if m.pick(("dynamic_slice", "dynamic_update")) == "dynamic_slice":
        return ops.dynamic_slice(x, starts, shape)
    return ops.dynamic_update(x, m.operand(x.dtype, shape), starts)


@recipe(rank=1)
def reduce(m: Maker, x: Value) -> Any:
    combiner, axes = m.pick([*_MERGES, "argmax", "argmin"]), m.axes(x)
    if combiner.startswith("arg"):
        return ops.arg_reduce(x, combiner, axes)
    merged = ops.reduce(x, m.operand(x.dtype, ()) if m.chance(0.2) else None, combiner, axes)
    if m.chance(0.6):
        return merged
    spread = ops.broadcast(ops.reshape(merged, ops.keepdims_shape(x.shape, axes)), x.shape)
    return emit(m.pick(("subtract", "divide", "less")), x, spread)


@recipe(rank=1)
def cumulative(m: Maker, x: Value) -> Any:
    return ops.cumulative(x, m.pick(_MERGES), m.axis(x))


@recipe(rank=1)
def rank(m: Maker, x: Value) -> Any:
    return ops.take_along_last(x, ops.rank(x, m.pick((None, m.between(0, x.shape[-1]))), m.chance(0.5)))


@recipe(rank=2)
def matmul(m: Maker, x: Value) -> Any:
    *batch, rows, columns = x.shape
    size = m.pick((rows, columns, m.size()))
    require(x.size * size < 20_000_000 and math.prod(batch) * max(rows, columns) * size < 1_000_000, "it is too large")
    if m.chance(0.25):
        return ops.matmul(m.weights(x.dtype, (*batch, size, rows)), x)
    if m.chance(0.25):
        return ops.matmul(x, m.weights(x.dtype, (*batch, size, columns)).mT)
    return ops.matmul(x, m.weights(x.dtype, (*batch, columns, size)))


def _window(m: Maker) -> dict[str, Any]:
    return {"strides": m.pick((1, 1, 2)), "pads": m.pick((0, 1)), "dilations": m.pick((1, 1, 1, 2))}


@recipe("conv", "conv_transpose", rank=3)
def conv(m: Maker, x: Value) -> Any:
    channels, kernel = x.shape[1], [m.pick((1, 2, 3, 3))] * (x.ndim - 2)
    groups = m.pick((1, 1, 1, channels or 1))
    filters = groups * m.pick((1, 2, 3, 8, 16) if groups == 1 else (1, 2))
    require(channels <= 200, "it is too large")
    bias = m.weights(x.dtype, (filters,)) if m.chance(0.5) else None
    if m.pick(("conv", "conv", "conv_transpose")) == "conv":
        return nn.conv(x, m.weights(x.dtype, (filters, channels // groups, *kernel)), bias, groups=groups, **_window(m))
    return nn.conv_transpose(
        x, m.weights(x.dtype, (channels, filters // groups, *kernel)), bias, groups=groups, **_window(m)
    )


@recipe("max_pool", "avg_pool", "max_pool_with_argmax", rank=3)
def pool(m: Maker, x: Value) -> Any:
    function = getattr(nn, m.pick(("max_pool", "avg_pool", "max_pool_with_argmax")))
    return function(x, m.between(2, 3), ceil_mode=m.chance(0.3), **_window(m))


@recipe("batch_norm_inference", "batch_norm_training", "batch_norm_grad", rank=2)
def batch_norm(m: Maker, x: Value) -> Any:
    axis, name = m.pick((1, x.ndim - 1)), m.pick(("batch_norm_inference", "batch_norm_training", "batch_norm_grad"))
    scale, offset, mean, variance = (m.weights(x.dtype, x.shape[axis : axis + 1]) for _ in range(4))
    if name == "batch_norm_training":
        return nn.batch_norm_training(x, scale, offset, feature_index=axis)
    if name == "batch_norm_grad":
        return nn.batch_norm_grad(x, scale, mean, abs(variance), m.like(x), feature_index=axis)
    return nn.batch_norm_inference(x, scale, offset, mean, abs(variance), feature_index=axis)


@recipe("quantize", "dequantize", "as_quantized")
def quantize(m: Maker, x: Value) -> Any:
    convert = nn.as_quantized if x.dtype.kind in "iu" else nn.quantize
    return nn.dequantize(convert(x, scale=m.pick((0.1, 0.5, 0.03)), offset=m.between(0, 3)))


@recipe(rank=2)
def integer_matmul(m: Maker, x: Value) -> Any:
    a, zero = x.astype(np.int8), m.weights(np.dtype(np.int8), ())
    return nn.integer_matmul(a, m.weights(a.dtype, (x.shape[-1], m.between(1, 9))), zero, zero)


@recipe(rank=3)
def integer_conv(m: Maker, x: Value) -> Any:
    a, zero, ones = x.astype(np.int8), m.weights(np.dtype(np.int8), ()), (1,) * (x.ndim - 2)
    filters = m.weights(a.dtype, (2, x.shape[1], *ones))
    return nn.integer_conv(a, filters, zero, zero, strides=ones, pads=((1, 0),) * len(ones), dilations=ones, groups=1)


@recipe(rank=2)
def cross_entropy(m: Maker, x: Value) -> Any:
    require(x.size, "there is nothing to index")
    return nn.cross_entropy(nn.softmax(x), m.positions(x.shape[1], x.shape[:1], False) % x.shape[1])


@recipe("read_weight", "write_weight")
def weight(m: Maker, x: Value) -> Any:
    name = f"w{len(m.graph.weights)}"
    m.graph.weights[name] = m.array(x.type)
    before = ops.read_weight(name)
    ops.write_weight(emit(m.pick(("add", "maximum")), before, x), name)
    return before, ops.read_weight(name)


@recipe("seed", "random_uniform", "random_normal")
def random(m: Maker, x: Value) -> Any:
    draw = getattr(nn, m.pick(("random_uniform", "random_normal")))
    return draw(x.shape, x.dtype, seed=m.pick((None, None, 7)))


@recipe()
def external(m: Maker, x: Value) -> Any:
    return emit("maximum", x, ops.external(m.array(x.type)))


@recipe()
def callback(m: Maker, x: Value) -> Any:
    return ops.callback(np.copy, [x], [tensor(x.dtype, x.shape)])


recipe("softmax", rank=1)(lambda m, x: nn.softmax(x, m.axis(x)))
recipe("log_softmax", rank=1)(lambda m, x: nn.log_softmax(x, m.axis(x)))
recipe("moments", rank=1)(lambda m, x: ops.moments(x, axes=m.axes(x)))
recipe("layer_norm", rank=1)(lambda m, x: nn.layer_norm(x, *(m.weights(x.dtype, x.shape[-1:]) for _ in range(2))))
recipe("rms_norm", rank=1)(lambda m, x: nn.rms_norm(x, m.weights(x.dtype, x.shape[-1:])))
recipe("lrn", "lrn_scale", rank=2)(lambda m, x: getattr(nn, m.pick(("lrn", "lrn_scale")))(x))
recipe("top_k", rank=1)(lambda m, x: nn.top_k(x, m.between(1, min(x.shape[-1], 9)), largest=m.chance(0.7)))
recipe("ldexp")(lambda m, x: emit("ldexp", x, m.operand(np.dtype(np.int32), x.shape)))
recipe("gelu")(lambda m, x: nn.gelu(x, m.chance(0.5)))
