"""Walks a launch's region, and writes the LLVM for each of its instructions."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from passlab.backends.cpu import abi
from passlab.backends.cpu.kernel import elementwise, shuffles
from passlab.backends.cpu.kernel.function import BOOL, I64, POINTER, Function, Operand, Unit, constant, vector_constant
from passlab.backends.cpu.kernel.indices import Indexer
from passlab.backends.cpu.kernel.memory import Access, Buffer
from passlab.backends.cpu.kernel.shuffles import Pieces, lanes_of, positions
from passlab.core.bounds import Facts
from passlab.core.errors import UnsupportedError
from passlab.core.ir import Instruction, Module, Region
from passlab.core.op import OPS
from passlab.core.target import Target, cpu_target
from passlab.core.types import Shape

POINTERS = {name: Operand(name, POINTER) for name in ("%context", "%shared")}  # that a task gets from its kernel
LEAST_POLLED_WORK = 1 << 32  # a kernel with less is over before Ctrl-C would seem slow


def emit_kernel(launch: Instruction, module: Module, target: Target | None = None) -> abi.KernelCode:
    """The LLVM function for a launch that `lower-loops` has been through."""
    if any(type.dtype.kind == "c" for type in launch.regions[0].types):
        raise UnsupportedError("a kernel cannot hold complex numbers: pass it their parts, as legalize-complex does")
    return Emitter(target or cpu_target(), module.flush_denormals).kernel(launch.regions[0])


def work_of(region: Region) -> int:
    """Roughly how many scalar operations it does."""
    total = 0
    for each in region.body:
        if each.regions:
            total += (each.attrs.get("count") or each.attrs.get("stop", 1)) * sum(map(work_of, each.regions))
        elif each.op == "write":
            total += math.prod(size for _, size in each.attrs["lanes"])
        elif each.types and each.op not in ("constant", "broadcast", "scratch"):
            total += each.types[0].size
    return total


class Emitter:
    def __init__(self, target: Target, flush_denormals: bool = False) -> None:
        self.f, self.flush_denormals = Function(Unit(target)), flush_denormals
        self.tasks: list[tuple[str, abi.KernelCode]] = []
        self.tiles: dict[int, Pieces] = {}
        self.shapes: dict[int, Shape] = {}
        self.buffers: dict[int, Buffer] = {}
        self.variables: dict[str, Operand] = {}
        self.facts = Facts({})
        self.memory = "%shared"  # where scratch goes: a task has its thread's own
        self.in_use, self.peak = {"%shared": 0, "%scratch": 0}, {"%shared": 0, "%scratch": 0}
        self.is_long = self.has_polls = False

    def kernel(self, region: Region) -> abi.KernelCode:
        for parameter in region.parameters:
            self.buffers[parameter.results[0]] = Buffer(self.f.fresh(POINTER), parameter.types[0])
        parameters = ", ".join([abi.KERNEL_PARAMETERS, *(str(buffer.pointer) for buffer in self.buffers.values())])
        work = work_of(region)
        self.is_long = work >= LEAST_POLLED_WORK
        self.body(region)
        # Optimising a function has a fixed cost in compile time, and such a one has nothing to gain.
        only_starts_tasks = all(each.op in ("parallel", "scratch", "constant") for each in region.body)
        main = self.f.finish(f"void {abi.KERNEL_PREFIX}({parameters}){' noinline optnone' * only_starts_tasks}")
        return abi.KernelCode(
            *self.f.unit.around(main),
            scratch_bytes=max(self.peak["%scratch"], self.has_polls),  # a poll knows its thread by its scratch
            shared_bytes=self.peak["%shared"],
            can_fail="check" in region.ops or self.has_polls,
            work=work,
            tasks=tuple(self.tasks),
        )

    def body(self, region: Region) -> list[Operand]:
        """Translate a region, and give the pieces of all its outputs."""
        in_use, holding = dict(self.in_use), self.f.holding
        for instruction in region.body:
            op = instruction.op
            if OPS[op].elementwise:
                results = elementwise.translate(
                    self.f, op, instruction.attrs, [self.tiles[id] for id in instruction.args]
                )
            elif translate := getattr(self, f"emit_{op}", None):
                results = translate(instruction)
            else:
                raise UnsupportedError(f"{op} at {instruction.location} must be lowered before code is generated")
            if results:
                self.bind([instruction], results)
        self.in_use, self.f.holding = in_use, holding
        return self.pieces(region.outputs)

    def bind(self, instructions: Sequence[Instruction], pieces: Pieces) -> None:
        start = 0
        for instruction in instructions:
            for id, type in zip(instruction.results, instruction.types, strict=True):
                end = start + type.size // lanes_of(type.shape)
                self.tiles[id], self.shapes[id], start = pieces[start:end], type.shape, end

    def pieces(self, ids: Sequence[int]) -> list[Operand]:
        return [piece for id in ids for piece in self.tiles[id]]

    def indexer(self, instruction: Instruction, dynamic: Sequence[int] = ()) -> Indexer:
        lanes = instruction.attrs.get("lanes", ())
        return Indexer(self.f, self.variables, self.facts, lanes, [self.tiles[id] for id in dynamic])

    @contextmanager
    def inside(self, loop: Instruction, variable: Operand) -> Iterator[None]:
        outer, attrs = (self.variables, self.facts), loop.attrs
        self.variables = {**self.variables, attrs["axis"]: variable}
        self.facts = self.facts.over([(attrs["axis"], attrs["stop"])])
        if self.is_long and work_of(loop.regions[0]) >= abi.WORK_BETWEEN_POLLS:
            self.has_polls = True
            self.f.unit.declarations.add(abi.POLL_DECLARATION)
            self.f.return_unless(self.f.binary("xor", self.f.here(BOOL, 1, abi.poll()), -1))
        yield
        self.variables, self.facts = outer

    def emit_for(self, loop: Instruction) -> Pieces:
        f, (region,), stop = self.f, loop.regions, loop.attrs["stop"]
        count, carried = loop.attrs["count"] or stop, self.pieces(loop.args)
        start, latest = self.indexer(loop).scalar(loop.attrs["start"]), self.facts.bounds(loop.attrs["start"])[1]
        if loop.attrs["clamp"] and stop:
            start, latest = f.intrinsic("umin", start, constant(stop - 1, I64)), min(latest, stop - 1)
        end = constant(start.value + count, I64) if start.value is not None else f.binary("add", start, count)
        if latest + count > stop and count > 1:
            end = f.intrinsic("umin", end, constant(stop, I64))

        def once(variable: Operand, state: Pieces) -> list[Operand]:
            self.bind(region.parameters, state)
            with self.inside(loop, variable):
                return self.body(region)

        def step(state: list[Operand]) -> tuple[Pieces, Operand]:
            # LLVM would spend long on turning addresses into moving pointers, which saves next to nothing.
            outputs = once(f.hidden(state[0]), state[1:])
            following = f.binary("add", state[0], 1)
            return [following, *outputs], f.compare("ne", following, end)

        def run() -> Pieces:
            return once(start, carried) if count == 1 else f.loop([start, *carried], step)[1:]

        return run() if latest < stop else f.branch(f.compare("ult", start, stop), run, lambda: carried)

    def emit_if(self, branch: Instruction) -> Pieces:
        indexer, guards, facts = self.indexer(branch), branch.attrs["guards"], self.facts
        holding, (then, otherwise) = self.f.holding, branch.regions
        tested = [each for each in self.pieces(branch.args) if each.text not in holding]
        conditions = [indexer.mask(indexer.conditions(guards)[0]), *tested] if guards else tested
        if not conditions:
            return self.body(then)

        def side(region: Region, known: Facts, true: Pieces = ()) -> Pieces:
            self.facts, self.f.holding = known, holding.union(each.text for each in true)
            outputs = self.body(region)
            self.facts, self.f.holding = facts, holding
            return outputs

        condition = functools.reduce(functools.partial(self.f.binary, "and"), conditions)
        return self.f.branch(condition, lambda: side(then, facts.given(guards), tested), lambda: side(otherwise, facts))

    def emit_parallel(self, loop: Instruction) -> None:
        """The region becomes a function. It finds the values that it uses in a closure, under the same names."""
        caller, task = self.f, Function(Unit(self.f.target, self.f.unit.numbers))
        # Values of the caller keep their depths, so the task's lines begin at the caller's.
        for _ in caller.blocks[1:]:
            task.blocks.append(task.blocks[0])
        task.blocks[0].floor = len(task.blocks) - 1
        self.f, self.memory = task, "%scratch"
        with self.inside(loop, Operand("%index", I64)):
            self.body(loop.regions[0])
        self.f, self.memory = caller, "%shared"
        lines, outer = task.blocks[0].lines, caller.values | POINTERS
        captured = [outer[name] for name in dict.fromkeys(re.findall(r"%\w+", "\n".join(lines))) if name in outer]
        layout = "{" + ", ".join(value.type for value in captured) + "}"
        closure, name = caller.fresh(POINTER), caller.name("task")
        caller.blocks[0].lines.insert(0, f"  {closure.text} = alloca {layout}")
        for field, value in reversed(list(enumerate(captured))):
            slot = caller.here(POINTER, 1, f"getelementptr {layout}, {closure}, i32 0, i32 {field}")
            caller.line(f"store {value}, {slot}")
            lines.insert(0, f"  {value.text} = load {value.type}, {slot}")
            lines.insert(0, f"  {slot.text} = getelementptr {layout}, ptr %closure, i32 0, i32 {field}")
        text = task.finish(f"void {abi.KERNEL_PREFIX}({abi.TASK_PARAMETERS})")
        self.tasks.append((name, abi.KernelCode(*task.unit.around(text))))
        symbol = f"{abi.KERNEL_PREFIX}.{name}"
        caller.unit.declarations |= {abi.PARALLEL_DECLARATION, f"declare void {symbol}({abi.TASK_PARAMETERS})"}
        caller.write(abi.parallel(symbol, closure.text, loop.attrs["stop"]))

    def emit_scratch(self, scratch: Instruction) -> None:
        (type,), memory, offset = scratch.types, self.memory, self.in_use[self.memory]
        self.in_use[memory] += -(-type.nbytes // abi.ALIGNMENT) * abi.ALIGNMENT
        self.peak[memory] = max(self.peak[memory], self.in_use[memory])
        pointer = self.f.pure(POINTER, 1, f"getelementptr i8, ptr {memory}, i64 {offset}")
        self.buffers[scratch.results[0]] = Buffer(pointer, type)

    def access(self, instruction: Instruction, dynamic: Sequence[int]) -> Access:
        buffer, attrs = self.buffers[instruction.args[0]], instruction.attrs
        return Access(self.indexer(instruction, dynamic), buffer, attrs["at"], attrs["guards"])

    def emit_read(self, read: Instruction) -> Pieces:
        return self.access(read, read.args[1:]).read()

    def emit_write(self, write: Instruction) -> None:
        self.access(write, write.args[2:]).write(self.tiles[write.args[1]])

    def emit_prefetch(self, hint: Instruction) -> None:
        Access(self.indexer(hint), self.buffers[hint.args[0]], hint.attrs["at"], ()).prefetch()

    def emit_indices(self, instruction: Instruction) -> Pieces:
        indexer = self.indexer(instruction, instruction.args)
        parts = indexer.parts(instruction.attrs["at"])
        return [indexer.vector(parts, piece, instruction.attrs["dtype"]) for piece in range(indexer.count)]

    def emit_mask(self, mask: Instruction) -> Pieces:
        indexer = self.indexer(mask, mask.args)
        return [indexer.mask(condition) for condition in indexer.conditions(mask.attrs["guards"])]

    def emit_check(self, check: Instruction) -> None:
        self.f.return_unless(self.tiles[check.args[0]][0], abi.fail())

    def emit_constant(self, instruction: Instruction) -> Pieces:
        literal = instruction.attrs["value"]
        dtype, width = literal.type.dtype, lanes_of(literal.type.shape)
        if literal.is_splat:
            pieces = [constant(literal.scalar, dtype, width)] * (literal.type.size // width)
        else:
            pieces = [vector_constant(row, dtype) for row in literal.array.reshape(-1, width)]
        if self.flush_denormals and dtype in (np.float32, np.float64):
            # LLVM folds arithmetic on constants as if nothing were flushed, so it must not see them.
            return [self.f.intrinsic("arithmetic.fence", piece) for piece in pieces]
        return pieces

    def moved(self, instruction: Instruction, move: Callable[[np.ndarray], np.ndarray]) -> Pieces:
        (source,) = instruction.args
        return shuffles.rearrange(self.f, self.tiles[source], move(positions(self.shapes[source])))

    def emit_broadcast(self, broadcast: Instruction) -> Pieces:
        return self.moved(broadcast, lambda sources: np.broadcast_to(sources, broadcast.attrs["shape"]))

    def emit_reshape(self, reshape: Instruction) -> Pieces:
        return self.moved(reshape, lambda sources: sources.reshape(reshape.attrs["shape"]))

    def emit_shuffle(self, shuffle: Instruction) -> Pieces:
        return self.moved(shuffle, lambda sources: sources[..., list(shuffle.attrs["picks"])])

    def emit_transpose(self, transpose: Instruction) -> Pieces:
        (source,) = transpose.args
        return shuffles.transpose(self.f, self.tiles[source], self.shapes[source], transpose.attrs["permutation"])

    def emit_reduce(self, reduce: Instruction) -> Pieces:
        combiner = reduce.attrs["combiner"]
        if combiner.arity > 1:
            raise UnsupportedError(f"a tile cannot be reduced by {combiner}, at {reduce.location}")
        source, (init,) = reduce.args[0], self.tiles[reduce.args[1]]
        combine = functools.partial(elementwise.TRANSLATIONS[combiner.op], self.f)
        pieces = shuffles.fold(self.f, self.tiles[source], self.shapes[source], reduce.attrs["axes"], combine)
        if init.value is not None and init.value == combiner.identity(init.dtype):
            return pieces
        return [combine(self.f.splat(init, piece.lanes), piece) for piece in pieces]
