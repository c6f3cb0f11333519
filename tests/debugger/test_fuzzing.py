import numpy as np
import pytest
from planted_faults import FAULTS, X

import passlab as pl
from passlab.core.op import OPS
from passlab.core.types import DTYPES
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.programs import random_program


def test_the_programs_can_be_aimed_at_any_graph_op():
    computing = {
        name for name, op in OPS.items() if (op.elementwise or op.expansion or op.arithmetic) and not op.within
    }
    stock = {name for name in computing if str((OPS[name].expansion or pl.jit).__module__).startswith("passlab.")}
    others = {"while", "cond", "gather", "scatter", "pad", "windows", "rank", "seed", "callback", "write_weight"}
    missing = (stock | others) - {"patch"}  # which only `approximate-math` makes
    dtypes = set()
    for number in range(600):
        if missing:
            module = random_program(f"cover/{number}", Hints(ops=sorted(missing))).module
            pl.verify(module)
            missing -= module.body.ops
            dtypes |= {type.dtype for node in module.walk() for type in node.instruction.types}
    assert not missing and dtypes == set(DTYPES.values())


def test_a_seed_fixes_the_program():
    first, second = (random_program("7/7", Hints()) for _ in range(2))
    assert str(first.module) == str(second.module)
    assert [each.tobytes() for each in first.inputs] == [each.tobytes() for each in second.inputs]


def test_the_stock_pipeline_has_no_fault_on_some_random_programs():
    assert pl.fuzz(pl.pipeline("cpu"), programs=15, seconds=600) is None


@pytest.mark.parametrize(
    "name", ["naive_expm1", "one_of_fifty", "log_of_exp", "merge_ignoring_attributes", "load_the_next"]
)
def test_a_planted_fault_is_found_given_no_program(name):
    found = pl.fuzz(FAULTS[name].pipeline, programs=500, seconds=600)
    assert found.blame().rule == name and len(found.module.nodes) < 10


def test_dividing_by_a_constant_under_fast_math_ends():
    """The fuzzer found that `simplify` took the reciprocal of its own reciprocal for ever."""
    assert pl.debug(lambda x: x / 3, X, fast_math=True).check().ok
    assert pl.debug(lambda x: x / x, X[:0], fast_math=True).check().ok


def test_bytes_stored_with_gaps_compile():
    """The fuzzer found that LLVM never finished this kernel on AVX-512. `check` would call that wrong."""

    def program(x, w, zero):
        return pl.nn.integer_matmul(x.astype(np.int8), w, zero, zero)

    x = np.arange(108, dtype=np.int16).reshape(6, 9, 2)
    assert pl.debug(program, x, np.ones((2, 8), np.int8), np.int8(3)).check().ok


def test_the_evaluator_keeps_the_digits_of_a_small_complex_log1p():
    """The fuzzer found that it was less accurate than the pass which it judged."""
    z = np.array([4.7e-7 - 4.6e-8j])
    np.testing.assert_allclose(pl.evaluate(pl.trace(np.log1p, z), z), z - z**2 / 2 + z**3 / 3, rtol=1e-15)
