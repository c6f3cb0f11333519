"""What the tests of the loop level share."""

import numpy as np
import pytest

import passlab as pl
from passlab.core import Graph, tensor
from passlab.core.ops import kernel as ops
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
    result = (pl.pipeline("cpu") if pipeline is None else pipeline).completed(module.level).run(module)
    pl.verify(result)
    return result


def assert_same(got, wanted):
    for ours, theirs in zip(as_tuple(got), as_tuple(wanted), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_array_equal(ours, theirs)


def one_kernel(body, arrays, lanes):
    """A kernel that stores each of the values that `body` makes of one element of each array."""
    with Graph() as probe:
        dtypes = [value.dtype for value in body(*[probe.parameter(tensor(array.dtype)) for array in arrays])]

    def loops(*buffers):
        def point(i):
            values = body(*[ops.load(buffer, i) for buffer in buffers[: len(arrays)]])
            for buffer, value in zip(buffers[len(arrays) :], values, strict=True):
                ops.store(buffer, i, value)

        ops.stage([("i", arrays[0].size)], point, tile=(("i", lanes),))

    types = [tensor(dtype, arrays[0].shape) for dtype in dtypes]
    return module_of(lambda *inputs: ops.kernel(inputs, types, loops), *arrays, level="kernel")
