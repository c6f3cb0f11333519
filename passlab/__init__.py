"""passlab: a tensor compiler that you can single-step."""

import sys

from passlab import nn
from passlab.api import debug, fuzz, open
from passlab.compiler import compile, jit, load, trace
from passlab.core import (
    Error,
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
from passlab.core.text.parser import parse
from passlab.core.verify import verify
from passlab.frontends.buffer_builder import BufferBuilder
from passlab.frontends.numpy import callback, cond, constant, fori_loop, scan, while_loop
from passlab.pipelines import pipeline

__version__ = "0.1.0"


def load_ipython_extension(shell: object) -> None:
    """`%load_ext passlab` adds the `%%passlab` cell magic."""
    from passlab.viz.magic import register

    register(shell)


# In a notebook, the first use of the magic loads it.
if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    _shell.magics_manager.register_lazy("passlab", "passlab")
