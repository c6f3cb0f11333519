"""A program that is only launches needs no walk over its steps: each call makes the same ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

from passlab.backends.cuda.device import Device, Loaded
from passlab.backends.cuda.layout import Bound

LEAST_LAUNCHES = 3  # of a graph; fewer are launched as quickly one by one
GRAPH_AFTER = 3  # calls with the same addresses, since a graph takes time to make
MOST_KNOWN = 16  # sets of addresses


class Replay:
    def __init__(
        self, device: Device, grids: Sequence[tuple[Loaded, Bound]], fixed: Mapping[int, int], given: Sequence[int]
    ) -> None:
        """`fixed` has the address of each root but those that are `given`."""
        self.device, self.roots, self.given = device, dict(fixed), given
        self.launches = [(kernel, bound.places) for kernel, bound in grids]
        self.calls: dict[tuple[int, ...], int] = {}
        self.graphs: dict[tuple[int, ...], Callable[[], None]] = {}

    def run(self, addresses: tuple[int, ...]) -> None:
        if addresses in self.graphs:
            return self.graphs[addresses]()
        roots = self.roots
        roots.update(zip(self.given, addresses, strict=True))
        launches = [(kernel, [roots[root] + offset for root, offset in places]) for kernel, places in self.launches]
        for kernel, arguments in launches:
            kernel(arguments)
        if len(launches) >= LEAST_LAUNCHES and self._count(addresses) == GRAPH_AFTER:
            self.graphs[addresses] = self.device.recorded(launches)

    def _count(self, addresses: tuple[int, ...]) -> int:
        self.calls[addresses] = count = self.calls.get(addresses, 0) + 1
        if len(self.calls) > MOST_KNOWN:
            oldest = next(iter(self.calls))
            del self.calls[oldest]
            self.graphs.pop(oldest, None)
        return count
