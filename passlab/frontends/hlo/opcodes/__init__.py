"""What each of XLA's opcodes means, in passlab's ops. One family a file."""

import passlab.frontends.numpy.functions  # so that NumPy's functions work on traced values
from passlab.frontends.hlo.opcodes import (
    bits,
    control,
    cuda_libraries,
    elementwise,
    fourier,
    indexing,
    linear,
    movement,
    random,
    reduction,
    solvers,
    sorting,
)
from passlab.frontends.hlo.opcodes.table import OPCODES, Call, Tree
