"""Functions, branches, loops, and shapes that the graph computes."""

import numpy as np
import pytest
from onnx_models import assert_agree, evaluated, from_onnxruntime, model, normal, ops_of

import passlab as pl

X = normal(3, 4)
ONE = np.int64([1])


def test_shape_arithmetic_leaves_one_reshape():
    proto = model(
        """(float[n, 4] x) => (float[?, ?] y) {
            shape = Shape(x)
            columns = Gather(shape, one)
            half = Div(columns, two)
            wanted = Concat<axis = 0>(rest, half)
            y = Reshape(x, wanted)
        }""",
        one=ONE,
        two=2 * ONE,
        rest=-ONE,
    )
    assert [op for op in ops_of(pl.trace(proto, X)) if op not in ("parameter", "constant")] == ["reshape"]
    compiled = pl.jit(proto)
    assert [compiled(normal(n, 4)).shape for n in (3, 5)] == [(6, 2), (10, 2)]


def test_an_input_that_decides_a_shape_is_compiled_by_value():
    proto = model("""(float[3, 4] x, float[2] half) => (float[?, ?] y) {
        twice = Add(half, half)
        shape = Cast<to = 7>(twice)
        y = Reshape(x, shape)
    }""")
    compiled = pl.jit(proto)
    for half in ([1, 3], [6, 0.5], [1, 3]):
        np.testing.assert_array_equal(compiled(X, np.float32(half)), X.reshape([int(2 * n) for n in half]))


def test_data_that_decides_a_shape_warns_and_stays_right():
    compiled = pl.jit(model("(bool[100] x) => (int64[1, ?] y) { y = NonZero(x) }"))
    for step in (7, 9):
        with pytest.warns(UserWarning, match="the values of 'x' decide a shape"):
            np.testing.assert_array_equal(compiled(np.arange(100) % step == 0), [np.arange(0, 100, step)])


def test_random_numbers_that_decide_a_shape_agree_with_it():
    proto = model("""() => (bool[50] mask, int64[1, ?] at) {
        draws = RandomUniform<shape = [50], high = 2.0>()
        whole = Floor(draws)
        mask = Cast<to = 9>(whole)
        at = NonZero(mask)
    }""")
    with pytest.warns(UserWarning, match="random numbers decide a shape"):
        mask, at = pl.jit(proto)()
    np.testing.assert_array_equal(at[0], np.flatnonzero(mask))


def branches(other):
    return model(f"""(bool c, float[3, 4] x) => (float[?, ?] y) {{
        y = If<then_branch = a () => (float[?, ?] t) {{ t = Exp(x) }},
               else_branch = b () => (float[?, ?] e) {{ e = {other}(x) }}>(c)
    }}""")


@pytest.mark.parametrize(("other", "is_region"), [("Neg", True), ("Transpose", False)])
def test_a_branch_is_a_region_unless_it_decides_a_shape(other, is_region):
    proto = branches(other)
    assert ("cond" in ops_of(pl.trace(proto, np.True_, X))) == is_region
    compiled = pl.jit(proto)
    for condition in (np.True_, np.False_):
        assert_agree(compiled(condition, X), from_onnxruntime(proto, condition, X))


def looping(step, again="Identity(going)", stacked=False):
    extra, inner, name = (", float[?, ?, ?] all", ", float[?, ?] row", ", all") if stacked else ("", "", "")
    return model(
        f"""(int64 trips, bool start, float[3, 4] x) => (float[?, ?] y{extra}) {{
            y{name} = Loop<body = b (int64 i, bool going, float[?, ?] old) => (bool again, float[?, ?] new{inner}) {{
                new = {step}
                peak = ReduceMax<keepdims = 0>(new)
                again = {again}
                row = Neg(old)
            }}>(trips, start, x)
        }}""",
        limit=np.float32(9),
    )


@pytest.mark.parametrize(
    ("proto", "is_region"),
    [
        (looping("Add(old, x)"), True),
        (looping("Add(old, x)", again="Less(peak, limit)"), True),
        (looping("Add(old, x)", stacked=True), True),
        (looping("Add(old, old)", again="Less(peak, limit)", stacked=True), False),
        (looping("Concat<axis = 0>(old, x)"), False),
    ],
)
def test_a_loop_is_a_region_unless_its_shapes_change(proto, is_region):
    args = np.int64(6), np.True_, X
    assert ("while" in ops_of(pl.trace(proto, *args))) == is_region
    compiled = pl.jit(proto)
    assert_agree(compiled(*args), from_onnxruntime(proto, *args))
    for idle in ((np.int64(0), np.True_, X), (np.int64(6), np.False_, X)):
        last, *stacked = evaluated(proto, *idle)
        np.testing.assert_array_equal(last, X)
        assert all(each.shape == (0, 3, 4) for each in stacked)


def test_unrolling_has_a_limit():
    with pytest.raises(pl.Error, match="over 4096 trips"):
        pl.trace(looping("Transpose(old)"), np.int64(10**9), np.True_, X)


def test_scan_follows_its_axes_and_directions():
    proto = model("""(float[3] start, float[3, 4] x) => (float[3] last, float[3, 4] sums) {
        last, sums = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] old, float[3] item) => (float[3] new, float[3] out) {
                new = Add(old, item)
                out = Identity(new)
            }>(start, x)
    }""")
    sums = np.cumsum(X[:, ::-1], axis=1)[:, ::-1]
    assert_agree(pl.jit(proto)(np.zeros(3, np.float32), X), [sums[:, 0], sums])


def test_sequences_exist_while_tracing():
    proto = model(
        """(float[3, 4] x) => (float[?, ?] y) {
            rows = SplitToSequence<keepdims = 0>(x)
            first = SequenceAt(rows, zero)
            rest = SequenceErase(rows, zero)
            turned = SequenceInsert(rest, first)
            y = ConcatFromSequence<axis = 1, new_axis = 1>(turned)
        }""",
        zero=np.array(0),
    )
    assert_agree(evaluated(proto, X), [np.roll(X, -1, axis=0).T])


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>'


def test_functions_nest_and_pass_their_attributes():
    proto = model(
        "(float[3, 4] x) => (float[3, 4] y, float[3, 4] z) { y = local.Outer<leak = 0.5>(x) z = local.Outer(x) }",
        functions=f"""{FUNCTION} Outer<leak: float = 0.25>(a) => (b) {{ b = local.Inner<slope: float = @leak>(a) }}
                      {FUNCTION} Inner<slope>(a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}""",
    )
    assert_agree(evaluated(proto, X), [np.maximum(X, X / 2), np.maximum(X, X / 4)])


def test_a_recursive_function_is_refused():
    proto = model(
        "(float[3, 4] x) => (float[3, 4] y) { y = local.Again(x) }",
        functions=f"{FUNCTION} Again(a) => (b) {{ b = local.Again(a) }}",
    )
    with pytest.raises(pl.Error, match="nested more than 32 deep"):
        pl.trace(proto, X)


def test_a_long_chain_can_decide_a_shape():
    chain = " ".join(f"v{at + 1} = Neg(v{at})" for at in range(3000))
    proto = model(f"(float[3, 4] x, int64[1] v0) => (float[?] y) {{ {chain} y = Reshape(x, v3000) }}")
    assert pl.trace(proto, X, 12 * ONE).outputs[0].shape == (12,)
