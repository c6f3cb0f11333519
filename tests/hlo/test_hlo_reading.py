"""HLO's text form: what it may look like, and the errors for what it may not."""

import numpy as np
import pytest
from damaged_hlo import SAMPLES, damaged, read_or_refuse

import passlab as pl
from passlab.frontends.hlo import from_text

POOLED = next(text for text in SAMPLES if text.startswith("HloModule pooled"))
INPUTS = np.arange(8, dtype=np.float32).reshape(2, 4), np.int32([-5, 2, 9]), np.float32(0)


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.hlo", POOLED.encode()), ("B.HLO", b"\xef\xbb\xbf" + POOLED.replace("\n", "\r\n\r\n").encode())],
    ids=["clean", "from windows"],
)
def test_a_file_compiles(tmp_path, name, data):
    (path := tmp_path / name).write_bytes(data)
    sums, taken, turns = pl.jit(path)(*INPUTS)
    assert (sums.tolist(), taken.tolist(), turns) == ([0.75, 46.5], [4, 6, 7], 3)


def test_nodes_know_their_instructions_and_the_debugger_runs(tmp_path):
    (path := tmp_path / "pooled.hlo").write_text(POOLED)
    module = pl.load(path)
    assert [module.names[each.id] for each in module.inputs] == ["x", "rest_0", "rest_1"]
    line = POOLED[: POOLED.index("%sums =")].count("\n") + 1
    assert module.outputs[0].producer.location == (str(path), line, "sums")
    assert str(pl.parse(str(module))) == str(module)
    assert pl.debug(path, *INPUTS).check().ok


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        (
            "f32[2,2] constant({ {1, -2.5e1}, /*i0=1*/ {inf, -nan(0x400001)} })",
            np.float32([[1, -25], [np.inf, np.nan]]),
        ),
        ("pred[3] constant({true, false, 1})", np.array([True, False, True])),
        ("c64[2] constant({(1, 2), (0, -1)})", np.complex64([1 + 2j, -1j])),
        ("u64[] constant(18446744073709551615)", np.uint64(2**64 - 1)),
        ("s8[2,0,3] constant({ {}, {} })", np.zeros((2, 0, 3), np.int8)),
        ("(f16[], (s32[1])) constant((0.1, ({7})))", np.float16(0.1)),
    ],
)
def test_literals(literal, expected):
    value = from_text(f"main {{ c = {literal} }}").outputs[0].constant
    np.testing.assert_array_equal(value, expected, strict=True)


@pytest.mark.parametrize(
    ("body", "kind", "column", "message"),
    [
        ("y = f32[2] add(x, z)", pl.ParseError, 19, "no instruction z"),
        ("y = f32[2] negate(x", pl.ParseError, 1, "expected ',' or '\\)'"),
        ("y = f32[3] negate(x)", pl.ParseError, 1, r"states f32\[3\] for what is f32\[2\]"),
        ("y = f32[2]{1} negate(x)", pl.ParseError, 5, "is not a shape"),
        ("x = f32[2] negate(x)", pl.ParseError, 1, "instruction x already"),
        ("y = f32[2] parameter(2)", pl.ParseError, 1, "numbered 0 to 1"),
        ("y = f32[2] call(x), to_apply=main", pl.ParseError, 30, "no computation main"),
        ("y = f32[2] reverse(x)", pl.ParseError, 1, "needs dimensions="),
        ("y = f32[2] reverse(x), dimensions={5}", pl.ParseError, 1, "y = reverse"),
        ("y = f32[2,2] constant({{1, 2, 3}, {4}})", pl.ParseError, 1, "do not make a"),
        ("y = s8[] constant(300)", pl.ParseError, 1, "300"),
        ("y = f32[99999999999] constant({1})", pl.ParseError, 1, "too few numbers"),
        ('y = f32[2] copy(x), metadata={op_name="open}', pl.ParseError, 39, "never closed"),
        ("y = f32[20] constant({...})", pl.UnsupportedError, 1, "xla_dump_large_constants"),
        ('y = f32[2] custom-call(x), custom_call_target="my_op"', pl.UnsupportedError, 1, "'my_op' is not known"),
        ("y = f32[2] infeed(x)", pl.UnsupportedError, 1, "y = infeed"),
        ("y = f32[<=2] copy(x)", pl.UnsupportedError, 1, "dynamic size"),
        ("y = f8e5m2[2] convert(x)", pl.UnsupportedError, 1, "f8e5m2 is not supported in an output"),
        ("y = f32[2] all-gather(x), replica_groups={{0,1}}", pl.UnsupportedError, 1, "several devices"),
        (f"y = {'(' * 100}", pl.LimitError, 70, "nesting"),
        (f"y = f32[2] {'abs(' * 100}", pl.LimitError, 271, "nesting"),
        (f"y = f32[{'1,' * 40}1] copy(x)", pl.LimitError, 5, "32 axes"),
        ("y = f32[2,999999999,999999999] broadcast(x), dimensions={0}", pl.LimitError, 1, "2\\*\\*48"),
    ],
)
def test_errors_name_the_cause_and_the_place(body, kind, column, message):
    with pytest.raises(kind, match=message) as caught:
        from_text(f"main {{\n  x = f32[2] parameter(0)\n{body}\n}}")
    assert (caught.value.line, caught.value.column) == (4 if "expected" in message else 3, column)


@pytest.mark.parametrize(("calls", "levels", "message"), [(1, 100, "nesting"), (2, 40, "calls inlined")])
def test_calls_that_nest_or_multiply_too_far_are_refused_unexpanded(calls, levels, message):
    lines = ["f0 { x = f32[] parameter(0) }"]
    for level in range(1, levels):
        body = " ".join(f"y{at} = f32[] call(x), to_apply=f{level - 1}" for at in range(calls))
        lines.append(f"f{level} {{ x = f32[] parameter(0) {body} }}")
    with pytest.raises(pl.LimitError, match=message):
        from_text("\n".join(lines))


@pytest.mark.parametrize(("copies", "message"), [(1, "nesting"), (2, "1,000,000 nodes")])
def test_tuples_that_nest_or_multiply_too_far_are_refused(copies, message):
    lines = [f"t{at + 1} = tuple({', '.join([f't{at}'] * copies)})" for at in range(100)]
    with pytest.raises(pl.LimitError, match=message):
        from_text(f"main {{ t0 = tuple() {' '.join(lines)} }}")


def test_loops_nest_up_to_the_limit():
    lines = ["stop { x = f32[] parameter(0) no = pred[] constant(false) }", "f0 { x = f32[] parameter(0) }"]
    for level in range(1, 64 - 1):
        lines.append(f"f{level} {{ x = f32[] parameter(0) y = f32[] while(x), condition=stop, body=f{level - 1} }}")
    assert pl.evaluate(from_text("\n".join(lines)), 2.0) == 2


def test_a_long_chain():
    chain = "\n".join(f"v{at + 1} = s32[] negate(v{at})" for at in range(5001))
    assert pl.evaluate(from_text(f"main {{ v0 = s32[] parameter(0) {chain} }}"), 3) == -3


def test_damaged_texts_give_a_module_or_an_error_with_a_place():
    outcomes = {type(read_or_refuse(damaged(seed))) for seed in range(300)}
    assert outcomes >= {pl.Module, pl.ParseError, pl.UnsupportedError}
