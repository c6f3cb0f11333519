"""Seeded networks of random layers and shapes give the graph's result, natively."""

import random

import numpy as np
import pytest

import passlab as pl

SIZES = [1, 2, 3, 7, 8, 16, 17, 24, 33, 48, 70]
NOISE = np.random.default_rng(0).standard_normal(10_007)


def weights(rng, *shape):
    values = np.resize(np.roll(NOISE, rng.randrange(999)), shape) / np.prod(shape[1:]) ** 0.5
    return values.astype(np.float32)


def conv_layer(rng, x, constants):
    channels = x.shape[1]
    groups = rng.choice([1, 1, 1, channels, *(each for each in (2, 4) if channels % each == 0)])
    filters = channels * rng.choice([1, 1, 2]) if groups == channels > 1 else groups * rng.choice(SIZES[2:])
    window, stride = rng.choice([1, 3, 3, 5]), rng.choice([1, 1, 1, 2])
    w = constants(weights(rng, filters, channels // groups, window, window))
    pads = [(window // 2, window // 2 + rng.randrange(2))] * 2
    y = pl.nn.conv(x, w, strides=(stride, stride), pads=pads, groups=groups)
    return np.maximum(y + constants(weights(rng, filters, 1, 1)), -1)


def image_network(rng, x, constants):
    values = [x]
    for _ in range(rng.randint(1, 4)):
        x = values[-1]
        batch, channels, *pixels = x.shape
        alike = [each for each in values if each.shape[2:] == x.shape[2:]]
        groups = 2 - channels % 2
        choice = rng.randrange(9)
        if choice == 0:
            x = np.concatenate([conv_layer(rng, x, constants)[:, :, :1, :1] * np.ones(pixels, np.float32), x], 1)
        elif choice == 1:
            x = np.concatenate([x, rng.choice(alike)], 1)
        elif choice == 2:
            x = x.reshape(batch, groups, -1, *pixels).swapaxes(1, 2).reshape(x.shape)
        elif choice == 3:
            x = x * x.mean((2, 3), keepdims=True) + rng.choice(alike).max(1, keepdims=True)
        values.append(conv_layer(rng, x, constants))
    return values[-1], rng.choice(values)


def matrix_network(rng, x, constants):
    for _ in range(rng.randint(1, 3)):
        *batch, _, width = x.shape
        size, choice = rng.choice([*SIZES, 130, 300]), rng.randrange(4)
        if choice == 0:
            keys, values = (constants(weights(rng, *batch, size, each)) for each in (width, rng.choice(SIZES)))
            x = pl.nn.softmax(x @ keys.mT * 3 + constants(weights(rng, size))) @ values
        elif choice == 1:
            x = np.tanh(constants(weights(rng, size, x.shape[-2])) @ x).mT
        else:
            x = (x @ constants(weights(rng, size, width)).T)[..., ::-1] + 1
    return (x,)


def check(seed):
    rng = random.Random(seed)
    if seed % 2:
        network, shape = matrix_network, (*rng.choice([(), (3,), (2, 2)]), rng.choice([*SIZES, 150]), rng.choice(SIZES))
    else:
        network, shape = image_network, (rng.randint(1, 2), rng.choice(SIZES), rng.randint(1, 24), rng.randint(1, 24))
    x = np.random.default_rng(seed).standard_normal(shape, np.float32)
    # Frozen weights are packed at compile time, and the others at each call.
    frozen = seed % 4 < 2

    def program(x):
        return network(random.Random(seed), x, lambda w: pl.constant(w) if frozen else pl.constant(w) + x.min() * 0)

    module = pl.trace(program, x)
    results = [run(x) for run in (pl.compile(module), lambda x: pl.evaluate(module, x))]
    for got, wanted in zip(*(each if isinstance(each, tuple) else (each,) for each in results), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * np.abs(wanted).max(), strict=True)


@pytest.mark.parametrize("seed", range(12))
def test_random_networks(seed):
    check(seed)
