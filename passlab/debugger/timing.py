"""Time two programs against each other, so that the machine's noise is not taken for a difference."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from passlab.backends.executable import Executable

Speed = Literal["faster", "slower", "within noise"]
Call = Callable[[], Any]

SAMPLE_SECONDS = 5e-4  # short, so that most samples miss every interruption
MIN_ROUNDS, MAX_ROUNDS = 9, 400
SLOW_ROUNDS = 3  # for a program whose single run is longer than the time allowed
# Where a program's code and buffers happen to lie moves its time by several percent, alike in every round.
LEAST_DIFFERENCE = 1.12
LEAST_SECONDS = 1e-7
AGREEMENT = 0.75  # the share of rounds that must point the same way


@dataclass(frozen=True)
class Timing:
    samples: tuple[float, ...]  # seconds for one call, in each round

    @property
    def seconds(self) -> float:
        """The lower quartile: noise only ever adds time."""
        return float(np.quantile(self.samples, 0.25))

    @property
    def noise(self) -> float:
        return float(np.quantile(self.samples, 0.75)) - self.seconds

    def against(self, base: Timing) -> Speed:
        """Its verdict beside a timing from the same rounds."""
        overall = self.seconds / base.seconds, min(self.samples) / min(base.samples)
        rounds = np.array(self.samples) / np.array(base.samples)
        if abs(self.seconds - base.seconds) > LEAST_SECONDS:
            if min(overall) > LEAST_DIFFERENCE and np.mean(rounds > 1) >= AGREEMENT:
                return "slower"
            if max(overall) < 1 / LEAST_DIFFERENCE and np.mean(rounds < 1) >= AGREEMENT:
                return "faster"
        return "within noise"


def call_of(executable: Executable, args: Sequence[np.ndarray]) -> Call:
    if hasattr(executable, "timed_call"):  # a GPU's arguments are moved once, outside the time
        call: Call = executable.timed_call(*args)
        return call
    return functools.partial(getattr(executable, "entry", executable.run), *args)


def race(calls: Sequence[Call], seconds: float) -> list[Timing]:
    """Time the calls in interleaved rounds, each round in another order."""
    if not calls:
        return []
    firsts = [_sample(call, 1) for call in calls]
    if sum(firsts) > 4 * seconds:
        more = SLOW_ROUNDS - 1 if max(firsts) < 2 * min(firsts) or sum(firsts) < 8 * seconds else 0
        rounds = [firsts, *([_sample(call, 1) for call in calls] for _ in range(more))]
        return [Timing(samples) for samples in zip(*rounds, strict=True)]
    repeats = [max(1, int(SAMPLE_SECONDS / min(_sample(call, 1) for _ in range(2)))) for call in calls]
    samples: list[list[float]] = [[] for _ in calls]
    end, random = time.perf_counter() + seconds, np.random.default_rng(0)
    while len(samples[0]) < MIN_ROUNDS or (time.perf_counter() < end and len(samples[0]) < MAX_ROUNDS):
        for at in random.permutation(len(calls)):
            samples[at].append(_sample(calls[at], repeats[at]))
    return [Timing(tuple(each)) for each in samples]


def _sample(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return max(time.perf_counter() - start, 1e-9) / repeats
