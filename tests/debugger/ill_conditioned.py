"""Random NumPy functions that cancel, divide by nearly nothing and compare nearly equal numbers."""

import random

import numpy as np

FORMULAS = """
a + b | a - b | a * b | a / b | a * b + c | a * b - c * a | (a + b) - a | a / 3 | a * 0.1 + 1000 | a ** 2 | a ** 3
np.exp(np.tanh(a)) | np.exp(a) | np.log(np.abs(a)) | np.log1p(np.abs(a)) | np.expm1(a) | np.sqrt(np.abs(a)) | np.sqrt(a)
np.sin(a) | np.tan(a) | np.cos(a * b) | np.arctan2(a, b) | np.hypot(a, b) | np.logaddexp(a, b) | 1 / (1 + np.exp(-a))
np.floor(a * 10) | np.round(a) | np.sign(a - b) | a % 3 | np.where(a > b, a, c) | np.where(a * b == c, 1, a)
np.maximum(a, b) | np.clip(a, -1, 1) | (a > a.mean()).astype(a.dtype) | np.abs(a) ** 0.75
a.astype(np.float32).astype(a.dtype)
a - a.mean(axis=AXIS, keepdims=True) | a / a.sum(axis=AXIS, keepdims=True) | a + a.sum()
a * a.var(axis=AXIS, keepdims=True)
(a - a.mean()) / a.std() | a - a.max(axis=AXIS, keepdims=True) | np.cumsum(a, axis=AXIS) | np.sort(a, axis=AXIS)
a * np.tanh(a).prod(axis=AXIS, keepdims=True) | a + a.argmax(axis=AXIS, keepdims=True).astype(a.dtype) | a[::-1] - a
(a @ b.T) @ c | a @ (b.T @ c) | a / np.linalg.norm(a, axis=AXIS, keepdims=True) | np.roll(a, 1, AXIS) - 2 * a
"""


def ill_conditioned_program(seed):
    """A function, its text and its arguments."""
    choices, numbers = random.Random(seed), np.random.default_rng(seed)
    formulas = [each.strip() for line in FORMULAS.strip().splitlines() for each in line.split("|")]
    names, lines = ["x", "y"], ["def program(x, y):"]
    for number in range(choices.randint(1, 8)):
        operands = ", ".join([names[-1], *choices.choices(names, k=2)])
        formula = choices.choice(formulas).replace("AXIS", choices.choice("01"))
        lines += [f"    a, b, c = {operands}", f"    v{number} = {formula}"]
        names.append(f"v{number}")
    text = "\n".join([*lines, f"    return {names[-1]}, {choices.choice(names[2:])}.sum(axis={choices.choice('01')})"])
    shape = choices.choice([(1, 7), (5, 3), (17, 33), (3, 400), (300, 4)])
    dtype = choices.choice([np.float32] * 4 + [np.float64] * 2 + [np.float16])

    def array():
        normal = numbers.standard_normal(shape)
        kinds = [
            normal,
            normal + 1000,
            normal * 10.0 ** numbers.uniform(-4, 4, shape),
            np.full(shape, 0.1),
            normal.round(),
        ]
        return choices.choice(kinds).astype(dtype)

    namespace = {"np": np}
    exec(text, namespace)
    return namespace["program"], text, (array(), array())
