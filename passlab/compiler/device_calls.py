"""Calls whose arguments are on a GPU. They are traced on copies in NumPy, and then run on the arrays themselves."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.backends.cuda.arrays import DeviceArray
from passlab.backends.cuda.borrowing import borrowed
from passlab.compiler import calls
from passlab.frontends.source import Arguments, Source
from passlab.frontends.trees import Tree, flatten

if TYPE_CHECKING:
    from passlab.compiler.jitted import Specialisation

MAX_KNOWN = 256


class DeviceCalls:
    def __init__(self, source: Source, specialise: Callable[..., Specialisation]) -> None:
        self.source, self.specialise = source, specialise
        self.known: dict[Hashable, tuple[Specialisation, list[Any]]] = {}  # with the leaves that count by identity

    def call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """The result, or `NotImplemented` if no argument is on a GPU."""
        leaves = list(map(borrowed, args))
        flat = [(leaf.shape, leaf.dtype) for leaf in leaves if type(leaf) is DeviceArray]
        if flat and len(flat) == len(args) and not kwargs:  # the usual call, which needs no tree
            found, _ = self.known.get(key := (None, *flat), (None, None))
            if found and not found.pinned and not found.is_stale():
                return found.traced.result(found.executable.run(*map(leaves.__getitem__, found.traced.inputs)))
            return self._call(key, leaves, flatten((tuple(leaves), kwargs))[1])
        given, tree = flatten((tuple(leaves), kwargs))
        leaves = list(map(borrowed, given))
        if not any(isinstance(leaf, DeviceArray) for leaf in leaves):
            return NotImplemented
        return self._call((tree, *map(_signature, leaves)), leaves, tree)

    def _call(self, key: Hashable, leaves: list[Any], tree: Tree) -> Any:
        found, _ = self.known.get(key, (None, None))
        if found is None or not _still_serves(found, leaves):
            copies = [leaf.copy_to_host() if isinstance(leaf, DeviceArray) else leaf for leaf in leaves]
            call: Arguments = self.source.accept_call(*tree.build(copies))
            found, (accepted, accepted_tree) = self.specialise(*call), flatten(call)
            if accepted_tree == tree:  # or else a model made one array of a list
                self._remember(key, found, leaves)
            originals = dict(zip(map(id, copies), leaves, strict=True))
            leaves = [originals.get(id(leaf), leaf) for leaf in accepted]
        types = found.traced.module.body.parameter_types
        inputs = [
            leaves[at] if isinstance(leaves[at], DeviceArray) else np.asarray(leaves[at], type.dtype)
            for at, type in zip(found.traced.inputs, types, strict=True)
        ]
        return found.traced.result(found.executable.run(*inputs))

    def _remember(self, key: Hashable, found: Specialisation, leaves: list[Any]) -> None:
        if len(self.known) >= MAX_KNOWN:
            self.known.clear()
        self.known[key] = found, [leaf for leaf in leaves if not (calls.is_data(leaf) or isinstance(leaf, DeviceArray))]


def _signature(leaf: Any) -> object:
    return (leaf.shape, leaf.dtype) if isinstance(leaf, DeviceArray) else calls.signature(leaf)


def _still_serves(found: Specialisation, leaves: list[Any]) -> bool:
    """An array whose values decide a shape has to be fetched at each call."""
    if found.is_stale() or any(isinstance(leaves[at], DeviceArray) for at in found.pinned):
        return False
    return found.pinned == calls.pinned_values(found.traced, leaves)


def on_host(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
    """The same call, with copies in NumPy of the arrays that are on a GPU."""
    given, tree = flatten((args, kwargs))
    leaves = list(map(borrowed, given))
    if not any(isinstance(leaf, DeviceArray) for leaf in leaves):
        return args, dict(kwargs)
    call: Arguments = tree.build(leaf.copy_to_host() if isinstance(leaf, DeviceArray) else leaf for leaf in leaves)
    return call
