"""NumPy's functions on traced values. Importing this package fills `core.value.FUNCTIONS`.

Each has the parameters of its namesake, less those that it does not support, and changes no operand.
"""

from . import (
    arithmetic,
    creation,
    einsum,
    fourier,
    indexing,
    joining,
    linear,
    ordering,
    reductions,
    shapes,
    special,
    statistics,
    ufunc_methods,
)
