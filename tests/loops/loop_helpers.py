"""What the tests of the loop level share."""

import numpy as np
import pytest

import passlab as pl
from passlab.core import Graph
from passlab.core.target import named_target
from passlab.core.types import type_of

TARGETS = ("host", "x86-64", "haswell", "skylake-avx512", "aarch64")


def runs_here(name):
    target, host = named_target(name), named_target("host")
    return target.triple == host.triple and (not target.is_x86 or target.features <= host.features)


# The host stands for the named target that it is closest to.
RUNNABLE = [name for name in TARGETS[:3] if runs_here(name)]
on_each_cpu = pytest.mark.parametrize("cpu", RUNNABLE, indirect=True)


def module_of(build, *arrays, level="graph"):
    with Graph() as graph:
        outputs = build(*[graph.parameter(type_of(array)) for array in arrays])
    return graph.module(outputs, level=level)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def lowered(module, pipeline=None):
    result = (pipeline or pl.pipeline("cpu")).completed(module.level).run(module)
    pl.verify(result)
    return result


def assert_same(got, wanted):
    for ours, theirs in zip(as_tuple(got), as_tuple(wanted), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)
