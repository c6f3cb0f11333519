"""An input whose rows are not contiguous is transposed in squares of vectors: as a whole, or in blocks in a kernel."""

import io

import numpy as np
import pytest

import passlab as pl
from passlab.compiler.options import Options
from passlab.compiler.runner import compile_for_transposes
from passlab.core.verify import verify


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 131, 67), (3, 3, 300), (1, 300, 259)])
def test_every_element_arrives(dtype, shape):
    batch, rows, columns = shape
    x = np.random.default_rng(0).integers(0, 250, (batch, columns, rows)).astype(dtype).transpose(0, 2, 1)
    copy = pl.jit(lambda x: x, threads=2)
    for view in (x, x[:, :, ::-1], x[:, ::-1]):
        np.testing.assert_array_equal(copy(view), view)


def softmax(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return e / e.sum(1, keepdims=True)


def transposes_taken(function, *arrays):
    executable, taken = compile_for_transposes(pl.trace(function, *arrays), Options(), {}, range(len(arrays)))
    verify(executable.module)
    return taken


@pytest.mark.parametrize(
    ("function", "shape", "dtype", "in_blocks"),
    [
        (lambda x: (x * x).sum(1), (523, 307), "float32", True),
        (lambda x: (x * x).sum(1), (129, 2500), "float64", True),
        (lambda x: x.sum(1), (130, 4096), "float32", True),
        (lambda x: np.sqrt((x * np.linspace(0, 1, 700)).sum(1)), (193, 700), "float32", True),
        (lambda x: np.exp(x).max(1), (257, 513), "float32", True),
        (lambda x: x.mean(1), (400, 400), "float16", True),
        (lambda x: x.sum(1), (50_001, 3), "float32", True),
        (lambda x: x.sum(1), (12_001, 13), "float32", True),
        (lambda x: x.argmax(1), (512, 512), "uint8", True),
        (lambda x: x.any(1), (401, 403), "bool", True),
        (softmax, (1031, 1000), "float32", True),
        (np.tanh, (401, 333), "float32", True),
        (lambda x: x * np.arange(333, dtype=np.float32), (401, 333), "float32", True),
        (lambda x: np.cumsum(x, 1), (401, 333), "float32", True),
        (np.sort, (2201, 61), "float32", True),
        (lambda x: x.sum(0), (401, 333), "float32", False),
        (lambda x: np.cumsum(x, 0), (401, 333), "float32", False),
        (lambda x: x[1:] - x[:-1], (401, 333), "float32", False),
        (lambda x: x[::-1].sum(1), (401, 333), "float32", False),
        (lambda x: x + x.T, (400, 400), "float32", False),
        (lambda x: x.sum(1), (20, 10_000), "float32", False),
    ],
)
def test_a_column_major_matrix_gives_the_bits_of_a_row_major_one(function, shape, dtype, in_blocks):
    x = (np.random.default_rng(0).uniform(0, 9, shape) - 1).clip(0).astype(dtype)
    jitted = pl.jit(function, threads=2)
    expected = jitted(x).tobytes()
    assert transposes_taken(function, x) == ({0} if in_blocks else set())
    for layout in "FFCF":  # through Python, and then through the native entry
        assert jitted(np.asarray(x, order=layout)).tobytes() == expected


def test_each_input_has_its_own_layout_and_one_trace_serves_all():
    def products(scale, x, *, y):
        print("traced", file=log)
        return (x * y).sum(1) * scale

    log, (x, y) = io.StringIO(), np.random.default_rng(0).standard_normal((2, 400, 400), np.float32)
    jitted = pl.jit(products)
    expected = jitted(0.5, x, y=y)
    assert transposes_taken(lambda x, y: (x * y).sum(1), x, y) == {0, 1}
    for first, second in ["FC", "CF", "FF", "CC"] * 2:
        assert np.array_equal(jitted(0.5, np.asarray(x, order=first), y=np.asarray(y, order=second)), expected)
    assert log.getvalue() == "traced\n"
    assert "4 programs" in repr(jitted)
    assert np.array_equal(jitted.executable(0.5, x.T, y=y).run(np.float64(0.5), x, y)[0], expected)
