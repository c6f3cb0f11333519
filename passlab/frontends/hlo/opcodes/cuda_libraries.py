"""The calls into cuBLAS, cuDNN and CUB that XLA's GPU pipeline puts in place of dots, convolutions and sorts."""

from __future__ import annotations

import numpy as np

from passlab import nn
from passlab.core import ops
from passlab.core.errors import UnsupportedError
from passlab.frontends.hlo.opcodes.elementwise import total_order
from passlab.frontends.hlo.opcodes.linear import convolve, dot_general, factors, labelled_axes
from passlab.frontends.hlo.opcodes.solvers import cholesky_factor, solve_triangular
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, custom_call
from passlab.frontends.hlo.syntax import leaves

_EPILOGUES = {"DEFAULT": lambda x: x, "RELU": nn.relu, "GELU": lambda x: nn.gelu(x, approximate=True)}
_ACTIVATIONS = {"kNone": lambda x: x, "kRelu": nn.relu, "kRelu6": lambda x: np.clip(x, 0, 6), "kTanh": np.tanh}


def _with_workspace(call: Call, *results: Tensor) -> Tree:
    """The results in their stated dtypes. After them may come scratch memory, which nothing reads."""
    types = [each.type for each in leaves(call.instruction.shape)]
    given = [ops.convert(result, type.dtype) for result, type in zip(results, types, strict=False)]
    rest = [ops.full(type.shape, 0, type.dtype) for type in types[len(results) :]]
    return (*given, *rest) if isinstance(call.instruction.shape, tuple) else given[0]


def _settings(call: Call, section: str) -> Tree:
    config = call.config()
    return config.get(section, config)  # older texts have no sections


def _known(table: Tree, name: str, what: str) -> Tree:
    if name not in table:
        raise UnsupportedError(f"the {what} {name} is not supported")
    return table[name]


def _scaled(x: Tensor, factor: complex) -> Tensor:
    return x if factor == 1 else x * (factor if factor.imag else factor.real)


@custom_call("__cublas$gemm", "__cublas$lt$matmul")
def gemm(call: Call, a: Tensor, b: Tensor, *others: Tensor) -> Tree:
    """epilogue(alpha * a @ b + beta * matrix + bias)"""
    config, rest = _settings(call, "gemm_backend_config"), list(others)
    a, b, _ = factors(call, a, b)
    numbers = config["dot_dimension_numbers"]
    axes = (
        [list(map(int, numbers.get(f"{side}_{kind}_dimensions", ()))) for side in ("lhs", "rhs")]
        for kind in ("contracting", "batch")
    )
    result = _scaled(dot_general(a, b, *axes), complex(config.get("alpha_real", 0), config.get("alpha_imag", 0)))
    if beta := config.get("beta"):
        result = result + _scaled(rest.pop(0).astype(result.dtype), beta)
    epilogue = config.get("epilogue", "DEFAULT")
    if epilogue.startswith("BIAS"):  # it runs along the axis that is last in memory
        shape = [-1 if axis == call.shape.layout[0] else 1 for axis in range(result.ndim)]
        result = result + rest.pop(0).astype(result.dtype).reshape(shape)
    name = epilogue.removeprefix("BIAS").removesuffix("_AUX").lstrip("_") or "DEFAULT"
    return _with_workspace(call, _known(_EPILOGUES, name, "epilogue")(result), *[result] * epilogue.endswith("_AUX"))


@custom_call("__cudnn$convForward", "__cudnn$convBiasActivationForward")
def forward_convolution(call: Call, x: Tensor, filters: Tensor, *others: Tensor) -> Tree:
    """activation(scale * conv(x, filters) + bias + side_scale * side)"""
    config, (image_axes, filter_axes, result_axes) = _settings(call, "cudnn_conv_backend_config"), labelled_axes(call)
    x, filters, _ = factors(call, x, filters)
    x, filters = ops.transpose(x, image_axes), ops.transpose(filters, filter_axes)
    result = convolve(x, filters, call.window(x.ndim - 2), call.integer("feature_group_count", 1))
    result = _scaled(result, config.get("conv_result_scale", 1))
    if others:
        result = result + others[0].astype(result.dtype).reshape(-1, *[1] * (x.ndim - 2))
    result = ops.transpose(result, np.argsort(result_axes))
    for side in others[1:]:
        result = result + _scaled(side.astype(result.dtype), config.get("side_input_scale", 0))
    mode = config.get("activation_mode", "kNone")
    activation = _known(_ACTIVATIONS, {"0": "kNone", "2": "kRelu"}.get(mode, mode), "activation")
    return _with_workspace(call, activation(result))


# In both gradients, the window and the labels are those of the forward convolution.
@custom_call("__cudnn$convBackwardInput")
def image_gradient(call: Call, gradient: Tensor, filters: Tensor) -> Tree:
    (image_axes, filter_axes, result_axes), window = labelled_axes(call), call.window(gradient.ndim - 2)
    gradient, filters = ops.transpose(gradient, result_axes), ops.transpose(filters, filter_axes)
    groups, (count, depth, *kernel) = call.integer("feature_group_count", 1), filters.shape
    swapped = np.swapaxes(filters.reshape(groups, count // groups, depth, *kernel), 1, 2)
    reach = (np.array(kernel) - 1) * window.dilations
    image = np.array([call.type.shape[axis] for axis in image_axes[2:]])
    backward = window._replace(
        strides=(1,) * len(kernel),
        low=tuple(reach - window.low),
        high=tuple(image + window.low - 1 - (np.array(gradient.shape[2:]) - 1) * window.strides),
        base_dilations=window.strides,
        reversals=tuple(1 - each for each in window.reversals),
    )
    result = convolve(gradient, swapped.reshape(groups * depth, count // groups, *kernel), backward, groups)
    return _with_workspace(call, ops.transpose(result, np.argsort(image_axes)))


@custom_call("__cudnn$convBackwardFilter")
def filter_gradient(call: Call, x: Tensor, gradient: Tensor) -> Tree:
    (image_axes, filter_axes, result_axes), window = labelled_axes(call), call.window(x.ndim - 2)
    x, gradient = (np.swapaxes(ops.transpose(*each), 0, 1) for each in ((x, image_axes), (gradient, result_axes)))
    backward = window._replace(strides=window.dilations, dilations=window.strides, reversals=(0,) * (x.ndim - 2))
    result: Tensor = np.swapaxes(convolve(x, gradient, backward, 1, call.integer("feature_group_count", 1)), 0, 1)
    result = ops.slice(result, [0] * x.ndim, [1] * x.ndim, [call.type.shape[axis] for axis in filter_axes])
    result = np.flip(result, tuple(axis for axis, is_reversed in enumerate(window.reversals, 2) if is_reversed))
    return _with_workspace(call, ops.transpose(result, np.argsort(filter_axes)))


@custom_call("__cub$DeviceRadixSort", "__cub$DeviceRadixSortUnassignedScratchSize")
def radix_sort(call: Call, keys: Tensor, *values: Tensor) -> Tree:
    ordered = total_order(np.where(keys == 0, 0, keys))  # to CUB, the two zeros are equal
    order = ops.rank(ordered, None, bool(call.config().get("descending")))
    return _with_workspace(call, *(ops.take_along_last(each, order) for each in (keys, *values)))


@custom_call("__cublas$triangularSolve")
def triangular_solve(call: Call, a: Tensor, b: Tensor) -> Tree:
    config = call.config()
    flags = (bool(config.get(name)) for name in ("left_side", "lower", "unit_diagonal"))
    return _with_workspace(call, solve_triangular(a, b, config.get("transpose_a", "NO_TRANSPOSE"), *flags))


@custom_call("__cusolver$cholesky")
def cholesky(call: Call, a: Tensor) -> Tree:
    return _with_workspace(call, cholesky_factor(a, bool(call.config().get("lower"))))
