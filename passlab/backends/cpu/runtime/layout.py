"""Byte offsets that the native entry shares with others: CPython, NumPy and the tables of `plan`."""

from enum import IntEnum


class Object(IntEnum):
    """Fields of CPython's objects."""

    TYPE = 8
    VALUE = 16  # of a float, a NumPy scalar or a cell
    LENGTH = 16  # of a tuple or a list
    ITEMS = 24  # the address of a list's items
    TUPLE_ITEMS = tuple.__basicsize__  # since Python 3.14, a tuple keeps its hash before them
    BYTES = 32  # the contents of a `bytes`


class Array(IntEnum):
    """Fields of NumPy's `PyArrayObject`, which are part of its ABI."""

    DATA = 16
    RANK = 24
    SHAPE = 32
    STRIDES = 40
    DTYPE = 56
    FLAGS = 64
    MEMORY_HANDLER = 88


C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400

# Positions in NumPy's table of C functions.
NUMPY_API = {
    "PyArray_Type": 2,
    "PyArray_Return": 76,
    "PyArray_NewFromDescr": 94,
    "PyArray_EquivTypes": 182,
}


class Plan(IntEnum):
    """How to recognise one kind of call and run it."""

    POSITIONAL = 0  # the number of positional arguments
    HAS_KEYWORDS = 8
    CHECKS = 16  # each table is an address, and then a number of rows
    INPUTS = 32
    OUTPUTS = 48
    PROGRAM = 64  # void program(context, pointers, constants, workspace)
    CONSTANTS = 72
    WORKSPACE_BYTES = 80
    SCRATCH_OFFSET = 88
    SCRATCH_STRIDE = 96
    THREADS = 104
    FLOAT_MODE = 112
    RELEASES_GIL = 120
    HAS_FIXED_SEED = 128
    SEED = 136
    CALLBACK = 144  # callback(number, address of its buffers' addresses)
    RAISE = 152  # raise(failure, site)
    BARE = 160  # give the only output itself, and not a tuple
    SCALARS = 168
    REBUILD = 176
    SIZE = 184


class Check(IntEnum):
    """A row that fetches one object and tests it."""

    FETCH = 0
    PARENT = 8  # the earlier row whose object is the holder, or -1
    HOLDER = 16
    KEY = 24
    TEST = 32
    EXPECTED = 40
    SIZE = 48


class Fetch(IntEnum):
    ARGUMENT = 0  # args[key]
    LOOKUP = 1  # holder[key], in a dict
    CELL = 2
    HOLDER = 3
    ITEM = 4  # holder[key], in a sequence
    APPLY = 5  # key(holder)
    KEYWORDS = 6  # the tuple of keywords' names


class Test(IntEnum):
    ARRAY = 0  # an ndarray of the expected `ArrayType`
    IS = 1
    TYPE = 2
    EQUALS = 3  # of the same type, and equal


class Input(IntEnum):
    CHECK = 0  # the row that fetched it
    ARRAY_TYPE = 8  # or 0 for a float or a NumPy scalar
    SIZE = 16


class ArrayType(IntEnum):
    DTYPE = 0
    BYTES = 8
    ITEM_SIZE = 16
    RANK = 24
    SHAPE = 32
