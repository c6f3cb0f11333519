"""Compare a traced function with the same function run by NumPy."""

import copy
import warnings

import numpy as np

import passlab as pl
from passlab.frontends.numpy.source import evaluate_once
from passlab.frontends.trees import flatten

RELATIVE = {2: 4e-3, 4: 2e-5, 8: 1e-12}  # by the bytes of a real number: NumPy's own sums and functions round too


def assert_same(got, want):
    (got_leaves, got_tree), (want_leaves, want_tree) = flatten(got), flatten(want)
    assert got_tree == want_tree
    for a, b in zip(map(np.asarray, got_leaves), map(np.asarray, want_leaves), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        if b.dtype.kind in "fc":
            tolerance = RELATIVE[b.real.itemsize]
            scale = float(np.abs(b[np.isfinite(b)]).max(initial=0))
            np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance * min(scale, 1))
        else:
            np.testing.assert_array_equal(a, b)


def in_numpy(function, *args):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*copy.deepcopy(args))


def agrees(function, *args):
    """On the evaluator."""
    assert_same(evaluate_once(function, *args), in_numpy(function, *args))


def agrees_compiled(function, *args):
    jitted, want = pl.jit(function), in_numpy(function, *args)
    assert_same(jitted(*args), want)
    assert_same(jitted(*args), want)  # this call goes through the native entry
