"""What a program needs of the machine that runs its kernels: a GPU, or the simulator. Memory goes by address."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.backends.cuda.source import Source

if TYPE_CHECKING:
    from passlab.backends.cuda.arrays import DeviceArray

Loaded = Callable[..., None]  # a kernel, which takes the addresses of its parameters
Launch = tuple[Loaded, Sequence[int]]


class Block:
    """Memory that stays where it is for as long as this object lives."""

    __slots__ = ("address", "owner")

    def __init__(self, address: int, owner: Any) -> None:
        self.address, self.owner = address, owner


class Device:
    """Its work runs in the order in which it is asked for. Only `download` and `synchronize` wait for it."""

    def allocate(self, size: int) -> Block:
        raise NotImplementedError

    def upload(self, address: int, data: np.ndarray) -> None:
        """`data` is contiguous bytes, here and in `download`."""
        raise NotImplementedError

    def download(self, address: int, data: np.ndarray) -> None:
        raise NotImplementedError

    def copy(self, arguments: Sequence[int]) -> None:
        """From an address, to another, so many bytes, which do not overlap. It is called as a kernel is."""
        raise NotImplementedError

    def prepare(self, sources: Sequence[Source]) -> None:
        """These are about to be loaded."""

    def load(self, source: Source) -> Loaded:
        raise NotImplementedError

    def recorded(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """The fastest way to make these launches again."""

        def replay() -> None:
            for kernel, addresses in launches:
                kernel(addresses)

        return replay

    def begin(self, arrays: Sequence[DeviceArray]) -> Collection[int]:
        """Start a call that reads these arrays. Gives their other streams, which may still be writing them."""
        return ()

    def end(self, streams: Collection[int]) -> None:
        """Those streams may write the arrays again right after the call."""


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view, if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
