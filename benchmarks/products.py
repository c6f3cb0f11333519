"""Twenty matrix products and convolutions, of shapes that the template's constants were not fitted to."""

from __future__ import annotations

import numpy as np
from program import Program, normal


def matmul(m, k, n, batch=(), dtype=np.float32):
    name = "_".join(["matmul", *map(str, (*batch, m, k, n)), *["f64"] * (dtype == np.float64)])
    return Program(name, [normal(*batch, m, k, dtype=dtype), normal(*batch, k, n, dtype=dtype)], lambda xp, a, b: a @ b)


def conv(batch, channels, side, filters, window, stride=1, groups=1):
    pad = window // 2
    return Program(
        f"conv_{channels}_{side}_{filters}_k{window}s{stride}g{groups}",
        [normal(batch, channels, side, side), normal(filters, channels // groups, window, window)],
        torch=lambda torch, x, w: torch.nn.functional.conv2d(x, w, None, stride, pad, 1, groups),
        jax=lambda jax, x, w: jax.lax.conv_general_dilated(
            x, w, [stride] * 2, [(pad, pad)] * 2, feature_group_count=groups
        ),
        passlab=lambda pl, x, w: pl.nn.conv(x, w, strides=(stride, stride), pads=((pad, pad),) * 2, groups=groups),
    )


PROGRAMS = [
    matmul(1000, 1000, 1000),
    matmul(197, 768, 2304),
    matmul(2000, 96, 250),
    matmul(61, 4001, 67),
    matmul(1, 1500, 3000),
    matmul(3000, 1500, 1),
    matmul(3, 900, 1100),
    matmul(17, 23, 29),
    matmul(40, 48, 56, batch=(96,)),
    matmul(333, 555, 444, dtype=np.float64),
    Program("matmul_transposed_right", [normal(300, 700), normal(500, 700)], lambda xp, a, b: a @ b.T),
    Program("matmul_transposed_left", [normal(5000, 120), normal(5000, 200)], lambda xp, a, b: a.T @ b),
    conv(1, 3, 160, 32, 3, stride=2),
    conv(2, 48, 40, 96, 3),
    conv(1, 192, 17, 192, 3),
    conv(8, 32, 24, 64, 5),
    conv(1, 160, 30, 320, 1),
    conv(1, 96, 38, 128, 3, stride=2),
    conv(2, 144, 40, 144, 3, groups=144),
    conv(1, 256, 20, 256, 3, groups=8),
]
