"""How `pl.jit` and `pl.compile` take arguments and give results. Each call is made twice or more,
because the first goes through Python and later ones through the native entry."""

import inspect
import pickle
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import passlab as pl

X = np.arange(12, dtype=np.float32).reshape(3, 4)
Pair = namedtuple("Pair", "first second")
GAIN = 2


@dataclass(frozen=True)
class Layer:
    weight: np.ndarray
    scale: float


@pl.jit
def affine(x, scale=2.0, *, shift=1):
    """Scale and shift."""
    return x * scale + shift


def python_calls(call):
    """The names of the Python functions that `call()` runs."""
    names = []
    sys.setprofile(lambda frame, event, _: names.append(frame.f_code.co_name) if event == "call" else None)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names[1:]


def agrees(function, *calls):
    jitted = pl.jit(function)
    for args in (*calls, *calls):
        got, want = jitted(*args), function(*args)
        np.testing.assert_equal(got, want)
        assert type(got) is type(want)
    return jitted


def test_keywords_and_defaults():
    for _ in range(2):
        assert np.array_equal(affine(X), X * 2 + 1)
        assert np.array_equal(affine(X, 3.0, shift=5), X * 3 + 5)
        assert np.array_equal(affine(shift=5, x=X), X * 2 + 5)
        assert np.array_equal(affine(scale=5, x=X), X * 5 + 1)


def test_a_jitted_function_looks_like_the_function():
    assert (affine.__name__, affine.__doc__) == ("affine", "Scale and shift.")
    assert list(inspect.signature(affine).parameters) == ["x", "scale", "shift"]
    assert pickle.loads(pickle.dumps(affine)) is affine


def test_a_repeated_call_runs_no_python():
    jitted = pl.jit(lambda tree, rate, steps: (tree["a"][0] * rate * GAIN, tree["b"].weight + steps))
    tree = {"a": [X[:, ::2]], "b": Layer(X, 0.5)}
    assert python_calls(lambda: jitted(tree, 0.5, steps=1000))
    assert python_calls(lambda: jitted(tree, 0.25, steps=int("1000"))) == []


def test_shapes_and_dtypes_choose_the_program():
    agrees(lambda x: x + x, *[(x,) for x in (X, X.T, X.ravel(), X.view(np.int32), X[:0], X[0, 0], X[None])])


def test_more_signatures_than_the_native_entry_holds():
    agrees(lambda x: x + 1, *[(np.arange(size),) for size in range(11)])


def test_static_values_that_python_calls_equal_are_told_apart():
    jitted = pl.jit(lambda x, y: x + y)
    flags = np.array([True, False])
    for y in (1, True, 1.0, 1 + 0j, np.int8(1), np.float32(1)) * 2:
        np.testing.assert_array_equal(jitted(flags, y), flags + y, strict=True)


def test_a_float_is_an_input_unless_python_needs_its_value():
    assert "1 program>" in repr(agrees(lambda x, rate: x * rate, (X, 0.5), (X, 4.0)))
    agrees(lambda x, rate: x + 1 if rate > 1 else x - 1, (X, 0.5), (X, 4.0), (X, float("nan")))


def test_structure_chooses_the_program():
    def first_minus_rest(tree):
        first, *rest = tree.values() if isinstance(tree, dict) else tree
        return first - sum(rest)

    y = X[::-1]
    trees = [{"a": X, "b": y}, {"b": y, "a": X}, [X, y], [X, y, y], (y, X), Pair(X, y)]
    agrees(first_minus_rest, *[(tree,) for tree in trees])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x + 1,),
        lambda x: [x, {"sum": x.sum(), "none": None}],
        lambda x: Pair(x, x.max()),
        lambda x: x.sum(),
        lambda x: (x.sum(), -x),
        lambda x: (),
    ],
)
def test_results_keep_their_structure(function):
    agrees(function, (X,))


def test_awkward_inputs():
    unaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    arrays = [X, X[::-1, ::-1], np.asfortranarray(X), np.broadcast_to(X[0], X.shape), unaligned, X.astype(">f4")]
    agrees(lambda x: x * 3, *[(x,) for x in (*arrays, pickle.loads(pickle.dumps(X)))])


@pytest.mark.parametrize("size", [0, 5, 20_000, 1_000_000])
def test_results_are_fresh_aligned_and_ordinary(size):
    jitted, x = pl.jit(lambda x: (x, x + 1)), np.arange(size, dtype=np.float32)
    jitted(x)
    results = [result for _ in range(3) for result in jitted(x)]
    for at, result in enumerate(results):
        assert np.array_equal(result, x + at % 2)
        assert result.ctypes.data % 64 == 0
        assert result.flags.owndata and result.flags.writeable and result.flags.c_contiguous
        assert not any(np.shares_memory(result, other) for other in (x, *results[:at]))
    results[0].resize(size * 2 + 1, refcheck=False)
    assert np.array_equal(results[0][:size], x)


def test_calls_leak_no_references():
    jitted, x = pl.jit(lambda x, y: (x + y, x.sum())), X.copy()
    strided = x[::-1]
    jitted(x, strided)
    before = [sys.getrefcount(each) for each in (x, strided, x.dtype)]
    for _ in range(100):
        jitted(x, strided)
    assert [sys.getrefcount(each) for each in (x, strided, x.dtype)] == before


def test_rebinding_a_global_or_a_cell_traces_again(monkeypatch):
    offset = np.ones(4, np.float32)
    jitted = pl.jit(lambda x: x * GAIN + offset)

    def check():
        for _ in range(2):
            assert np.array_equal(jitted(X), X * GAIN + offset)

    check()
    offset[:] = 7
    check()
    monkeypatch.setitem(globals(), "GAIN", 3)
    check()
    offset = np.arange(4.0)
    check()
    offset.resize((3, 1), refcheck=False)
    check()


def test_methods_and_decorator_options():
    class Model:
        def __init__(self, bias):
            self.bias = bias

        @pl.jit(threads=1)
        def apply(self, x):
            return x + self.bias

    one, other = Model(X), Model(-X)
    for bias in (X, X, X * 3):
        one.bias = bias
        assert np.array_equal(one.apply(X), X + bias)
        assert not other.apply(X).any()


def test_a_jitted_function_is_inlined():
    affine(X)
    agrees(lambda x: affine(x) + affine(X), (X,))
    compiled = pl.compile(pl.trace(lambda x: x * 5, X))
    assert np.array_equal(pl.jit(lambda x: compiled(x + 1) - 1)(X), X * 5 + 4)


def test_an_inlined_function_does_not_go_stale_though_it_was_compiled_for_those_arguments():
    table = X.copy()
    inner = pl.jit(lambda rate: table * rate)
    outer = pl.jit(lambda x: x + inner(2.0))
    inner(2.0)
    for _ in range(2):
        assert np.array_equal(outer(X), X + table * 2)
        table += 1


def test_a_module_takes_arrays_by_position_or_name(tmp_path):
    module = pl.trace(lambda x, y: x - y, X, X)
    path = tmp_path / "PROGRAM.PLIR"
    path.write_text(str(module), encoding="utf-8-sig", newline="\r\n")
    for compiled in (pl.compile(module), pl.jit(path), pl.jit(str(path)), pl.compile(pl.load(path))):
        for _ in range(2):
            assert np.array_equal(compiled(X * 3, X), X * 2)
            assert np.array_equal(compiled(y=X * 3, x=X), X * -2)
            assert np.array_equal(compiled(X.tolist(), y=X * 3), X * -2)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "needs the input 'y'"),
        ((X, X, X), {}, "takes 2 inputs but got 3"),
        ((X,), {"z": X}, "no input 'z'"),
        ((X, X.T), {}, r"'y'.*\(3, 4\).*\(4, 3\)"),
        ((X, X.astype(np.float64)), {}, "'y'.*float32.*float64"),
    ],
)
def test_a_module_refuses_other_arguments(args, kwargs, message):
    compiled = pl.compile(pl.trace(lambda x, y: x - y, X, X))
    compiled(X, X)
    with pytest.raises(pl.Error, match=message):
        compiled(*args, **kwargs)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": 2}, "Did you mean 'threads'"),
        ({"threads": 0}, "threads"),
        ({"threads": 1.5}, "threads"),
        ({"target": "tpu"}, "'cpu'"),
        ({"fast_math": "no"}, "True or False"),
        ({"keep": "name"}, "list of names"),
        ({"shapes": [3, 4]}, "shapes"),
        ({"simulate": True}, "cuda"),
        ({"pipeline": 3}, "pipeline"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(pl.Error, match=message):
        pl.jit(np.negative, **options)(X)


@pytest.mark.parametrize(
    ("source", "message"), [(3, "cannot compile"), ("a.txt", r"\.onnx"), ("absent.plir", "absent")]
)
def test_bad_sources(source, message):
    with pytest.raises(pl.Error, match=message):
        pl.jit(source)


def test_a_failing_pass_points_to_the_debugger():
    @pl.rule("negative")
    def broken(node):
        raise ZeroDivisionError

    with pytest.raises(pl.Error, match=r"(?s)broken.*pl\.debug"):
        pl.jit(lambda x: -x, pipeline=pl.pipeline("cpu").insert(broken, before="fold-constants"))(X)
