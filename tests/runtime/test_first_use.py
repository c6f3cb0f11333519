"""passlab loads on first use, and every way in finds all of it."""

import gc
import pickle
import subprocess
import sys

import numpy as np
import pytest

import passlab as pl


def run(code, *arguments):
    subprocess.run([sys.executable, "-c", code, *map(str, arguments)], check=True)


def test_every_public_name_loads():
    assert all(getattr(pl, name) is not None for name in pl.__all__)
    assert set(pl.__all__) <= set(dir(pl))
    with pytest.raises(AttributeError, match="no attribute 'jitt'"):
        pl.jitt  # noqa: B018


@pytest.mark.parametrize("first", ["nn.pooling", "frontends.numpy.array", "frontends.numpy.functions.table"])
def test_any_first_import_declares_the_ops_and_functions(first):
    run(f"""if True:
        import numpy, passlab.{first}
        from passlab.core import op, value
        assert "softmax" in op.OPS and numpy.einsum in value.FUNCTIONS
    """)


def test_unpickling_declares_the_ops(tmp_path):
    module = pl.parse("%x = parameter : f32[4]\n%y = softplus(%x)\nreturn %y")
    (tmp_path / "types").write_bytes(pickle.dumps(module.body.output_types))
    code = """if True:
        import pathlib, pickle, sys
        pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        assert "softplus" in sys.modules["passlab.core.op"].OPS
    """
    run(code, tmp_path / "types")


def test_a_usual_model_is_read_without_the_onnx_package(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
        scale (float[2] x) => (float[2] y) <float[2] w = {2, -3}> { p = Mul(x, w) y = LeakyRelu<alpha = 0.5>(p) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "scale.onnx")
    code = """if True:
        import sys, numpy, passlab
        x = numpy.ones(2, "f")
        assert passlab.jit(sys.argv[1])(x).tolist() == [2, -1.5]
        assert not {"onnx", "ml_dtypes"} & set(sys.modules)
        import onnx
        assert passlab.jit(onnx.load(sys.argv[1]))(x).tolist() == [2, -1.5]
    """
    run(code, tmp_path / "scale.onnx")


@pytest.mark.parametrize("enabled", [True, False])
def test_compiling_leaves_the_cycle_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        pl.jit(np.negative)(np.ones(3))
        assert gc.isenabled() == enabled
    finally:
        gc.enable()
