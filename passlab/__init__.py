"""passlab: a tensor compiler that you can single-step."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from passlab import nn
from passlab.core import (
    Error,
    KernelFault,
    LimitError,
    Module,
    Node,
    ParseError,
    PassError,
    Pipeline,
    Rebuilder,
    UnsupportedError,
    Value,
    VerifyError,
    decline,
    rule,
    rule_pass,
)
from passlab.core.buffers import arena_bytes, lifetimes
from passlab.core.composite import composite as op
from passlab.core.evaluate import evaluate
from passlab.core.verify import verify
from passlab.frontends.numpy import callback, cond, constant, fori_loop, scan, while_loop

if TYPE_CHECKING:
    from passlab.api import debug, debug_jax, fuzz, open
    from passlab.compiler import compile, jit, load, trace
    from passlab.core.text.parser import parse
    from passlab.frontends.buffer_builder import BufferBuilder
    from passlab.pipelines import pipeline

__version__ = "0.1.0"

# The imports above declare every op. The passes and all that needs them load on first use.
_ON_FIRST_USE = {
    **dict.fromkeys(("debug", "debug_jax", "fuzz", "open"), "passlab.api"),
    **dict.fromkeys(("compile", "jit", "load", "trace"), "passlab.compiler"),
    "parse": "passlab.core.text.parser",
    "BufferBuilder": "passlab.frontends.buffer_builder",
    "pipeline": "passlab.pipelines",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'passlab' has no attribute {name!r}")
    return globals().setdefault(name, getattr(importlib.import_module(_ON_FIRST_USE[name]), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *_ON_FIRST_USE})


def load_ipython_extension(shell: object) -> None:
    """`%load_ext passlab` adds the `%%passlab` cell magic."""
    from passlab.viz.magic import register

    register(shell)


# In a notebook, the first use of the magic loads it.
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _shell.magics_manager.register_lazy("passlab", "passlab")
