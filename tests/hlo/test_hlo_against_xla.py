"""The HLO of JAX programs, before and after XLA's passes, gives what XLA gives."""

import numpy as np
import pytest

import passlab as pl
from passlab.frontends.hlo import from_text

jax = pytest.importorskip("jax", reason="these programs are lowered and run by JAX")

from jax_programs import PROGRAMS, assert_close, inputs_of  # noqa: E402


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    inputs = inputs_of(name)
    lowered = jax.jit(PROGRAMS[name][0]).lower(*inputs)
    compiled = lowered.compile({"xla_backend_optimization_level": 0})
    wanted = [np.asarray(each) for each in jax.tree.leaves(compiled(*inputs))]
    assert_close(pl.compile(from_text(whole_text(lowered.compiler_ir("hlo").as_hlo_module())))(*inputs), wanted)
    (optimised,) = compiled.runtime_executable().hlo_modules()
    assert_close(pl.evaluate(from_text(whole_text(optimised)), *inputs), wanted)


def whole_text(module):
    from jaxlib import xla_client

    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True
    return module.to_string(options)
