"""Operators, fused chains and dense layers at sizes that fill a GPU, small calls, and programs of other kinds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from classic import normalised, softmax
from networks import seeded_network

import passlab as pl


@dataclass(frozen=True)
class GpuProgram:
    """`formula(xp, *arrays)` is passlab's, with NumPy for `xp`. It is PyTorch's too, unless `native` is given."""

    group: str
    name: str
    shapes: Sequence[tuple[int, ...]]
    formula: Callable[..., Any]
    native: Callable[..., Any] | None = None
    dtype: str = "float32"

    @property
    def function(self) -> Callable[..., Any]:
        return functools.partial(self.formula, np)

    def prepared(self, torch: Any) -> tuple[Any, Callable[..., Any], list[Any]]:
        """passlab's source, PyTorch's function, and their inputs."""
        inputs = [(torch.rand(shape, device="cuda") + 0.5).to(getattr(torch, self.dtype)) for shape in self.shapes]
        return self.function, functools.partial(self.native or self.formula, torch), inputs

    def stand_ins(self) -> list[np.ndarray]:
        """Enough to compile for, in no memory."""
        return [np.broadcast_to(np.ones((), self.dtype), shape) for shape in self.shapes]


@dataclass(frozen=True)
class GpuNetwork:
    """One of `transformers`, with seeded weights. passlab gets it as ONNX."""

    name: str
    family: str
    shape: tuple[int, ...]
    settings: dict[str, Any]
    dtype: str = "float32"
    group = "model"

    def prepared(self, torch: Any) -> tuple[Any, Callable[..., Any], list[Any]]:
        dtype, words = getattr(torch, self.dtype), self.settings.get("vocab_size")
        module = seeded_network(self.family, self.settings).to("cuda", dtype)
        x = (torch.randint(words, self.shape) if words else torch.randn(self.shape, dtype=dtype)).cuda()
        return torch.onnx.export(module, (x,), verbose=False).model_proto, module, [x]


def _batch_norm(name, shape, channel):
    axes = tuple(axis for axis in range(4) if axis != channel)
    per_channel = (shape[channel], *[1] * (3 - channel))

    def native(torch, x, gain, shift):
        y = torch.nn.functional.batch_norm(x.movedim(channel, 1), None, None, gain.flatten(), shift.flatten(), True)
        return y.movedim(1, channel)

    return GpuProgram("ops", name, [shape, per_channel, per_channel], functools.partial(normalised, axes=axes), native)


def _batch_norm_gradient(xp, x, upstream, gain, mean, variance):
    spread, pixels = xp.sqrt(variance + 1e-5), x.shape[0] * x.shape[1] * x.shape[2]
    z = (x - mean) * (1 / spread)
    for_shift, for_gain = upstream.sum((0, 1, 2)), (upstream * z).sum((0, 1, 2))
    return gain / spread * (upstream - for_shift / pixels - z * for_gain / pixels), for_gain, for_shift


def _cross_entropy(xp, scores, labels):
    top = xp.amax(scores, 1)[:, None]
    return -(labels * (scores - top - xp.log(xp.exp(scores - top).sum(1))[:, None])).sum(1).mean()


def _gelu(xp, x, bias):
    z = x + bias
    return z / 2 * (1 + xp.tanh((2 / np.pi) ** 0.5 * (z + 0.044715 * z * z * z)))


def _adam(xp, weights, gradient, first, second):
    first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient * gradient
    return weights - 0.001 * first / (xp.sqrt(second) + 1e-8), first, second


def _great_circle(xp, north, east, other_north, other_east):
    across = xp.cos(north) * xp.cos(other_north) * xp.sin((other_east - east) / 2) ** 2
    chord = xp.abs(xp.sin((other_north - north) / 2) ** 2 + across)
    return 2 * xp.arctan2(xp.sqrt(chord), xp.sqrt(xp.abs(1 - chord)))


def _density(xp, points, samples):
    return xp.exp(-((points[:, None] - samples) ** 2).sum(2)).mean(1)


def _stencil(xp, grid):
    return (grid[1:-1, 1:-1] + grid[:-2, 1:-1] + grid[2:, 1:-1] + grid[1:-1, :-2] + grid[1:-1, 2:]) * 0.2


def _attention(xp, queries, keys, values):
    scores = queries @ keys.swapaxes(1, 2) / 8
    weights = xp.exp(scores - xp.amax(scores, 2)[..., None])
    return weights / weights.sum(2)[..., None] @ values


def _rms_norm(xp, x, gain):
    return x / xp.sqrt((x * x).mean(1)[:, None] + 1e-3) * gain


def _integers(xp, x):
    return x.astype(np.int64) if xp is np else x.long()


def _look_up(xp, table, places):
    return table[_integers(xp, (places - 0.5) * (len(table) - 1))]


def _histogram(xp, x):
    bins = _integers(xp, (x - 0.5) * 999)
    return xp.bincount(bins, minlength=1000)


def _add_rows(xp, table, places, rows):
    chosen = _integers(xp, (places - 0.5) * (len(table) - 1))
    if xp is not np:
        return table.index_add(0, chosen, rows)
    total = table.copy()
    np.add.at(total, chosen, rows)
    return total


def _diffused(xp, grid):
    def step(_, grid):
        return (grid + xp.roll(grid, 1, 0) + xp.roll(grid, -1, 0) + xp.roll(grid, 1, 1) + xp.roll(grid, -1, 1)) * 0.2

    if xp is np:
        return pl.fori_loop(0, 100, step, grid)
    return functools.reduce(lambda grid, number: step(number, grid), range(100), grid)


def _functional(name, *options):
    return lambda torch, *arrays: getattr(torch.nn.functional, name)(*arrays, *options)


IMAGES, PIXELS, LONG = (256, 64, 56, 56), (256, 56, 56, 64), (1 << 26,)

PROGRAMS = [
    _batch_norm("batch_norm_nhwc", PIXELS, 3),
    _batch_norm("batch_norm_nchw", IMAGES, 1),
    GpuProgram("ops", "batch_norm_grad", [PIXELS, PIXELS, *[(64,)] * 3], _batch_norm_gradient),
    GpuProgram("ops", "sum_axes_1_3", [(256, 512, 32, 16)], lambda xp, x: x.sum((1, 3))),
    GpuProgram("ops", "sum_axes_0_2", [(4096, 8, 64, 24)], lambda xp, x: x.sum((0, 2))),
    GpuProgram("ops", "exp", [LONG], lambda xp, x: xp.exp(x)),
    GpuProgram("ops", "expm1", [LONG], lambda xp, x: xp.expm1(x)),
    GpuProgram(
        "ops",
        "max_pool",
        [IMAGES],
        lambda _, x: pl.nn.max_pool(x, 3, strides=2, pads=1),
        _functional("max_pool2d", 3, 2, 1),
    ),
    GpuProgram(
        "ops",
        "avg_pool",
        [IMAGES],
        lambda _, x: pl.nn.avg_pool(x, 3, strides=1, pads=1, count_pads=True),
        _functional("avg_pool2d", 3, 1, 1),
    ),
    GpuProgram(
        "ops",
        "lrn",
        [(512, 96, 27, 27)],
        lambda _, x: pl.nn.lrn(x, 2, alpha=1e-4, beta=0.75, k=1.0),
        _functional("local_response_norm", 5),
    ),
    GpuProgram("ops", "top_k", [(4096, 10_000)], lambda _, x: pl.nn.top_k(x, 5), lambda _, x: tuple(x.topk(5))),
    GpuProgram("ops", "argmax", [(65_536, 1000)], lambda xp, x: x.argmax(1)),
    GpuProgram("ops", "cross_entropy", [(8192, 4096)] * 2, _cross_entropy),
    GpuProgram("ops", "transpose", [(8192, 8192)], lambda xp, x: x.T, lambda _, x: x.T.contiguous()),
    GpuProgram("fused", "softmax", [(65_536, 1024)], softmax, _functional("softmax", 1)),
    GpuProgram(
        "fused",
        "layer_norm",
        [(65_536, 768), (768,), (768,)],
        functools.partial(normalised, axes=1),
        lambda torch, x, gain, shift: torch.layer_norm(x, (768,), gain, shift),
    ),
    GpuProgram("fused", "bias_gelu", [(16_384, 3072), (3072,)], _gelu),
    GpuProgram("fused", "adam", [(1 << 25,)] * 4, _adam),
    GpuProgram("fused", "haversine", [(1 << 25,)] * 4, _great_circle),
    GpuProgram("fused", "gaussian_density", [(16_384, 3), (16_384, 3)], _density),
    GpuProgram("fused", "stencil", [(8192, 8192)], _stencil),
    GpuProgram("dense", "matmul", [(4096, 4096)] * 2, lambda xp, a, b: a @ b),
    GpuProgram("dense", "matmul_skinny", [(8, 8192), (8192, 8192)], lambda xp, a, b: a @ b),
    GpuProgram(
        "dense",
        "mlp",
        [(8192, 384), (384, 1536), (1536,), (1536, 384)],
        lambda xp, x, up, bias, down: (x @ up + bias).clip(0) @ down,
    ),
    GpuProgram("dense", "attention", [(96, 512, 64)] * 3, _attention, _functional("scaled_dot_product_attention")),
    GpuProgram(
        "dense",
        "conv_relu",
        [(64, 64, 56, 56), (64, 64, 3, 3)],
        lambda _, x, filters: np.maximum(pl.nn.conv(x, filters, pads=1), 0),
        lambda torch, x, filters: torch.conv2d(x, filters, padding=1).relu(),
    ),
    GpuProgram("small", "small_axpy", [(1000,)] * 2, lambda xp, x, y: 2 * x + y),
    GpuProgram("small", "small_softmax", [(16, 100)], softmax, _functional("softmax", 1)),
    GpuProgram(
        "small", "small_mlp", [(4, 64), (64, 128), (128, 10)], lambda xp, x, up, down: xp.tanh(x @ up / 64) @ down
    ),
    GpuProgram("other", "odd_chain", [(50_000_017,)] * 2, lambda xp, x, y: xp.log(x) * y + xp.sqrt(y)),
    GpuProgram("other", "odd_softmax", [(30_011, 1013)], softmax, _functional("softmax", 1)),
    GpuProgram("other", "long_softmax", [(512, 128_256)], softmax, _functional("softmax", 1)),
    GpuProgram("other", "sum_all", [(100_000_007,)], lambda xp, x: x.sum()),
    GpuProgram("other", "short_rows", [(20_000_000, 3)], lambda xp, x: xp.sqrt((x * x).sum(1))),
    GpuProgram("other", "half_rms_norm", [(32_768, 4096), (4096,)], _rms_norm, dtype="float16"),
    GpuProgram("other", "half_gelu", [(32_768, 3072), (3072,)], _gelu, dtype="float16"),
    GpuProgram("other", "double_chain", [(1 << 25,)] * 2, lambda xp, x, y: xp.exp(x) * xp.sin(y), dtype="float64"),
    GpuProgram("other", "double_columns", [(30_000, 1001)], lambda xp, x: x - x.mean(0), dtype="float64"),
    GpuProgram("other", "cumsum_rows", [(8192, 4096)], lambda xp, x: x.cumsum(1)),
    GpuProgram("other", "cumsum_columns", [(8192, 4096)], lambda xp, x: x.cumsum(0)),
    GpuProgram("other", "cumsum_long", [(1 << 25,)], lambda xp, x: x.cumsum(0)),
    GpuProgram("other", "sort_rows", [(4096, 1000)], lambda xp, x: np.sort(x), lambda _, x: x.sort()[0]),
    GpuProgram("other", "sort_long", [(1 << 22,)], lambda xp, x: np.sort(x), lambda _, x: x.sort()[0]),
    GpuProgram("other", "top_50", [(256, 50_000)], lambda _, x: pl.nn.top_k(x, 50)[0], lambda _, x: x.topk(50)[0]),
    GpuProgram("other", "look_up", [(50_000, 768), (32_768,)], _look_up),
    GpuProgram("other", "histogram", [(1 << 22,)], _histogram),
    GpuProgram("other", "add_rows", [(10_000, 256), (50_000,), (50_000, 256)], _add_rows),
    GpuProgram("other", "diffusion", [(1024, 1024)], _diffused),
    GpuProgram("other", "matrix_vector", [(8192, 8192), (8192,)], lambda xp, a, x: a @ x),
    GpuProgram("other", "odd_matmul", [(1001, 1500), (1500, 999)], lambda xp, a, b: a @ b),
    GpuProgram("other", "half_matmul", [(4096, 4096)] * 2, lambda xp, a, b: a @ b, dtype="float16"),
    GpuProgram("other", "double_matmul", [(2048, 2048)] * 2, lambda xp, a, b: a @ b, dtype="float64"),
    GpuNetwork("resnet50_1", "ResNet", (1, 3, 224, 224), {}),
    GpuNetwork("resnet50_32", "ResNet", (32, 3, 224, 224), {}),
    GpuNetwork("distilbert_1", "DistilBert", (1, 128), {"vocab_size": 8000}),
    GpuNetwork("distilbert_32", "DistilBert", (32, 128), {"vocab_size": 8000}),
    GpuNetwork("half_distilbert_32", "DistilBert", (32, 128), {"vocab_size": 8000}, "float16"),
]
