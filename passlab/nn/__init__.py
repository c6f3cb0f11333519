"""The ops of neural networks that NumPy lacks. Each works on traced values and on plain arrays.

Most are composites: a trace holds one node for each, which a pass later expands into primitives.
"""

from passlab.core.ops.encoding import as_quantized, dequantize, quantize
from passlab.nn.activation import erf, gelu, log_softmax, relu, sigmoid, softmax, softplus
from passlab.nn.batch_norm import batch_norm_grad, batch_norm_inference, batch_norm_training
from passlab.nn.convolution import conv, conv_transpose
from passlab.nn.integer import integer_conv, integer_matmul
from passlab.nn.normalization import layer_norm, lrn, lrn_scale, moments, rms_norm
from passlab.nn.pooling import avg_pool, max_pool, max_pool_with_argmax
from passlab.nn.random import random_normal, random_uniform
from passlab.nn.selection import argmax, cross_entropy, top_k
from passlab.nn.shapes import rank, shape, size
from passlab.nn.weights import Weight

__all__ = [
    "Weight",
    "argmax",
    "as_quantized",
    "avg_pool",
    "batch_norm_grad",
    "batch_norm_inference",
    "batch_norm_training",
    "conv",
    "conv_transpose",
    "cross_entropy",
    "dequantize",
    "erf",
    "gelu",
    "integer_conv",
    "integer_matmul",
    "layer_norm",
    "log_softmax",
    "lrn",
    "lrn_scale",
    "max_pool",
    "max_pool_with_argmax",
    "moments",
    "quantize",
    "random_normal",
    "random_uniform",
    "rank",
    "relu",
    "rms_norm",
    "shape",
    "sigmoid",
    "size",
    "softmax",
    "softplus",
    "top_k",
]
