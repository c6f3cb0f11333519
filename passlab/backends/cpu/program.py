"""A lowered module as one LLVM function, which calls its kernels and runs its loops and branches.

    define void @program(ptr %context, ptr %pointers, ptr %constants, ptr %workspace)

`%pointers` lists the data of the inputs, the externals and the results. `%constants` lists one block
that holds every constant, and then each mutable weight. `%workspace` is the arena, followed by the
memory that a kernel's tasks share.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import ClassVar, NamedTuple

from passlab.backends.cpu import abi, jit
from passlab.backends.cpu.abi import WORK_BETWEEN_POLLS, Context, KernelCode, aligned
from passlab.core.buffers import Buffers, arena_bytes, steps
from passlab.core.errors import UnsupportedError
from passlab.core.ir import Instruction, Module, Region
from passlab.core.literal import Literal

LEAST_WORK = 100  # what a step costs even if it computes nothing
LEAST_PARALLEL_COPY = 256 << 10  # bytes
# In a loop, a call and a trip through memory would cost a tiny kernel more than its work, so LLVM inlines it.
MOST_INLINED_WORK = 500
MOST_INLINED_CHARACTERS = 40_000  # in all
# For the same reason, a loop's smallest buffers are locals, which LLVM can keep in registers.
MOST_LOCAL_BYTES = 128
MOST_LOCALS = 256
MOST_OPTIMISED_LINES = 1000  # LLVM's time for one long block grows faster than its length


class Launch(NamedTuple):
    instruction: Instruction
    code: KernelCode
    symbol: str
    inlined: bool


class Program:
    """The text of `@program`, and the tables that it expects. With `timed`, it adds up each launch's nanoseconds
    in one more array at the end of `%constants`."""

    def __init__(self, module: Module, emit_kernel: Callable[[Instruction], KernelCode], timed: bool = False) -> None:
        self._emit_kernel, self._timed = emit_kernel, timed
        self._buffers = buffers = Buffers(module.body)
        every = list(steps(module.body))
        self.externals = [each for each in every if each.op == "external"]
        self.weights = [each for each in every if each.op == "weight"]
        self.constants: dict[Literal, int] = {}  # offsets in their block
        self.constant_bytes = 0
        self.arena_bytes = aligned(arena_bytes(module))
        self.launches: list[Launch] = []
        self.callbacks: list[Instruction] = []
        self.work = 0
        self.parallel = False
        self.loops = False

        passed = [*module.body.parameter_ids, *(each.results[0] for each in self.externals)]
        passed += map(buffers.root, module.body.outputs)
        # Where each root is: an offset from a register, or from an entry in a table.
        self._places: dict[int, tuple[str, int | None, int]] = {
            id: ("%pointers", at, 0) for at, id in enumerate(passed)
        }
        self._places |= {each.results[0]: ("%constants", at, 0) for at, each in enumerate(self.weights, 1)}
        self._swapped = {buffers.root(id) for each in every if each.op == "swap" for id in each.args}
        in_loops = {root for each in every if each.op == "while" for root, _ in buffers.accesses(each)}
        small = (root for root in sorted(in_loops - self._swapped) if buffers.spans[root].bytes <= MOST_LOCAL_BYTES)
        self._locals = set(itertools.islice((root for root in small if buffers.kind(root) == "alloc"), MOST_LOCALS))
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._declarations: set[str] = set()
        self._numbers = itertools.count()
        self._fuel = ""
        self._loop_depth = 0
        self._inlined: list[str] = []
        self._room_to_inline = 0 if timed else MOST_INLINED_CHARACTERS
        self._polled_at = 0
        self._region(module.body)
        for at, root in enumerate(passed):
            if root in self._swapped or root in self._locals:  # a result that may have ended up elsewhere
                self._move(self._address(root), self._entry("%pointers", at), buffers.spans[root].bytes)

    @property
    def code(self) -> KernelCode:
        # Optimising has a fixed cost in compile time, and calls that run once have nothing to gain.
        optimised = self.loops and len(self._lines) <= MOST_OPTIMISED_LINES
        attributes = "nounwind" if optimised else "nounwind noinline optnone"
        header = f"define void @program({abi.PROGRAM_PARAMETERS}) {attributes} {{"
        lines = [*self._slots, *self._lines, "br label %stop", "stop:", "ret void"]
        text = "\n".join([header, *(line if line.endswith(":") else f"  {line}" for line in lines), "}"])
        return KernelCode("\n\n".join([text, *self._inlined]), frozenset(self._declarations))

    @property
    def kernels(self) -> dict[str, KernelCode]:
        """Those that it calls by name."""
        return {launch.symbol: launch.code for launch in self.launches if not launch.inlined}

    def _value(self, expression: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"{name} = {expression}")
        return name

    def _slot(self, kind: str) -> str:
        name = f"%slot{next(self._numbers)}"
        self._slots.append(f"{name} = alloca {kind}")
        return name

    def _labels(self, *names: str) -> list[str]:
        number = next(self._numbers)
        return [f"{name}{number}" for name in names]

    def _past(self, pointer: str, offset: int) -> str:
        return self._value(f"getelementptr i8, ptr {pointer}, i64 {offset}") if offset else pointer

    def _entry(self, table: str, index: int) -> str:
        return self._value(f"load ptr, ptr {self._past(table, 8 * index)}")

    def _address(self, id: int) -> str:
        root, offset, _ = self._buffers.spans[id]
        base, index, start = self._places[root]
        return self._past(base if index is None else self._entry(base, index), start + offset)

    def _scratch(self) -> str:
        return self._value(f"load ptr, ptr {self._past('%context', Context.SCRATCH)}")

    def _pointers(self, ids: Iterable[int]) -> list[str]:
        return [f"ptr {self._address(id)}" for id in ids]

    def _stop_if(self, condition: str) -> None:
        (go_on,) = self._labels("go_on")
        self._lines += [f"br i1 {condition}, label %stop, label %{go_on}", f"{go_on}:"]

    def _branch(self, flag: int, if_true: str, if_false: str) -> None:
        byte = self._value(f"load i8, ptr {self._address(flag)}")
        self._lines.append(f"br i1 {self._value(f'icmp ne i8 {byte}, 0')}, label %{if_true}, label %{if_false}")

    def _poll(self) -> None:
        self._declarations.add(abi.POLL_DECLARATION)
        self._stop_if(self._value(abi.poll(self._scratch())))
        self._polled_at = self.work

    def _region(self, region: Region) -> None:
        for instruction in region.body:
            if instruction.op not in self._WRITERS:
                raise UnsupportedError(f"the CPU back end cannot run {instruction.op}, from {instruction.location}")
            if instruction.op == "launch" and self.work - self._polled_at > WORK_BETWEEN_POLLS:
                self._poll()
            self._WRITERS[instruction.op](self, instruction)

    def _nothing(self, instruction: Instruction) -> None:
        """For what only names memory that already has its place."""

    def _constant(self, instruction: Instruction) -> None:
        literal = instruction.attrs["value"]
        if literal not in self.constants:
            self.constants[literal] = self.constant_bytes
            self.constant_bytes += aligned(literal.type.nbytes)
        self._places[instruction.results[0]] = "%constants", 0, self.constants[literal]

    def _alloc(self, instruction: Instruction) -> None:
        (id,) = instruction.results
        if id in self._locals:
            self._places[id] = self._slot(f"[{instruction.types[0].nbytes} x i8], align 16"), None, 0
        elif id not in self._places:
            self._places[id] = "%workspace", None, instruction.attrs["offset"]
        if id in self._swapped:  # its address changes as the program runs
            slot = self._slot("ptr")
            self._lines.append(f"store ptr {self._address(id)}, ptr {slot}")
            self._places[id] = slot, 0, 0

    def _swap(self, instruction: Instruction) -> None:
        slots = [self._places[self._buffers.root(id)][0] for id in instruction.args]
        pointers = self._pointers(instruction.args)
        self._lines += [f"store {pointer}, ptr {slot}" for pointer, slot in zip(pointers, slots[::-1], strict=True)]

    def _copy(self, instruction: Instruction) -> None:
        source, target = (self._buffers.spans[id] for id in instruction.args)
        self._move(
            self._address(instruction.args[0]),
            self._address(instruction.args[1]),
            source.bytes,
            source.overlaps(target),
        )

    def _move(self, source: str, target: str, size: int, overlapping: bool = False) -> None:
        operands = f"ptr {target}, ptr {source}, i64 {size}"
        self.work += size // 4
        if size < LEAST_PARALLEL_COPY or overlapping:
            self._lines.append(f"call void @llvm.memmove.p0.p0.i64({operands}, i1 false)")
        else:
            self.parallel = True
            self._declarations.add("declare void @passlab_copy_bytes(ptr, ptr, ptr, i64)")
            self._lines.append(f"call void @passlab_copy_bytes(ptr %context, {operands})")

    def _seed(self, instruction: Instruction) -> None:
        slot = self._slot("i64")
        if (bits := instruction.attrs.get("fixed")) is None:
            self._declarations.add("declare i64 @passlab_draw_seed(ptr)")
            bits = self._value("call i64 @passlab_draw_seed(ptr %context)")
        self._lines.append(f"store i64 {bits}, ptr {slot}")
        self._places[instruction.results[0]] = slot, None, 0

    def _launch(self, instruction: Instruction) -> None:
        code, number = self._emit_kernel(instruction), len(self.launches)
        tiny = code.work <= MOST_INLINED_WORK and len(code.text) <= self._room_to_inline
        inlined = tiny and self._loop_depth > 0 and not code.tasks
        symbol = f"{jit.INLINED_PREFIX[1:]}{number}" if inlined else jit.symbol(code)
        self.launches.append(Launch(instruction, code, symbol, inlined))
        if inlined:
            self._room_to_inline -= len(code.text)
            self._declarations |= code.declarations
            private = code.text.replace(
                f"define void {abi.KERNEL_PREFIX}(", f"define internal void {abi.KERNEL_PREFIX}("
            )
            self._inlined.append(private.replace(abi.KERNEL_PREFIX, f"@{symbol}"))
        else:
            self._declarations.add(f"declare void @{symbol}({abi.KERNEL_PARAMETERS}{', ptr' * len(instruction.args)})")
        self.work += max(code.work, LEAST_WORK)
        self.parallel |= bool(code.tasks)
        shared = self._past("%workspace", self.arena_bytes)
        operands = ["ptr %context", f"ptr {shared}", f"ptr {self._scratch()}", *self._pointers(instruction.args)]
        call = f"call void @{symbol}({', '.join(operands)})"
        if self._timed:
            self._time(call, number)
        else:
            self._lines.append(call)
        if code.can_fail:
            self._lines.append(f"store i64 {number}, ptr {self._past('%context', Context.SITE)}")
            error = self._value(f"load i64, ptr {self._past('%context', Context.ERROR)}")
            self._stop_if(self._value(f"icmp ne i64 {error}, 0"))

    def _time(self, call: str, number: int) -> None:
        self._declarations.add("declare i64 @passlab_clock()")
        start = self._value("call i64 @passlab_clock()")
        self._lines.append(call)
        elapsed = self._value(f"sub i64 {self._value('call i64 @passlab_clock()')}, {start}")
        total = self._past(self._entry("%constants", len(self.weights) + 1), 8 * number)
        before = self._value(f"load i64, ptr {total}")
        self._lines.append(f"store i64 {self._value(f'add i64 {before}, {elapsed}')}, ptr {total}")

    def _invoke(self, instruction: Instruction) -> None:
        table = self._slot(f"[{len(instruction.args)} x ptr]")
        for at, pointer in enumerate(self._pointers(instruction.args)):
            self._lines.append(f"store {pointer}, ptr {self._past(table, 8 * at)}")
        self._declarations.add("declare i64 @passlab_callback(ptr, i64, ptr)")
        raised = self._value(f"call i64 @passlab_callback(ptr %context, i64 {len(self.callbacks)}, ptr {table})")
        self._stop_if(self._value(f"icmp ne i64 {raised}, 0"))
        self.callbacks.append(instruction)

    def _cond(self, instruction: Instruction) -> None:
        *branches, end = self._labels("if_true", "if_false", "end_if")
        self._branch(instruction.args[0], *branches)
        for label, region in zip(branches, instruction.regions, strict=True):
            self._lines.append(f"{label}:")
            self._region(region)
            self._lines.append(f"br label %{end}")
        self._lines.append(f"{end}:")

    def _while(self, instruction: Instruction) -> None:
        test, body = instruction.regions
        head, turn, poll, end = self._labels("while", "do", "poll", "end_while")
        if not self.loops:
            self.loops, self._fuel = True, self._slot("i64")
            self._slots.append(f"store i64 {WORK_BETWEEN_POLLS}, ptr {self._fuel}")
        self._polled_at = work_before = self.work
        self._lines += [f"br label %{head}", f"{head}:"]
        self._loop_depth += 1
        self._region(test)
        self._branch(test.outputs[0], turn, end)
        self._lines.append(f"{turn}:")
        self._region(body)
        self._loop_depth -= 1
        # Each turn burns fuel in step with its work, and an empty tank is the time to look for Ctrl-C.
        burnt = min(self.work - work_before + LEAST_WORK, 2 * WORK_BETWEEN_POLLS)
        left = self._value(f"sub i64 {self._value(f'load i64, ptr {self._fuel}')}, {burnt}")
        self._lines.append(f"store i64 {left}, ptr {self._fuel}")
        self._lines += [f"br i1 {self._value(f'icmp slt i64 {left}, 0')}, label %{poll}, label %{head}", f"{poll}:"]
        self._lines.append(f"store i64 {WORK_BETWEEN_POLLS}, ptr {self._fuel}")
        self._poll()
        self._lines += [f"br label %{head}", f"{end}:"]

    _WRITERS: ClassVar[dict[str, Callable[[Program, Instruction], None]]] = {
        **dict.fromkeys(("view", "dealloc", "external", "weight"), _nothing),
        "constant": _constant,
        "alloc": _alloc,
        "swap": _swap,
        "copy": _copy,
        "seed": _seed,
        "launch": _launch,
        "invoke": _invoke,
        "cond": _cond,
        "while": _while,
    }
