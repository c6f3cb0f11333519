"""The text form: exact in both directions, easy to write by hand, and clear about what is wrong."""

from pathlib import Path

import numpy as np
import pytest

import passlab as pl
from passlab.core import Graph, constant, ops
from passlab.core.literal import Literal, Recipe
from passlab.core.text.parser import MAX_LINES, parse
from passlab.core.text.printer import Printer, print_module
from passlab.core.types import DTYPES, tensor

SAMPLES = {path.stem: path.read_text(encoding="utf-8") for path in (Path(__file__).parent / "samples").glob("*.plir")}


def module_of(build):
    with Graph() as graph:
        return graph.module(build())


@pytest.mark.parametrize("name", SAMPLES)
def test_each_level_prints_as_it_was_read(name):
    assert str(pl.parse(SAMPLES[name])) == SAMPLES[name]


def test_what_the_text_says_is_in_the_module():
    module = pl.parse(SAMPLES["graph"])
    assert (module.name, module.level, module.target) == ("step", "graph", None)
    assert (module.flush_denormals, module.fast_math, module.keep) == (True, False, {3, 12})
    assert module.names == {0: "x", 1: "input/1:0"}
    assert module.weights["count"] == 0
    assert module.definition(3).location == ("model.py", 4, "ReduceMax_7")
    assert module.definition(4).location == ("layers.py", 12, None)
    assert module.definition(15).attrs == {"scale": 0.25, "offset": -3, "dtype": np.int8}
    assert module.value(14).constant.tolist() == list(range(33))


@pytest.mark.parametrize("size", [1, 32, 33, 500])
@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_constants_keep_every_bit(dtype, size):
    random = np.random.default_rng(size)
    content = random.integers(0, 2 if dtype.kind == "b" else 256, size * dtype.itemsize, np.uint8)
    text = str(module_of(lambda: constant(content.view(dtype))))
    assert ("\ndata " in text) == (size > 32)
    assert pl.evaluate(pl.parse(text)).tobytes() == content.tobytes()


@pytest.mark.parametrize(
    ("bits", "spelling"),
    [
        (0x80000000, "-0.0"),
        (0x00000001, "1e-45"),
        (0x3DCCCCCD, "0.1"),
        (0x7FC00000, "nan"),
        (0xFFC00000, "-nan"),
        (0x7F800001, "nan:0x7f800001"),
        (0x15AE43FD, "7.038530691851209e-26"),  # its shortest spelling would round twice, to the next float
    ],
)
def test_float_spellings(bits, spelling):
    text = str(module_of(lambda: constant(np.uint32(bits).view(np.float32))))
    assert f"constant({spelling})" in text
    assert pl.evaluate(pl.parse(text)).view(np.uint32) == bits


@pytest.mark.parametrize("name", ["a.1", "", 'say "hi"\n# no', "größe", "\u2028\ud800", "data", "7"])
def test_any_name_survives(name):
    with Graph() as graph:
        graph.weights[name] = np.arange(40)
        module = graph.module(graph.parameter(tensor("f4"), name), name=name)
    again = pl.parse(str(module))
    assert (again.name, again.names, again.weights[name].tolist()) == (name, {0: name}, list(range(40)))


def test_hand_written_text_needs_no_header_ids_or_types():
    module = pl.parse("""
        %x = parameter : f32[2, 2]   # a comment
        %w = constant([1, 2, 3, 4]) : f32[2,2]
        %7 = multiply(%x, %w)
        return %7
    """)
    assert print_module(module).splitlines()[3:] == [
        "%x.8 = parameter : f32[2,2]",
        "%w.9 = constant([[1.0, 2.0], [3.0, 4.0]]) : f32[2,2]",
        "%7 = multiply(%x.8, %w.9) : f32[2,2]",
        "return %7",
    ]


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n", " \t\n"])
def test_line_endings_and_a_byte_order_mark_change_nothing(ending):
    assert str(pl.parse("\ufeff" + SAMPLES["graph"].replace("\n", ending))) == SAMPLES["graph"]


def test_a_huge_splat_or_empty_array_takes_no_memory():
    text = "%0 = constant(1.0) : f64[100000000000]\n%1 = constant([]) : i8[100000000000,0]\nreturn %0, %1\n"
    assert str(pl.parse(text)).endswith(text)


def test_a_derived_constant_prints_its_value():
    ramp = Literal(np.arange(40))
    doubled, zeros = (Literal.derived(Recipe(op, (ramp, ramp), {}), ramp.type) for op in ("add", "subtract"))
    text = str(module_of(lambda: (constant(doubled), constant(zeros))))
    assert str(pl.parse(text)) == text
    assert [each.tolist() for each in pl.evaluate(pl.parse(text))] == [list(range(0, 80, 2)), [0] * 40]


def with_callback():
    return module_of(lambda: ops.callback(np.flip, [np.arange(40)], [tensor(int, [40])]))


def test_like_supplies_the_data_and_the_live_objects():
    module = with_callback()
    text = print_module(module, data=False)
    with pytest.raises(pl.ParseError, match="line 4, column 15: the data of this array is missing"):
        parse(text)
    with pytest.raises(pl.UnsupportedError, match="flip was a live Python object"):
        pl.evaluate(parse(str(module)))
    assert pl.evaluate(parse(text, like=module)).tolist() == list(range(40))[::-1]


def test_fetch_undoes_store():
    table = {}

    def store(held):
        table[name := f"item{len(table)}"] = held
        return name

    text = print_module(with_callback(), store=store)
    assert "constant(&item0)" in text
    assert pl.evaluate(parse(text, fetch=table.get))[0] == 39
    with pytest.raises(pl.ParseError, match="is stored under this name"):
        parse(text, fetch={}.get)


def test_lines_have_ids_depths_and_locations_and_are_reused():
    module, printer = pl.parse(SAMPLES["graph"]), Printer()
    first, second = printer.lines(module), printer.lines(module.replace(fast_math=True))
    by_id = {line.ids: line for line in first}
    assert (by_id[12,].text, by_id[12,].depth) == ("%12 = add(%11, %5) : f32[2]", 1)
    assert by_id[6,].location.line == 6
    assert all(old is new for old, new in zip(first, second, strict=True) if old.ids)
    assert "%y.0 = parameter : f32[4,8]" in [line.text for line in printer.lines(module.replace(names={0: "y"}))]


def test_a_long_chain():
    lines = [
        "%0 = parameter : i32[]",
        *(f"%{n + 1} = negative(%{n}) : i32[]" for n in range(20_000)),
        "return %20000\n",
    ]
    assert str(pl.parse("\n".join(lines))).endswith("\n".join(lines))


X = "%x = parameter : f32[2]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: the text ends before its return line"),
        ("plir 2\nreturn", "line 1, column 6: this is version 2 of the format"),
        ("module f level=deep", "line 1, column 16: the level must be one of graph, kernel, buffer"),
        (X + "%y = expp(%x)", "line 2, column 6: there is no op 'expp': did you mean exp?"),
        (X + "%y = exp(%z)", "line 2, column 10: %z is not defined here"),
        (X + "%y = exp(%x", "line 2, column 12: expected ',' or ')', but the line ends"),
        (X + X, "line 2, column 1: %x is already defined"),
        (X + "return %x\n" + X, "line 3, column 1: only data may follow return"),
        (X + "%y = while(%x) {\n", "line 2, column 6: the region of this node has no closing '}'"),
        (X + "%y = gather(%x, mode=clip)", "line 2, column 22: clip is not a dtype"),
        ("%x = parameter : f33[2]", "line 1, column 18: there is no dtype 'f33'"),
        ("%x = parameter : f32[99999999999,99999999]", "line 1, column 18: the shape"),
        ("%x = constant(256) : u8[]", "line 1, column 15: 256 is not a value of u8"),
        ("%x = constant(1e39) : f32[]", "line 1, column 15: 1e39 is not a value of f32"),
        ("%x = constant([[1, 2], [3]]) : i8[2,2]", "line 1, column 24: the type calls for a list of 2 here"),
        ("%0 = constant(...) : u8[99999999999]\nreturn\ndata %0 AAAA", "line 3, column 9: u8[99999999999] needs"),
        ("%0 = constant(...) : bool[3]\nreturn\ndata %0 AAEC", "line 3, column 9: the bytes of a bool array"),
        ("%x = constant(" + "[" * 9999, "line 1, column 79: the nesting is deeper than the limit of 64"),
        ("while {\n" * 99, "line 65, column 7: the nesting is deeper than the limit of 64"),
        ("\n" * (MAX_LINES + 1), "line 1, column 1: the text is past the limits"),
    ],
    ids=lambda each: repr(each[:30]),
)
def test_a_parse_error_names_the_place_and_the_cause(text, message):
    with pytest.raises(pl.ParseError) as caught:
        pl.parse(text)
    assert str(caught.value).startswith(message)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (X + "%y = exp(%x) : f32[3]", r"line 2, column 6: exp gives f32\[2\], not f32\[3\]"),
        (X + "%y, %z = exp(%x)", r"line 2, column 10: exp gives f32\[2\], not 2 results"),
        (X + "%y = add(%x)", "line 2, column 6: .*it takes 2 operands"),
        (X + "%y = exp(%x, axis=1)", "line 2, column 6: .*axis"),
        ("%x = parameter", "line 1, column 6: .*must be stated"),
        (X + "%y = load(%x, at=[0])\nreturn %y", "line 2, column 6: .*it belongs in a kernel"),
    ],
)
def test_a_verify_error_names_the_place_and_the_cause(text, message):
    with pytest.raises(pl.VerifyError, match=message):
        pl.parse(text)
