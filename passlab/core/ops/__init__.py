"""The primitive ops, one family a file, and a builder for each."""

from passlab.core.graph import constant, full
from passlab.core.ops.control import cond, while_loop
from passlab.core.ops.effects import callback, external, read_weight, seed, write_weight
from passlab.core.ops.elementwise import (
    bitcast,
    erf,
    erfc,
    fma,
    make_complex,
    patch,
    scale2,
    sigmoid,
    truncate_divide,
    where,
)
from passlab.core.ops.indexing import dynamic_slice, dynamic_update, gather, scatter, take_along_last
from passlab.core.ops.linear import conv, matmul
from passlab.core.ops.promotion import convert
from passlab.core.ops.reduction import arg_reduce, cumulative, keepdims_shape, reduce
from passlab.core.ops.shape import broadcast, concatenate, iota, pad, reshape, slice, slice_axis, transpose, windows
from passlab.core.ops.sorting import rank
from passlab.core.ops.statistics import moments
