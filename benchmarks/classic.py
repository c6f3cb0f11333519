"""The operators that the five classic transformations are about, and common fused chains and small calls."""

from __future__ import annotations

import functools

from program import Program, normal, positive


def normalised(xp, x, gain, shift, axes):
    return (x - x.mean(axes, keepdims=True)) / xp.sqrt(x.var(axes, keepdims=True) + 1e-5) * gain + shift


def softmax(xp, x):
    weights = xp.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def momentum_step(xp, weights, gradient, velocity):
    velocity = 0.95 * velocity - 0.01 * gradient
    return weights + velocity, velocity


def _softmax(name, *shape):
    return Program(name, [normal(*shape)], softmax, torch=lambda torch, x: x.softmax(1))


def _layer_norm(name, rows, width):
    return Program(
        name,
        [normal(rows, width), normal(width), normal(width)],
        functools.partial(normalised, axes=1),
        torch=lambda torch, x, gain, shift: torch.layer_norm(x, (width,), gain, shift),
    )


def _batch_norm(torch, x, gain, shift):
    return torch.nn.functional.batch_norm(x, None, None, gain.flatten(), shift.flatten(), training=True)


PROGRAMS = [
    Program(
        "batch_norm",
        [normal(16, 96, 32, 32), normal(96, 1, 1), normal(96, 1, 1)],
        functools.partial(normalised, axes=(0, 2, 3)),
        torch=_batch_norm,
    ),
    Program("scattered_sum", [normal(20, 400, 24, 20)], lambda xp, x: x.sum((1, 3))),
    Program("exponential", [normal(1_000_000)], lambda xp, x: xp.exp(x)),
    Program("row_argmax", [normal(700, 1500)], lambda xp, x: x.argmax(1)),
    Program(
        "top_8",
        [normal(64, 20_000)],
        torch=lambda torch, x: tuple(x.topk(8)),
        jax=lambda jax, x: jax.lax.top_k(x, 8),
        passlab=lambda pl, x: pl.nn.top_k(x, 8),
    ),
    _softmax("row_softmax", 800, 1200),
    _layer_norm("row_norm", 2000, 512),
    Program("momentum", [normal(1_000_000)] * 3, momentum_step),
    Program(
        "log_likelihood", [normal(500_000), positive(500_000)], lambda xp, x, s: (xp.log(s) + (x / s) ** 2 / 2).sum()
    ),
    _softmax("tiny_softmax", 4, 64),
    _layer_norm("tiny_norm", 8, 384),
    Program("tiny_momentum", [normal(500)] * 3, momentum_step),
]
