import functools

import pytest

import passlab as pl


@pytest.fixture
def simulate(request):
    if not request.param:
        from passlab.backends.cuda.toolchain import why_no_gpu

        if reason := why_no_gpu():
            pytest.skip(reason)
    return request.param


@pytest.fixture
def jit(simulate):
    return functools.partial(pl.jit, target="cuda", simulate=simulate)
