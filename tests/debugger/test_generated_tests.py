import linecache
import sys

import ml_dtypes
import numpy as np
import pytest
from planted_faults import FAULTS, X

import passlab as pl

CELL = """
import numpy as np
import passlab as pl

OFFSET = 1.0

@pl.op
def my_exp(x):
    return np.exp(x)

def less_one(x):
    return x - OFFSET

def make(scale):
    @pl.rule("expm1", ulps=4)
    def from_a_cell(node):
        return less_one(my_exp(node.operands[0] * scale))
    return from_a_cell

faulty = make(1)
"""


def passes(text):
    namespace = {}
    exec(text, namespace)
    (test,) = (value for name, value in namespace.items() if name.startswith("test_"))
    try:
        test()
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize(
    "name", ["plus_zero", "two_at_once", "crashes", "edit_the_text", "short_series", "skip_copies"]
)
def test_the_test_fails_while_the_fault_is_there(name):
    assert not passes(FAULTS[name].record().to_test())


def test_a_rule_from_a_module_is_imported_so_mending_it_there_is_enough(tmp_path, monkeypatch):
    source = "import numpy as np, passlab as pl\n@pl.rule('expm1')\ndef mine(node):\n    return {}\n"
    (tmp_path / "my_rules.py").write_text(source.format("np.exp(node.operands[0]) - 1"))
    monkeypatch.syspath_prepend(tmp_path)
    from my_rules import mine

    text = pl.debug(np.expm1, X, pipeline=pl.pipeline("cpu").insert(mine, before="simplify")).to_test()
    assert "from my_rules import mine" in text and not passes(text)
    (tmp_path / "my_rules.py").write_text(source.format("None"))
    del sys.modules["my_rules"]
    assert passes(text)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.complex64])
def test_a_rule_from_a_cell_is_embedded_with_all_that_it_uses(monkeypatch, dtype):
    monkeypatch.setitem(linecache.cache, "<cell>", (len(CELL), None, CELL.splitlines(True), "<cell>"))
    cell = {"__name__": "__main__"}
    exec(compile(CELL, "<cell>", "exec"), cell)
    pipeline = pl.pipeline("cpu").insert(cell["faulty"], before="fold-constants")
    text = pl.debug(np.expm1, X.astype(dtype), pipeline=pipeline).to_test()
    assert "Copied from a notebook cell" in text and not passes(text)
    assert passes(text.replace("less_one(my_exp(node.operands[0] * scale))", "None"))


def test_the_tests_blame_names_the_users_line():
    fault, namespace = FAULTS["naive_expm1"], {}
    exec(fault.record().to_test(), namespace)
    parameter, node = pl.parse(namespace["PROGRAM"]).nodes
    assert parameter.location.file == fault.program.__code__.co_filename
    assert node.location[:2] == (fault.program.__code__.co_filename, fault.line)


def test_there_is_no_test_without_a_fault():
    with pytest.raises(pl.Error, match="nothing to reduce"):
        pl.debug(np.negative, X[0, :1]).to_test()
