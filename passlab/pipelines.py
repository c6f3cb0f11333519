"""The table of passes for each target."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

from passlab.core import Error, Module, Pass, Pipeline
from passlab.passes import buffer
from passlab.passes.dense.choose_layouts import choose_layouts
from passlab.passes.dense.fold_kernels import fold_kernels
from passlab.passes.dense.fuse_attention import fuse_attention
from passlab.passes.dense.tile_products import tile_products
from passlab.passes.dense.winograd import winograd
from passlab.passes.graph.common_subexpressions import common_subexpressions
from passlab.passes.graph.contract_fma import contract_fma
from passlab.passes.graph.dead_code import dead_code
from passlab.passes.graph.expand_batch_norm import expand_batch_norm
from passlab.passes.graph.expand_composites import expand_composites
from passlab.passes.graph.fold_constants import fold_constants
from passlab.passes.graph.fold_into_weights import fold_into_weights
from passlab.passes.graph.group_reduction_dims import group_reduction_dims
from passlab.passes.graph.legalize_complex import legalize_complex
from passlab.passes.graph.legalize_narrow_floats import legalize_narrow_floats
from passlab.passes.graph.legalize_quantized import legalize_quantized
from passlab.passes.graph.materialize_shapes import materialize_shapes
from passlab.passes.graph.share_moments import share_moments
from passlab.passes.graph.simplify import simplify
from passlab.passes.graph.sink_transposes import sink_transposes
from passlab.passes.graph.sort_values import sort_values
from passlab.passes.graph.split_reductions import split_reductions
from passlab.passes.kernel.approximate import approximate_math
from passlab.passes.kernel.fuse import fuse
from passlab.passes.kernel.lower_to_kernels import lower_to_kernels
from passlab.passes.kernel.merge_kernels import merge_kernels
from passlab.passes.loops import lower_loops, schedule, split_long_reductions


def _stock(function: Callable[..., Module], level: str, **details: Any) -> Pass:
    return Pass(function.__name__.replace("_", "-"), function, level, **details)


_LEGALIZING = (
    _stock(expand_composites, "graph", required=True),
    _stock(legalize_complex, "graph", required=True),
    _stock(legalize_quantized, "graph", required=True),
    _stock(legalize_narrow_floats, "graph", required=True),
)

_GRAPH = (
    _stock(dead_code, "graph"),
    _stock(materialize_shapes, "graph"),
    _stock(fold_constants, "graph"),
    _stock(fold_into_weights, "graph"),
    _stock(expand_batch_norm, "graph"),
    _stock(share_moments, "graph"),
    *_LEGALIZING,
    _stock(simplify, "graph"),
    _stock(sink_transposes, "graph"),
    _stock(fold_constants, "graph"),
    _stock(common_subexpressions, "graph"),
    _stock(group_reduction_dims, "graph"),
    _stock(split_reductions, "graph", after=("group-reduction-dims",)),
    _stock(contract_fma, "graph", after=("common-subexpressions",)),
)

_FUSE = _stock(fuse, "graph")

_TO_KERNELS = (
    _stock(lower_to_kernels, "graph", required=True, produces="kernel", after=("fuse",), needs=_LEGALIZING),
    _stock(merge_kernels, "kernel", after=("lower-to-kernels",)),
)

_APPROXIMATE = _stock(approximate_math, "kernel")

_TO_BUFFERS = (
    _stock(
        buffer.assign_buffers,
        "kernel",
        required=True,
        produces="buffer",
        after=("lower-to-kernels",),
        needs=_LEGALIZING,
    ),
    _stock(buffer.remove_copies, "buffer"),
    _stock(buffer.reuse_buffers, "buffer"),
    _stock(buffer.swap_loop_buffers, "buffer"),
    _stock(buffer.shorten_lifetimes, "buffer"),
    _stock(buffer.pack_arena, "buffer", required=True, after=("assign-buffers",)),
)


def _cpu_table() -> tuple[Pass, ...]:
    return (
        *_GRAPH,
        _stock(sort_values, "graph"),
        _FUSE,
        _stock(choose_layouts, "graph", after=("fuse",)),
        *_TO_KERNELS,
        _stock(fuse_attention, "kernel", after=("merge-kernels",)),
        _stock(winograd, "kernel"),
        _stock(tile_products, "kernel", after=("fuse-attention", "winograd")),
        _stock(fold_kernels, "kernel"),
        _APPROXIMATE,
        _stock(split_long_reductions, "kernel"),
        _stock(schedule, "kernel", after=("split-long-reductions",)),
        *_TO_BUFFERS,
        _stock(buffer.share_kernels, "buffer", after=("pack-arena",)),
        _stock(lower_loops, "buffer", required=True, after=("assign-buffers",)),
    )


def _cuda_table() -> tuple[Pass, ...]:
    from passlab.passes import cuda

    def keeping_narrow(each: Pass) -> Pass:
        return dataclasses.replace(each, options={"keep_narrow": True}) if "keep_narrow" in each.defaults else each

    expand_rankings = _stock(cuda.expand_rankings, "kernel", required=True, after=("lower-to-kernels",))
    return (
        *map(keeping_narrow, _GRAPH),
        _stock(cuda.shortlist_rankings, "graph"),
        _stock(cuda.select_parts, "graph"),
        keeping_narrow(_FUSE),
        *_TO_KERNELS,
        _stock(cuda.spread_scatters, "kernel"),
        expand_rankings,
        _APPROXIMATE,
        _stock(cuda.split_scans, "kernel"),
        _stock(cuda.split_across_blocks, "kernel"),
        _stock(cuda.stage_products, "kernel", after=("split-across-blocks",)),
        _stock(cuda.stage_transposes, "kernel"),
        _stock(cuda.map_threads, "kernel", after=("split-across-blocks", "stage-products", "stage-transposes")),
        _stock(cuda.vectorize_accesses, "kernel", after=("map-threads",)),
        *_TO_BUFFERS,
        _stock(cuda.lower_threads, "buffer", required=True, after=("assign-buffers",), needs=(expand_rankings,)),
    )


_TABLES = {"cpu": _cpu_table, "cuda": _cuda_table}


@functools.cache
def _usual(target: str) -> Pipeline:
    if target not in _TABLES:
        raise Error(f"there is no target {target!r}: choose from {', '.join(_TABLES)}")
    table = _TABLES[target]()
    return Pipeline(table, target, table)


def pipeline(passes: str | Iterable[Any] = "cpu", *, target: str = "cpu") -> Pipeline:
    """A target's usual pipeline, or one of just these passes: stock names, rules and functions."""
    if isinstance(passes, str):
        return _usual(passes)
    if not isinstance(passes, Iterable):
        raise Error("a pipeline is made from a target's name or a list of passes")
    usual = _usual(target)
    return usual.with_passes(map(usual.as_pass, passes))
