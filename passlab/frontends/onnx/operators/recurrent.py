"""RNN, GRU and LSTM. The input's share of every step is one matrix product, made before the loop."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core.ops import control
from passlab.frontends.onnx.operators import activation
from passlab.frontends.onnx.operators.table import Floats, Tensor, choose, operator

Activation = Callable[[Tensor], Tensor]
State = tuple[Tensor, ...]

# Each activation, with the parameters that it takes from `activation_alpha` and `activation_beta`.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[str, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (activation.sigmoid, ()),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
    "leakyrelu": (activation.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activation.thresholded_relu, ("alpha",)),
    "elu": (activation.elu, ("alpha",)),
    "hardsigmoid": (activation.hard_sigmoid, ("alpha", "beta")),
    "affine": (lambda x, alpha=1.0, beta=0.0: alpha * x + beta, ("alpha", "beta")),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: alpha * np.tanh(beta * x), ("alpha", "beta")),
}


@dataclass(frozen=True)
class Direction:
    """What a cell needs for one pass over the sequence."""

    number: int
    recurrence: Tensor  # [hidden, gates * hidden]
    bias: Tensor | None  # of the recurrence
    activations: Sequence[Activation]
    clip: float | None

    def recur(self, hidden: Tensor, gates: slice = slice(None)) -> Tensor:
        product = hidden @ self.recurrence[:, gates]
        return product if self.bias is None else product + self.bias[gates]

    def activate(self, which: int, x: Tensor) -> Tensor:
        return self.activations[which](x if self.clip is None else np.clip(x, -self.clip, self.clip))


Cell = Callable[[Direction, State, Tensor], State]


def _activations(names: Sequence[str], alphas: Floats | None, betas: Floats | None) -> list[Activation]:
    left = {"alpha": list(alphas or ()), "beta": list(betas or ())}
    functions = (choose("an activation", name.lower(), _ACTIVATIONS) for name in names)
    return [functools.partial(f, **{key: left[key].pop(0) for key in keys if left[key]}) for f, keys in functions]


def _run(
    cell: Cell,
    usual_activations: list[str],
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: tuple[Tensor | None, ...],
    *,
    activations: list[str] | None = None,
    activation_alpha: Floats | None = None,
    activation_beta: Floats | None = None,
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> State:
    """Every step's hidden state, and then each part of the last state."""
    x, w, r, bias, lengths = inputs
    backwards = choose("direction", direction, {"forward": [False], "reverse": [True], "bidirectional": [False, True]})
    functions = _activations(activations or usual_activations * len(backwards), activation_alpha, activation_beta)
    if layout:
        x, initial = np.swapaxes(x, 0, 1), tuple(each if each is None else np.swapaxes(each, 0, 1) for each in initial)
    zeros = np.zeros_like(x, shape=(x.shape[1], r.shape[2]))
    passes = []
    for number, backward in enumerate(backwards):
        input_bias, state_bias = (None, None) if bias is None else np.split(bias[number], 2)
        own = functions[number * len(usual_activations) :]
        step = functools.partial(cell, Direction(number, r[number].T, state_bias, own, clip))
        projected = x @ w[number].T if bias is None else x @ w[number].T + input_bias
        start = tuple(zeros if each is None else each[number] for each in initial)
        passes.append(_sweep(step, start, projected, lengths, backward))
    every, *last = zip(*passes, strict=True)
    history = np.stack(every, axis=1)
    return history.transpose(2, 0, 1, 3) if layout else history, *(np.stack(each, axis=layout) for each in last)


def _sweep(
    step: Callable[[State, Tensor], State], start: State, projected: Tensor, lengths: Tensor | None, backward: bool
) -> State:
    """Past a sequence's length, its state stands still and its output is zero."""

    def body(old: State, item: tuple[Tensor, Tensor]) -> tuple[State, State]:
        gates, time = item
        new = step(old, gates)
        if lengths is None:
            return new, new[:1]
        live = (time < lengths)[:, None]
        return tuple(np.where(live, a, b) for a, b in zip(new, old, strict=True)), (np.where(live, new[0], 0),)

    order = slice(None, None, -1 if backward else 1)
    last, (every,) = control.scan(body, start, (projected[order], np.arange(projected.shape[0])[order]))
    return every[order], *last


@operator("RNN", wide=True)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    **options: Any,
) -> State:
    def cell(direction: Direction, state: State, projected: Tensor) -> State:
        return (direction.activate(0, projected + direction.recur(state[0])),)

    return _run(cell, ["tanh"], (x, w, r, bias, lengths), (hidden,), **options)


@operator("GRU", wide=True)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **options: Any,
) -> State:
    gates, proposal = slice(2 * r.shape[2]), slice(2 * r.shape[2], None)

    def cell(direction: Direction, state: State, projected: Tensor) -> State:
        (old,) = state
        update, reset = np.split(direction.activate(0, projected[:, gates] + direction.recur(old, gates)), 2, axis=1)
        memory = (
            reset * direction.recur(old, proposal) if linear_before_reset else direction.recur(reset * old, proposal)
        )
        return ((1 - update) * direction.activate(1, projected[:, proposal] + memory) + update * old,)

    return _run(cell, ["sigmoid", "tanh"], (x, w, r, bias, lengths), (hidden,), **options)


@operator("LSTM", wide=True)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    hidden: Tensor | None = None,
    memory: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: int = 0,
    **options: Any,
) -> State:
    def cell(direction: Direction, state: State, projected: Tensor) -> State:
        sums = np.split(projected + direction.recur(state[0]), 4, axis=1)  # input, output, forget, proposal

        def gate(which: int, seen: Tensor) -> Tensor:
            if peepholes is None:
                return direction.activate(0, sums[which])
            return direction.activate(0, sums[which] + peepholes[direction.number].reshape(3, -1)[which] * seen)

        admit = gate(0, state[1])
        keep = 1 - admit if input_forget else gate(2, state[1])
        new = keep * state[1] + admit * direction.activate(1, sums[3])
        return gate(1, new) * direction.activations[2](new), new

    return _run(cell, ["sigmoid", "tanh", "tanh"], (x, w, r, bias, lengths), (hidden, memory), **options)
