"""Import ONNX models.

`reader` turns the protobuf into a `Model`. For each set of input shapes, `source` has `scope` walk its nodes, and
each calls a NumPy function from `operators` on traced values. `builder` works out the values that decide shapes.
"""

from passlab.frontends.onnx.source import OnnxSource

__all__ = ["OnnxSource"]
