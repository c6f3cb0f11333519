"""The kernel level: nests of stages over flat buffers. This file declares the ops; `points` says what they mean.

    kernel(%x) { (%x, %y):
      stage {axes=(i: 1024)} {
        %m = stage {axes=(j: 1000), combiners=(maximum)} { yield load(%x) {at=1000*i + j} }
        stage {axes=(j: 1000)} { store(%y, load(%x) {at=1000*i + j} - %m) {at=1000*i + j} }
      }
    }

A stage runs its region at every point of its axes, in any order unless it is `ordered`, and reduces the region's
outputs. Values in a stage are scalars. Its schedule, which changes no value, is `tile`, `unroll` and `parallel` on
a CPU, and `spread` on a GPU.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.bounds import Guards
from passlab.core.combiners import Combiner
from passlab.core.graph import current_graph, emit
from passlab.core.index import Index, Ranges, as_variables
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS, define, require
from passlab.core.ops import loops, points, threads, words
from passlab.core.ops.checks import check_buffer_use, check_flags, check_guards, check_int, check_ints
from passlab.core.types import Type, tensor

if TYPE_CHECKING:
    from passlab.core.value import Value

Axes = tuple[tuple[str, int], ...]

KERNELS = ("kernel", "launch")
NESTS = ("stage", "contract", "ranking")  # the ops that have axes
WRITERS = ("store", "ranking")  # the ops that write to their first operand
SCHEDULE = {"tile": (), "unroll": False, "parallel": False, "spread": ()}
INT64, BOOL = tensor(np.int64), tensor(bool)


def _kernel_type(
    *inputs: Type, regions: tuple[Region], name: str, updates: Sequence[tuple[int, int]]
) -> Sequence[Type]:
    (region,) = regions
    results = region.parameter_types[len(inputs) :]
    require(region.parameter_types[: len(inputs)] == inputs, "its parameters must be its inputs and then its results")
    require(isinstance(name, str) and not region.outputs, "it has a name, and its region gives nothing")
    for result, source in updates:
        check_ints("an entry of updates", (result, source))
        require(result < len(results) and source < len(inputs), "updates holds (result, input) positions")
        require(results[result] == inputs[source], "a result must have the type of the input that it updates")
    return results


def _verify_kernel(kernel: Instruction) -> None:
    (region,) = kernel.regions
    check_kernel_region(region, read_only=region.parameter_ids[: len(kernel.args)])


def check_kernel_region(region: Region, read_only: Collection[int]) -> None:
    """What spans the nodes of a kernel: axes are bound once, buffers are only accessed, and inputs are not written."""
    if "grid" in region.ops:
        threads.check_grids(region, read_only)
    elif loops.is_lowered(region):
        loops.check_loop_region(region, read_only)
    else:
        _check_nest(region, {}, set(region.parameter_ids), read_only, ())


def _check_nest(
    region: Region, ranges: Ranges, buffers: set[int], read_only: Collection[int], ordered: Collection[str]
) -> None:
    require(buffers.isdisjoint(region.outputs), "a region cannot give a buffer")
    for instruction in region.body:
        op, attrs = OPS[instruction.op], instruction.attrs
        if op.name not in _STAGE_LEVEL:
            allowed = op.elementwise or op.name == "constant" or "kernel" in op.within or "launch" in op.within
            require(allowed, "{} cannot be inside a kernel", op.name)
            check_buffer_use(instruction, buffers, is_access=False)
            continue
        check_buffer_use(instruction, buffers, is_access=op.name in ("load", "prefetch", *WRITERS))
        require(op.name not in WRITERS or instruction.args[0] not in read_only, "a kernel cannot write to its input")
        require(op.name != "running" or attrs["axis"] in ordered, "running needs an axis of its own ordered stage")
        if op.name == "scratch":
            buffers.add(instruction.results[0])
        for index in indices_of(instruction):
            unknown = {name for name in index.variables if name not in ranges and name[0] != "$"}
            require(not unknown, "the index {} uses {}, which no stage binds", index, ", ".join(sorted(unknown)))
            require(index.is_small(ranges), "the index {} may overflow", index)
        if op.name == "when":
            _check_nest(instruction.regions[0], ranges, buffers, read_only, ())
        if op.name in NESTS:
            axes = dict(attrs["axes"])
            require(axes.keys().isdisjoint(ranges), "a stage cannot reuse the name of an enclosing axis")
            inner_ordered = axes if attrs.get("ordered") else ()
            _check_nest(instruction.regions[0], {**ranges, **axes}, buffers, read_only, inner_ordered)


def indices_of(instruction: Instruction) -> list[Index]:
    """The address and the guards of an access."""
    attrs = instruction.attrs
    return [*([attrs["at"]] if "at" in attrs else []), *(index for index, _ in attrs.get("guards", ()))]


def _nest_outputs(
    region: Region, axes: Axes, tile: Axes = (), unroll: bool = False, parallel: bool = False, spread: Axes = ()
) -> tuple[Type, ...]:
    for name, size in (*axes, *tile, *spread):
        require(re.fullmatch(r"[a-z][a-z0-9]*", name), "an axis is a name and a size")
        check_int(f"the size of the axis {name}", size)
    require(len(dict(axes)) == len(axes) and not region.parameters, "it has distinct axes and no parameters")
    require(all(lanes > 0 for _, lanes in tile), "a tile cannot be empty")
    check_flags(unroll=unroll, parallel=parallel)
    require(not any(output.shape for output in region.output_types), "its region gives scalars")
    return region.output_types


def _stage_type(
    *, regions: tuple[Region], axes: Axes, combiners: Sequence[Combiner], ordered: bool, **schedule: Any
) -> Sequence[Type]:
    outputs = _nest_outputs(regions[0], axes, **schedule)
    check_flags(ordered=ordered)
    require(sum(each.arity for each in combiners) == len(outputs), "each output of its region needs a combiner")
    for combiner, (first, *positions) in points.grouped(combiners, outputs):
        require(combiner.accepts(first.dtype), "{} cannot combine {}", combiner, first.dtype)
        require(combiner.identity(first.dtype) is not None, "{} has no identity for {}", combiner, first.dtype)
        require(all(each == INT64 for each in positions), f"{combiner} needs int64 positions")
    return outputs


def _contract_type(*, regions: tuple[Region], axes: Axes, parts: words.Parts, **schedule: Any) -> Type:
    left, right = _nest_outputs(regions[0], axes, **schedule)
    require(left == right and left.dtype.kind != "b", "its region gives two numbers of one dtype")
    if parts:
        words.check_words(left, parts)
    return left


def _ranking_type(
    positions: Type, *, regions: tuple[Region], axes: Axes, count: int, descending: bool, values: bool
) -> tuple[()]:
    (key,), ((_name, size),) = _nest_outputs(regions[0], axes), axes
    dtype = key.dtype if values else np.dtype(np.int64)
    check_flags(descending=descending, values=values)
    check_int("count", count, most=min(size, positions.size))
    require(positions.dtype == dtype, "it writes {}", dtype)
    require(not values or count == size, "with `values`, it writes the whole row")
    return ()


def _check_access(dynamic: Sequence[Type], at: Index | None, guards: Guards) -> None:
    require(all(each == INT64 for each in dynamic), "dynamic indices are int64 scalars")
    check_guards(guards)
    known = as_variables(dynamic)
    for index in [*([] if at is None else [at]), *(index for index, _ in guards)]:
        require(all(name in known for name in index.variables if name[0] == "$"), "{} lacks an operand", index)


def _load_type(buffer: Type, *dynamic: Type, at: Index, guards: Guards) -> Type:
    _check_access(dynamic, at, guards)
    return tensor(buffer.dtype)


def _store_type(buffer: Type, value: Type, *dynamic: Type, at: Index, guards: Guards, combiner: Combiner | None) -> Any:
    _check_access(dynamic, at, guards)
    require(value == tensor(buffer.dtype), "the buffer holds scalars of {}", buffer.dtype)
    require(combiner is None or (combiner.arity == 1 and combiner.accepts(value.dtype)), "the combiner does not fit")
    return ()


def _prefetch_type(buffer: Type, *, at: Index) -> tuple[()]:
    _check_access((), at, ())
    return ()


def _index_type(*dynamic: Type, at: Index) -> Type:
    _check_access(dynamic, at, ())
    return INT64


def _inside_type(*dynamic: Type, guards: Guards) -> Type:
    _check_access(dynamic, None, guards)
    return BOOL


def _check_type(ok: Type) -> tuple[()]:
    require(ok == BOOL, "it takes a bool scalar")
    return ()


def _when_type(condition: Type, *, regions: tuple[Region]) -> tuple[()]:
    require(not regions[0].parameters and not regions[0].outputs, "its region takes and gives nothing")
    return _check_type(condition)


def _running_type(value: Type, *, axis: str, combiner: Combiner) -> Type:
    require(not value.shape and combiner.arity == 1 and combiner.accepts(value.dtype), "the combiner does not fit")
    return value


def _scratch_type(*, types: tuple[Type, ...]) -> Type:
    (type,) = types
    return type


define(
    "kernel",
    _kernel_type,
    points.run_kernel,
    doc="Loops over flat buffers: its inputs and then its results. A result in `updates` starts as that input.",
    defaults={"name": "kernel", "updates": ()},
    regions=1,
    isolated=True,
    uses_machine=True,
    verify=_verify_kernel,
    correctly_rounded=False,
)

_STAGE_LEVEL: set[str] = set()


def _define_inner(name: str, infer: Callable[..., Any], doc: str, **traits: Any) -> None:
    _STAGE_LEVEL.add(name)
    meaning = getattr(points, f"run_{name}")
    # None is pure, as each depends on the point at which it runs.
    define(name, infer, meaning, doc=doc, within=KERNELS, uses_machine=True, reads_state=True, **traits)


_define_inner(
    "stage",
    _stage_type,
    "Runs its region at each point of its axes, and reduces the region's outputs.",
    regions=1,
    defaults={"combiners": (), "ordered": False, **SCHEDULE},
)
_define_inner(
    "contract",
    _contract_type,
    "The sum of its region's two outputs' products. With `parts` they are words, which multiply part by part.",
    regions=1,
    defaults={"parts": (), **SCHEDULE},
)
_define_inner(
    "ranking",
    _ranking_type,
    "Writes the first positions in the stable order of its region's keys, or with `values` the keys themselves.",
    regions=1,
    defaults={"descending": False, "values": False},
    effect=True,
)
_define_inner("scratch", _scratch_type, "A buffer that is private to one point of the stages round it.", declared=True)
_define_inner("load", _load_type, "An element, or 0 outside the guards or the buffer.", defaults={"guards": ()})
_define_inner(
    "store",
    _store_type,
    "Writes an element, or combines with it. Outside the guards or the buffer it does nothing.",
    defaults={"guards": (), "combiner": None},
    effect=True,
)
_define_inner(
    "prefetch", _prefetch_type, "Hints that an element will be loaded soon. Any address is harmless.", effect=True
)
_define_inner("index", _index_type, "The value of an index at this point.")
_define_inner("inside", _inside_type, "Whether all the guards hold.")
_define_inner("check", _check_type, "Raises IndexError unless its operand is true.", effect=True)
_define_inner("when", _when_type, "Runs its region where the condition holds, which is rarely.", regions=1)
_define_inner("running", _running_type, "The combination of a value over an ordered axis, up to this point.")


def kernel(
    inputs: Sequence[Value],
    results: Sequence[Type],
    build: Callable[..., None],
    finish: Callable[[Region], Region] = lambda region: region,
    **attrs: Any,
) -> tuple[Value, ...]:
    """Add a kernel, whose body `build(*input_buffers, *result_buffers)` makes."""
    graph = current_graph()
    region = graph.region([*(each.type for each in inputs), *results], build)
    return graph.add("kernel", inputs, attrs, (finish(region),))


def stage(
    axes: Iterable[tuple[str, int]], build: Callable[..., Any], *operands: Value, op: str = "stage", **attrs: Any
) -> Any:
    """Add a stage, whose body `build(*indices)` makes."""
    named = tuple(axes)
    region = current_graph().region((), lambda: build(*(Index.of(name) for name, _ in named)))
    return emit(op, *operands, regions=(region,), axes=named, **attrs)


def contract(axes: Iterable[tuple[str, int]], build: Callable[..., Any], **attrs: Any) -> Value:
    return stage(axes, build, op="contract", **attrs)


def scratch(type: Type) -> Value:
    return emit("scratch", types=(type,))


def load(buffer: Value, at: Index | int, *dynamic: Value, guards: Iterable[tuple[Index, int]] = ()) -> Value:
    return emit("load", buffer, *dynamic, at=Index.of(at), guards=tuple(guards))


def store(
    buffer: Value,
    at: Index | int,
    value: Value,
    *dynamic: Value,
    guards: Iterable[tuple[Index, int]] = (),
    **attrs: Any,
) -> None:
    emit("store", buffer, value, *dynamic, at=Index.of(at), guards=tuple(guards), **attrs)
