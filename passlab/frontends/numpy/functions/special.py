"""The parts of `scipy.special` that models use. They are entered by name, so SciPy is never imported."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlab.core.ops.elementwise import erfc, where
from passlab.core.ops.ufuncs import OTHER_UFUNCS

from .table import array, as_inexact, implements


@implements("scipy.special.softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = array(x)
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _finite_peak(x: Any, axis: Any) -> Any:
    peak = x.max(axis, keepdims=True, initial=-math.inf)
    return where(np.isfinite(peak), peak, 0)


@implements("scipy.special.log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = as_inexact(x)
    shifted = x - _finite_peak(x, axis)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@implements("scipy.special.logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: bool = False) -> Any:
    a = as_inexact(a) if b is None else where(array(b) == 0, -math.inf, as_inexact(a))
    peak = _finite_peak(a, axis)
    powers = np.exp(a - peak)
    sums = (powers if b is None else powers * b).sum(axis, keepdims=keepdims)
    return np.log(sums) + peak.reshape(sums.shape)


def _logit(p: Any) -> Any:
    # Near a half, the ratio is near 1, and its logarithm would lose digits.
    return where(abs(p - 0.5) < 0.2, 2 * np.arctanh(2 * p - 1), np.log(p / (1 - p)))


def _relative_entropy(x: Any, y: Any) -> Any:
    outside = where(np.isnan(x) | np.isnan(y), x + y, where((x == 0) & (y >= 0), 0.0, math.inf).astype(x.dtype))
    return where((x > 0) & (y > 0), x * where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x / y)), outside)


OTHER_UFUNCS.update(
    logit=_logit,
    log_expit=lambda x: -np.logaddexp(0, -x),
    ndtr=lambda x: (erfc(x.astype(np.float64) * -math.sqrt(0.5)) / 2).astype(x.dtype),
    xlogy=lambda x, y: where((x == 0) & ~np.isnan(y), 0, x * np.log(y)),
    xlog1py=lambda x, y: where((x == 0) & ~np.isnan(y), 0, x * np.log1p(y)),
    entr=lambda x: where(x < 0, -math.inf, where(x == 0, 0, -x * np.log(x))),
    rel_entr=_relative_entropy,
)
