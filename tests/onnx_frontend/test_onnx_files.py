"""Models as files and as callables: inputs, shapes, locations, external data and damage."""

import contextlib
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from onnx_models import assert_agree, evaluated, model, normal, onnx

import passlab as pl
from passlab.frontends.onnx import OnnxSource

X, BIAS, WEIGHT = normal(2, 3), normal(2, 4), normal(3, 4)
WANT = np.expm1(X @ WEIGHT + BIAS)


def layer():
    graph = """(float[batch, 3] x, float[batch, 4] bias) => (float[batch, 4] y) {
        [dense] product = MatMul(x, w)
        total = Add(product, bias)
        [growth] power = Exp(total)
        y = Sub(power, one)
    }"""
    return model(graph, w=WEIGHT, one=np.float32(1))


@pytest.fixture
def path(tmp_path):
    onnx.save(layer(), tmp_path / "layer.onnx")
    return tmp_path / "layer.onnx"


def test_inputs_go_by_position_or_name(path):
    compiled = pl.jit(path)
    for result in (compiled(X, BIAS), compiled(bias=BIAS, x=X), compiled(X, bias=BIAS)):
        assert_agree(result, [WANT])


def test_an_input_with_an_initializer_is_optional():
    compiled = pl.jit(model("(float[3, 4] w, float[2, 3] x) => (float[2, 4] y) { y = MatMul(x, w) }", w=WEIGHT))
    assert_agree(compiled(X), [X @ WEIGHT])
    assert_agree(compiled(X, w=-WEIGHT), [X @ -WEIGHT])


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((X,), {}, "needs the input 'bias'"),
        ((X,), {"offset": BIAS}, "has no input 'offset'"),
        ((X.astype(float), BIAS), {}, "'x' of layer.onnx must be float32, but is float64"),
        ((X.T, BIAS), {}, r"must have the shape \(batch, 3\), but has \(3, 2\)"),
        ((X, normal(5, 4)), {}, r"Add\(float32\[2, 4\], float32\[5, 4\]\) at total"),
    ],
)
def test_a_wrong_call_names_its_cause(path, args, kwargs, message):
    with pytest.raises(pl.Error, match=message):
        pl.jit(path)(*args, **kwargs)


def test_a_shape_binds_its_symbols_for_all_inputs(path):
    assert [value.shape for value in pl.load(path, shapes={"x": (7, 3)}).inputs] == [(7, 3), (7, 4)]
    with pytest.raises(pl.Error, match=r"shapes=\{'x': \(batch, 3\), 'bias': \(batch, 4\)\}"):
        pl.load(path)
    with pytest.raises(pl.Error, match="has no input 'z'"):
        pl.load(path, shapes={"z": (1,)})


def test_outputs_may_be_any_value(path):
    assert_agree(pl.jit(path, outputs=["total", "product"])(X, BIAS), [X @ WEIGHT + BIAS, X @ WEIGHT])


def test_a_bad_rule_is_blamed_by_the_nodes_name(path):
    @pl.rule("exp")
    def first_order(node):
        return 1 + node.operands[0]

    pipeline = pl.pipeline("cpu").insert(first_order, before="fold-constants")
    blame = pl.debug(path, shapes={"x": (2, 3)}, pipeline=pipeline).blame()
    assert (blame.rule, blame.location.name, blame.location.file) == ("first_order", "growth", str(path))


def test_traces_share_the_weights():
    source = OnnxSource(layer())
    for batch in (1, 2):
        module = source.trace((normal(batch, 3), normal(batch, 4)), {}).module
        (product,) = (node for node in module.nodes if node.op == "matmul")
        assert np.shares_memory(product.operands[1].constant, source.model.graph.initializers["w"])


def test_a_files_large_weights_are_read_once_and_exactly(tmp_path):
    weights = {f"w{n}": normal(n) for n in (3, 200_001, 1025, 7, 300_000)}
    proto = model(f"() => ({', '.join(f'float[?] {name}' for name in weights)}) {{}}", **weights)
    onnx.save(proto, path := tmp_path / "weights.onnx")
    tracemalloc.start()
    source = OnnxSource(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * path.stat().st_size
    for name, array in source.model.graph.initializers.items():
        np.testing.assert_array_equal(array, weights[name], strict=True)
        assert array.flags.aligned
    whole = path.read_bytes()
    for length in range(1, len(whole) - 100, 49_999):
        path.write_bytes(whole[:length])
        with pytest.raises(pl.ParseError, match="cut short"):
            OnnxSource(path)


def test_one_error_lists_every_missing_operator():
    proto = model("""(bool c, float[2] x) => (float[2] y) {
        a = local.Fancy(x)
        b = Unheard(a)
        y = If<then_branch = t () => (float[2] u) { u = local.Fancy(b) },
               else_branch = e () => (float[2] v) { v = Neg(b) }>(c)
    }""")
    with pytest.raises(pl.UnsupportedError, match=r"Unheard \(1\), local.Fancy \(2\)"):
        pl.jit(proto)


def test_an_unknown_attribute_is_not_ignored():
    with pytest.raises(pl.UnsupportedError, match="the attribute 'leak' is not supported"):
        pl.trace(model("(float[2, 3] x) => (float[2, 3] y) { y = Relu<leak = 0.1>(x) }"), X)


def test_nodes_out_of_order_are_sorted():
    proto = layer()
    proto.graph.node.reverse()
    assert_agree(evaluated(proto, X, BIAS), [WANT])


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Neg(z)", "nothing defines 'z'"),
        ("y = Neg(z) z = Neg(y)", "depends on itself"),
        ("y = Neg(x) y = Abs(x)", "two nodes define 'y'"),
    ],
)
def test_a_broken_graph_is_a_parse_error(nodes, message):
    with pytest.raises(pl.ParseError, match=message):
        pl.jit(model(f"(float[2] x) => (float[2] y) {{ {nodes} }}"))


def test_a_file_cut_short_is_a_parse_error(path):
    whole = path.read_bytes()
    for length in range(len(whole) - 20):
        path.write_bytes(whole[:length])
        with pytest.raises(pl.ParseError, match=r"layer\.onnx"):
            pl.load(path, shapes={"x": (2, 3)})


def test_a_changed_byte_raises_nothing_but_our_errors(path):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + rng.bytes(1) + whole[at + 1 :])
        refused += 1
        with contextlib.suppress(pl.Error):
            pl.load(path, shapes={"x": (2, 3)})
            refused -= 1
    assert refused > len(whole) / 2


@pytest.fixture
def external(tmp_path):
    path = tmp_path / "model" / "layer.onnx"
    path.parent.mkdir()
    onnx.save(layer(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def test_external_data_is_read_from_beside_the_model(external):
    assert_agree(evaluated(external, X, BIAS), [WANT])
    (external.parent / "weights.bin").write_bytes(b"short")
    with pytest.raises(pl.ParseError, match=r"of weights\.bin, which has 5"):
        pl.jit(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_is_never_read_from_outside(external, way):
    outside = (external.parent / "weights.bin").rename(external.parent.parent / "weights.bin")
    if way == "link":
        (external.parent / "weights.bin").symlink_to(outside)
    else:
        proto = onnx.load(external, load_external_data=False)
        for tensor in proto.graph.initializer:
            tensor.external_data[0].value = "../weights.bin" if way == "relative" else str(outside)
        external.write_bytes(proto.SerializeToString())
    with pytest.raises(pl.ParseError, match="outside the model's folder"):
        pl.jit(external)


def test_a_model_and_its_data_may_be_links_into_one_folder(external, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for file in external.parent.iterdir():
        (snapshot / file.name).symlink_to(file)
    assert_agree(evaluated(snapshot / external.name, X, BIAS), [WANT])


def test_a_proto_has_no_folder_to_read_from(external):
    with pytest.raises(pl.ParseError, match="give the model's path"):
        pl.jit(onnx.load(external, load_external_data=False))


def test_without_the_onnx_package_the_error_names_the_extra(path):
    script = "import sys; sys.modules['onnx'] = None; import passlab; passlab.jit(sys.argv[1])"
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)
    assert "UnsupportedError: reading an ONNX model needs the onnx package: pip install '.[onnx]'" in result.stderr
