import pytest
from planted_faults import FAULTS

import passlab as pl
from passlab.core.op import OPS
from passlab.core.types import DTYPES
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.programs import random_program


def test_the_programs_cover_every_graph_op_and_dtype():
    modules = [random_program(f"cover/{number}", Hints()).module for number in range(2000)]
    for module in modules[:200]:
        pl.verify(module)
    ops = {op for module in modules for op in module.body.ops}
    graph_ops = {
        name for name, op in OPS.items() if (op.elementwise or op.expansion or op.arithmetic) and not op.within
    }
    own = {name for name in graph_ops if (OPS[name].expansion or pl.jit).__module__.startswith("passlab.")}
    assert own - ops == {"patch"}  # which only `approximate-math` makes
    assert {"while", "cond", "gather", "scatter", "pad", "windows", "rank", "seed", "callback", "write_weight"} <= ops
    assert {each.dtype for module in modules for each in module.inputs} == set(DTYPES.values())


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
