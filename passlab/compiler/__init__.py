"""`jit`, `compile`, `trace` and `load`: from a source, through a pipeline, to a back end."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

from passlab.compiler import sources
from passlab.compiler.jitted import Jitted
from passlab.compiler.options import Options
from passlab.core.ir import Module

__all__ = ["Jitted", "Options", "compile", "jit", "load", "trace"]


def jit(source: Any = None, /, **options: Any) -> Any:
    """A callable that compiles a function, a model or a file, once for each set of shapes and dtypes.

    It is also a decorator, with or without options: `target`, `pipeline`, `threads`, `shapes`, `keep`,
    `outputs`, `flush_denormals`, `fast_math` and `simulate`.
    """
    checked = Options.of(options)
    return functools.partial(Jitted, options=checked) if source is None else Jitted(source, checked)


def compile(module: Any, /, **options: Any) -> Jitted:
    """A callable for this module's shapes. It is compiled at once, from the module's level onward."""
    compiled = Jitted(module, Options.of(options))
    compiled.build(compiled.passlab_source.load())
    return compiled


def trace(source: Any, /, *args: Any, **kwargs: Any) -> Module:
    """The graph module for these arguments, before any pass. A model or a file that states its shapes needs none."""
    if not args and not kwargs and not sources.is_function(source):
        return sources.open_source(source, Options()).load()
    return sources.trace_call(source, args, kwargs, Options())[0].module


def load(path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]] | None = None) -> Module:
    """The module in a file. `shapes` maps the names of inputs to their shapes, where the file leaves them open."""
    return sources.open_source(path, Options(shapes=shapes)).load()
