"""Whole programs through the buffer passes: loops that update in place, and random programs at every halfway point."""

import numpy as np
import pytest

import passlab as pl
from passlab.compiler import Options, runner
from passlab.core.buffers import steps
from passlab.core.events import Listener

X = np.arange(1, 9 * 16 + 1, dtype=np.int32).reshape(9, 16) % 11


def bytes_copied_in_loops(function, *args):
    """Of the compiled function, which must give what NumPy does."""
    jitted = pl.jit(function)
    for _ in range(2):
        np.testing.assert_equal(jitted(*args), function(*args))
    module = jitted.executable(*args).module
    inside = (step for loop in module.body.body if loop.op == "while" for step in steps(loop.regions[1]))
    return max((module.value(step.args[0]).type.nbytes for step in inside if step.op == "copy"), default=0)


def set_row(y, i, row):
    y = y.copy()
    y[i] = row
    return y


def smooth(u):
    return np.roll(u, 1, 0) + np.roll(u, -1, 1) - u


LOOPS = {
    "elementwise": lambda x: pl.fori_loop(0, 5, lambda i, y: y * 3 + 1, x),
    "recurrence": lambda x: pl.fori_loop(1, 9, lambda i, y: set_row(y, i, y[i - 1] * 2 + y[i]), x),
    "conditional": lambda x: pl.fori_loop(
        0, 9, lambda i, y: pl.cond(i % 2 == 0, lambda y: set_row(y, i, 7), lambda y: y, y), x
    ),
    "scan": lambda x: pl.scan(lambda total, row: (total + row, total * row), x[0], x),
    "odd stencil": lambda x: pl.fori_loop(0, 5, lambda i, u: smooth(u), x),
    "even stencil": lambda x: pl.fori_loop(0, 4, lambda i, u: smooth(u), x),
    "no turn": lambda x: pl.fori_loop(0, x[0, 0] - 1, lambda i, u: smooth(u), x),
    "leapfrog": lambda x: pl.fori_loop(0, 5, lambda i, s: (s[1], smooth(s[1]) - smooth(s[0])), (x, x + 1))[1],
    "nested": lambda x: pl.fori_loop(0, 3, lambda i, u: smooth(pl.fori_loop(0, 3, lambda j, v: smooth(v), u)), x),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_does_not_copy_its_arrays(name):
    assert bytes_copied_in_loops(LOOPS[name], X) <= X[0].nbytes


STEPS = (
    lambda a, b: a + b,
    lambda a, b: a[::-1] - b,
    lambda a, b: smooth(a),
    lambda a, b: set_row(a, b[0, 0] % 9, b[1]),
    lambda a, b: a - a.max(axis=0) + b.min(axis=1, keepdims=True),
    lambda a, b: a.reshape(16, 9).T * 3 + b,
    lambda a, b: np.cumsum(a, axis=1, dtype=np.int32),
)


def random_block(rng, depth=0):
    """A function from two arrays to two. It is integer arithmetic, so every way of running it gives the same bits."""

    def random_step():
        kind = rng.integers(-3 if depth < 2 else 0, len(STEPS))
        if kind >= 0:
            return lambda a, b: (STEPS[kind](a, b),)
        inner, turns = random_block(rng, depth + 1), int(rng.integers(4))
        if kind == -1:
            return lambda a, b: pl.cond(a[0, 0] > b[1, 1], inner, lambda a, b: (b, a), a, b)
        return lambda a, b: pl.fori_loop(0, turns, lambda i, state: inner(*state), (a, b))

    plan = [(random_step(), rng.integers(99, size=2).tolist()) for _ in range(rng.integers(1, 5))]
    second_output = int(rng.integers(99))

    def block(*inputs):
        values = list(inputs)
        for step, operands in plan:
            values += step(*(values[at % len(values)] for at in operands))
        return values[-1], values[second_output % len(values)]

    return block


def random_function(seed):
    return random_block(np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_agree_with_numpy(seed):
    function = random_function(seed)
    np.testing.assert_equal(pl.jit(function)(X, X[::-1] * 2), function(X, X[::-1] * 2))


@pytest.mark.parametrize("seed", range(100, 106))
def test_a_module_is_whole_after_any_rewrite(seed):
    function, args = random_function(seed), (X, X[::-1] * 2)
    want, module = function(*args), pl.trace(function, *args)
    for each in pl.pipeline("cpu"):
        listener = Listener()
        before, module = module, each.run(module, listener)
        if "passes.buffer" in each.function.__module__ and listener.tried:
            halfway = each.run(before, Listener(limit=seed % listener.tried))
            for snapshot in (halfway, module):
                pl.verify(snapshot)
                np.testing.assert_equal(pl.evaluate(snapshot, *args), want)
            np.testing.assert_equal(runner.finish(halfway, Options()).run(*args), want)
