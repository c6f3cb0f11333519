"""What a trace makes of the Python round the NumPy: names from outside, floats, containers, and errors."""

import contextlib
import functools
import math
import random
import sys
import threading
import types
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from numpy import zeros
from numpy_agreement import agrees, agrees_compiled, assert_same

import passlab as pl
from passlab.frontends.numpy import bytecode

X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4)
WEIGHTS = np.ones(4, np.float32)
SETTINGS = {"gain": 2, "layers": [np.ones(4), np.full(4, 2.0)]}
Pair = namedtuple("Pair", "first second")


def programs(jitted):
    return int(repr(jitted).split(": ")[1].split()[0])


def stays_right(function, *changes, retraces=None):
    """After each change, the compiled function gives what the function does."""
    traces = []
    jitted = pl.jit(lambda x: traces.append(1) or function(x))
    for change in (lambda: None, *changes):
        change()
        for _ in range(2):
            assert_same(jitted(X), function(X))
    assert retraces is None or len(traces) == 1 + retraces


def helper(x):
    out = zeros(4, np.float32)
    out += x.sum(0) * np.exp(WEIGHTS).T
    return out / WEIGHTS.sum()


def test_work_on_a_global_array_alone_is_redone_at_each_call(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", WEIGHTS.copy())
    stays_right(helper, lambda: WEIGHTS.fill(3), retraces=0)
    stays_right(helper, lambda: globals().update(WEIGHTS=np.float32([2])), retraces=1)
    stays_right(lambda x: helper(x), lambda: monkeypatch.setitem(globals(), "helper", np.sin), retraces=1)


def test_arrays_in_containers_are_live(monkeypatch):
    monkeypatch.setitem(globals(), "SETTINGS", {"gain": 2, "layers": [np.ones(4), np.full(4, 2.0)]})

    def network(x, bias=SETTINGS["layers"][0]):
        for at, w in enumerate(SETTINGS["layers"]):
            x = x * (w + at)
        first, *_ = SETTINGS["layers"]
        totals = (
            sum(SETTINGS["layers"]) + np.stack(SETTINGS["layers"]).max(0) + functools.reduce(np.add, SETTINGS["layers"])
        )
        return x * SETTINGS.get("gain") - first * 2 + bias / 3 + totals + sum(map(np.cos, SETTINGS["layers"]))

    stays_right(network, lambda: SETTINGS["layers"][0].fill(5), retraces=0)
    stays_right(network, lambda: SETTINGS.update(gain=3), lambda: SETTINGS["layers"].append(X[0]), retraces=2)


def test_a_large_container_is_guarded_too():
    table = [float(each) for each in range(1000)]
    stays_right(lambda x: x * table[700] + len(table), lambda: table.__setitem__(700, 5.0), table.pop, retraces=2)


class Base:
    power = 2

    def forward(self, x):
        return (x @ (self.weight * 2).T) ** self.power


class Model(Base):
    def __init__(self):
        self.weight, self.config = np.ones((2, 4)), types.SimpleNamespace(rate=0.5)

    @property
    def size(self):
        return np.abs(self.weight).sum()

    def __call__(self, x):
        return super().forward(x) / self.size * self.config.rate + getattr(self, "extra", 0)


def test_attributes_properties_and_methods(monkeypatch):
    model = Model()
    stays_right(model, lambda: model.weight.fill(3), retraces=0)
    changes = [
        lambda: setattr(model, "weight", np.eye(4)),
        lambda: setattr(model.config, "rate", 4.0),
        lambda: monkeypatch.setattr(Base, "power", 3),
        lambda: setattr(model, "extra", 1),
    ]
    stays_right(model, *changes, retraces=4)
    stays_right(functools.partial(Base.forward, model), lambda: model.weight.fill(1), retraces=0)


def test_operators_of_the_user_s_own_class():
    scale = np.ones(4)

    @dataclass
    class Vector:
        parts: np.ndarray

        def __add__(self, other):
            return Vector(np.array([self.parts[0] + other.parts[1], scale * 2]))

        def __getitem__(self, at):
            return self.parts[at] / scale.sum()

    def added(x):
        vector = Vector(x)
        vector += vector
        return vector[1] + (vector + vector)[0]

    stays_right(added, lambda: scale.fill(3), retraces=0)


def test_new_code_in_an_old_function():
    def inner(x):
        return x + 1

    stays_right(inner, lambda: setattr(inner, "__code__", (lambda x: x * 5).__code__), retraces=1)


def test_an_attribute_of_the_user_s_module():
    config = types.ModuleType("config")
    config.scale, config.table = 2, np.ones(4)
    changes = lambda: setattr(config, "scale", 3), lambda: config.table.fill(2)
    stays_right(lambda x: x * config.scale + config.table * 2, *changes, retraces=1)


def test_an_import_inside_the_function(monkeypatch):
    settings = types.ModuleType("user_settings")
    settings.scale, settings.shift = 2, np.ones(4, np.float32)
    monkeypatch.setitem(sys.modules, "user_settings", settings)

    @pl.jit
    def scaled(x):
        from user_settings import scale, shift

        return x * scale + np.negative(shift) + -shift

    assert_same(scaled(X), X * 2 - 2)
    settings.shift[:] = 0
    assert_same(scaled(X), X * 2)
    settings.scale = 3
    assert_same(scaled(X), X * 3)


def test_a_live_array_whose_numbers_python_needs_is_guarded():
    mask, matrix = np.array([True, False, True]), np.eye(4)
    stays_right(lambda x: x[mask] if mask[0] else -x[mask], lambda: mask.fill(True), lambda: mask.put(0, False))
    stays_right(lambda x: x @ np.linalg.inv(matrix * 2), lambda: np.fill_diagonal(matrix, 4), retraces=1)


def test_an_element_of_a_live_array_repeats_a_list_and_is_a_key():
    sizes = np.array([2, 3])
    stays_right(lambda x: np.stack([x] * sizes[0] + sizes[1] * [-x]), lambda: sizes.fill(1), retraces=1)
    stays_right(lambda x: x * {1: 5.0, 2: 7.0}[sizes[0]], lambda: sizes.fill(2), retraces=1)
    stays_right(lambda x: x * {"n2": 5.0}.get(f"n{sizes[0]}", 7.0), lambda: sizes.fill(3), retraces=1)


def test_constant_freezes_a_copy():
    source = np.ones(4, np.float32)
    frozen = pl.constant(source)
    jitted = pl.jit(lambda x: x * (frozen + 1) + pl.constant(source * 3))
    jitted(X)
    source[:] = 9
    assert np.array_equal(jitted(X), X * 2 + 3)
    ops = [node.op for node in pl.trace(lambda x: x * (frozen + 1), X).nodes]
    assert "external" not in ops and "add" in ops
    with pytest.raises(pl.UnsupportedError, match="argument"):
        pl.trace(pl.constant, X)


def test_counters_and_caches_do_not_make_it_trace_again():
    count, cache = 0, {}

    def windowed(x):
        nonlocal count
        count += 1
        if x.shape not in cache:
            cache[x.shape] = np.hanning(x.shape[-1])
        return x * cache[x.shape]

    jitted = pl.jit(windowed)
    for _ in range(3):
        assert_same(jitted(X), X * np.hanning(4))
    assert count == 1
    assert type(cache[X.shape]) is np.ndarray


def test_state_that_outlives_the_call_is_refused_and_kept():
    model = Model()
    weight = model.weight

    def rebind(x):
        model.weight = model.weight + x[0]

    def write(x):
        model.weight[0] += x[0]

    def in_dict(params):
        params["w"] = params["w"] * 2

    for function, argument, message in [
        (rebind, X, "Model.weight"),
        (write, X, "outlives"),
        (in_dict, {"w": X}, "dict"),
    ]:
        with pytest.raises(pl.UnsupportedError, match=message):
            pl.jit(function)(argument)
    assert model.weight is weight and (weight == 1).all()


def test_a_leaked_array_says_so():
    leaked = []
    pl.trace(lambda x: leaked.append(x + 1), X)
    for use in (lambda: leaked[0] + 1, lambda: np.asarray(leaked[0]), lambda: pl.trace(lambda x: x + leaked[0], X)):
        with pytest.raises(pl.Error, match="outside the call"):
            use()


def test_other_threads_see_plain_numpy():
    seen = []

    def traced(x):
        thread = threading.Thread(target=lambda: seen.extend([np.zeros(3), np.array([1.0]), WEIGHTS * 2, np.zeros]))
        thread.start()
        thread.join()
        return x + np.zeros(4)

    agrees(traced, X)
    assert [type(each) for each in seen[:3]] == [np.ndarray] * 3 and seen[3] is zeros


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: x * r + (1 - r) ** 2 / 3,
        lambda x, r: x * np.sqrt(r) + np.float32(r),
        lambda x, r: np.where(r > 1, x, -x) * ((r > 1) * 2.0) * float(r) * abs(-r),
        lambda x, r: np.clip(x, -r, max(r, 1.0)) + np.full(4, r, np.float32),
        lambda x, r: x.astype(np.int8) * r if isinstance(r, float) and np.isscalar(r) else None,
    ],
)
def test_a_python_float_is_a_weak_input(function):
    jitted = pl.jit(function)
    for rate in (0.5, 2.0, 3.25):
        assert_same(jitted(X, rate), function(X, rate))
    assert programs(jitted) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, r: x if r * 2 > 3 else -x,
        lambda x, r: x[: int(r)] * math.gamma(r) + round(r) + math.floor(r),
        lambda x, r: x * {0.5: 1, 2.0: 7}[r] * len(f"{r:.1f}{r}") + r.is_integer(),
        lambda x, r: pl.nn.layer_norm(x, epsilon=r),
    ],
)
def test_a_float_that_python_needs_is_pinned(function):
    jitted = pl.jit(function)
    for rate in (0.5, 2.0, 0.5):
        assert_same(jitted(X, rate), function(X, rate))


def test_python_s_own_functions_on_traced_scalars():
    def summary(x):
        total, peak = float(x.sum()), x.max().item()
        scaled = x / max(math.sqrt(total), 1e-8) + min(x[0]) + int(x[0, 1] / 3)
        return (
            scaled,
            total * peak,
            bool(x.any()),
            x[0].tolist(),
            type(x) is np.ndarray,
            isinstance(x.sum(), np.floating),
        )

    agrees_compiled(summary, X)


@dataclass
class Particle:
    position: np.ndarray
    mass: float = 2.0


class Accumulator:
    def __init__(self, size):
        self.total = np.zeros(size)
        self.last = None

    def add(self, row):
        self.total += row
        self.last = row if self.last is None else self.last + row


def test_containers_and_objects_of_the_function_s_own():
    def step(particle, extras, *, steps=2):
        sums = Accumulator(4)
        for row in particle.position * particle.mass:
            sums.add(row)
        extras["moved"] = Particle(sums.total * steps, 1.0)
        return extras, Pair(sums.last, None), "label", np.arange(3)

    agrees_compiled(step, Particle(X), {"a": [X, (np.float32(1), 2)]})


def test_the_hooks_leave_python_s_meaning_alone():
    @contextlib.contextmanager
    def doubled(log):
        try:
            yield 2
        finally:
            log.append("left")

    def logged(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    def many_kinds(x, *rest, flag=True, **more):
        log = []

        class Local(Base):
            def rows(self):
                yield from (row for row in x)

        @logged
        def inner(a, /, b=WEIGHTS):
            return a + b

        with doubled(log) as two, np.errstate(all="ignore"):
            try:
                {}["missing"]
            except (KeyError, ValueError) as error:
                log.append(type(error).__name__)
            finally:
                y = inner(*[x], b=two)
        (a, b), *others = [(row * k, k) for k, row in enumerate(Local().rows()) if k != 1]
        count = 0
        while (count := count + 1) < 5:
            if count == 2:
                continue
            y = y + sorted({count, 3}, key=lambda n: -n)[0]
        match log:
            case [first, *_] if flag and all(isinstance(each, str) for each in log):
                log.append(f"{first!r:>12}")
        assert others and Base().__eq__(1) is NotImplemented, "no rows"
        return y, a, b, {key: value for key, value in others for key in [str(value)]}, log, random.Random(1).random()

    agrees(many_kinds, X)


def test_a_function_with_many_constants_and_long_jumps():
    body = "".join(f"        x = x + {k}.5 * np.ones(1)\n" for k in range(300))
    namespace = {"np": np}
    exec(f"def long(x):\n    for _ in range(2):\n{body}    return x", namespace)
    agrees(namespace["long"], X)


def test_a_later_python_is_refused(monkeypatch):
    monkeypatch.setattr(bytecode, "NEWEST_PYTHON", (3, sys.version_info.minor - 1))
    with pytest.raises(pl.UnsupportedError, match="CPython"):
        pl.trace(lambda x: x, X)


def test_locations_and_names():
    def outer(x):
        shifted = np.diff(x)
        return helper(x)[1:] + shifted

    module = pl.trace(outer, X)
    places = {node.op: node.location for node in module.nodes}
    assert places["subtract"] == pl.core.Location(__file__, outer.__code__.co_firstlineno + 1)
    assert places["exp"].line == helper.__code__.co_firstlineno + 2
    assert_same(pl.jit(outer, outputs=["shifted"])(X), np.diff(X))


def test_an_error_in_the_function_keeps_its_line():
    def failing(x):
        y = np.exp(x)
        raise KeyError(y.shape)

    with pytest.raises(KeyError) as caught:
        pl.trace(failing, X)
    assert caught.traceback[-1].lineno == failing.__code__.co_firstlineno + 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, r"np\.where, pl\.cond"),
        (lambda x: [x for _ in range(x.argmax())], r"pl\.fori_loop"),
        (lambda x: np.linalg.solve(x[:, :3], x), r"np\.linalg\.solve.*pl\.callback"),
        (lambda x: np.linalg.svd(x), r"np\.linalg\.svd"),
        (lambda x: (x * 1j).argmax(), "argmax of complex"),
        (lambda x: np.unique(x), r"np\.unique"),
        (lambda x: x.tobytes(), "tobytes"),
        (lambda x: np.pad(x, 1, "linear_ramp"), "linear_ramp"),
        (lambda x: np.cov(x, aweights=[1] * 4), r"np\.cov.*aweights"),
        (lambda x: np.zeros(x.argmax()), r"size of np\.zeros"),
        (lambda x: np.arange(x.argmax()), r"np\.arange\(i, i \+ n\)"),
        (lambda x: x + np.random.randn(4), r"np\.random\.randn.*argument"),
        (lambda x: x + np.random.default_rng(0).normal(size=4), r"np\.random\.normal"),
        (lambda x: x * random.random(), "random draw"),
    ],
)
def test_what_cannot_be_traced_names_the_line_and_the_way_out(function, message):
    with pytest.raises(pl.UnsupportedError, match=message) as caught:
        pl.jit(function)(X)
    assert f"{__file__}:{function.__code__.co_firstlineno}:" in str(caught.value)


@pytest.mark.parametrize("argument", [np.ma.masked_less(X, 0), np.array(["a"]), np.array([None]), np.zeros(2, "M8[s]")])
def test_arrays_that_are_not_plain_numbers_are_refused(argument):
    with pytest.raises(pl.UnsupportedError, match="argument x"):
        pl.jit(lambda x: x)(argument)


def test_a_result_that_hides_arrays_is_refused():
    for function in (lambda x: types.SimpleNamespace(y=x), lambda x: (row for row in x)):
        with pytest.raises(pl.UnsupportedError, match="returns a"):
            pl.jit(function)(X)


def test_a_callback_is_one_opaque_node():
    def solved(x, rate):
        values, vectors = pl.callback(np.linalg.eigh, x @ x.T + np.eye(3), UPLO="U")
        return pl.callback(np.linalg.solve, np.diag(values), x) * 2, abs(vectors), pl.callback(math.gamma, rate)

    agrees_compiled(solved, X, 3.0)
    assert [node.op for node in pl.trace(solved, X, 3.0).nodes].count("callback") == 3


def test_a_callback_with_stated_results_runs_once_a_call():
    log = []
    jitted = pl.jit(lambda x: pl.callback(log.append, x.sum(), like=None) or pl.callback(np.sort, -x, like=x))
    for scale in (1, 2):
        assert np.array_equal(jitted(X * scale), np.sort(-X * scale))
    assert log == [6, 12]


def test_an_input_is_located_at_the_definition_and_not_at_the_call():
    def double(x):
        return x + x

    (x,) = pl.trace(double, np.ones(3)).inputs
    assert x.producer.location[:2] == (__file__, double.__code__.co_firstlineno)
