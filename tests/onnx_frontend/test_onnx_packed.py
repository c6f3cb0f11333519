"""DequantizePacked against ONNX's reference evaluator, on random bytes."""

import numpy as np
import pytest
from onnx_models import evaluated, integers, one_node, onnx

import passlab as pl
from passlab.frontends.onnx.operators.packed import FORMATS

pytestmark = pytest.mark.skipif(not onnx.defs.has("DequantizePacked"), reason="it needs opset 29")


def packed(format, rows=100, **attributes):
    elements, size, _ = FORMATS[format]
    data = integers(0, 256, rows * 2 * size, dtype=np.uint8)
    attributes = {"format": format, "shape": [rows, 2 * elements], **attributes}
    return one_node("DequantizePacked", [data], attributes, 29)[0], data


def from_reference(proto, data):
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return ReferenceEvaluator(proto).run(None, {"x0": data})[0]


@pytest.mark.parametrize("format", FORMATS)
def test_each_format_is_exact(format):
    proto, data = packed(format)
    np.testing.assert_array_equal(evaluated(proto, data)[0], from_reference(proto, data), strict=True)


@pytest.mark.parametrize(("format", "rows"), [("gguf:q4_k", 3), ("gguf:mxfp4", 100), ("gguf:q6_k", 0)])
def test_compiled_to_float16(format, rows):
    proto, data = packed(format, rows, output_dtype=onnx.TensorProto.FLOAT16)
    np.testing.assert_array_equal(pl.jit(proto)(data), from_reference(proto, data), strict=True)


@pytest.mark.parametrize(("shape", "message"), [([400, 16], "whole blocks of 32"), ([32], r"needs uint8\[18\]")])
def test_a_shape_that_does_not_fit_the_bytes(shape, message):
    with pytest.raises(pl.Error, match=message):
        evaluated(*packed("gguf:q4_0", shape=shape))
