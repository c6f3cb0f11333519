"""Programs of many kinds, sizes and dtypes, to find where the compiler is slow. None has a rule of its own."""

from __future__ import annotations

import numpy as np
from program import Program, normal, positive, viewed, whole

try:
    from numba import prange
except ImportError:
    prange = range

f64, f16, i32, u8 = np.float64, np.float16, np.int32, np.uint8
STEPS = 10_000


def black_scholes(xp, spot, strike, years):
    def cdf(x):
        return 0.5 + 0.5 * xp.tanh(0.8 * x + 0.0357 * x**3)

    spread = 0.3 * xp.sqrt(years)
    upper = (xp.log(spot / strike) + 0.065 * years) / spread
    return spot * cdf(upper) - strike * xp.exp(-0.02 * years) * cdf(upper - spread)


def gravity(xp, position, mass):
    apart = position[None] - position[:, None]
    squared = (apart * apart).sum(2) + 0.01
    return (apart * (mass / (squared * xp.sqrt(squared)))[:, :, None]).sum(1)


def life(xp, cells):
    rows = cells + xp.roll(cells, 1, 0) + xp.roll(cells, -1, 0)
    around = rows + xp.roll(rows, 1, 1) + xp.roll(rows, -1, 1) - cells
    return (around == 3) | ((around == 2) & (cells == 1))


def sobel(xp, image):
    smooth_x, smooth_y = image[:, :-2] + 2 * image[:, 1:-1] + image[:, 2:], image[:-2] + 2 * image[1:-1] + image[2:]
    return xp.sqrt((smooth_x[2:] - smooth_x[:-2]) ** 2 + (smooth_y[:, 2:] - smooth_y[:, :-2]) ** 2)


def laplacian(xp, u):
    inner = slice(1, -1)
    pairs = u[2:, inner, inner] + u[:-2, inner, inner] + u[inner, 2:, inner] + u[inner, :-2, inner]
    return pairs + u[inner, inner, 2:] + u[inner, inner, :-2] - 6 * u[inner, inner, inner]


def mixed_hash(xp, keys):
    keys = (keys ^ (keys >> 15)) * 1_597_334_677
    return (keys ^ (keys >> 13)) & 0xFFFF


def log_sum_exp(xp, x):
    top = xp.amax(x, 0)
    return top + xp.log(xp.exp(x - top).sum(0))


def diffuse(xp, u):
    return xp.concatenate([u[:1], u[1:-1] + 0.2 * (u[2:] - 2 * u[1:-1] + u[:-2]), u[-1:]])


def diffuse_loops(u):
    u, other = u.copy(), u.copy()
    for _ in range(STEPS):
        for i in range(1, len(u) - 1):
            other[i] = u[i] + 0.2 * (u[i + 1] - 2 * u[i] + u[i - 1])
        u, other = other, u
    return u


def swing(xp, state):
    angle, speed = state
    speed = speed - 0.001 * (xp.sin(angle) + 0.1 * speed)
    return angle + 0.001 * speed, speed


def swing_loops(angle, speed):
    angle, speed = angle.copy(), speed.copy()
    for _ in range(STEPS):
        for i in range(len(angle)):
            speed[i] -= 0.001 * (np.sin(angle[i]) + 0.1 * speed[i])
            angle[i] += 0.001 * speed[i]
    return angle, speed


def iterated(name, inputs, step, loops):
    def state_of(arrays):
        return arrays[0] if len(arrays) == 1 else arrays

    def plainly(xp, *arrays):
        state = state_of(arrays)
        for _ in range(STEPS):
            state = step(xp, state)
        return state

    return Program(
        name,
        inputs,
        plainly,
        torch=False,
        jax=lambda jax, *xs: jax.lax.fori_loop(0, STEPS, lambda _, state: step(jax.numpy, state), state_of(xs)),
        passlab=lambda pl, *xs: pl.fori_loop(0, STEPS, lambda _, state: step(np, state), state_of(xs)),
        loops=loops,
    )


def axpy_loops(x, y):
    result = np.empty_like(x)
    for i in prange(len(x)):
        result[i] = np.float32(2.5) * x[i] + y[i]
    return result


def histogram(xp, bins, weights):
    totals = xp.zeros(1000, weights.dtype)
    xp.add.at(totals, bins, weights)
    return totals


def histogram_loops(bins, weights):
    totals = np.zeros(1000, weights.dtype)
    for i in range(len(bins)):
        totals[bins[i]] += weights[i]
    return totals


def nearest_loops(points, centres):
    nearest = np.empty(len(points), np.int64)
    for i in prange(len(points)):
        least = np.inf
        for j in range(len(centres)):
            distance = np.float32(0)
            for k in range(points.shape[1]):
                distance += (points[i, k] - centres[j, k]) ** 2
            if distance < least:
                least, nearest[i] = distance, j
    return nearest


def _axpy(size):
    return Program(f"axpy_{size}", [normal(size)] * 2, lambda xp, x, y: 2.5 * x + y, loops=axpy_loops)


def _unit_rows(xp, x):
    return x / xp.sqrt((x * x).sum(1, keepdims=True))


PROGRAMS = [
    *map(_axpy, (10, 1009, 100_003, 10**8)),
    Program("sum_10000019", [normal(10_000_019)], lambda xp, x: (x * x).sum(), tolerance=1e-3),
    Program("black_scholes", [positive(300_007)] * 3, black_scholes),
    Program("swish", [normal(331, 1777)], lambda xp, x: x / (1 + xp.exp(-x))),
    Program("softplus", [normal(250_013)], lambda xp, x: xp.log1p(xp.exp(x))),
    Program("gamma_curve", [positive(719, 541)] * 2, lambda xp, x, y: x**y),
    Program("huber", [normal(1_000_003)], lambda xp, x: xp.where(abs(x) < 1, x * x / 2, abs(x) - 0.5).mean()),
    Program(
        "column_scores", [normal(5003, 211)], lambda xp, x: (x - x.mean(0)) / xp.sqrt(((x - x.mean(0)) ** 2).mean(0))
    ),
    Program("column_log_sum_exp", [normal(257, 2053)], log_sum_exp),
    Program("wide_column_sums", [normal(101, 50_021)], lambda xp, x: x.sum(0)),
    Program("column_argmin", [normal(1999, 307)], lambda xp, x: x.argmin(0)),
    Program("cosine_rows", [normal(4001, 129)] * 2, lambda xp, a, b: (_unit_rows(xp, a) * _unit_rows(xp, b)).sum(1)),
    Program("sobel", [normal(721, 1283)], sobel),
    Program("add_transposed", [normal(1021, 1021)] * 2, lambda xp, a, b: a + b.T),
    Program(
        "f64_damped_wave", [positive(200_003, dtype=f64)], lambda xp, t: xp.exp(-t) * xp.cos(7 * t), tolerance=1e-12
    ),
    Program("f64_entropy", [positive(509, 1013, dtype=f64)], lambda xp, p: -(p * xp.log(p)).sum(1), tolerance=1e-12),
    Program("f64_laplacian", [normal(67, 71, 73, dtype=f64)], laplacian, tolerance=1e-12),
    Program("f64_gravity", [normal(503, 3, dtype=f64), positive(503, dtype=f64)], gravity, tolerance=1e-12),
    Program("f64_polynomial_31", [normal(31, dtype=f64)], lambda xp, x: ((x + 2) * x - 3) * x + 1, tolerance=1e-12),
    Program("i32_hash", [whole(2**31 - 1, 1_000_003, dtype=i32)], mixed_hash, tolerance=0),
    Program("i64_digits", [whole(10**9, 200_003)], lambda xp, n: n // 1000 % 10 + n % 7, tolerance=0),
    Program("i32_count_in_range", [whole(1000, 997, 2003, dtype=i32)], lambda xp, n: ((n > 100) & (n < 300)).sum(1)),
    Program("u8_life", [whole(2, 1031, 1033, dtype=u8)], life, tolerance=0),
    Program(
        "u8_difference", [whole(256, 720, 1280, 3, dtype=u8)] * 2, lambda xp, a, b: xp.maximum(a, b) - xp.minimum(a, b)
    ),
    Program("f16_gate", [normal(1_000_003, dtype=f16)] * 2, lambda xp, x, y: x * xp.tanh(y) + x, tolerance=1e-2),
    Program("f16_row_means", [positive(1201, 907, dtype=f16)], lambda xp, x: x.mean(1), tolerance=1e-2),
    Program("strided_every_other", [viewed(normal(2_000_006), lambda x: x[::2])], lambda xp, x: xp.tanh(x) * x),
    Program("strided_column_major", [viewed(normal(907, 1201), np.transpose)], lambda xp, x: (x * x).sum(1)),
    Program(
        "strided_window", [viewed(normal(1500, 1500), lambda x: x[100:1100, 50:751])], lambda xp, x: xp.exp(-x * x)
    ),
    Program("short_unit_vectors", [normal(300_007, 3)], _unit_rows),
    Program("short_grey", [normal(601, 809, 3), normal(3)], lambda xp, image, weights: (image * weights).sum(2)),
    Program("short_softmax_10", [normal(60_013, 10)], lambda xp, x: xp.exp(x) / xp.exp(x).sum(1, keepdims=True)),
    Program("short_column_means", [normal(500_009, 2)], lambda xp, x: (x * x).mean(0), tolerance=1e-2),
    Program(
        "nearest_centre",
        [normal(20_011, 8), normal(37, 8)],
        lambda xp, points, centres: ((points[:, None] - centres) ** 2).sum(2).argmin(1),
        loops=nearest_loops,
    ),
    Program("gather_elements", [normal(100_003), whole(100_003, 1_000_003)], lambda xp, x, at: 2 * x[at]),
    Program("gather_rows", [normal(30_011, 96), whole(30_011, 509, 20)], lambda xp, table, at: table[at].mean(1)),
    Program(
        "scatter_histogram",
        [whole(1000, 1_000_003), positive(1_000_003)],
        histogram,
        torch=lambda torch, bins, weights: torch.zeros(1000).index_add(0, bins, weights),
        jax=lambda jax, bins, weights: jax.numpy.zeros(1000, weights.dtype).at[bins].add(weights),
        loops=histogram_loops,
    ),
    Program("sort_rows", [normal(2003, 61)], lambda xp, x: xp.sort(x), torch=lambda torch, x: x.sort().values),
    Program("sort_200003", [normal(200_003)], lambda xp, x: xp.sort(x), torch=lambda torch, x: x.sort().values),
    Program("argsort_rows", [positive(101, 1009, dtype=f64)], lambda xp, x: xp.argsort(x)),
    Program(
        "scan_1000003", [positive(1_000_003, dtype=f64)], lambda xp, x: xp.cumsum(x, 0), loops=lambda x: np.cumsum(x)
    ),
    Program("scan_rows", [normal(1009, 757)], lambda xp, x: xp.cumsum(x * x, 1)),
    Program("scan_columns", [normal(1009, 757)], lambda xp, x: xp.cumsum(x, 0)),
    iterated("heat_10000_steps", [normal(2003, dtype=f64)], diffuse, diffuse_loops),
    iterated("pendulums_10000_steps", [normal(13, dtype=f64)] * 2, swing, swing_loops),
]
