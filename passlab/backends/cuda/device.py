"""What a program needs of the machine that runs its kernels: a GPU, or the simulator. Memory goes by address."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.backends.cuda.source import Source

if TYPE_CHECKING:
    from passlab.backends.cuda.arrays import DeviceArray

Launch = tuple[Source, tuple[int, ...]]  # a kernel, and the address of each of its parameters


class Block:
    """Memory that stays where it is for as long as this object lives."""

    __slots__ = ("__weakref__", "address", "owner")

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

    def copy(self, source: int, target: int, size: int) -> None:
        """The two do not overlap."""
        raise NotImplementedError

    def launch(self, source: Source, addresses: Sequence[int]) -> None:
        raise NotImplementedError

    def recorded(self, launches: Sequence[Launch]) -> Callable[[], None] | None:
        """A faster way to make these launches again, if there is one."""
        return None

    @contextmanager
    def using(self, arrays: Sequence[DeviceArray]) -> Iterator[None]:
        """For all the work of one call, which reads these arrays."""
        yield


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A view, if the array is contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
