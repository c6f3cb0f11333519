"""Loops and branches. On plain arrays they are Python's own, which is what the compiled ones are held to."""

import numpy as np
import pytest
from numpy_agreement import agrees, agrees_compiled

import passlab as pl

X = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
TABLE = np.arange(5.0)


def branches(x):
    def grown(pair):
        pair["a"][0] += 1
        return {"sum": pair["a"].sum(), "rows": pair["a"] * x, "flag": 1.0}

    return [
        pl.cond(flag, grown, lambda p: {"sum": np.float32(0), "rows": -p["a"], "flag": 2.0}, {"a": x})
        for flag in x[:2, 0] > 0.11
    ]


def newton(x):
    target = abs(x) + 1
    return pl.while_loop(
        lambda state: abs(state[0] ** 2 - target).max() > 1e-3,
        lambda state: ((state[0] + target / state[0]) / 2, state[1] + 1),
        (np.ones_like(x), 0),
    )


def filled_row_by_row(x):
    def body(i, out):
        out[i] = out[i - 1] * 0.5 + x[i] * i + TABLE[i]
        out[i, i % 3] += x[i - 1 : i + 1].sum()
        return out

    return pl.fori_loop(1, len(x), body, np.zeros_like(x))


def a_python_number_as_the_state(x):
    return pl.fori_loop(0, 5, lambda i, total: total + x[i, 0], 0) * x


def traced_bounds_and_nesting(x):
    def row(i, total):
        return total + pl.fori_loop(
            i, x[:, 0].argmax(), lambda j, s: pl.cond(j % 2 == 0, lambda: s + x[j], lambda: s), x[0]
        )

    return pl.fori_loop(0, 4, row, np.zeros(3, np.float32))


def views_read_inside_and_after(x):
    y = x.copy()
    column = y.T[0]
    y += 1
    return pl.fori_loop(0, 2, lambda i, s: s + column + TABLE, np.zeros(5)), column * TABLE


def recurrent(x):
    def cell(h, item):
        h = np.tanh(h * item["gain"] + item["x"])
        return h, (h, h.sum(), None)

    return pl.scan(cell, np.zeros(3, np.float32), {"x": x, "gain": x[:, 0]})


def scans_of_no_arrays_and_of_no_length(x):
    return pl.scan(lambda s, _: (s * 2, s), x[0], None, length=3), pl.scan(
        lambda s, row: (s + row, s * row), x[0], x[:0]
    )


def a_callback_in_a_loop(x):
    return pl.scan(lambda a, row: (pl.callback(np.linalg.inv, a + np.diag(abs(row))), None), np.eye(3), x)[0]


@pytest.mark.parametrize(
    "function",
    [
        branches,
        newton,
        filled_row_by_row,
        a_python_number_as_the_state,
        traced_bounds_and_nesting,
        views_read_inside_and_after,
        recurrent,
        scans_of_no_arrays_and_of_no_length,
        a_callback_in_a_loop,
    ],
)
def test_compiled_control_flow_is_python_s(function):
    agrees(function, X)
    agrees_compiled(function, X)


def test_on_plain_arrays():
    state = np.zeros(3)

    def body(i, out):
        out[i] = i * i
        return out

    assert pl.fori_loop(0, 3, body, state).tolist() == [0, 1, 4]
    assert not state.any()
    assert pl.while_loop(lambda n: n < 100, lambda n: n * 3, 1) == 243
    assert pl.cond(False, np.sin, np.cos, 0.0) == 1
    last, sums = pl.scan(lambda total, x: (total + x, total), 0, np.arange(4))
    assert (last, sums.tolist()) == (6, [0, 0, 1, 3])


def test_a_body_is_traced_once_and_a_branch_not_taken_does_not_run():
    assert len(list(pl.trace(lambda x: pl.fori_loop(0, 10**6, lambda i, y: y + 1, x), X).walk())) < 20
    guarded = pl.jit(lambda x, i: pl.cond(i < len(x), lambda: x[i], lambda: x[0] * 0))
    assert not guarded(X, np.int64(99)).any()
    assert np.array_equal(guarded(X, np.int64(2)), X[2])


def writes_outside(x):
    y = x.copy()
    return pl.fori_loop(0, 2, lambda i, s: y.fill(0) or s, x)


def uses_what_a_branch_made(x):
    made = []
    pl.cond(x[0, 0] > 0, lambda: made.append(x + 1), lambda: None)
    return made[0] * 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pl.fori_loop(0, 2, lambda i, s: s[1:], x), r"f32\[5,3\] and f32\[4,3\]"),
        (lambda x: pl.fori_loop(0, 2, lambda i, s: s.astype(float), x), "f32.*f64"),
        (lambda x: pl.fori_loop(0, 2, lambda i, s: (s, s), x), "structure"),
        (lambda x: pl.fori_loop(0, 2.5, lambda i, s: s, x), "integers"),
        (lambda x: pl.cond(x[0, 0] > 0, lambda: x, lambda: None), "structure"),
        (lambda x: pl.cond(x > 0, lambda: x, lambda: x), "one bool"),
        (lambda x: pl.scan(lambda s, row: s, x, x), "pair"),
        (lambda x: pl.scan(lambda s, row: (s, s), x, (x, x[1:])), "one length"),
        (writes_outside, "Pass it in as state"),
        (uses_what_a_branch_made, "used after it"),
    ],
)
def test_misuse(function, message):
    with pytest.raises(pl.Error, match=message):
        pl.jit(function)(X)


def test_a_long_python_loop_gets_a_warning_at_its_line():
    def unrolled(x, steps):
        for _ in range(steps):
            x = np.sin(x)
        return x

    with pytest.warns(UserWarning, match=r"pl\.fori_loop") as caught:
        pl.trace(unrolled, X, 1000)
        pl.trace(unrolled, X, 50)
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, unrolled.__code__.co_firstlineno + 2)]


def test_a_python_number_adapts_to_the_other_branch():
    jitted = pl.jit(lambda x: pl.cond(x[0] > 0, lambda: x.sum(), lambda: 0))
    for x, want in [(np.float32([1, 2]), np.float32(3)), (np.float32([-1, 2]), np.float32(0))]:
        np.testing.assert_array_equal(jitted(x), want, strict=True)
