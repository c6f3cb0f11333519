"""Where each CUDA pass fires, where it declines, and the faults that the thread level shows."""

import dataclasses
import re

import numpy as np
import pytest
from cuda_programs import EXACT, added_at, assert_equal, centred, lowered, simulated, softmax, whole

import passlab as pl
from passlab.backends.cuda import has_gpu
from passlab.backends.cuda.simulator import Simulator
from passlab.passes.cuda.spread import Spread

CUDA = pl.pipeline("cuda")


def ones(*shape, dtype=np.float32):
    return np.broadcast_to(dtype(1), shape)


def step_of(name, function, *arrays):
    return next(step for step in pl.debug(function, *arrays, target="cuda").steps if step.name == name)


def spreads(function, *arrays):
    module = CUDA.with_passes(CUDA.passes[: CUDA.names.index("assign-buffers")]).run(pl.trace(function, *arrays))
    return [Spread.of(node.instruction) for node in module.walk() if node.op in ("stage", "contract")]


def nodes(executable, op):
    return [node for node in executable.module.walk() if node.op == op]


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        (np.negative, (4096, 4096), [Spread(256, vector=4, batch=2)]),
        (np.negative, (4097, 4097), [Spread(256, batch=4)]),
        (lambda x: x.sum(1), (4096, 1024), [Spread(4, team=64), Spread(64, vector=4, batch=4)]),
        (lambda x: x.sum(1), (4096, 5), [Spread(256), Spread(batch=5)]),
        (lambda x: x.sum(0), (64, 16384), [Spread(16, vector=4, team=16, columns=1), Spread(16, batch=4)]),
        (lambda x: x.T, (512, 512), [Spread(256, height=32, width=32)]),
        (lambda x: x @ x, (2048, 2048), [Spread(128, height=128, width=64, depth=16), Spread()]),
    ],
)
def test_schedules(function, shape, expected):
    assert spreads(function, ones(*shape)) == expected


@pytest.mark.parametrize(
    ("name", "function", "shape", "reason"),
    [
        ("stage-products", lambda x: x[:2] @ x, (64, 64), "hardly used again"),
        ("shortlist-rankings", lambda x: pl.nn.top_k(x, 100), (2000,), "most of the row"),
        ("select-parts", lambda x: np.concatenate([x[1:], x[2:], x[3:], x[4:]]), (9,), "too many parts"),
        ("stage-transposes", lambda x: x.T, (3, 500), "an axis of 3"),
        ("vectorize-accesses", lambda x: x[::3] * 2, (4003,), "not aligned"),
    ],
)
def test_a_pass_says_why_it_declines(name, function, shape, reason):
    step = step_of(name, function, whole(*shape))
    assert not step.rewrites and reason in step.declines[0].reason


@pytest.mark.parametrize(
    ("function", "shape", "grids"),
    [(np.sum, (1 << 24,), 2), (np.sum, (1000,), 1), (lambda x: x.sum(1), (4096, 4096), 1), (softmax, (2, 1 << 20), 4)],
)
def test_only_a_stage_that_cannot_fill_the_gpu_is_split(function, shape, grids):
    found = nodes(lowered(function, ones(*shape)), "grid")
    assert len(found) >= grids and (grids > 1 or len(found) == 1)
    assert shape == (1000,) or max(each.attrs["blocks"] for each in found) >= 256


@pytest.mark.parametrize(
    ("name", "program", "note"),
    [
        ("shortlist-rankings", "top k of a ragged row", ""),
        ("select-parts", "roll", ""),
        ("split-scans", "scan in chunks", "10 chunks"),
        ("split-scans", "scan of columns in chunks", "10 chunks"),
        ("spread-scatters", "histogram", "a copy for each 32"),
        ("spread-scatters", "sorted scatter", "sorted"),
        ("spread-scatters", "last write wins", "sorted"),
    ],
)
def test_a_pass_fires_and_is_right(name, program, note):
    function, *arrays = EXACT[program]
    step = step_of(name, function, *arrays)
    assert note in step.rewrites[0].note
    assert_equal(pl.evaluate(step.after, *arrays), function(*arrays))


@pytest.mark.parametrize(
    ("options", "used"),
    [
        ({}, True),
        ({"flush_denormals": True}, False),
        ({"pipeline": CUDA.configure("stage-products", tensor_cores=False)}, False),
    ],
)
def test_constant_weights_stay_narrow_for_the_tensor_cores(options, used):
    weights = whole(256, 256, dtype=np.float16)
    executable = lowered(lambda x: x @ pl.constant(weights), weights, **options)
    assert len(executable.kernels) == 1 and bool(nodes(executable, "mma")) == used


def test_neighbouring_threads_take_neighbouring_columns_of_a_scatters_rows():
    arrays = ones(10_000, 256), ones(50_000, dtype=np.int64), ones(50_000, 256)
    module = CUDA.with_passes(CUDA.passes[: CUDA.names.index("assign-buffers")]).run(pl.trace(added_at, *arrays))
    axes = [dict(node.attrs["axes"]) for node in module.walk() if node.op == "stage"]
    assert {[*each.values()][-1] for each in axes if any("chunk" in name for name in each) and len(each) > 1} == {256}


def test_a_row_is_read_once_in_wide_loads_and_stays_in_registers():
    executable = lowered(softmax, ones(4096, 1024))
    (kernel,) = executable.kernels
    assert kernel.scratch_bytes == 0
    assert re.findall(r"(load\w*|store\w*)\((?:in|out)", kernel.source()) == ["load4"] * 4 + ["store4"] * 4
    assert len(nodes(executable, "barrier")) == 2 and len(nodes(executable, "shuffle_xor")) == 12


def test_a_buffer_at_an_odd_offset_gets_no_wide_loads():
    with pl.BufferBuilder() as b:
        x = b.input(b.type(np.float32, (4097,)), "x")
        b.result(b.call(np.negative, b.view(x, b.type(np.float32, (4096,)), offsets=(1,))))
    assert_equal(simulated(b.module)(whole(4097)), -whole(4097)[1:])


@pytest.mark.parametrize("name", ["rows across warps", "matmul", "tensor cores", "top k", "scatter", "loop"])
def test_every_snapshot_parses_back_and_is_right(name):
    function, *arrays = EXACT[name]
    recording = pl.debug(function, *arrays, target="cuda", simulate=True)
    for text in {str(step.after) for step in recording.steps[-9:]}:
        assert str(pl.parse(text)) == text
    check = recording.check()
    assert check.ok and check.simulated and "on the simulator" in check.headline()
    assert_equal(pl.compile(pl.parse(str(recording.lowered)), simulate=True)(*arrays), function(*arrays))


@pytest.mark.parametrize("spread", ['(("threads", 7), ("team", 3))', '(("threads", 32), ("vector", 64), ("depth", 5))'])
def test_a_schedule_that_does_not_fit_changes_no_value(spread):
    text = str(step_of("map-threads", centred, whole(9, 100)).after)
    edited, count = re.subn(r'spread=\(\("threads", \d+\), \("team", \d+\)\)', f"spread={spread}", text)
    assert count == 1
    assert_equal(pl.compile(pl.parse(edited), simulate=True)(whole(9, 100)), centred(whole(9, 100)))


def dropping(number):
    def drop_barrier(module):
        with pl.Rebuilder(module) as rebuilder:
            for at, node in enumerate(rebuilder.nodes("barrier")):
                if at == number:
                    rebuilder.erase(node)
        return rebuilder.finish()

    return CUDA.insert(drop_barrier, after="lower-threads")


@pytest.mark.parametrize(
    ("name", "number"),
    [("rows across warps", 1), ("columns", 0), ("transpose", 0), ("matmul", 0), ("tensor cores", 0), ("sort", 1)],
)
def test_a_missing_barrier_is_caught_and_blamed(name, number):
    function, *arrays = EXACT[name]
    with pytest.raises(pl.KernelFault, match=r"data race: thread \d+ of block 0 .* at line \d+ of \w+_kernel"):
        simulated(function, pipeline=dropping(number))(*arrays)
    blame = pl.debug(function, *arrays, pipeline=dropping(number)).blame()
    assert (blame.rule, blame.node.op) == ("drop_barrier", "barrier") and "data race" in blame.message


def grid_module(*lines, blocks=1):
    body = "\n".join(lines)
    return pl.parse(f"""
        module level_of_threads level=buffer target=cuda
        %x = parameter : f32[64]
        %y = alloc : f32[64]
        launch(%x, %y, modes=("in", "out")) {{
          %in = parameter : f32[64]
          %out = parameter : f32[64]
          grid(blocks={blocks}, threads=64) {{
            %a = ld(%in, at=[thread])
            {body}
          }}
        }}
        return %y
    """)


STORE = "st(%out, %a, at=[thread])"
FAULTS = {
    "access out of bounds: thread 63 of block 0 writes": grid_module("st(%out, %a, at=[thread + 1])"),
    "misaligned access": grid_module("%b, %c = ld(%in, at=[thread // 2], count=2)", STORE),
    "divergent barrier: thread 40 ": grid_module("if(guards=(([thread], 40),)) {", "barrier()", "} {", "}", STORE),
    "divergent shuffle: thread 5 ": grid_module(
        "if(guards=(([thread], 5),)) {", "%b = shuffle_xor(%a, distance=1)", "} {", "}", STORE
    ),
    "data race: thread 0 of block 0 writes element 0 .* thread 1 ": grid_module("st(%out, %a, at=[thread // 2])"),
    "data race: .* which thread 63 of block 0 read": grid_module("%b = ld(%out, at=[63 - thread])", STORE),
    "data race: thread 0 of block 1 reads .* of block 0 wrote": grid_module(
        "st(%out, %a, at=[thread], guards=(([block], 1),))", "barrier()", "%b = ld(%out, at=[thread])", blocks=2
    ),
}


@pytest.mark.parametrize("message", FAULTS)
def test_the_evaluator_and_the_simulator_both_report_faults(message):
    x = np.arange(64, dtype=np.float32)
    for run in (simulated(FAULTS[message]), lambda x: pl.evaluate(FAULTS[message], x)):
        with pytest.raises(pl.KernelFault, match=message):
            run(x)


def test_a_barrier_orders_an_exchange():
    module = grid_module(
        STORE, "barrier()", "%b = ld(%out, at=[63 - thread])", "barrier()", "st(%out, %b, at=[thread])"
    )
    assert_equal(simulated(module)(whole(64)), whole(64)[::-1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("st(%in, %a, at=[thread])", "cannot write to its input"),
        ("st(%out, %a, at=[lane])", "nothing binds"),
        ("%b = shuffle_xor(%a, distance=32)", "within a warp"),
        ("%b = shared : f32[20000]", "may share"),
        ("%b, %c, %d, %e = ld_matrices(%in, at=[0], transposed=False)", "16-bit floats"),
        ("%b, %c, %d, %e = mma(%a, %a, dtype=f16)", "six u32 words"),
        ("%b = load(%in, at=[0])", "cannot be in a grid"),
    ],
)
def test_the_verifier_refuses_broken_grids(line, message):
    with pytest.raises(pl.VerifyError, match=message):
        grid_module(line, STORE)


def test_a_fault_in_the_emitter_is_blamed_on_the_native_code(monkeypatch):
    load = Simulator.load

    def without_barriers(self, source):
        return load(self, dataclasses.replace(source, function=source.function.replace("cuda.syncthreads()", "pass")))

    monkeypatch.setattr(Simulator, "load", without_barriers)
    blame = pl.debug(centred, whole(3, 1500), target="cuda", simulate=True).blame()
    assert blame.rule == "native" and "data race" in blame.message


def test_a_kernels_name_stays_text():
    text = str(lowered(np.negative, whole(4)).module).replace('"negative"', '"0(): import os\\n"')
    (kernel,) = simulated(pl.parse(text)).executable(whole(4)).kernels
    assert "def _0_import_os__kernel(" in kernel.source()


def test_without_a_gpu_a_call_is_an_error_and_debugging_works():
    if has_gpu():
        pytest.skip("there is a GPU")
    with pytest.raises(pl.Error, match="simulate=True"):
        pl.jit(softmax, target="cuda")(whole(2, 9))
    recording = pl.debug(softmax, whole(2, 9), target="cuda")
    assert recording.check().ok and recording.check().simulated
    with pytest.raises(pl.Error, match="cannot run here"):
        recording.benchmark()
