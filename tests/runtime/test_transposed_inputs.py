"""An input whose rows are not contiguous is copied in squares of vectors, which step back at the edges."""

import numpy as np
import pytest

import passlab as pl


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64", "complex128"])
@pytest.mark.parametrize("shape", [(2, 131, 67), (3, 3, 300), (1, 300, 259)])
def test_every_element_arrives(dtype, shape):
    batch, rows, columns = shape
    x = np.random.default_rng(0).integers(0, 250, (batch, columns, rows)).astype(dtype).transpose(0, 2, 1)
    copy = pl.jit(lambda x: x, threads=2)
    for view in (x, x[:, :, ::-1], x[:, ::-1]):
        np.testing.assert_array_equal(copy(view), view)
