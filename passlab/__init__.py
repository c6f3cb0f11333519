"""passlab: a tensor compiler that you can single-step."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from passlab import nn
    from passlab.api import debug, debug_jax, fuzz, open
    from passlab.compiler import compile, jit, load, trace
    from passlab.core import Module, Node, Pipeline, Rebuilder, Value, decline, rule, rule_pass
    from passlab.core.buffers import arena_bytes, lifetimes
    from passlab.core.composite import op
    from passlab.core.errors import Error, KernelFault, LimitError, ParseError, PassError, UnsupportedError, VerifyError
    from passlab.core.evaluate import evaluate
    from passlab.core.text.parser import parse
    from passlab.core.verify import verify
    from passlab.frontends.buffer_builder import BufferBuilder
    from passlab.frontends.numpy.control import cond, fori_loop, scan, while_loop
    from passlab.frontends.numpy.escapes import callback, constant
    from passlab.pipelines import pipeline

__version__ = "0.1.0"

# Each public name is imported on first use, from the module that it is listed under.
_MODULES = {
    "api": "debug debug_jax fuzz open",
    "compiler": "compile jit load trace",
    "core": "Module Node Pipeline Rebuilder Value decline rule rule_pass",
    "core.buffers": "arena_bytes lifetimes",
    "core.composite": "op",
    "core.errors": "Error KernelFault LimitError ParseError PassError UnsupportedError VerifyError",
    "core.evaluate": "evaluate",
    "core.text.parser": "parse",
    "core.verify": "verify",
    "frontends.buffer_builder": "BufferBuilder",
    "frontends.numpy.control": "cond fori_loop scan while_loop",
    "frontends.numpy.escapes": "callback constant",
    "pipelines": "pipeline",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}
__all__ = [*_HOMES, "nn"]


def __getattr__(name: str) -> Any:
    if name not in (*__all__, "core"):
        raise AttributeError(f"module 'passlab' has no attribute {name!r}")
    importlib.import_module("passlab.core")  # first, so that other threads wait here until every op is declared
    if name not in _HOMES:
        return importlib.import_module(f"passlab.{name}")
    module = importlib.import_module(f"passlab.{_HOMES[name]}")
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext passlab` adds the `%%passlab` cell magic."""
    from passlab.viz.magic import register

    register(shell)


# In a notebook, the first use of the magic loads it.
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _shell.magics_manager.register_lazy("passlab", "passlab")
