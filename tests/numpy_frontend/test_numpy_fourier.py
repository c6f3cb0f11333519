"""np.fft against NumPy's own, in float64."""

import numpy as np
import pytest
from numpy_agreement import agrees

import passlab as pl

RNG = np.random.default_rng(0)
REAL = RNG.standard_normal((3, 4, 7))
COMPLEX = REAL + 1j * RNG.standard_normal(REAL.shape)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    "options",
    [{}, {"n": 1}, {"n": 2}, {"n": 5, "norm": "ortho"}, {"n": 18, "axis": 0}, {"axis": 1, "norm": "forward"}],
    ids=str,
)
def test_one_axis(name, options):
    agrees(lambda x: getattr(np.fft, name)(x, **options), REAL if name == "rfft" else COMPLEX)


@pytest.mark.parametrize("name", [kind + axes for kind in ("fft", "ifft", "rfft", "irfft") for axes in "2n"])
@pytest.mark.parametrize("options", [{}, {"axes": (2, 0)}, {"s": (6, -1), "axes": (0, 1), "norm": "ortho"}], ids=str)
def test_several_axes(name, options):
    agrees(lambda x: getattr(np.fft, name)(x, **options), REAL if name.startswith("r") else COMPLEX)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.float16, np.float32, np.complex64])
def test_dtypes_are_numpy_s(dtype):
    x = (REAL * 3).astype(dtype)
    for function in (np.fft.fft, np.fft.irfft):
        assert pl.trace(function, x).outputs[0].dtype == function(x).dtype


def test_an_empty_batch():
    agrees(lambda x: np.fft.irfft(np.fft.rfft(x)), np.zeros((0, 200)))


@pytest.mark.parametrize(("length", "dtype"), [(400, "c8"), (2 * 521, "c16"), (1 << 14, "c8"), (10_007, "c8")])
def test_long_transforms_are_right_to_a_few_roundings(length, dtype):
    z = RNG.standard_normal((2, 2 * length)).view(complex).astype(dtype)
    got, want = pl.jit(np.fft.fft)(z), np.fft.fft(z.astype(complex))
    assert np.linalg.norm(got - want) < 5 * np.finfo(dtype).eps * np.linalg.norm(want)


def test_the_work_of_a_prime_length_is_not_quadratic():
    length = 100_003
    products = [node for node in pl.trace(np.fft.fft, np.zeros(length)).nodes if node.op == "matmul"]
    work = sum(node.operands[0].size * node.operands[1].shape[-1] for node in products)
    assert 0 < work < 200 * length * np.log2(length)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda z: np.fft.rfft(z), TypeError),
        (lambda z: np.fft.fft(z, 0), ValueError),
        (lambda z: np.fft.fft(z, 1 << 40), pl.LimitError),
        (lambda z: np.fft.fft(z, norm="unit"), pl.UnsupportedError),
    ],
)
def test_what_is_refused(function, error):
    with pytest.raises(error):
        pl.trace(function, COMPLEX)
