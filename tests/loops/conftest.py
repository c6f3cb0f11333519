import pytest


@pytest.fixture
def cpu(request, monkeypatch):
    monkeypatch.setenv("PASSLAB_CPU", request.param)
    return request.param
