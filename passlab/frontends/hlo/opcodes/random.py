"""Random numbers. `rng-bit-generator` gives XLA's very bits; `rng` has no defined ones, and draws passlab's own."""

from __future__ import annotations

import math

import numpy as np

from passlab import nn
from passlab.core import ops
from passlab.core.op import require
from passlab.core.types import Shape, is_float
from passlab.frontends.hlo.opcodes.bits import reinterpreted
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, opcode

# From Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".
_PHILOX_FACTORS, _PHILOX_KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_THREEFRY_ROTATIONS, _THREEFRY_PARITY = ((13, 15, 26, 6), (17, 29, 16, 24)), 0x1BD11BDA


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _philox(state: Tensor, shape: Shape, is_wide: bool) -> tuple[Tensor, Tensor]:
    """The state is a key and a 128-bit counter. Each count gives four 32-bit words."""
    words = math.prod(shape) * (1 + is_wide)
    count, low, high = -(-words // 4), state[1], state[2 if len(state) > 2 else 0]

    def advanced(steps: Tensor) -> tuple[Tensor, Tensor]:
        return low + steps, high + (low + steps < low).astype(np.uint64)

    a, b, c, d = (half for part in advanced(ops.iota((count,), 0, np.uint64)) for half in _halves(part))
    keys = _halves(state[0])
    for _ in range(10):
        (a_low, a_high), (c_low, c_high) = (
            _halves(x.astype(np.uint64) * factor) for x, factor in zip((a, c), _PHILOX_FACTORS, strict=True)
        )
        a, b, c, d = c_high ^ b ^ keys[0], c_low, a_high ^ d ^ keys[1], a_low
        keys = keys[0] + _PHILOX_KEY_STEPS[0], keys[1] + _PHILOX_KEY_STEPS[1]
    stream = np.stack([a, b, c, d], -1).reshape(-1)[:words]
    bits = reinterpreted(stream, np.dtype(np.uint64 if is_wide else np.uint32), shape)
    return np.stack([state[0], *advanced(count)][: len(state)]), bits


def _threefry_words(state: Tensor, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The next state, and two arrays of 32-bit words."""
    count = math.prod(shape)
    a, b = _halves(state[1] + ops.reshape(ops.iota((count,), 0, np.uint64), shape))
    low, high = _halves(state[0])
    keys = low, high, low ^ high ^ _THREEFRY_PARITY
    a, b = a + low, b + high
    for group in range(1, 6):
        for turn in _THREEFRY_ROTATIONS[1 - group % 2]:
            a = a + b
            b = (b << turn | b >> 32 - turn) ^ a
        a, b = a + keys[group % 3], b + (keys[(group + 1) % 3] + group)
    return np.stack([state[0], state[1] + count]), a, b


def _threefry(state: Tensor, shape: Shape, is_wide: bool) -> tuple[Tensor, Tensor]:
    if is_wide:
        state, low, high = _threefry_words(state, shape)
        return state, low.astype(np.uint64) | high.astype(np.uint64) << 32
    # The two words of each count are neighbours along the first even axis, or else along the longest.
    sizes = list(shape or (1,))
    axis = next((axis for axis, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    before, pairs, after = sizes[:axis], -(-sizes[axis] // 2), sizes[axis + 1 :]
    state, *words = _threefry_words(state, (*before, pairs, *after))
    woven: Tensor = np.stack(words, axis + 1).reshape(*before, 2 * pairs, *after)
    return state, ops.reshape(ops.slice_axis(woven, axis, 0, sizes[axis]), shape)


@opcode("rng-bit-generator")
def random_bits(call: Call, state: Tensor) -> Tree:
    generate = call.choice("algorithm", {"RNG_DEFAULT": _philox, "RNG_PHILOX": _philox, "RNG_THREE_FRY": _threefry})
    require(state.dtype == np.uint64 and state.shape in ((2,), (3,)), "its state must be u64[2] or u64[3]")
    stated: Tree = call.instruction.shape
    dtype, shape, _ = stated[1].type
    state, bits = generate(state, shape, dtype.itemsize == 8)
    return state, ops.bitcast(bits.astype(f"u{dtype.itemsize}"), dtype)


@opcode("rng")
def random_numbers(call: Call, a: Tensor, b: Tensor) -> Tensor:
    """Uniform from a up to b, or normal with the mean a and the spread b."""
    dtype, shape, _ = call.type
    start, other = a.astype(np.float64), b.astype(np.float64)
    if call.choice("distribution", {"RNG_UNIFORM": False, "RNG_NORMAL": True}):
        return (start + other * nn.random_normal(shape, np.float64)).astype(dtype)
    offsets = (other - start) * nn.random_uniform(shape, np.float64)
    if not is_float(dtype):
        return a + offsets.astype(np.uint64).astype(dtype)
    return np.minimum((start + offsets).astype(dtype), np.nextafter(b, a))  # rounding can reach b itself


@opcode("rng-get-and-update-state")
def random_state(call: Call) -> Tensor:
    return np.stack([ops.seed(), ops.seed()])
