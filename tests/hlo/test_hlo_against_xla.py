"""The HLO of JAX programs, before and after XLA's passes, gives what XLA gives."""

import numpy as np
import pytest

import passlab as pl
from passlab.frontends.hlo import from_text

jax = pytest.importorskip("jax", reason="these programs are lowered and run by JAX")

from jax_programs import PROGRAMS, inputs_of  # noqa: E402

TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "complex64": 2e-5}  # of the largest element


def assert_close(outputs, wanted):
    for at, (got, want) in enumerate(zip(outputs if isinstance(outputs, tuple) else [outputs], wanted, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, wide = got.astype(np.complex128), want.astype(np.complex128)
        limit = TOLERANCES.get(want.dtype.name, 0) * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        np.testing.assert_allclose(got, wide, rtol=0, atol=limit, err_msg=f"output {at}")


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    inputs = inputs_of(name)
    lowered = jax.jit(PROGRAMS[name][0]).lower(*inputs)
    compiled = lowered.compile()
    wanted = [np.asarray(each) for each in jax.tree.leaves(compiled(*inputs))]
    assert_close(pl.compile(from_text(whole_text(lowered.compiler_ir("hlo").as_hlo_module())))(*inputs), wanted)
    (optimised,) = compiled.runtime_executable().hlo_modules()
    assert_close(pl.evaluate(from_text(whole_text(optimised)), *inputs), wanted)


def whole_text(module):
    from jaxlib import xla_client

    options = xla_client.hlo.HloPrintOptions()
    options.print_large_constants = True
    return module.to_string(options)
