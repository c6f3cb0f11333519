"""Every ufunc on awkward values, and NumPy 2's promotion."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from numpy_agreement import agrees, assert_same, in_numpy

import passlab as pl
from passlab.core.evaluate import apply

UFUNCS = sorted({each for each in vars(np).values() if isinstance(each, np.ufunc) and not each.signature}, key=repr)
UFUNCS.remove(np.isnat)
FLOATS = [0.0, -0.0, 1, -1, 0.1, -0.5, 2.5, -3.5, 7, 1e-40, 1e4, math.inf, -math.inf, math.nan]
DTYPES = [np.dtype(each) for each in ("?", "i1", "u1", "i4", "u8", "i8", "f2", "f4", "f8", "c8")]


def awkward(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array(
            [each for each in (0, 1, -1, 2, -7, 12, 65, limits.min, limits.max) if each >= limits.min], dtype
        )
    return np.array([False, True] if dtype.kind == "b" else FLOATS).astype(dtype)


def operands_for(ufunc, dtype):
    """Every pair of awkward values, or None if NumPy has no loop for them."""
    columns = [awkward(dtype), awkward(np.dtype("i4") if ufunc is np.ldexp else dtype)][: ufunc.nin]
    if ufunc is np.power and dtype.kind == "i":
        columns[1] = columns[1][columns[1] >= 0]
    if ufunc is np.reciprocal and dtype.kind in "biu":  # of 0, it depends on the CPU
        columns[0] = columns[0][columns[0] != 0]
    operands = [grid.ravel() for grid in np.meshgrid(*columns)]
    try:
        in_numpy(ufunc, *operands)
    except TypeError:
        return None
    return operands


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_a_ufunc_and_its_expansion(ufunc):
    cases = [each for dtype in DTYPES[:-1] if (each := operands_for(ufunc, dtype))]

    def each_case(cases):
        return [ufunc(*operands) for operands in cases]

    agrees(each_case, cases)
    expanded = pl.pipeline(["expand-composites"]).run(pl.trace(each_case, cases))
    got, want = pl.evaluate(expanded, *itertools.chain(*cases)), in_numpy(each_case, cases)
    want = tuple(itertools.chain(*want)) if ufunc.nout > 1 else tuple(want)
    assert_same(got, want)
    if ufunc not in (np.maximum, np.minimum, np.fmax, np.fmin, np.nextafter):  # which leave zeros to the platform
        for a, b in zip(got, want, strict=True):
            assert b.dtype.kind != "f" or (np.signbit(a) == np.signbit(b))[(a == 0) & (b == 0)].all()


@pytest.mark.parametrize("ufunc", [np.add, np.divide, np.less, np.maximum])
def test_promotion(ufunc):
    arrays = [np.array([1, 2, 100]).astype(dtype) for dtype in DTYPES]
    scalars = [True, 3, 2.5, 1j, np.int16(3), np.float32(2), np.array(4.0)]
    agrees(lambda xs, ys: [ufunc(x, y) for x in xs for y in (*xs, *ys, 0.5)], arrays, scalars)


def test_numpy_s_own_errors():
    x = np.arange(3, dtype=np.uint8)
    for error, function in [
        (OverflowError, lambda x: x + 300),
        (TypeError, lambda x: (x > 0) - (x > 1)),
        (TypeError, lambda x: (x * 0.5) << 1),
        (ValueError, lambda x: x + x[:2]),
        (ValueError, lambda x: x.astype(int) ** -1),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: x.reshape(2, -1)),
        (IndexError, lambda x: x[3]),
        (IndexError, lambda x: x[0, 0]),
        (IndexError, lambda x: x[x * 0.5]),
        (np.exceptions.AxisError, lambda x: x.sum(1)),
    ]:
        for call in (function, pl.jit(function)):
            with pytest.raises(error):
                call(x)


def test_a_trace_keeps_the_ufunc_and_the_order_of_its_operands():
    module = pl.trace(lambda x, y: np.square(2 / x) ** 3 - y, np.ones((2, 3), np.float32), np.ones(3, np.int8))
    nodes = [node for node in module.nodes if node.op not in ("parameter", "constant")]
    assert [node.op for node in nodes] == ["divide", "square", "power", "convert", "broadcast", "subtract"]
    assert (nodes[0].operands[0].constant == np.full((2, 3), 2)).all()
    assert nodes[0].operands[1].constant is None


def test_constant_sees_through_broadcast_and_convert():
    module = pl.trace(lambda x: x + np.arange(3, dtype=np.int8), np.ones((2, 3)))
    np.testing.assert_array_equal(module.nodes[-1].operands[1].constant, [[0.0, 1, 2]] * 2, strict=True)


def test_a_float_saturates_when_it_becomes_an_integer():
    x = np.array([1e30, -1e30, np.nan, -2.9, 2.0**63])
    for dtype in (np.int32, np.int64):
        limits = np.iinfo(dtype)
        assert pl.jit(lambda x, dtype: x.astype(dtype))(x, dtype).tolist() == [
            limits.max,
            limits.min,
            0,
            -2,
            limits.max,
        ]


@pytest.mark.parametrize(("dtype", "spread"), [(np.float32, 20), (np.float64, 20), (np.float64, 500)])
def test_fma_rounds_once(dtype, spread):
    rng = np.random.default_rng(spread)
    a, b = (rng.standard_normal((2, 600)) * 2.0 ** rng.integers(-spread, spread, (2, 600))).astype(dtype)
    c = -(a * b) * dtype(2) ** rng.choice([0, 0, 1, -24, 24, -53, 53], 600).astype(dtype)
    for got, *terms in zip(apply("fma", [a, b, c], {})[0], a, b, c, strict=True):
        x, y, z = (Fraction(float(each)) for each in terms)
        neighbours = [np.nextafter(got, dtype(side)) for side in (-np.inf, np.inf)]
        assert all(abs(Fraction(float(got)) - x * y - z) <= abs(Fraction(float(n)) - x * y - z) for n in neighbours)
