import numpy as np
import pytest

import passlab as pl


def log_sum_exp(x):
    return np.log(np.exp(x - x.max(1, keepdims=True)).sum(1))


@pytest.mark.parametrize("function", [log_sum_exp, lambda x: log_sum_exp(x).sum()], ids=["rows", "rows in chunks"])
def test_the_busy_loop_asks_for_the_next_row(function):
    x = np.random.default_rng(0).standard_normal((2048, 1000), np.float32)
    compiled = pl.jit(function)
    assert any(node.op == "prefetch" for node in compiled.executable(x).module.walk())
    np.testing.assert_allclose(compiled(x), function(x.astype(float)), rtol=1e-5)
