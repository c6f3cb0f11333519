"""Native code that decides whether a call fits a plan, by running the plan's table of checks."""

from __future__ import annotations

from passlab.backends.cpu.runtime.layout import Array, ArrayType, Check, Fetch, Object, Plan, Test
from passlab.backends.cpu.runtime.words import WORD, Function, Word, define

_EQUAL = 2  # CPython's Py_EQ


@define
def fetch(f: Function, check: Word, objects: Word, args: Word, keywords: Word) -> None:
    """Give a new reference to the object that a check looks at, or 0 if there is none."""
    how, key = check[Check.FETCH], check[Check.KEY]

    def give_borrowed(found: Word) -> None:
        f.call("Py_IncRef", found)
        f.give(found)

    with f.when(how == Fetch.ARGUMENT):
        give_borrowed(args[key * WORD])
    parent = check[Check.PARENT]
    holder = f.select(parent < 0, check + Check.HOLDER, objects + parent * WORD)[0]
    with f.when(how == Fetch.LOOKUP):
        give_borrowed(f.call("PyDict_GetItemWithError", holder, key))
    with f.when(how == Fetch.CELL):
        give_borrowed(holder[Object.VALUE])
    with f.when(how == Fetch.HOLDER):
        give_borrowed(holder)
    with f.when(how == Fetch.ITEM):
        f.give(f.call("PySequence_GetItem", holder, key))
    with f.when(how == Fetch.APPLY):
        f.give(f.call("PyObject_CallOneArg", key, holder))
    give_borrowed(keywords)


@define
def passes(f: Function, check: Word, found: Word) -> None:
    test, expected = check[Check.TEST], check[Check.EXPECTED]
    f.give_if(test == Test.IS, found == expected)
    f.give_if(found == 0)
    kind = found[Object.TYPE]
    with f.when(test == Test.ARRAY):
        f.give_if(kind != f.imported("PyArray_Type"))
        rank = expected[ArrayType.RANK]
        f.give_if(found.load32(Array.RANK) != rank)
        with f.range(0, rank) as axis:
            f.give_if(found[Array.SHAPE][axis * WORD] != expected[axis * WORD + ArrayType.SHAPE])
        f.give_if(found[Array.DTYPE] == expected[ArrayType.DTYPE], 1)
        f.give(f.call("PyArray_EquivTypes", found[Array.DTYPE], expected[ArrayType.DTYPE]) & 0xFF)
    f.give_if(test == Test.TYPE, kind == expected)
    f.give_if(kind != expected[Object.TYPE])
    f.give(f.call("PyObject_RichCompareBool", found, expected, _EQUAL).as_int() == 1)


@define
def forgive(f: Function) -> None:
    """Drop the error of a lookup that failed. Give 0 if it must stay, as Ctrl-C must."""
    f.give_if(f.call("PyErr_Occurred") == 0, 1)
    f.give_if(f.call("PyErr_ExceptionMatches", f.imported("PyExc_Exception")[0]).as_int() == 0)
    f.call("PyErr_Clear")
    f.give(1)


@define
def drop(f: Function, objects: Word, count: Word) -> None:
    with f.range(0, count) as index:
        f.call("Py_DecRef", objects[index * WORD])


@define
def match(f: Function, plan: Word, objects: Word, args: Word, keywords: Word) -> None:
    """Give 1 if every check passes. Then `objects` holds a reference to what each of them fetched."""
    with f.range(0, plan[Plan.CHECKS + WORD]) as row:
        check = plan[Plan.CHECKS] + row * Check.SIZE
        found = objects[row * WORD] = fetch(f, check, objects, args, keywords)
        alive = f.variable(1)
        with f.when(found == 0):
            alive.set(forgive(f))
        with f.when((alive.value & passes(f, check, found)) == 0):
            drop(f, objects, row + 1)
            f.give(0)
    f.give(1)
