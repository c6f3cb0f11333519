"""The GPU's memory. Allocating and freeing wait for the GPU, so blocks are kept for later calls.

Work on one stream runs in order, so a block can be used again as soon as its last use has been queued.
"""

from __future__ import annotations

from collections import defaultdict, deque

from passlab.backends.cuda.device import Block
from passlab.backends.cuda.driver import OUT_OF_MEMORY, Driver, DriverError
from passlab.core.errors import LimitError

GRAIN = 512  # bytes; blocks that round up to the same size can stand in for each other
MOST_SPARE_BYTES = 4 << 30


class PooledBlock(Block):
    """When it is dropped, on whatever thread, its address joins `owner`, which is one of the pool's queues."""

    __slots__ = ("size",)
    size: int

    def __del__(self) -> None:
        self.owner.append((self.address, self.size))


class Pool:
    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._spare: dict[int, deque[tuple[int, int]]] = defaultdict(deque)  # by size
        self._lent: deque[tuple[int, int]] = deque()  # dropped, but another stream may still be reading them

    def allocate(self, size: int) -> PooledBlock:
        size += -size % GRAIN if size else GRAIN
        spare = self._spare[size]
        if self._lent and not spare:
            self._take_back()
        try:
            address, _ = spare.pop()
        except IndexError:
            address = self._new(size)
        block = PooledBlock(address, spare)
        block.size = size
        return block

    def lend(self, block: PooledBlock) -> None:
        """Another stream will read it, so it is not used again before the GPU has finished all its work."""
        block.owner = self._lent

    def _take_back(self) -> None:
        dropped = _drained(self._lent)
        self.driver.cuCtxSynchronize()
        for address, size in dropped:
            self._spare[size].append((address, size))

    def _new(self, size: int) -> int:
        if sum(each * len(spare) for each, spare in list(self._spare.items())) > MOST_SPARE_BYTES:
            self.release()
        for _ in range(2):
            try:
                return int(self.driver.cuMemAlloc(size))
            except DriverError as error:
                if error.code != OUT_OF_MEMORY:
                    raise
                self.release()
        raise LimitError(f"the GPU has no room for {size / 2**30:,.2f} GiB more")

    def release(self) -> None:
        """Free the blocks that are not in use."""
        dropped = [each for queue in [self._lent, *self._spare.values()] for each in _drained(queue)]
        self.driver.cuCtxSynchronize()
        for address, _ in dropped:
            self.driver.cuMemFree(address)


def _drained(queue: deque[tuple[int, int]]) -> list[tuple[int, int]]:
    """Other threads may add to it and take from it meanwhile."""
    taken = []
    try:
        while True:
            taken.append(queue.pop())
    except IndexError:
        return taken
