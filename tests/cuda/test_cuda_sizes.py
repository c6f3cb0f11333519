"""Programs at random sizes, up to those that fill a GPU. Their numbers are whole, so NumPy's results are exact."""

import numpy as np
import pytest
from cuda_programs import BF16, added_at, assert_equal, centred, on_each_device, set_at, widened_product

import passlab as pl

SIMULATED_ELEMENTS, GPU_ELEMENTS = 1 << 14, 1 << 23
NUMBERS = ["float32", "float32", "float64", "int32", "int64"]
ANY = [*NUMBERS, "int8", "uint16", "float16"]


class Draws:
    def __init__(self, seed, elements):
        self.random, self.elements = np.random.default_rng(seed), elements

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def shape(self, rank, elements=None):
        """Its sizes are often multiples of a vector or a tile, and as often not."""
        total = np.log(elements or self.elements) * self.random.uniform(0.6, 1)
        sizes = np.exp(self.random.dirichlet([1.5] * rank) * total).astype(int)
        steps = [self.pick([1, 1, 4, 8, 64]) for _ in sizes]
        return tuple(int(size - size % step or size) for size, step in zip(sizes, steps, strict=True))

    def array(self, shape, dtypes, most=3):
        return self.random.integers(-most, most + 1, shape).astype(self.pick(dtypes))

    def keys(self, shape):
        x = self.array(shape, ANY, self.pick([3, 1000]))
        if x.dtype.kind == "f":
            x.flat[self.random.integers(x.size, size=6)] = [np.nan, np.inf, -np.inf, -0.0, np.nan, 0.0]
        return x


def reduction(d):
    x, axes = d.array(d.shape(3), NUMBERS), d.pick([0, 1, 2, (0, 1), (0, 2), (1, 2), None])
    return lambda x: (x.sum(axes), x.max(axes)), x


def arg_reduction(d):
    axis = d.pick([0, 1, None])
    return lambda x: (x.argmax(axis), x.argmin(axis)), d.keys(d.shape(2))


def normalisation(d):
    axis = d.pick([0, 1, 2])
    return lambda x: centred(x, axis), d.array(d.shape(3), NUMBERS[2:])


def scan(d):
    rank = d.pick([1, 2, 2, 3])
    axis, ufunc = d.pick(range(rank)), d.pick([np.add, np.add, np.maximum])
    return lambda x: ufunc.accumulate(x * 2, axis) + x, d.array(d.shape(rank), NUMBERS)


def movement(d):
    order, shift = tuple(d.random.permutation(3).tolist()), d.pick([1, -4, 32])
    x = d.array(d.shape(3), ANY, 100)
    return lambda x: (x.transpose(order) + 1, np.roll(x, shift, order[0]) - x, np.pad(x, 4)[:, 1:]), x


def product(d):
    batch, (m, k, n) = d.pick([(), (), (3,)]), d.shape(3, 32 * d.elements)
    dtype, turns = [d.pick([*NUMBERS[:4], "float16", "float16", BF16])], (d.pick([False, True]), d.pick([False, True]))
    a, b = (
        d.array((*batch, *(s[::-1] if turn else s)), dtype) for s, turn in zip([(m, k), (k, n)], turns, strict=True)
    )
    multiply = widened_product if a.itemsize == 2 else np.matmul
    return (
        lambda a, b: multiply(*(x.swapaxes(-1, -2) if t else x for x, t in zip((a, b), turns, strict=True))) + 1,
        a,
        b,
    )


def convolution(d):
    (images, channels, filters, *sides), taps = d.shape(5, d.elements), d.pick([1, 3, 3, 5])
    x = d.array((images, channels, *sides), ["float32", "float16"], 1)
    w, stride = d.array((filters, channels, taps, taps), [x.dtype], 1), d.pick([1, 1, 2])
    return lambda x, w: pl.nn.conv(x, w, pads=taps // 2, strides=stride), x, w


def top_k(d):
    x, wanted = d.keys(tuple(sorted(d.shape(2)))), d.pick([1, 2, 5, 13, 40])
    return lambda x: pl.nn.top_k(x, min(wanted, x.shape[1])), x


def sort(d):
    return lambda x: np.argsort(x, kind="stable"), d.keys(d.shape(2, d.elements // 16))


def scatter(d):
    count, rows = d.shape(1, d.elements // 64) + d.shape(1, d.elements // 16)
    rest = d.pick([(), (), (3,), (16,)])
    x, places = (
        d.array((rows, *rest), NUMBERS),
        (d.random.random(count) ** d.pick([1, 8]) * rows).astype(int) - rows // 2,
    )
    return d.pick([added_at, added_at, set_at]), x, places, d.array((count, *rest), [x.dtype])


FAMILIES = [reduction, arg_reduction, normalisation, scan, movement, product, convolution, top_k, sort, scatter]


@on_each_device
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("family", FAMILIES, ids=lambda each: each.__name__)
def test_random_sizes(jit, simulate, family, seed):
    function, *arrays = family(Draws([seed, FAMILIES.index(family)], SIMULATED_ELEMENTS if simulate else GPU_ELEMENTS))
    assert_equal(jit(function)(*arrays), function(*arrays))
