"""ONNX's operators, one family a file. Importing this package fills the table."""

from passlab.frontends.onnx.operators import (
    activation,
    arithmetic,
    control,
    convolution,
    creation,
    indexing,
    linear,
    microsoft,
    normalization,
    packed,
    pooling,
    quantization,
    random,
    recurrent,
    reduction,
    resize,
    sampling,
    selection,
    sequence,
    shape,
    signal,
)
from passlab.frontends.onnx.operators.table import OPERATORS, Operator
