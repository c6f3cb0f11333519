"""Small models, written in ONNX's text form or as one node, and ways to run them."""

import numpy as np
import pytest

import passlab as pl

onnx = pytest.importorskip("onnx")


def model(graph, opset=21, functions="", **initializers):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    proto = onnx.parser.parse_model(f"{header} main {graph} {functions}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in initializers.items())
    return proto


def one_node(op, inputs, attributes, opset=21, outputs=1):
    """A model of one node, and its feed. A list is a stored int64 tensor, None is left out, an array is an input."""
    helper = onnx.helper
    domain, _, op = op.rpartition(".")
    names = ["" if each is None else f"x{at}" for at, each in enumerate(inputs)]
    feed = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name and not isinstance(x, list)}
    stored = {name: np.array(x, np.int64) for name, x in zip(names, inputs, strict=True) if isinstance(x, list)}
    results = [f"y{at}" for at in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, domain=domain, **attributes)],
        op,
        [helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(array, name) for name, array in stored.items()],
    )
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets), feed


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def evaluated(proto, *args):
    """The outputs of the imported module on the evaluator, which needs no compilation."""
    module = pl.trace(proto, *args)
    result = pl.evaluate(module, *args)
    return result if isinstance(result, tuple) else (result,)


def from_onnxruntime(proto, *args):
    runtime = pytest.importorskip("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = runtime.InferenceSession(proto.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return session.run(None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), args, strict=True)})


def assert_agree(got, want):
    for ours, theirs in zip(got if isinstance(got, tuple) else (got,), want, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5, strict=True)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)


def ops_of(module):
    return [node.op for node in module.walk()]
