"""The work that a call queued, which most programs repeat whenever their arrays are at the same addresses.

A replay neither walks the program's steps nor waits for a loop's test.
"""

from __future__ import annotations

from collections.abc import Callable

from passlab.backends.cuda.device import Device, Launch

LEAST_LAUNCHES = 3  # of a graph; fewer are launched as quickly one by one
MOST_LAUNCHES = 50_000  # that are recorded
GRAPH_AFTER = 2  # replays, since a graph takes time to make


class Replay:
    def __init__(self, device: Device) -> None:
        self.device, self.runs = device, 0
        self.launches: list[Launch] = []
        self.graph: Callable[[], None] | None = None

    def record(self, launch: Launch) -> None:
        if self.is_whole:
            self.launches.append(launch)

    @property
    def is_whole(self) -> bool:
        return len(self.launches) < MOST_LAUNCHES

    def run(self) -> None:
        self.runs += 1
        if self.runs == GRAPH_AFTER and len(self.launches) >= LEAST_LAUNCHES:
            self.graph = self.device.recorded(self.launches)
        if self.graph:
            return self.graph()
        for kernel, arguments in self.launches:
            kernel(arguments)
