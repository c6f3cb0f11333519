"""Types, the IR, its ops and evaluator, and the machinery of passes. Everything else builds on this."""

import importlib

from passlab.core.composite import composite
from passlab.core.errors import Error, KernelFault, LimitError, ParseError, PassError, UnsupportedError, VerifyError
from passlab.core.graph import Graph, constant, current_graph, emit, full
from passlab.core.ir import Instruction, Location, Module, Node, Region
from passlab.core.literal import Literal, Opaque
from passlab.core.ops import *
from passlab.core.pipeline import Pass, Pipeline
from passlab.core.rebuild import Rebuilder
from passlab.core.rewrite import Decline, Rule, decline, rewriting, rule, rule_pass
from passlab.core.types import Quantization, Type, tensor
from passlab.core.value import Value

# These fill the tables of ops and of NumPy's functions on traced values. The last two are layers above this one.
# Any use of the IR, unpickling too, imports this package, and so finds the tables full.
for _name in ("core.ops.buffers", "core.ops.fusion", "core.ops.ufuncs", "nn", "frontends.numpy.functions"):
    importlib.import_module(f"passlab.{_name}")
