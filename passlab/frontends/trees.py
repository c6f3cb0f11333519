"""Nested tuples, lists, dicts and dataclasses, taken apart into leaves and put together again."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from passlab.core.errors import Error

MAX_DEPTH = 100


class Tree(NamedTuple):
    """The structure of a nested value without its leaves. Equal structures are equal and hash alike."""

    kind: type | None = None  # None for a leaf
    keys: tuple[Hashable, ...] = ()  # a dict's keys or a dataclass's fields
    children: tuple[Tree, ...] = ()

    def build(self, leaves: Iterable[Any]) -> Any:
        """The nested value that has these leaves."""
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._build(leaves) for child in self.children]
        if self.kind in (tuple, list):
            return self.kind(items)
        if issubclass(self.kind, tuple):
            return tuple.__new__(self.kind, items)
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, items, strict=True))
        # Not through `__init__`: the fields have been through `__post_init__` once already.
        instance: Any = object.__new__(self.kind)
        for name, item in zip(self.keys, items, strict=True):
            object.__setattr__(instance, str(name), item)
        return instance


LEAF = Tree()


def flatten(value: Any) -> tuple[list[Any], Tree]:
    """The leaves of a nested value, depth first, and its structure. `None` is a leaf."""
    leaves: list[Any] = []
    return leaves, _flatten(value, leaves, 0)


def _flatten(value: Any, leaves: list[Any], depth: int) -> Tree:
    kind = type(value)
    keys: tuple[Any, ...] = ()
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        items = value
    elif kind is dict or kind is OrderedDict:
        keys, items = tuple(value), value.values()
    elif hasattr(kind, "__dataclass_fields__"):
        keys = tuple(field.name for field in dataclasses.fields(value))
        items = [getattr(value, name) for name in keys]
    else:
        leaves.append(value)
        return LEAF
    if depth == MAX_DEPTH:
        raise Error(f"a value is nested more than {MAX_DEPTH} deep, or contains itself")
    return Tree(kind, keys, tuple([_flatten(item, leaves, depth + 1) for item in items]))
