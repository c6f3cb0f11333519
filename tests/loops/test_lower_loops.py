"""The loops that a schedule becomes, the code that those become, and what keeps them inside their buffers."""

import re

import numpy as np
import pytest
from loop_helpers import assert_same, lowered, on_each_cpu

import passlab as pl
from passlab.backends.cpu.build import CpuCode
from passlab.core.bounds import Facts
from passlab.core.index import Index

REQUIRED = pl.pipeline([])


def kernel(body, *types):
    """A kernel with inputs %a, %b, ... and the result %y, of these types."""
    names = [*"abc"[: len(types) - 1], "y"]
    inputs = "".join(f"%in{name} = parameter : {type}\n" for name, type in zip(names[:-1], types, strict=False))
    buffers = "".join(f"%{name} = parameter : {type}\n" for name, type in zip(names, types, strict=True))
    call = f"%out = kernel({', '.join(f'%in{name}' for name in names[:-1])}) {{\n{buffers}{body}\n}}"
    return pl.parse(f"module f level=kernel\n{inputs}{call}\nreturn %out")


def doubling(size, tile):
    body = f"""stage(axes=(("j", {size}),), tile=(("j", {tile}),)) {{
        %x = load(%a, at=[j])
        %twice = add(%x, %x)
        store(%y, %twice, at=[j])
    }}"""
    return kernel(body, f"f32[{size}]", f"f32[{size}]")


def nodes(module, op):
    return [node for node in module.walk() if node.op == op]


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7 - 3


@pytest.mark.parametrize("cpu", ["skylake-avx512"], indirect=True)
def test_a_tail_is_a_smaller_guarded_tile(cpu):
    whole, tail = nodes(lowered(doubling(168, 64), REQUIRED), "read")
    assert (whole.result.shape, whole.attrs["guards"]) == ((4, 16), ())
    assert (tail.result.shape, str(tail.attrs["guards"])) == ((3, 16), "((16*j_1 + j_0, 40),)")


def test_the_last_tile_of_a_long_axis_steps_back():
    module, x = doubling(1000, 16), counted(1000)
    loops = lowered(module, REQUIRED)
    assert len(nodes(loops, "read")) == 1
    assert_same(pl.evaluate(loops, x), 2 * x)
    assert_same(pl.compile(loops)(x), 2 * x)


def test_no_point_runs_twice_in_an_update_in_place():
    def twice(x):
        return pl.fori_loop(0, 3, lambda _, state: state * 2 + 1, x)

    x = counted(10_003)
    assert_same(pl.jit(twice)(x), 8 * x + 7)


def test_a_lowered_module_is_left_alone():
    loops = lowered(doubling(100, 16), REQUIRED)
    assert pl.pipeline(["lower-loops"]).run(loops) is loops


def test_an_invariant_load_leaves_the_loop_and_the_interior_has_no_guards():
    body = """stage(axes=(("j", 960),), tile=(("j", 16),)) {
        %scale = load(%b, at=[0])
        %x = load(%a, at=[j - 1], guards=(([j - 1], 958),))
        %scaled = multiply(%x, %scale)
        store(%y, %scaled, at=[j])
    }"""
    loops = lowered(kernel(body, "f32[958]", "f32[1]", "f32[960]"), REQUIRED)
    (launch,), (branch,) = nodes(loops, "launch"), nodes(loops, "if")
    assert [each.op for each in launch.regions[0].body].count("read") == 1
    interior, border = (
        [bool(each.attrs["guards"]) for each in side.body if each.op == "read"] for side in branch.regions
    )
    assert (interior, border) == ([False], [True])
    assert_same(pl.compile(loops)(counted(958), np.float32([2])), np.pad(2 * counted(958), 1))


@pytest.mark.parametrize(
    ("cpu", "columns", "fmas"), [("skylake-avx512", 64, 24), ("haswell", 16, 12)], indirect=["cpu"]
)
def test_a_tiled_contraction_keeps_its_accumulators_in_registers(cpu, columns, fmas):
    body = f"""stage(axes=(("i", 6), ("j", {columns})), tile=(("i", 6), ("j", {columns}))) {{
        %sum = contract(axes=(("k", 200),)) {{
            %left = load(%a, at=[200*i + k])
            %right = load(%b, at=[{columns}*k + j])
            yield %left, %right
        }}
        store(%y, %sum, at=[{columns}*i + j])
    }}"""
    module = kernel(body, "f32[6,200]", f"f32[200,{columns}]", f"f32[6,{columns}]")
    assembly = CpuCode(lowered(module, REQUIRED)).kernels[0].assembly()
    (loop,) = re.findall(r"^(\.?LBB\w+):\n(.*?)\tj\w+\t\1$", assembly, re.DOTALL | re.MULTILINE)
    assert (loop[1].count("vfmadd"), loop[1].count("vbroadcastss")) == (fmas, 6)
    assert "%rsp" not in loop[1]


@pytest.mark.parametrize("tile", ["()", '(("j", 16),)'])
def test_a_long_contraction_stays_within_its_bound(tile):
    body = f"""stage(axes=(("j", 16),), tile={tile}) {{
        %sum = contract(axes=(("h", 9), ("k", 20000))) {{
            %left = load(%a, at=[k])
            %right = load(%b, at=[j + h])
            yield %left, %right
        }}
        store(%y, %sum, at=[j])
    }}"""
    a, b = np.full(20_000, 0.1, np.float32), np.full(24, 0.7, np.float32)
    got = pl.compile(kernel(body, "f32[20000]", "f32[24]", "f32[16]"), pipeline=REQUIRED)(a, b)
    np.testing.assert_allclose(got, 180_000 * float(a[0]) * float(b[0]), rtol=1e-5)


def test_a_kernel_with_no_points_has_no_code():
    body = """%sum = stage(axes=(("j", 0),), combiners=(add,), tile=(("j", 16),)) {
        %x = load(%a, at=[j])
        yield %x
    }"""
    (launch,) = nodes(lowered(kernel(body, "f32[0]", "f32[0]"), REQUIRED), "launch")
    assert not launch.regions[0].body


def test_a_tile_that_would_lose_updates_is_ignored():
    body = """%zero = constant(0.0) : f32[]
    stage(axes=(("j", 4),)) {
        store(%y, %zero, at=[j])
    }
    stage(axes=(("i", 100),), tile=(("i", 16),), parallel=True) {
        %x = load(%a, at=[i])
        store(%y, %x, at=[i % 4], combiner=add)
    }"""
    x = counted(100)
    assert_same(pl.compile(kernel(body, "f32[100]", "f32[4]"), pipeline=REQUIRED)(x), x.reshape(25, 4).sum(0))


@on_each_cpu
def test_an_index_is_checked_only_in_lanes_that_have_a_point(cpu):
    gather, x = pl.jit(lambda x, at: x[at - 3]), counted(40)
    at = np.arange(3, 40)
    assert_same(gather(x, at), x[at - 3])
    with pytest.raises(IndexError):
        gather(x, np.append(at[:-1], 43))


@on_each_cpu
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_transpositions_with_ragged_edges(cpu, dtype):
    x = np.arange(2 * 37 * 51).astype(dtype).reshape(2, 37, 51)
    assert_same(pl.jit(lambda x: x.swapaxes(1, 2) + 1)(x), x.swapaxes(1, 2) + 1)


@on_each_cpu
@pytest.mark.parametrize("stride", [1, 2])
def test_padded_windows(cpu, stride):
    def pools(x):
        return pl.nn.max_pool(x, 3, strides=stride, pads=1), pl.nn.avg_pool(x, 3, strides=stride, pads=1)

    x = counted(1, 2, 12, 29)
    for got, wanted in zip(pl.jit(pools)(x), pools(x), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_edited_loops_stay_inside_their_buffers():
    text = str(lowered(doubling(64, 16), REQUIRED))
    edited = pl.parse(re.sub(r"(read\(.*at=\[)", r"\g<1>40 + ", text))
    x = counted(64)
    wanted = np.pad(2 * x[40:], (0, 40))
    assert_same(pl.evaluate(edited, x), wanted)
    assert_same(pl.compile(edited)(x), wanted)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("at=[16*j", "at=[16*k", "nothing binds"),
        ("stop=4", "start=[-1], stop=4", "below 0"),
        ('axis="j"', 'axis="j_0"', "new"),
    ],
)
def test_the_verifier_refuses_broken_loops(old, new, message):
    text = str(lowered(doubling(64, 16), REQUIRED))
    assert old in text
    with pytest.raises(pl.Error, match=message):
        pl.verify(pl.parse(text.replace(old, new)))


def test_guards_prove_that_a_padded_access_is_inside():
    facts, index = Facts({"i": 28, "j": 28}), Index.parse
    guards = (index("2*i - 1"), 56), (index("2*j - 1"), 56)
    assert facts.needed(index("112*i + 2*j - 57"), 56 * 56, guards) == guards
    assert len(facts.needed(index("112*i + 2*j - 57"), 56 * 56, guards[:1])) == 2
    assert facts.needed(index("28*$0 + j"), 280, ()) == ((index("$0"), 10),)


def test_bounds_hold_at_every_point_that_passes_the_guards():
    rng = np.random.default_rng(0)
    ranges = {"i": 6, "j": 5, "k": 3}
    points = dict(zip(ranges, np.indices(ranges.values()), strict=True))

    def index():
        return Index(
            dict(zip(ranges, rng.choice([0, 0, 1, 1, -1, 2, 5], 3).tolist(), strict=True)), int(rng.integers(-3, 3))
        )

    for _ in range(500):
        guards = tuple((index(), int(rng.integers(1, 9))) for _ in range(2))
        at = guards[0][0] * int(rng.integers(-6, 7)) + guards[1][0] + index()
        values = [np.broadcast_to(each.evaluate(points), (6, 5, 3)) for each in (at, guards[0][0], guards[1][0])]
        passing = values[0][
            (values[1] >= 0) & (values[1] < guards[0][1]) & (values[2] >= 0) & (values[2] < guards[1][1])
        ]
        low, high = Facts(ranges, guards).bounds(at)
        assert ((low <= passing) & (passing <= high)).all()
