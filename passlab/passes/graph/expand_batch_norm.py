"""Rewrite batch normalisation, in training, in inference and as a gradient, into plain arithmetic.

    y, mean, variance = batch_norm_training(x, scale, offset)
    ->  mean, variance = moments(x, the axes but the feature's)
        y = (x - mean) * (scale / sqrt(variance + epsilon)) + offset

A back end then needs no batch-norm kernel, and fusion wins the speed back. XLA's expander takes the variance as
E[x²] - E[x]², which cancels to noise when the mean dwarfs the spread. `moments` reads x once and does not.
"""

from __future__ import annotations

from passlab.core import Module
from passlab.passes.graph.expand_composites import expand


def expand_batch_norm(module: Module) -> Module:
    return expand(module, ("batch_norm_training", "batch_norm_inference", "batch_norm_grad"))
