"""Run the generated source on the CPU, and report a data race, an access out of bounds or a divergent barrier.

The threads of a wave of blocks go through the statements together: each variable holds an array with an element for
each thread, and a branch switches some threads off. `core.lockstep` watches the memory.
"""

from __future__ import annotations

import ast
import ctypes
import functools
from collections.abc import Callable, Sequence
from types import CodeType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from passlab.backends.cuda.device import Block, Device, Loaded
from passlab.backends.cuda.kernels import ALIGNMENT
from passlab.backends.cuda.source import HEADER, Source
from passlab.core import numerics, tensor_cores
from passlab.core.errors import KernelFault
from passlab.core.float_mode import standard_floats
from passlab.core.lockstep import Memory, Wave, waves
from passlab.core.memory import check_memory
from passlab.core.op import OPS
from passlab.core.ops.meanings import converted
from passlab.core.types import DTYPES, DType, tensor

RUBBISH = 0xFF  # in new memory. As a float it is NaN.


def memory_at(address: int, size: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


class Simulator(Device):
    def allocate(self, size: int) -> Block:
        check_memory("the simulator", buffers=size)
        array = np.full(size + ALIGNMENT, RUBBISH, np.uint8)
        return Block(array.ctypes.data + -array.ctypes.data % ALIGNMENT, array)

    def upload(self, address: int, data: np.ndarray) -> None:
        memory_at(address, data.size)[:] = data

    def download(self, address: int, data: np.ndarray) -> None:
        data[:] = memory_at(address, data.size)

    def copy(self, arguments: Sequence[int]) -> None:
        source, target, size = arguments
        self.upload(target, memory_at(source, size))

    def load(self, source: Source) -> Loaded:
        return functools.partial(self._launch, source)

    def _launch(self, source: Source, addresses: Sequence[int]) -> None:
        memories = {
            each.name: Memory(each.name, memory_at(address, each.type.nbytes).view(each.type.dtype), each.is_written)
            for each, address in zip(source.parameters, addresses, strict=True)
        }
        with np.errstate(all="ignore"), standard_floats():
            for wave in waves(source.blocks, source.threads):
                _Threads(source, wave, memories).run(_parsed(source.function))


class Statement(NamedTuple):
    kind: type[ast.stmt]
    line: int
    expression: CodeType  # what it assigns, tests or loops over
    names: list[str]  # to which it assigns
    body: list[Statement]
    otherwise: list[Statement]


@functools.lru_cache(maxsize=256)
def _parsed(function: str) -> list[Statement]:
    def statements(nodes: Sequence[Any]) -> list[Statement]:
        return [statement(each) for each in nodes if not isinstance(each, ast.Pass)]

    def statement(node: Any) -> Statement:
        parts = vars(node)
        expression = ast.Expression(parts.get("value") or parts.get("test") or node.iter)
        target = node.targets[0] if isinstance(node, ast.Assign) else parts.get("target")
        names = [each.id for each in getattr(target, "elts", [target]) if each]
        blocks = (statements(parts.get(field, ())) for field in ("body", "orelse"))
        return Statement(type(node), node.lineno, compile(expression, "<kernel>", "eval"), names, *blocks)

    definition: Any = ast.parse(function).body[0]
    return statements(definition.body)


class _Threads:
    def __init__(self, source: Source, wave: Wave, memories: dict[str, Memory]) -> None:
        self.source, self.wave, self.active = source, wave, np.asarray(True)
        cuda = SimpleNamespace(
            blockIdx=SimpleNamespace(x=wave.block),
            threadIdx=SimpleNamespace(x=wave.thread),
            shared=SimpleNamespace(array=self.shared),
            syncthreads=lambda: wave.barrier(self.active),
        )
        self.variables = {**arithmetic(), **accesses(self.load, self.store), **memories}
        self.variables |= {"cuda": cuda, "report": self.report, "shuffle_xor": self.shuffle_xor}
        self.variables |= {
            "load_matrices": functools.partial(self.load_matrices, False),
            "load_matrices_transposed": functools.partial(self.load_matrices, True),
            "mma_float16": functools.partial(self.mma, DTYPES["f16"]),
            "mma_bfloat16": functools.partial(self.mma, DTYPES["bf16"]),
        }

    def run(self, statements: Sequence[Statement]) -> None:
        for self.statement in statements:
            kind, _, _, names, body, otherwise = self.statement
            value = self.evaluate()
            if kind is ast.Assign:
                for name, new in zip(names, value if len(names) > 1 else [value], strict=True):
                    keeps = name in self.variables and not self.active.all()
                    self.variables[name] = np.where(self.active, new, self.variables[name]) if keeps else new
            elif kind is ast.For:
                for self.variables[names[0]] in value:
                    self.run(body)
            elif kind is ast.If:
                outer = self.active
                for self.active, side in ((outer & value, body), (outer & np.logical_not(value), otherwise)):
                    self.run(side if self.active.any() else ())
                self.active = outer

    def evaluate(self) -> Any:
        try:
            return eval(self.statement.expression, self.variables)
        except KernelFault as fault:
            line, text = self.statement.line, self.source.function.splitlines()[self.statement.line - 1].strip()
            place = f"line {line + HEADER.count(chr(10))} of {self.source.name}"
            raise KernelFault(f"{fault}, at {place}: {text}") from None

    def shared(self, size: int, scalar: _Scalar, alignment: int) -> Memory:
        return self.wave.shared(self.statement.names[0], tensor(scalar.dtype, (size,)))

    def load(self, count: int, memory: Memory, at: Any, ok: Any) -> Sequence[Any]:
        return self.wave.load(memory, at, count, self.active & ok)

    def store(self, memory: Memory, at: Any, values: Sequence[Any], ok: Any) -> None:
        self.wave.store(memory, at, values, self.active & ok)

    def shuffle_xor(self, value: Any, distance: int) -> np.ndarray:
        return self.wave.shuffle(value, distance, self.active)

    def load_matrices(self, transposed: bool, memory: Memory, at: Any) -> Sequence[Any]:
        return tensor_cores.load_matrices(self.wave, memory, at, transposed, self.active)

    def mma(self, dtype: DType, *operands: Any) -> Sequence[Any]:
        return tensor_cores.multiply_add(self.wave, operands, dtype, self.active)

    def report(self, status: Memory, ok: Any) -> None:
        status.flat[0] |= np.any(self.active & np.logical_not(ok))


def accesses(load: Callable[..., Sequence[Any]], store: Callable[..., None]) -> dict[str, Any]:
    """`load`, `load4_if` and the rest, from `load(count, buffer, at, ok)` and `store(buffer, at, values, ok)`."""
    names: dict[str, Any] = {
        "load": lambda buffer, at, ok=True: load(1, buffer, at, ok)[0],
        "store": lambda buffer, at, value, ok=True: store(buffer, at, [value], ok),
    }
    for count in (2, 4, 8):
        names[f"load{count}"] = lambda buffer, at, ok=True, count=count: load(count, buffer, at, ok)
        names[f"store{count}"] = lambda buffer, at, values, ok=True: store(buffer, at, values, ok)
    return names | {f"{name}_if": function for name, function in names.items()}


class _Scalar(NamedTuple):
    """A name such as `float32`, which is both a type and a cast."""

    dtype: DType

    def __call__(self, value: Any) -> np.ndarray:
        return np.asarray(value, self.dtype)


def _primitive(name: str) -> Callable[..., np.ndarray]:
    op: Any = OPS[name]
    result = functools.cache(lambda *dtypes: op.result_types([tensor(each) for each in dtypes], {})[0].dtype)

    def run(*operands: Any) -> np.ndarray:
        arrays = [np.asarray(each) for each in operands]
        return np.asarray(op.meaning(*arrays)).astype(result(*(each.dtype for each in arrays)), copy=False)

    return run


@functools.cache
def arithmetic() -> dict[str, Any]:
    """What the source's functions mean, for those that touch no memory."""
    dtypes = map(np.dtype, ("f4", "f8", *(f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8))))
    names: dict[str, Any] = {"boolean": _Scalar(np.dtype(bool)), **{each.name: _Scalar(each) for each in dtypes}}
    names |= {name: _primitive(name) for name, op in OPS.items() if op.elementwise and not op.expansion}
    for name, short in ("float16", "f16"), ("bfloat16", "bf16"):
        names[f"from_{name}"] = lambda bits, short=short: np.asarray(bits).view(DTYPES[short]).astype(np.float32)
        names[f"to_{name}"] = lambda x, short=short: numerics.round_to(x, DTYPES[short]).view(np.uint16)
    return names | {
        "convert": lambda x, scalar: converted(np.asarray(x), dtype=scalar.dtype),
        "bitcast": lambda x, scalar: np.asarray(x).view(scalar.dtype),
        "unroll": tuple,
        "flush": numerics.flush_denormals,
        "inside": lambda at, size: np.logical_and(at >= 0, at < size),
        "div32": lambda x, divisor: x % (1 << 32) // divisor,
        "mod32": lambda x, divisor: x % (1 << 32) % divisor,
    }
