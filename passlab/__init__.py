"""passlab: a tensor compiler that you can single-step."""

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
from passlab.pipelines import pipeline

__version__ = "0.1.0"
