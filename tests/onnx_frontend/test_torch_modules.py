"""PyTorch modules as sources."""

import inspect

import pytest

import passlab as pl

torch = pytest.importorskip("torch")
pytest.importorskip("onnxscript")
F = torch.nn.functional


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


class Calls(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def test_functions_that_the_exporter_spells_out_keep_their_digits():
    def functions(x):
        pairs = x.logaddexp(x.flip(0)), x.logaddexp2(x.flip(0)), x.atan2(x.flip(0))
        return x.expm1(), x.log1p(), x.erfc(), F.logsigmoid(x), x.logcumsumexp(0), pairs, x.half().sum()

    x = torch.tensor([-0.0, 1e-7, -3e-8, 6, -200, 200, 0.5])
    torch.testing.assert_close(pl.jit(Calls(functions))(x), functions(x), rtol=1e-6, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.int32])
def test_divisions_and_steps_agree_with_pytorch_at_the_edges(dtype):
    def functions(x, y):
        divisions = x % y, x % 7, x % 0.375, 1000 % y, x // y, x // 3, x // 0.375, x % y.double(), y.long() // (x - 1)
        return divisions, x.sign(), (x > 0).sign(), x.heaviside(y), torch.special.erfcx(x.double() / 99)

    edges = [torch.nan, torch.inf, 3e20] if dtype.is_floating_point else [9, 8, 2e9]
    x = torch.tensor([*edges, 0, -7, 5, 2400, 2600, 60000]).to(dtype)
    y = torch.tensor([3, 3, 7, 2, 2, -3, 11, -13, 9]).to(dtype)
    torch.testing.assert_close(pl.jit(Calls(functions))(x, y), functions(x, y), equal_nan=True)


def test_calls_that_the_exporter_lacks_or_misshapes():
    def functions(x):
        products = x.cumprod(-1), (x * 9).abs().byte().cumprod(2)
        return products, x.hypot(x[0]), (x * 0).signbit(), x.argmax(keepdim=True), x.argmin(1, True), x.argmin()

    torch.testing.assert_close(pl.jit(Calls(functions))(X), functions(X))


def test_attention_takes_fewer_than_four_axes_and_queries_that_see_no_key():
    def attend(x, mask):
        masks = None, mask, mask.float().log()
        return [F.scaled_dot_product_attention(y, y, y, each) for y in (x[0], x, x[None]) for each in masks]

    mask = torch.tensor([[False, False], [True, False]])
    torch.testing.assert_close(pl.jit(Calls(attend))(X, mask), attend(X, mask))


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (lambda x: F.avg_pool2d(x, 2, divisor_override=3), "divisor_override=3 in avg_pool2d"),
        (lambda x: F.cross_entropy(x, x.argmax(1), label_smoothing=0.1), "label_smoothing=0.1"),
        (lambda x: x.scatter_reduce(0, (x > 0).long(), x, "mean"), "reduce='mean'"),
    ],
)
def test_an_argument_that_the_exporter_ignores_is_refused(function, argument):
    with pytest.raises(pl.UnsupportedError, match=f"it ignores {argument}"):
        pl.jit(Calls(function))(X)


def test_a_complex_tensor_is_refused():
    with pytest.raises(pl.UnsupportedError, match="neither take nor give a complex one"):
        pl.jit(torch.nn.Identity())(X.to(torch.complex64))
