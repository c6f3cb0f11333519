"""Faulty passes, each with a program that shows it. The line of the node to blame ends in `# here`."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import passlab as pl
from passlab.core import Rebuilder, ops
from passlab.core.combiners import COMBINERS
from passlab.core.ops.elementwise import truncate_divide
from passlab.core.rewrite import rewriting

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.standard_normal((2, 20, 50)).astype(np.float32)
SQUARE = RANDOM.standard_normal((12, 12)).astype(np.float32)
WHOLE = RANDOM.integers(-9, 9, 40).astype(np.int32)


@dataclass
class Fault:
    name: str
    faulty: Any
    program: Callable[..., Any]
    inputs: tuple[np.ndarray, ...]
    op: str | None  # of the node to blame
    place: dict[str, str]
    edges: bool  # it shows on edge inputs only
    is_graph: bool

    @property
    def pipeline(self):
        return pl.pipeline("cpu").insert(self.faulty, **self.place)

    @property
    def line(self):
        lines, first = inspect.getsourcelines(self.program)
        return next((first + at for at, text in enumerate(lines) if text.rstrip().endswith("# here")), None)

    def record(self):
        return pl.debug(
            self.program,
            *self.inputs,
            pipeline=self.pipeline,
            pass_seconds=0.5 if self.name == "never_returns" else None,
        )


FAULTS: dict[str, Fault] = {}


def shows(faulty, op, *inputs, edges=False, name=None, **place):
    def plant(program):
        own = name or faulty.__name__
        where = place or {"before": "fold-constants"}
        FAULTS[own] = Fault(own, faulty, program, inputs or (X,), op, where, edges, not place)

    return plant


def is_all(value, number):
    return value.constant is not None and value.size > 0 and bool(np.all(value.constant == number))


def changed(node, **attrs):
    """The same node with other attributes."""
    return rewriting().add(node.op, node.operands, {**node.attrs, **attrs}, node.regions, node.instruction.types)


# Gross faults


@pl.rule("subtract")
def swap_operands(node):
    a, b = node.operands
    return b - a


@shows(swap_operands, "subtract", X, Y)
def _(x, y):
    z = np.exp(x) - np.sin(y)  # here
    return np.tanh(z).sum(axis=0)


@pl.rule("floor_divide", kind="exact")
def truncating_division(node):
    return truncate_divide(*node.operands)


@shows(truncating_division, "floor_divide", WHOLE)
def _(n):
    return (n * 3) // 4 + 1  # here


@pl.rule("less", kind="exact")
def less_or_equal(node):
    a, b = node.operands
    return a <= b


@shows(less_or_equal, "less", WHOLE)
def _(n):
    small = n < 3  # here
    return np.where(small, n, -n)


@pl.rule("transpose", kind="exact")
def cancel_any_transposes(node):
    inner = node.operands[0].producer
    if inner.op == "transpose" and inner.operands[0].shape == node.result.shape:
        return inner.operands[0]
    return pl.decline("not two transposes")


@shows(cancel_any_transposes, "transpose", X.reshape(10, 10, 10))
def _(x):
    y = np.exp(x).transpose(1, 2, 0)
    return y.transpose(1, 2, 0) + x  # here


@pl.rule("reduce", kind="reassociating")
def forget_the_tail(node):
    if node.attrs["combiner"] != "add" or node.operands[0].ndim - 1 not in node.attrs["axes"]:
        return None
    x, init = node.operands
    return ops.reduce(x[..., : x.shape[-1] // 8 * 8], init, "add", node.attrs["axes"])


@shows(forget_the_tail, "reduce")
def _(x):
    squares = x * x
    return np.sqrt(squares.sum(axis=1))  # here


@pl.rule("matmul")
def commute_matmul(node):
    a, b = node.operands
    return b @ a if a.shape == b.shape else None


@shows(commute_matmul, "matmul", SQUARE)
def _(a):
    return np.tanh(a @ np.exp(a))  # here


@pl.rule("power")
def root_of_square(node):
    x, exponent = node.operands
    return x * x if is_all(exponent, 2.5) else None


@shows(root_of_square, "power")
def _(x):
    return np.power(np.abs(x), 2.5).mean()  # here


@pl.rule("sin")
def small_angle(node):
    return node.operands[0]


@shows(small_angle, "sin")
def _(x):
    def turn(i, state):
        return np.sin(state) * 0.5  # here

    return pl.fori_loop(0, 3, turn, x)


# Tiny faults


@pl.rule("expm1")
def naive_expm1(node):
    (x,) = node.operands
    if x.dtype != np.float32:
        return pl.decline("not float32")
    return np.exp(x) - 1


@shows(naive_expm1, "expm1")
def _(x):
    y = np.expm1(x)  # here
    return y.sum()


@pl.rule("log1p")
def naive_log1p(node):
    return np.log(1 + node.operands[0])


@shows(naive_log1p, "log1p")
def _(x):
    return np.log1p(x * x).max()  # here


@pl.rule("tanh")
def slightly_off(node):
    return np.tanh(node.operands[0]) * 1.0001


@shows(slightly_off, "tanh", X, Y)
def _(x, y):
    return (np.tanh(x) + 1000 * y).sum()  # here


@pl.rule("divide", kind="exact")
def reciprocal_is_not_exact(node):
    a, b = node.operands
    return a * (1 / b)


@shows(reciprocal_is_not_exact, "divide", X, Y)
def _(x, y):
    return np.abs(x / y)  # here


@pl.rule("exp", ulps=1)
def exp_by_halves(node):
    half = np.exp(node.operands[0] * 0.25)
    return (half * half) * (half * half)


@shows(exp_by_halves, "exp")
def _(x):
    return np.exp(x) + 1  # here


@pl.rule("matmul", kind="reassociating")
def half_precision_matmul(node):
    a, b = node.operands
    return a.astype(np.float16).astype(a.dtype) @ b if a.dtype == np.float32 else None


@shows(half_precision_matmul, "matmul", X, Y)
def _(x, y):
    return np.maximum(x @ y.T, 0)  # here


@pl.rule("convert", kind="exact")
def drop_round_trip(node):
    inner = node.operands[0].producer
    return inner.operands[0] if inner.op == "convert" and inner.operands[0].dtype == node.result.dtype else None


@shows(drop_round_trip, "convert")
def _(x):
    narrow = x.astype(np.float16)
    return narrow.astype(np.float32) * 2  # here


@pl.rule("moments", kind="reassociating")
def one_pass_variance(node):
    (x,), axes = node.operands, node.attrs["axes"]
    mean = x.mean(axis=axes)
    return mean, (x * x).mean(axis=axes) - mean * mean


@shows(one_pass_variance, "moments", X + 1000)
def _(x):
    return x.var(axis=1)  # here


# Faults on one element, or on one firing


@pl.rule("sqrt")
def one_bad_element(node):
    (x,) = node.operands
    factors = np.ones(x.size, x.dtype)
    factors[-1:] = 1.01
    return np.sqrt(x) * factors.reshape(x.shape)


@shows(one_bad_element, "sqrt")
def _(x):
    return np.sqrt(np.abs(x)).sum()  # here


@pl.rule("multiply")
def one_of_fifty(node):
    x, factor = node.operands
    return x * (factor + 1) if is_all(factor, 37) else factor * x


@shows(one_of_fifty, "multiply")
def _(x):
    for k in range(2, 37):
        x = np.sin(x * k)
    x = np.sin(x * 37)  # here
    for k in range(38, 52):
        x = np.sin(x * k)
    return x


@shows(pl.rule_pass("two_at_once", [naive_log1p, swap_operands]), "subtract", name="two_at_once")
def _(x):
    y = np.cos(x) - x  # here
    return np.log1p(y * y)


# Faults on edge inputs only


@pl.rule("multiply")
def times_zero(node):
    return np.zeros_like(node.operands[0]) if is_all(node.operands[1], 0) else None


@shows(times_zero, "multiply", edges=True)
def _(x):
    return np.cos(x) + x * 0  # here


@pl.rule("add", kind="exact")
def plus_zero(node):
    return node.operands[0] if is_all(node.operands[1], 0) else None


@shows(plus_zero, "add", edges=True)
def _(x):
    return 1 / (x + 0)  # here


@pl.rule("subtract")
def self_difference(node):
    a, b = node.operands
    return np.zeros_like(a) if a.id == b.id else None


@shows(self_difference, "subtract", edges=True)
def _(x):
    return np.cos(x - x)  # here


@pl.rule("maximum")
def maximum_by_where(node):
    a, b = node.operands
    return np.where(a > b, a, b)


@shows(maximum_by_where, "maximum", edges=True)
def _(x):
    return np.maximum(x, 0.5) * 2  # here


@pl.rule("hypot")
def naive_hypot(node):
    a, b = node.operands
    return np.sqrt(a * a + b * b)


@shows(naive_hypot, "hypot", X, Y, edges=True)
def _(x, y):
    return np.hypot(x, y)  # here


@pl.rule("log")
def log_of_exp(node):
    inner = node.operands[0].producer
    return inner.operands[0] if inner.op == "exp" else None


@shows(log_of_exp, "log", edges=True)
def _(x):
    y = np.exp(x)
    return np.log(y)  # here


@pl.rule("softmax")
def unshifted_softmax(node):
    powers = np.exp(node.operands[0])
    return powers / powers.sum(axis=node.attrs["axes"], keepdims=True)


@shows(unshifted_softmax, "softmax", edges=True)
def _(x):
    return pl.nn.softmax(x)  # here


# Passes that fail


@pl.rule("cos")
def crashes(node):
    return node.operands[1]


@shows(crashes, "cos")
def _(x):
    y = np.sin(x)
    return np.cos(y) + 1  # here


@pl.rule("absolute")
def changes_the_dtype(node):
    return node.operands[0].astype(np.float64)


@shows(changes_the_dtype, "absolute")
def _(x):
    return np.abs(x + 1)  # here


@pl.rule("add", kind="exact")
def commute_for_ever(node):
    a, b = node.operands
    return b + a


@shows(pl.rule_pass("commute_for_ever", [commute_for_ever], repeat=True), "add", X, Y)
def _(x, y):
    return np.exp(x + y)  # here


@pl.rule("arctan")
def never_returns(node):
    while True:
        pass


@shows(never_returns, "arctan", X[0, :1])
def _(x):
    return np.arctan(x)  # here


# Whole-module passes


def merge_ignoring_attributes(module):
    seen = {}
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("reduce"):
            key = node.operands[0].id, node.instruction.types
            if key in seen:
                rebuilder.replace(node, seen[key])
            else:
                seen[key] = node.results
    return rebuilder.finish()


@shows(merge_ignoring_attributes, "reduce", SQUARE)
def _(a):
    rows = a.sum(axis=1)
    columns = a.sum(axis=0)  # here
    return rows * columns


def edit_the_text(module):
    return pl.parse(str(module).replace("= floor(", "= trunc("), like=module)


@shows(edit_the_text, "floor")
def _(x):
    y = np.floor(x * 3)  # here
    return np.exp(y).sum(axis=1)


def lose_a_node(module):
    return module.replace(body=module.body.with_body(each for each in module.body.body if each.op != "negative"))


@shows(lose_a_node, "exp")
def _(x):
    y = -x
    return np.exp(y)  # here


# Faults among kernels


@pl.rule("exp", ulps=2)
def short_series(node):
    (x,) = node.operands
    return np.where(abs(x) < 0.1, 1 + x * (1 + x * (0.5 + x / 6)), np.exp(x))


@shows(short_series, "exp", before="approximate-math")
def _(x):
    y = np.exp(x)  # here
    return y.sum(axis=1)


@pl.rule("load", kind="exact")
def load_the_next(node):
    return changed(node, at=node.attrs["at"] + 1)


@shows(load_the_next, "load", after="merge-kernels")
def _(x):
    return np.sqrt(np.abs(x))


@pl.rule("stage", kind="reassociating")
def stop_one_short(node):
    if not node.attrs["combiners"] or not node.attrs["axes"]:
        return None
    *outer, (name, size) = node.attrs["axes"]
    return changed(node, axes=(*outer, (name, max(size - 1, 0))))


@shows(stop_one_short, "stage", after="merge-kernels")
def _(x):
    return np.abs(x).sum(axis=1)  # here


@pl.rule("stage")
def other_extreme(node):
    return changed(node, combiners=(COMBINERS["minimum"],)) if node.attrs["combiners"] == ("maximum",) else None


@shows(other_extreme, "stage", after="approximate-math")
def _(x):
    return np.exp(x).max(axis=0)  # here


@pl.rule("inside", kind="exact")
def always_inside(node):
    return True


@shows(always_inside, "inside", after="merge-kernels")
def _(x):
    return np.pad(x, 1, constant_values=5)


# Faults among buffers


def swap_launch_operands(module):
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("launch"):
            first, second, *rest = (*node.operands, None)
            if node.attrs["modes"][:2] == ("in", "in") and first.type == second.type:
                rebuilder.update(node, args=(second.id, first.id, *(each.id for each in rest[:-1])))
    return rebuilder.finish()


@shows(swap_launch_operands, "launch", X, Y, after="assign-buffers")
def _(x, y):
    return x / y  # here


def skip_copies(module):
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("copy"):
            rebuilder.erase(node)
    return rebuilder.finish()


@shows(skip_copies, "copy", after="assign-buffers")
def _(x):
    return x, x + 1


def share_all_memory(module):
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("alloc"):
            if node.attrs.get("offset"):
                rebuilder.update(node, attrs={"offset": 0})
    return rebuilder.finish()


@shows(share_all_memory, "alloc", SQUARE, after="pack-arena")
def _(a):
    b, c = a @ a, np.cumsum(a, axis=0)
    return b @ c


def skip_the_last_turn(module):
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("for"):
            rebuilder.update(node, attrs={**node.attrs, "stop": node.attrs["stop"] - 1})
    return rebuilder.finish()


@shows(skip_the_last_turn, "for", after="lower-loops")
def _(x):
    return x * 2
