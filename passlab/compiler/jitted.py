"""The callable that `pl.jit` and `pl.compile` give: it keeps one program for each kind of call."""

from __future__ import annotations

import functools
import os
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from passlab.backends.executable import Executable
from passlab.compiler import calls, sources
from passlab.compiler.options import Options
from passlab.compiler.runner import compile_for_transposes, compile_module, passes_for
from passlab.core.graph import CURRENT
from passlab.core.ir import Module
from passlab.core.value import Value
from passlab.frontends.numpy.trace import active
from passlab.frontends.source import Source, Traced
from passlab.frontends.trees import flatten

MAX_SIGNATURES = 256  # past these limits, the least recently used program is freed
MAX_PINNED_VARIANTS = 64
MAX_NATIVE_CHOICES = 8  # the native entry tries them in turn, and older ones go through Python


@dataclass(eq=False, slots=True)
class Specialisation:
    traced: Traced
    executable: Executable
    pinned: dict[int, bytes]
    leaves: list[Any]  # those that count by identity stay alive, so that their addresses are not reused
    column_major: frozenset[int]  # the large inputs that it expects to be so
    transposed: frozenset[int]  # those of them whose transposes the executable takes
    choice: tuple[bytes, Any] | None = None

    def is_stale(self) -> bool:
        return self.executable.is_stale() or not all(guard.holds() for guard in self.traced.guards)

    def run(self, leaves: list[Any]) -> Any:
        arrays = sources.input_arrays(self.traced, leaves)
        arrays = [array.T if at in self.transposed else array for at, array in enumerate(arrays)]
        outputs: tuple[Any, ...] = self.executable.run(*arrays)
        if self.traced.scalars:
            outputs = tuple(output[()] if output.ndim == 0 else output for output in outputs)
        return self.traced.result(outputs)


class Jitted:
    """A compiled function or model. It compiles on the first call with each set of shapes and dtypes."""

    # A slot, so that each object has its own: first `_call_slowly`, and then the native entry, which
    # Python reaches without running a line of bytecode.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]
    __wrapped__: Callable[..., Any]

    def __init__(self, source: Any, options: Options) -> None:
        self.passlab_given = source = getattr(source, "passlab_given", source)
        self.passlab_source: Source = sources.open_source(source, options)
        self.options = options
        self.weights: dict[str, np.ndarray] = {}  # the mutable ones, which calls update in place
        self._is_function = sources.is_function(source)
        if self._is_function:
            functools.update_wrapper(self, source, updated=())
        self._programs: OrderedDict[Hashable, list[Specialisation]] = OrderedDict()
        self._choices: list[Any] = [self._call_slowly]
        self._latest: tuple[Module, Executable] | None = None
        self._locks: dict[int, Any] = {}
        self.__call__ = self._call_slowly

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None or not self._is_function else MethodType(self, instance)

    def __repr__(self) -> str:
        count = sum(map(len, self._programs.values()))
        return f"<{self.passlab_source.name}, compiled by passlab: {count} program{'s' * (count != 1)}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Machine code does not travel: another process compiles again."""
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return Jitted, (self.passlab_given, self.options)

    def executable(self, /, *args: Any, **kwargs: Any) -> Executable:
        """The program for these arguments, compiled if need be but not run."""
        call = sources.on_host(self.passlab_given, args, kwargs, self.options)
        return self._specialise(*self.passlab_source.accept_call(*call)).executable

    def build(self, module: Module) -> Executable:
        """Compile a module, unless it is the one that was compiled last."""
        if self._latest is None or self._latest[0] is not module:
            self._latest = module, compile_module(module, self.options, self.weights)
        return self._latest[1]

    def _call_slowly(self, /, *given_args: Any, **given_kwargs: Any) -> Any:
        if CURRENT.get() is not None:  # inside a trace or a rewrite
            if self._is_function and active():
                return self.__wrapped__(*given_args, **given_kwargs)
            if any(isinstance(leaf, Value) for leaf in flatten((given_args, given_kwargs))[0]):
                return sources.inline(self.passlab_source, given_args, given_kwargs)
        if self._device_calls and (result := self._device_calls.call(given_args, given_kwargs)) is not NotImplemented:
            return result
        args, kwargs = self.passlab_source.accept_call(given_args, given_kwargs)
        found = self._specialise(args, kwargs, by_layout=True)
        if all(a is b for a, b in zip((*args, *kwargs.values()), (*given_args, *given_kwargs.values()), strict=True)):
            self._offer_natively(found, args, kwargs)
        return found.run(flatten((args, kwargs))[0])

    @functools.cached_property
    def _device_calls(self) -> Any:
        if not sources.takes_device_arrays(self.passlab_given, self.options):
            return None
        from passlab.compiler.device_calls import DeviceCalls

        return DeviceCalls(self.passlab_source, self._specialise)

    def _lock(self) -> Any:
        # One for each process: a forked child may inherit a lock that is held.
        return self._locks.setdefault(os.getpid(), threading.RLock())

    def _specialise(self, args: tuple[Any, ...], kwargs: Mapping[str, Any], by_layout: bool = False) -> Specialisation:
        """With `by_layout`, a column-major input may get a program that spares its copy."""
        leaves, tree = flatten((args, kwargs))
        key = tree, tuple(map(calls.signature, leaves))
        with self._lock():
            variants = self._programs.get(key, [])
            alike = [each for each in variants if each.pinned == calls.pinned_values(each.traced, leaves)]
            if alike and alike[0].is_stale():  # they differ in layouts alone, and share their trace
                variants[:] = [each for each in variants if each not in alike]
                self._withdraw(*alike)
                alike = []
            traced = alike[0].traced if alike else self.passlab_source.trace(args, kwargs)
            wanted = self._column_major(traced, leaves) if by_layout else frozenset()
            found = next((each for each in alike if each.column_major == wanted), None)
            if found is None:
                found = self._compile(traced, leaves, wanted)
                self._programs[key] = [found, *variants[: MAX_PINNED_VARIANTS - 1]]
            self._programs.move_to_end(key)
            if len(self._programs) > MAX_SIGNATURES:
                self._programs.popitem(last=False)
            return found

    def _column_major(self, traced: Traced, leaves: list[Any]) -> frozenset[int]:
        """A model is left out: a second program would hold its packed weights a second time."""
        found = frozenset(at for at, is_so in calls.large_matrices(traced, leaves).items() if is_so)
        suits = found and self._is_function and passes_for(traced.module, self.options).target == "cpu"
        return found if suits else frozenset()

    def _compile(self, traced: Traced, leaves: list[Any], column_major: frozenset[int]) -> Specialisation:
        if column_major:
            executable, transposed = compile_for_transposes(traced.module, self.options, self.weights, column_major)
        else:
            executable, transposed = self.build(traced.module), frozenset()
        pinned, static = calls.pinned_values(traced, leaves), [leaf for leaf in leaves if not calls.is_data(leaf)]
        return Specialisation(traced, executable, pinned, static, column_major, transposed)

    def _withdraw(self, *old: Specialisation) -> None:
        self._choices[1:] = [choice for choice in self._choices[1:] if all(choice is not each.choice for each in old)]

    def _offer_natively(self, found: Specialisation, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        """Let the native entry serve the next call like this one."""
        if found.executable.native is None:
            return
        from passlab.backends.cpu.runtime.library import runtime

        with self._lock():
            found.choice = found.choice or calls.native_choice(
                found.executable.native, found.traced, found.transposed, args, kwargs
            )
            if found.choice:
                self._withdraw(found)
                self._choices[1:] = [found.choice, *self._choices[1:MAX_NATIVE_CHOICES]]
                if isinstance(self.__call__, MethodType):
                    self.__call__ = runtime().entry_point(self._choices)
