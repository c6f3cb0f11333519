"""Types, the IR, its ops and evaluator, and the machinery of passes. Everything else builds on this."""

import importlib

from passlab.core.composite import composite
from passlab.core.errors import Error, KernelFault, LimitError, ParseError, PassError, UnsupportedError, VerifyError
from passlab.core.graph import Graph, constant, current_graph, emit, full
from passlab.core.ir import Instruction, Location, Module, Node, Region
from passlab.core.literal import Literal, Opaque
from passlab.core.ops import *
from passlab.core.ops import buffers as _buffers
from passlab.core.ops import encoding as _encoding
from passlab.core.ops import fusion as _fusion
from passlab.core.ops import kernel as _kernel
from passlab.core.ops import ufuncs as _ufuncs
from passlab.core.ops.elementwise import fma, patch, scale2, where
from passlab.core.pipeline import Pass, Pipeline
from passlab.core.rebuild import Rebuilder
from passlab.core.rewrite import Decline, Rule, decline, rewriting, rule, rule_pass
from passlab.core.types import Quantization, Type, tensor
from passlab.core.value import Value

# Two layers above this one fill its tables: the composites of `nn`, and NumPy's functions on traced values. Any use of
# the IR, unpickling too, imports this package, and so finds the tables full.
for _name in ("passlab.nn", "passlab.frontends.numpy.functions"):
    importlib.import_module(_name)
