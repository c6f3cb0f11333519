"""The buffer passes, text in and text out, with each reason to decline."""

import re
import textwrap

import numpy as np
import pytest

import passlab as pl
from passlab.core.buffers import arena_bytes, lifetimes
from passlab.core.events import Listener
from passlab.core.text.printer import print_module

X = np.arange(128, dtype=np.float32)


def kernel_text(load_at="i", store_at="i"):
    """The region of a kernel that negates 128 elements. Each `@` becomes a number of its own."""
    return f"""{{
      %from@ = parameter : f32[128]
      %to@ = parameter : f32[128]
      stage(axes=(("i", 128),)) {{
        %old@ = load(%from@, at=[{load_at}])
        %new@ = negative(%old@)
        store(%to@, %new@, at=[{store_at}])
      }}
    }}"""


def parse(text, level="buffer"):
    """`negate(...)` stands for a whole kernel, and `reverse(...)` for one that also reads from the far end."""
    numbers = iter(range(1000))

    def launch(match):
        body = kernel_text("127 - i" if match[1] == "reverse" else "i").replace("@", f"_{next(numbers)}")
        if level == "kernel":
            return f'kernel({match[2]}, name="{match[1]}") {body}'
        return f'launch({match[2]}, name="{match[1]}", modes=("in", "out")) {body}'

    return pl.parse(f"module main level={level}\n" + re.sub(r"(negate|reverse)\((.*)\)", launch, text))


def outline(module):
    """The module's text without ids, types, or the insides of kernels."""
    text = re.sub(
        r"^( *)(launch.*) \{\n(?:\1 .*\n)*\1\}", r"\1\2", print_module(module, locations=False), flags=re.MULTILINE
    )
    text = re.sub(r'launch\((.*), modes=\((.*?),?\), name="(\w+)"\)', r"\3(\1) \2", text)
    lines = [re.sub(r'\.\d+|(?<=%)\d+| : .*|"', "", line) for line in text.splitlines()]
    return textwrap.dedent(
        "\n".join(line for line in lines if line.strip() and not line.startswith(("module", "plir")))
    )


def run(name, module, *args, **options):
    """The module after one pass, and the reasons that it declined for. The pass must keep every bit."""
    listener = Listener()
    (only,) = pl.pipeline([name]).configure(name, **options)
    after = only.run(module, listener)
    pl.verify(after)
    np.testing.assert_equal(pl.evaluate(after, *args), pl.evaluate(module, *args))
    assert (after.body is not module.body) == bool(listener.rewrites)
    return after, " / ".join(each.reason for each in listener.declines)


def expect(module, text):
    assert outline(module).strip() == textwrap.dedent(text).strip()


def assigned(text, *passes):
    return pl.pipeline(["assign-buffers", *passes]).run(parse("%x = parameter : f32[128]\n" + text, "kernel"))


CHAIN = """
    %t = negate(%x)
    %u = reverse(%t)
    %y = negate(%u)
    return %y"""


def loop(body, state="%s = parameter : f32[128]", start="%x", results="%y"):
    """A loop that runs its body once."""

    test_state = re.sub(r"%(\w+)", r"%\1_tested", state)
    return f"""
    %yes = constant(True) : bool[]
    %no = constant(False) : bool[]
    %done, {results} = while(%yes, {start}) {{
      %go = parameter : bool[]
      {test_state}
      yield %go
    }} {{
      %went = parameter : bool[]
      {state}
      {body.replace("yield", "yield %no,")}
    }}
    return {results}"""


def test_assign_buffers_makes_launches_views_and_fresh_outputs():
    text = """
    %x = parameter : f32[128]
    %t = negate(%x)
    %y = reverse(%t)
    %z = reshape(%y, shape=(2, 64))
    return %z, %x, %y"""
    module, _ = run("assign-buffers", parse(text, "kernel"), X)
    expect(
        module,
        """
        %x = parameter
        %t = alloc
        negate(%x, %t) in, out
        %y = alloc
        reverse(%t, %y) in, out
        dealloc(%t)
        %z = view(%y)
        % = alloc
        copy(%x, %)
        % = alloc
        copy(%y, %)
        return %z, %, %
        """,
    )
    assert pl.pipeline(["assign-buffers"]).run(module) is module


def test_reuse_buffers_fires_on_an_elementwise_kernel_and_declines_a_reversal():
    module, reasons = run("reuse-buffers", assigned(CHAIN), X)
    expect(
        module,
        """
        %x = parameter
        %t = alloc
        negate(%x, %t) in, out
        %u = alloc
        reverse(%t, %u) in, out
        dealloc(%t)
        %y = view(%u)
        negate(%y) inout
        return %y
        """,
    )
    assert reasons == "the step that writes u may overwrite what it still has to read of t"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "%t = negate(%x)\n %u = negate(%t)\n %v = reverse(%t)\n return %u, %v",
            "u is written while t is still to be read",
        ),
        ("%t = negate(%x)\n %u = negate(%t)\n return %t, %u", "an output may share memory with nothing else"),
        ("%t = negate(%x)\n %u = negate(%t)\n keep %t\n return %u", "the option keep= protects t"),
    ],
)
def test_reuse_buffers_declines(text, reason):
    module = assigned(text)
    after, reasons = run("reuse-buffers", module, X)
    assert after is module
    assert reason in reasons


def test_buffers_that_are_placed_stay_apart():
    module = assigned(CHAIN, "pack-arena")
    after, reasons = run("reuse-buffers", module, X)
    assert after is module
    assert "u has its place in the arena already" in reasons


def test_remove_copies_updates_a_loops_state_in_place():
    module, reasons = run("remove-copies", assigned(loop("%n = negate(%s)\n yield %n")), X)
    assert re.search(r"%n = view\(%y\)\n +negate\(%n\) inout\n", outline(module))
    assert "copy(%n" not in outline(module)
    assert "an output may share memory with nothing else" in reasons


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (
            "%a = alloc : f32[128]\n copy(%x, %a)\n %b = alloc : f32[128]\n copy(%a, %b)\n return %a, %b",
            "an output may share",
        ),
        (
            "%a = alloc : f32[128]\n negate(%x, %a)\n %b = alloc : f32[128]\n copy(%a, %b)\n reverse(%x, %b)\n"
            " %y = alloc : f32[128]\n negate(%a, %y)\n dealloc(%a)\n dealloc(%b)\n return %y",
            "b is written while a is still to be read",
        ),
        (
            "%a = alloc : f32[128]\n copy(%x, %a)\n negate(%x, %a)\n dealloc(%a)\n return %x",
            "a is written, and x is read-only",
        ),
        ("%h = view(%x) : f32[64]\n %a = alloc : f32[64]\n copy(%h, %a)\n return %a", "only a part of its buffer"),
    ],
)
def test_remove_copies_declines(text, reason):
    module = parse("%x = parameter : f32[128]\n" + text)
    after, reasons = run("remove-copies", module, X)
    assert after is module
    assert reason in reasons


def test_swap_loop_buffers_replaces_the_copy_that_has_to_stay():
    before = assigned(loop("%n = reverse(%s)\n yield %n"), "remove-copies")
    module, reasons = run("swap-loop-buffers", before, X)
    assert re.search(
        r"(?s)%y = alloc\n%n = alloc\n.*while.*reverse\(%y, %n\) in, out\n.*swap\(%n, %y\)", outline(module)
    )
    assert "under 256 bytes" in reasons
    assert np.array_equal(pl.compile(module)(X), -X[::-1])
    assert run("swap-loop-buffers", before, X, least_bytes=1024)[0] is before


def test_swap_loop_buffers_declines_a_source_that_lives_on():
    state = "%a = parameter : f32[128]\n %b = parameter : f32[128]"
    module = assigned(loop("%n = reverse(%a)\n yield %n, %n", state, "%x, %x", "%y, %z"))
    assert "n is still to be read" in run("swap-loop-buffers", module, X)[1]


def test_shorten_lifetimes():
    text = """
    %x = parameter : f32[128]
    %unused = alloc : f32[9]
    %y = alloc : f32[128]
    %u = alloc : f32[2,64]
    %flat = view(%u) : f32[128]
    %t = alloc : f32[128]
    negate(%x, %t)
    reverse(%t, %flat)
    reverse(%flat, %y)
    dealloc(%u)
    dealloc(%t)
    dealloc(%unused)
    return %y"""
    module, _ = run("shorten-lifetimes", parse(text), X)
    expect(
        module,
        """
        %x = parameter
        %t = alloc
        negate(%x, %t) in, out
        %u = alloc
        %flat = view(%u)
        reverse(%t, %flat) in, out
        dealloc(%t)
        %y = alloc
        reverse(%flat, %y) in, out
        dealloc(%u)
        return %y
        """,
    )
    assert run("shorten-lifetimes", module, X)[0] is module


def test_pack_arena_reuses_the_places_of_dead_buffers():
    steps = "".join(f"%t{at + 1} = reverse(%t{at})\n" for at in range(6))
    module, _ = run("pack-arena", assigned(f"%t0 = reverse(%x)\n{steps} return %t6"), X)
    assert [each.offset for each in lifetimes(module)] == [0, 512, 0, 512, 0, 512, None]
    assert arena_bytes(module) == 1024


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("%a = alloc : f32[128]\n copy(%x, %a)\n dealloc(%a)\n copy(%x, %a)", "use after free of a"),
        ("%a = alloc : f32[128]\n %v = view(%a) : f32[128]\n dealloc(%a)\n copy(%x, %v)", "use after free of a"),
        ("%a = alloc : f32[128]\n dealloc(%a)\n dealloc(%a)", "double free of a"),
        ("%a = alloc : f32[128]", "leak: a is never freed"),
        ("dealloc(%x)", "only what an alloc gave"),
        ("%c = constant(1.0) : f32[128]\n copy(%x, %c)", "writes to c, which is a constant"),
        ("%c = constant(1.0) : f32[128]\n negate(%c, %x)", "writes to x, which is an input"),
        ("%v = view(%x, offset=4) : f32[128]", "out of bounds"),
        ("%v = view(%x, offset=-4) : f32[1]", "from 0"),
        ("%v = view(%x, offset=2) : f32[1]", "not aligned"),
        ("%a = alloc : f32[128]\n %b = alloc : f32[128]\n copy(%a, %b)", "reads a before any write"),
        ("%a = alloc : f32[128]\n copy(%x, %a)\n reverse(%a, %a)\n dealloc(%a)", "has it twice"),
        ("%a = alloc : f32[64]\n negate(%x, %a)\n dealloc(%a)", "cannot serve as"),
        ("%a = alloc : f32[128]\n swap(%a, %x)\n dealloc(%a)", "only allocated buffers"),
        ("%a = alloc(offset=0) : f32[128]\n %b = alloc(offset=508) : f32[1]\n dealloc(%a)\n dealloc(%b)", "overlaps a"),
        ('%w = weight(name="w") : f32[128]', "no such weight"),
    ],
)
def test_the_verifier_catches(text, message):
    with pytest.raises(pl.Error, match=message):
        parse(f"%x = parameter : f32[128]\n {text}\n return %x")


def unrolled(steps):
    def recurrence(x, w):
        y = np.zeros_like(x)
        for t in range(1, steps + 1):
            y[t] = np.abs(y[t - 1] @ w + x[t])
        return y

    return recurrence


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: lambda x, w: pl.fori_loop(0, 3, lambda _, s: f(s, w), x)])
def test_the_steps_of_an_unrolled_loop_share_their_code(wrap):
    rng = np.random.default_rng(0)
    x, w = rng.integers(-9, 9, (30, 4, 64), np.int32), rng.integers(-9, 9, (64, 64), np.int32)
    distinct = []
    for steps in (12, 24):
        compiled = pl.jit(wrap(unrolled(steps)))
        np.testing.assert_array_equal(compiled(x, w), wrap(unrolled(steps))(x, w))
        distinct.append(len({kernel.code for kernel in compiled.executable(x, w).kernels}))
    assert distinct[0] == distinct[1]


@pytest.mark.parametrize(("starts", "views"), [((0, 8, 64), 3), ((0, 8), 0), ((8, 8, 8), 0), ((-1, 0, 8, 65), 0)])
def test_kernels_share_code_only_if_enough_differ_and_stay_inside_their_buffer(starts, views):
    def kernel(number, start):
        body = kernel_text(f"i + {start}").replace('"i", 128', '"i", 64').replace("@", f"_{number}")
        body = body.replace(f"%to_{number} = parameter : f32[128]", f"%to_{number} = parameter : f32[64]")
        return f'%y{number} = alloc : f32[64]\nlaunch(%x, %y{number}, modes=("in", "out")) {body}\n'

    launches = "".join(kernel(number, start) for number, start in enumerate(starts))
    results = ", ".join(f"%y{number}" for number in range(len(starts)))
    after, _ = run("share-kernels", parse(f"%x = parameter : f32[128]\n{launches}return {results}"), X)
    assert [node.op for node in after.nodes].count("view") == views
