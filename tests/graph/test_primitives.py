"""The type rules and meanings of the primitives that are not elementwise."""

import numpy as np
import pytest
from graph_checks import module_of

import passlab as pl
from passlab.core import ops
from passlab.core.composite import run_eagerly
from passlab.core.numerics import same_bits, ulp_error
from passlab.core.types import DTYPES

X = np.arange(12, dtype=np.float32).reshape(3, 4)
ROWS = np.array([2, -1, 0, 2])


@pytest.mark.parametrize("dtype", [np.float32, DTYPES["bf16"], np.int8, np.complex64])
@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda x: ops.slice(x, (2, 3), (-2, -1), (2, 2)), X[::-2, :1:-1]),
        (lambda x: ops.slice_axis(x, 1, -9, -9, -1), X[:, :0]),
        (lambda x: ops.pad(x, 9, (0, 1), (-2, -1), (0, 1)), [[9, 0, 9, 1, 9, 2, 9]]),
        (lambda x: ops.windows(x, (2, 2), (2, 1), (1, 2)), [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]),
        (lambda x: ops.windows(x, (4, 1)), np.zeros((0, 4, 4, 1))),
        (lambda x: ops.gather(x, ROWS), X[ROWS]),
        (lambda x: ops.gather(x, ROWS[:, None], ROWS), X[ROWS[:, None], ROWS]),
        (lambda x: ops.gather(x, np.array([-5, 9]), mode="clip"), X[[0, 2]]),
        (lambda x: ops.gather(x, np.uint64([2**64 - 1]), mode="clip"), X[[2]]),
        (lambda x: ops.scatter(x[0], x[1], ROWS), [6, 1, 7, 5]),
        (lambda x: ops.scatter(x[0], x[1], ROWS, combiner="add", mode="drop"), [6, 1, 13, 3]),
        (lambda x: ops.dynamic_slice(x, (-4, 9), (2, 2)), X[:2, 2:]),
        (lambda x: ops.dynamic_update(x[0], x[2, :2], [3]), [0, 1, 8, 9]),
        (lambda x: ops.reduce(x, 10, "add", [0]), X.sum(0) + 10),
        (lambda x: ops.reduce(x[:0], None, "multiply", [0]), [1] * 4),
        (lambda x: ops.cumulative(x, "add", 1), X.cumsum(1)),
        (lambda x: ops.matmul(x[:2], x[:2].T), X[:2] @ X[:2].T),
    ],
)
def test_meanings(build, want, dtype):
    assert same_bits(run_eagerly(build, X.astype(dtype)), np.asarray(want).astype(dtype))


def test_an_index_out_of_range_raises():
    for index in (3, -4):
        with pytest.raises(IndexError, match="axis 0 with size 3"):
            run_eagerly(ops.gather, X, index)


def test_ranking_is_stable_and_puts_nan_highest():
    x = np.float32([2, np.nan, -0.0, 2, 0, np.nan])
    assert run_eagerly(ops.rank, x).tolist() == [2, 4, 0, 3, 1, 5]
    assert run_eagerly(lambda x: ops.rank(x, 5, descending=True), x).tolist() == [1, 5, 0, 3, 2]


def test_integer_products_wrap():
    for dtype, size in ((np.int8, 100), (np.int64, 2**40), (np.uint32, 2**20)):
        a = np.full((2, 3), size + 1, dtype)
        assert same_bits(run_eagerly(ops.matmul, a, a.T), a @ a.T)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [((100_003,), (0,)), ((4099, 7), (0,)), ((6, 5, 28, 28), (0, 2, 3)), ((700, 5, 3), (0, 2)), ((2, 20_000), (1,))],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blocked_moments_are_accurate_at_a_large_mean(shape, axes, dtype):
    x = np.random.default_rng(0).normal(1e5, 1, shape).astype(dtype)
    mean, variance = pl.jit(lambda x: ops.moments(x, axes))(x)
    assert ulp_error(mean, x.mean(axes, np.longdouble)).max() <= (1 if dtype == np.float32 else 4)  # merged in float64
    assert ulp_error(variance, x.var(axes, np.longdouble)).max() <= 8


def test_blocked_moments_keep_an_infinite_mean():
    x = np.ones((20_000, 2), np.float32)
    x[5, 0] = np.inf
    mean, variance = pl.jit(lambda x: ops.moments(x, [0]))(x)
    assert same_bits(mean, np.float32([np.inf, 1]))
    assert same_bits(variance, np.float32([np.nan, 0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("reshape(%x, shape=(5,))", "12 elements do not fill"),
        ("reshape(%x, shape=(-1,))", "at least 0"),
        ('reshape(%x, shape="wide")', "tuple of ints"),
        ("transpose(%x, permutation=(0, 0))", "each axis once"),
        ("broadcast(%x, shape=(4,))", "does not broadcast"),
        ("slice(%x, starts=(0, 1), steps=(1, 1), shape=(3, 4))", "1 to 4 are not all within axis 1"),
        ("slice(%x, starts=(0, 0), steps=(-1, 1), shape=(2, 4))", "0 to -1 are not all within axis 0"),
        ("slice(%x, starts=(0, 0), steps=(0, 1), shape=(2, 4))", "a step is 0"),
        ("concatenate(%x, %s, axis=0)", "differ only along axis 0"),
        ("concatenate(%x, %x, axis=2)", "no axis 2"),
        ("pad(%x, %i, low=(0, 0), high=(0, 0), interior=(0, 0))", "the fill must be f32"),
        ("pad(%x, %s, low=(0,), high=(0, 0), interior=(0, 0))", "low must have 2 entries"),
        ("windows(%x, sizes=(1, 1), strides=(0, 1), dilations=(1, 1))", "strides must be at least 1"),
        ("iota(shape=(3,), axis=0, dtype=bool)", "cannot count"),
        ("gather(%x, %s)", "must be integers"),
        ("gather(%x, %i, %i, %i)", "from 1 to 2 index arrays"),
        ('gather(%x, %i, mode="drop")', "mode must be"),
        ("scatter(%x, %s, %i)", r"updates must be f32\[4\]"),
        ("dynamic_slice(%x, %i, %i, shape=(4, 1))", "does not fit"),
        ("dynamic_update(%x, %x, %i)", "a start for each"),
        ("reduce(%x, %s, axes=(1, 0), combiner=add)", "must increase"),
        ("reduce(%x, %x, axes=(0,), combiner=add)", "initial value must be"),
        ("reduce(%x, %s, axes=(0,), combiner=bitwise_or)", "does not apply to float32"),
        ("reduce(%x, %s, axes=(0,), combiner=argmax)", "takes 2 arrays"),
        ("cumulative(%x, axis=0, combiner=argmax)", "has 2 results"),
        ("rank(%x, count=5)", "cannot take 5 of 4"),
        ("matmul(%x, %x)", "rows of 4 elements do not match columns of 3"),
        ("conv(%x, %x, strides=(), pads=(), dilations=())", "at least 3"),
        ("moments(%i, axes=())", "real floats"),
        ('read_weight(name="w") : f32[]', "no weight 'w'"),
        ("seed(fixed=-1)", "uint64"),
    ],
)
def test_type_rules_say_what_is_wrong(call, message):
    start = "%x = parameter : f32[3,4]; %s = parameter : f32[]; %i = parameter : i64[];"
    with pytest.raises(pl.VerifyError, match=message):
        module_of(f"{start} %y = {call}; return %y")
