"""Quantised products on the dot instructions: exact for every shape, sign, zero point and target."""

import numpy as np
import pytest

import passlab as pl
from passlab.core.target import cpu_target


@pytest.fixture(params=["host", "haswell", "x86-64"])
def target(request, monkeypatch):
    features = cpu_target().features
    monkeypatch.setenv("PASSLAB_CPU", request.param)
    if not cpu_target().features <= features:
        pytest.skip(f"this machine cannot run code for {request.param}")


def some_bytes(rng, dtype, *shape):
    """Half of them are extreme, where a saturating instruction would show."""
    limits = np.iinfo(dtype)
    anywhere, extreme = rng.integers(limits.min, limits.max + 1, shape), rng.choice([limits.min, limits.max], shape)
    return np.where(rng.random(shape) < 0.5, anywhere, extreme).astype(dtype)


def run(function, x, w, x_zero, w_zero, stored):
    if stored:
        return pl.jit(lambda x, x_zero: function(x, pl.constant(w), x_zero, pl.constant(w_zero)))(x, x_zero)
    return pl.jit(lambda *operands: function(*operands))(x, w, x_zero, w_zero)


@pytest.mark.parametrize("seed", range(5))
def test_matmul(target, seed):
    rng = np.random.default_rng(seed)
    m, k, n = rng.choice([1, 7, 30]), rng.choice([3, 18, 64, 101]), rng.choice([5, 16, 70])
    left, right = rng.choice(["u1", "i1"], 2)
    a, b = some_bytes(rng, left, 2, m, k), some_bytes(rng, right, *[2] * (seed % 3 == 0), k, n)
    a_zero, b_zero = some_bytes(rng, left, m, 1), some_bytes(rng, right, n)
    want = (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)
    np.testing.assert_array_equal(run(pl.nn.integer_matmul, a, b, a_zero, b_zero, seed % 2), want, strict=True)


@pytest.mark.parametrize("seed", range(5))
def test_conv(target, seed):
    rng = np.random.default_rng(seed)
    groups, depth, filters = (int(rng.choice(sizes)) for sizes in ([1, 1, 3], [1, 3, 8, 18], [1, 4, 24]))
    window, strides, dilations = (tuple(rng.integers(1, limit, 2).tolist()) for limit in (4, 3, 3))
    pads = tuple(map(tuple, rng.integers(0, 3, (2, 2)).tolist()))
    options = {"strides": strides, "pads": pads, "dilations": dilations, "groups": groups}
    left, right = rng.choice(["u1", "i1"], 2)
    x, w = some_bytes(rng, left, 2, groups * depth, 9, 19), some_bytes(rng, right, groups * filters, depth, *window)
    x_zero, w_zero = some_bytes(rng, left), some_bytes(rng, right, groups * filters, 1, 1)
    want = pl.nn.conv(x.astype(np.int32) - x_zero, w.astype(np.int32) - w_zero[..., None], **options)
    got = run(lambda *operands: pl.nn.integer_conv(*operands, **options), x, w, x_zero, w_zero, seed % 2)
    np.testing.assert_array_equal(got, want, strict=True)


def product(a, b):
    return pl.nn.integer_matmul(a, b, pl.constant(np.uint8(3)), pl.constant(np.int8(0)))


def test_each_step_keeps_the_value_and_has_a_text(target):
    rng = np.random.default_rng(0)
    recording = pl.debug(product, some_bytes(rng, "u1", 7, 10), some_bytes(rng, "i1", 10, 19))
    assert recording.check().ok
    assert all(str(pl.parse(str(step.after))) == str(step.after) for step in recording.steps if step.changed)


@pytest.mark.parametrize(("cpu", "instruction"), [("cascadelake", "vpdpbusd"), ("haswell", "vpmaddwd")])
def test_the_dot_instruction_is_used(monkeypatch, cpu, instruction):
    monkeypatch.setenv("PASSLAB_CPU", cpu)
    program = pl.jit(product).executable(np.zeros((16, 64), np.uint8), np.zeros((64, 64), np.int8))
    assert instruction in program.assembly()
