"""Seeded random NumPy programs, compiled and compared with NumPy. `PASSLAB_PROGRAMS=2000` runs more of them.

The numbers stay small and whole, or halves and quarters of those, so every order of summation gives the same bits
and the comparison is exact. A function that rounds is applied only to a result, and compared within a tolerance.
"""

import os
import random

import numpy as np
import pytest
from numpy_agreement import assert_same, in_numpy

import passlab as pl

DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f4", "f4", "f8", "f8"]
SIZES = [1, 2, 3, 3, 5, 8, 17, 33]
STATEMENTS = 9
LARGEST_FLOAT, MAX_ELEMENTS = 128, 3000

# In a template, a and b are variables, s is a scalar, t a dtype, k an axis of a, and key an index into a.
NEW_VALUES = """
{a} + {b}; {a} - {b}; {a} * {b}; {a} * {s}; {s} - {a}; {a} / 4; {a} // {b}; {a} % {b}; {a} // 3; {a} % 4; -{a}; abs({a})
{a} ** 2; {a} & {b}; {a} | {b}; {a} ^ {b}; ~{a}; {a} << 2; {a} >> {b}; {a} < {b}; {a} >= {s}; {a} == {b}
np.logical_xor({a}, {b}); np.maximum({a}, {b}); np.minimum({a}, {s}); np.floor({a}); np.sign({a}); np.clip({a}, 1, 5)
np.where({a} > {s}, {a}, {b}); abs({a}).astype('{t}'); {a}.sum({k}); {a}.sum({axes}, keepdims=True); {a}.max({axes})
{a}.min({k}, keepdims=True); {a}.argmax({k}); {a}.any({k}); {a}.sum(); {a} - {a}.max({k}, keepdims=True)
{a}.cumsum({k}); np.diff({a}, axis={k}); {a}[{a} > {s}].sum(); {a}.T; {a}.transpose({order}); {a}.reshape(-1)
{a}.reshape({a}.shape[::-1]); {a}[{key}]; {a}[{key}]; np.expand_dims({a}, {k}); np.concatenate([{a}, {b}], {k})
np.stack([{a}, {b}], {k}); np.pad({a}, (1, 2)); np.pad({a}, 2, 'reflect'); np.roll({a}, 2, {k}); np.flip({a}, {k})
np.tile({a}, 2); np.repeat({a}, 2, {k}); np.sort({a}, {k}); np.take({a}, {b}.astype(int), {k}, mode='wrap'); {a} @ {b}
{a} @ {a}.mT; np.einsum('...i,...i', {a}, {b}); np.outer({a}, {b}); np.tril({a}); np.zeros({a}.shape, '{t}'); {a}.copy()
"""
WRITES = """
{a} += {b}; {a} *= 2; {a}[{key}] = {s}; {a}[{key}] -= {b}; {a}[{key}] = {a}[{key}] * 2; {a}[{a} > {b}] = 1
np.maximum({a}, {b}, out={a})
"""
ROUNDING = """
np.exp({a} / 16); np.tanh({a}); np.sin({a}); np.sqrt(abs({a})); np.log1p(abs({a})); {a} / 3; {a}.mean({k}); {a}.var({k})
"""


def templates(text):
    return [each for line in text.strip().splitlines() for each in line.split("; ")]


def random_key(rng, shape):
    def item(size):
        bounds = [rng.choice(["", str(rng.randint(-size, size))]) for _ in range(2)]
        return rng.choice(
            [":", str(rng.randrange(-size, size)), f"{bounds[0]}:{bounds[1]}:{rng.choice([1, 1, 2, -1, -3])}"]
        )

    return ", ".join(item(size) if size else ":" for size in shape[: rng.randint(1, 4)]) or "..."


def filled(rng, template, variables):
    a, b = rng.choice(list(variables)[-3:]), rng.choice(list(variables))
    order = rng.sample(range(variables[a].ndim), variables[a].ndim)
    scalar = rng.choice(["2", "-3", "0", "0.5", "True", "np.int16(3)", "np.float32(1.5)"])
    k, axes, key = order[0] if order else 0, tuple(order[:2]), random_key(rng, variables[a].shape)
    return template.format(a=a, b=b, s=scalar, t=rng.choice(DTYPES), k=k, axes=axes, order=order, key=key)


def as_function(names, lines):
    namespace = {"np": np}
    exec("\n    ".join([f"def program({', '.join(names)}):", *lines]), namespace)
    return namespace["program"]


def is_exact(array):
    if array.dtype.kind != "f":
        return array.size <= MAX_ELEMENTS
    is_small = array.size <= MAX_ELEMENTS and (abs(array) <= LARGEST_FLOAT).all()
    return is_small and array.dtype != np.float16 and not (array * 4 % 1).any()


def random_program(seed):
    """The source and the arguments. A statement is kept if NumPy runs it and all the numbers stay exact."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    shape = rng.choices(SIZES, k=rng.randint(1, 3))
    shapes = [shape, shape[rng.randrange(len(shape)) :], [size if rng.random() < 0.7 else 1 for size in shape]]
    inputs = {}
    for at, (each, dtype) in enumerate(zip(shapes, rng.choices(DTYPES, k=3), strict=True)):
        inputs[f"x{at}"] = numbers.integers(0 if dtype[0] in "u?" else -4, 5, each).astype(dtype)
        inputs[f"x{at}"].flags.writeable = False
    lines, variables = [], dict(inputs)
    while len(lines) < STATEMENTS:
        template = (
            rng.choice(templates(WRITES))
            if rng.random() < 0.3
            else f"v{len(lines)} = {rng.choice(templates(NEW_VALUES))}"
        )
        line = filled(rng, template, variables)
        try:
            with np.errstate(all="ignore"):
                after = as_function(inputs, [*lines, line, "return locals()"])(*inputs.values())
        except (TypeError, ValueError, IndexError, OverflowError, AttributeError):
            continue
        if all(is_exact(each) for name, each in after.items() if name not in inputs):
            lines, variables = [*lines, line], after
    floats = {name: each for name, each in variables.items() if each.dtype.kind == "f" and each.ndim and each.size}
    rounded = filled(rng, rng.choice(templates(ROUNDING)), floats) if floats else "None"
    results = sorted({*list(variables)[-2:], *rng.sample(list(variables), 2)})
    return [*lines, f"return ({', '.join(results)}), {rounded}"], inputs


@pytest.mark.parametrize("seed", range(int(os.environ.get("PASSLAB_PROGRAMS", "40"))))
def test_a_random_program_agrees_with_numpy(seed):
    lines, inputs = random_program(seed)
    print({name: (each.dtype.name, each.shape) for name, each in inputs.items()}, *lines, sep="\n")
    program = as_function(inputs, lines)
    (got, got_rounded), (want, want_rounded) = pl.jit(program)(*inputs.values()), in_numpy(program, *inputs.values())
    for a, b in zip(got, want, strict=True):
        np.testing.assert_array_equal(a, b, strict=True)
    assert_same(got_rounded, want_rounded)
