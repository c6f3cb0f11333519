"""PyTorch modules as sources."""

import inspect

import pytest

import passlab as pl

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.features = torch.nn.Sequential(torch.nn.Conv1d(2, 3, 3), torch.nn.BatchNorm1d(3))

    def forward(self, x, *, gain=1.0):
        y = self.features(x)
        return {"y": gain * y.tanh(), "others": (y.sum(), None)}


X = torch.linspace(-2, 2, 20).reshape(2, 2, 5)


def test_a_module_takes_and_gives_tensors_and_follows_its_weights():
    net = Net().eval()
    compiled = pl.jit(net)
    torch.testing.assert_close(compiled(X, gain=2.0), net(X, gain=2.0))
    with torch.no_grad():
        net.features[0].weight.mul_(-3)
    torch.testing.assert_close(compiled(X, gain=2.0), net(X, gain=2.0))
    torch.testing.assert_close(compiled(X, gain=3.0), net(X, gain=3.0))


def test_a_node_has_its_modules_path_and_its_line():
    (location,) = (node.location for node in pl.trace(Net().eval(), X).nodes if node.op == "conv")
    assert location == (__file__, inspect.getsourcelines(Net.forward)[1] + 1, "features.0/conv1d")


def test_a_call_that_needs_gradients_is_refused():
    with pytest.raises(pl.UnsupportedError, match="an input requires them"):
        pl.jit(Net().eval())(X.clone().requires_grad_())
    with pytest.raises(pl.UnsupportedError, match="it is in training mode"):
        pl.jit(Net())(X)


def test_a_module_that_updates_its_buffers_is_refused():
    with torch.no_grad(), pytest.raises(pl.UnsupportedError, match=r"changes features\.1\.running_mean"):
        pl.jit(Net())(X)


def test_a_complex_tensor_is_refused():
    with pytest.raises(pl.UnsupportedError, match="neither take nor give a complex one"):
        pl.jit(torch.nn.Identity())(X.to(torch.complex64))
