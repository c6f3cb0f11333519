"""Ops from `pl.op` follow what their functions read, and never stand in for one another."""

import numpy as np
import pytest

import passlab as pl
from passlab.core.op import OPS

X = np.float32([1, 2, 3])


@pytest.fixture(autouse=True)
def forget_new_ops():
    known = set(OPS)
    yield
    for name in OPS.keys() - known:
        del OPS[name]


def assert_all_give(op, jitted, wanted):
    for got in op(X), jitted(X), pl.evaluate(pl.trace(op, X), X):
        np.testing.assert_array_equal(got, wanted)


def test_an_op_sees_a_variable_that_is_rebound():
    factor = 2
    inner = pl.op(lambda x: x * factor, name="inner")
    outer = pl.op(lambda x: inner(x) + 1, name="outer")
    jitted = pl.jit(lambda x: outer(x))
    assert_all_give(outer, jitted, 2 * X + 1)
    factor = 5
    assert_all_give(outer, jitted, 5 * X + 1)


def test_an_op_sees_an_array_that_is_written_to():
    table = np.ones(3, np.float32)
    op = pl.op(lambda x: x + table, name="with_table")
    jitted = pl.jit(op)
    for number in (1, 7):
        table[:] = number
        assert_all_give(op, jitted, X + number)


def test_watching_an_op_adds_no_nodes():
    table = np.ones(3, np.float32)
    op = pl.op(lambda x: (x + table, -x), name="pair")
    assert [node.op for node in pl.trace(op, X).nodes] == ["parameter", "pair"]


def test_an_attribute_cannot_be_an_array():
    with pytest.raises(pl.Error, match="ndarray as its attribute table"):
        pl.op(lambda x, *, table: x + table, name="with_attribute")(X, table=X)


@pytest.mark.parametrize("name", ["square", "softmax", "add"])
def test_a_stock_op_keeps_its_meaning(name):
    with pytest.raises(pl.Error, match=f"has an op {name} already"):
        pl.op(lambda x: x * x * x, name=name)
    np.testing.assert_array_equal(pl.jit(np.square)(X), X * X)


def test_an_op_that_was_replaced_does_not_run_its_successor():
    double, triple = pl.op(lambda x: x * 2), pl.op(lambda x: x * 3)
    np.testing.assert_array_equal(triple(X), X * 3)
    with pytest.raises(pl.Error, match="a later op has taken the name"):
        double(X)


def test_an_op_is_not_replaced_under_a_trace_that_has_used_it():
    def scaling(factor):
        return pl.op(lambda x: x * factor, name="scaling")

    with pytest.raises(pl.Error, match="has used another op scaling"):
        pl.jit(lambda x: scaling(2)(x) + scaling(3)(x))(X)
