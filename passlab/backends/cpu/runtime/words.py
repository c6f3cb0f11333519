"""A small way to write LLVM IR that reads like Python, for the runtime's own functions.

Every value is one 64-bit word, be it a number, an address or a truth value. That is also how the
64-bit calling conventions pass them, so these functions call C and are called from C as they are.

    @define
    def count_down(f, counter):
        with f.when(counter[0] > 0):    # `word[offset]` is the word in memory at that byte offset
            counter[0] -= 1
        f.give(counter[0])
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partialmethod
from typing import Any

WORD = 8


class Word:
    """A value in the function being written. Operators on it write instructions."""

    def __init__(self, function: Function, text: str) -> None:
        self.function, self.text = function, text

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError("a word has no value until the code runs: use `with f.when(...)`")

    def _arithmetic(self, opcode: str, other: Word | int) -> Word:
        return self.function.emit(f"{opcode} i64 {self}, {other}")

    def _compare(self, predicate: str, other: Word | int) -> Word:
        return self.function.emit(f"zext i1 {self._arithmetic(f'icmp {predicate}', other)} to i64")

    __add__ = partialmethod(_arithmetic, "add")
    __sub__ = partialmethod(_arithmetic, "sub")
    __mul__ = partialmethod(_arithmetic, "mul")
    __floordiv__ = partialmethod(_arithmetic, "udiv")
    __and__ = partialmethod(_arithmetic, "and")
    __or__ = partialmethod(_arithmetic, "or")
    __xor__ = partialmethod(_arithmetic, "xor")
    __lshift__ = partialmethod(_arithmetic, "shl")
    __rshift__ = partialmethod(_arithmetic, "lshr")
    __lt__ = partialmethod(_compare, "slt")
    __le__ = partialmethod(_compare, "sle")
    __gt__ = partialmethod(_compare, "sgt")
    __ge__ = partialmethod(_compare, "sge")

    def __eq__(self, other: Any) -> Word:  # type: ignore[override]
        return self._compare("eq", other)

    def __ne__(self, other: Any) -> Word:  # type: ignore[override]
        return self._compare("ne", other)

    def pointer(self, offset: Word | int = 0) -> str:
        return f"ptr {self.function.emit(f'inttoptr i64 {self + offset} to ptr')}"

    def __getitem__(self, offset: Word | int) -> Word:
        return self.function.emit(f"load i64, {self.pointer(offset)}")

    def __setitem__(self, offset: Word | int, value: Word | int) -> None:
        self.function.line(f"store i64 {value}, {self.pointer(offset)}")

    def load32(self, offset: int) -> Word:
        return self.function.emit(f"sext i32 {self.function.emit(f'load i32, {self.pointer(offset)}')} to i64")

    def store32(self, offset: int, value: Word) -> None:
        self.function.line(f"store i32 {self.function.emit(f'trunc i64 {value} to i32')}, {self.pointer(offset)}")

    def as_int(self) -> Word:
        """The result of a C function that returns `int`, whose upper half is rubbish."""
        return (self << 32)._arithmetic("ashr", 32)

    def acquire(self, offset: int) -> Word:
        """Load a word that another thread publishes, and see all that it wrote before."""
        return self.function.emit(f"load atomic i64, {self.pointer(offset)} acquire, align 8")

    def publish(self, offset: int, value: Word | int) -> None:
        self.function.line(f"store atomic i64 {value}, {self.pointer(offset)} release, align 8")

    def atomic(self, operation: str, offset: int, value: Word | int) -> Word:
        """Apply `add` or `xchg` atomically, and give the old word."""
        return self.function.emit(f"atomicrmw {operation} {self.pointer(offset)}, i64 {value} seq_cst")

    def compare_and_swap(self, offset: int, old: Word | int, new: Word | int) -> Word:
        emit = self.function.emit
        pair = emit(f"cmpxchg {self.pointer(offset)}, i64 {old}, i64 {new} acq_rel acquire")
        return emit(f"zext i1 {emit(f'extractvalue {{i64, i1}} {pair}, 1')} to i64")


class Variable:
    """A local that may be assigned again. LLVM keeps it in a register."""

    def __init__(self, function: Function, initial: Word | int) -> None:
        self._function, self._slot = function, function.slot("i64")
        self.set(initial)

    @property
    def value(self) -> Word:
        return self._function.emit(f"load i64, ptr {self._slot}")

    def set(self, value: Word | int) -> None:
        self._function.line(f"store i64 {value}, ptr {self._slot}")


class Library:
    """A module of functions. Calling a `Routine` writes it here, once."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}
        self.declarations: dict[str, str] = {}
        self.imports: set[str] = set()

    def add(self, routine: Routine) -> None:
        if routine.name in self.definitions:
            return
        self.definitions[routine.name] = ""
        function = Function(self)
        parameters = [Word(function, f"%{name}") for name in routine.parameters]
        routine.body(function, *parameters)
        header = f"define i64 @{routine.name}({', '.join(f'i64 {word}' for word in parameters)}) nounwind {{"
        self.definitions[routine.name] = "\n".join([header, *function.slots, *function.lines, "ret i64 0\n}"])

    def __str__(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions.values()])


class Routine:
    """A native function, given by the Python function that writes its body."""

    def __init__(self, body: Callable[..., None]) -> None:
        self.body = body
        self.name = f"passlab_{body.__name__}"
        self.parameters = body.__code__.co_varnames[1 : body.__code__.co_argcount]

    def __call__(self, f: Function, *arguments: Word | int) -> Word:
        f.library.add(self)
        return f.call_at(f"@{self.name}", *arguments)

    def address(self, f: Function) -> Word:
        f.library.add(self)
        return f.emit(f"ptrtoint ptr @{self.name} to i64")


define = Routine


class Function:
    """The body of one function, as it is written."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self.slots: list[str] = []
        self.lines: list[str] = []
        self._names = 0
        self._loop_ends: list[str] = []

    def _fresh(self, prefix: str) -> str:
        self._names += 1
        return f"{prefix}{self._names}"

    def line(self, text: str) -> None:
        self.lines.append(text)

    def emit(self, expression: str) -> Word:
        name = self._fresh("%w")
        self.lines.append(f"{name} = {expression}")
        return Word(self, name)

    def slot(self, kind: str) -> str:
        name = self._fresh("%slot")
        self.slots.append(f"{name} = alloca {kind}")
        return name

    def variable(self, initial: Word | int) -> Variable:
        return Variable(self, initial)

    def stack(self, size: Word | int) -> Word:
        """The address of `size` bytes, aligned to a cache line, that last until the function returns."""
        kind = f"i8, i64 {size}, align 64"
        return self.emit(
            f"ptrtoint ptr {self.slot(kind) if isinstance(size, int) else self.emit('alloca ' + kind)} to i64"
        )

    def state(self, name: str, size: int) -> Word:
        """The address of zeroed memory that lasts as long as the process."""
        self.library.declarations[name] = f"@{name} = internal global [{size} x i8] zeroinitializer, align 128"
        return self.emit(f"ptrtoint ptr @{name} to i64")

    def imported(self, name: str) -> Word:
        """The address of a function or an object outside the library."""
        self.library.imports.add(name)
        self.library.declarations[name] = f"@{name} = external global i8"
        return self.emit(f"ptrtoint ptr @{name} to i64")

    def call(self, callee: Word | str, *arguments: Word | int) -> Word:
        """Call the function at an address, or the imported one of this name."""
        address = self.imported(callee) if isinstance(callee, str) else callee
        return self.call_at(str(self.emit(f"inttoptr i64 {address} to ptr")), *arguments)

    def call_at(self, pointer: str, *arguments: Word | int) -> Word:
        return self.emit(f"call i64 {pointer}({', '.join(f'i64 {word}' for word in arguments)})")

    def select(self, condition: Word, if_true: Word | int, if_false: Word | int) -> Word:
        return self.emit(f"select i1 {self.emit(f'icmp ne i64 {condition}, 0')}, i64 {if_true}, i64 {if_false}")

    def minimum(self, a: Word, b: Word | int) -> Word:
        return self.select(a < b, a, b)

    def give(self, value: Word | int = 0) -> None:
        """Return from the function."""
        self.line(f"ret i64 {value}\n{self._fresh('after')}:")

    def give_if(self, condition: Word, value: Word | int = 0) -> None:
        with self.when(condition):
            self.give(value)

    @contextmanager
    def when(self, condition: Word) -> Iterator[None]:
        then, end = self._fresh("then"), self._fresh("end")
        self.line(f"br i1 {self.emit(f'icmp ne i64 {condition}, 0')}, label %{then}, label %{end}\n{then}:")
        yield
        self.line(f"br label %{end}\n{end}:")

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeat the block until `leave_if` or `give`."""
        top, end = self._fresh("top"), self._fresh("end")
        self.line(f"br label %{top}\n{top}:")
        self._loop_ends.append(end)
        yield
        self._loop_ends.pop()
        self.line(f"br label %{top}\n{end}:")

    def leave_if(self, condition: Word) -> None:
        with self.when(condition):
            self.line(f"br label %{self._loop_ends[-1]}\n{self._fresh('after')}:")

    @contextmanager
    def range(self, start: Word | int, stop: Word | int) -> Iterator[Word]:
        counter = self.variable(start)
        with self.loop():
            index = counter.value
            self.leave_if(index >= stop)
            yield index
            counter.set(index + 1)
