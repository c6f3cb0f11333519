"""Random nests with random schedules. Their values are small whole numbers, so every order of a sum is exact."""

import importlib
import itertools
import math
import random

import numpy as np
import pytest
from loop_helpers import RUNNABLE, assert_same, lowered, module_of

import passlab as pl
from passlab.core import constant, emit, tensor
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index, linear
from passlab.core.ops import kernel as ops
from passlab.core.ops.elementwise import where

SIZES = (1, 2, 3, 5, 8, 16, 17, 33, 70)
LENGTH = 3000


class RandomNest:
    def __init__(self, seed, scheduled):
        self.random, self.scheduled = random.Random(seed), scheduled
        self.names = (f"a{number}" for number in itertools.count())
        self.dtype = np.dtype(self.random.choice(["f4", "f4", "f8", "i1", "i2", "i4", "u8"]))
        rng = np.random.default_rng(seed)
        self.arrays = rng.integers(-3, 4, LENGTH).astype(self.dtype), rng.integers(-5, LENGTH + 5, 200)
        self.outer = self.axes(3000)
        self.module = module_of(self.kernel, *self.arrays, level="kernel")

    def chance(self, probability):
        return self.random.random() < probability

    def axes(self, most):
        while True:
            sizes = self.random.choices(SIZES, k=self.random.choice([1, 1, 2, 2, 3]))
            if math.prod(sizes) <= most:
                return [(next(self.names), size) for size in sizes]

    def schedule(self, axes, lanes):
        if not self.scheduled:
            return {}
        tiled = self.random.sample(axes, self.random.randint(0, min(2, len(axes))))
        tile = [(name, self.random.choice(lanes if (name, size) == tiled[-1] else (2, 3))) for name, size in tiled]
        return {"tile": tuple(tile), "unroll": math.prod(size for _, size in axes) < 6 and self.chance(0.5)}

    def index(self, axes):
        strides = self.random.choices([0, 1, 1, 1, -1, 2, 3, 8, 16, 70], k=len(axes))
        at = Index(dict(zip(dict(axes), strides, strict=True)), self.random.choice([0, 0, 1, -2, 100, LENGTH - 50]))
        if self.chance(0.15):
            at = self.random.choice([at // 3, at % 7, at // 16 * 2 + at % 4])
        return at

    def guards(self, axes):
        chosen = [self.random.sample(axes, min(len(axes), self.random.choice([1, 1, 2]))) for _ in range(2)]
        sums = [(Index(dict.fromkeys(dict(each), 1), -self.random.randint(0, 2)), each[0][1]) for each in chosen]
        return tuple(sums[: self.random.choice([0, 0, 1, 2])])

    def value(self, axes, depth):
        kind = self.random.choice(
            ["load", "load", "gather", "index", "select"] + ["sum", "nest", "nest", "scratch"] * depth
        )
        if kind == "load":
            return ops.load(self.x, self.index(axes), guards=self.guards(axes))
        if kind == "gather":
            row = ops.load(self.rows, self.index(axes[:1]))
            return ops.load(self.x, Index.of("$0") * self.random.choice([1, 10]) + self.index(axes), row)
        if kind == "index":
            return emit("convert", emit("index", at=self.index(axes) % 5), dtype=self.dtype)
        if kind == "select":
            return where(emit("inside", guards=self.guards(axes)), self.value(axes, 0), constant(2, self.dtype))
        if kind == "sum":
            return self.value(axes, depth - 1) + self.value(axes, depth)
        own = self.axes(max(1, 40_000 // math.prod(size for _, size in axes)) if depth > 1 else 20)
        return (self.nest if kind == "nest" else self.through_scratch)(axes, own, depth - 1)

    def nest(self, axes, own, depth):
        schedule, both = self.schedule(own, (2, 8, 16, 24)), axes + own
        name = self.random.choice(["add", "maximum", "minimum", "argmax", "argmin", "contract"])
        if name == "contract":
            return ops.contract(own, lambda *_: (self.value(both, 0), self.value(both, 0)), **schedule)
        if name[:3] != "arg":
            return ops.stage(own, lambda *_: self.value(both, depth), combiners=(COMBINERS[name],), **schedule)

        def pair(*indices):
            at = linear(indices, [size for _, size in own], {})
            return self.value(both, depth), emit("index", at=at if self.chance(0.7) else 500 - at)

        best, position = ops.stage(own, pair, combiners=(COMBINERS[name],), **schedule)
        return best + emit("convert", position & 63, dtype=self.dtype)

    def through_scratch(self, axes, own, depth):
        ((name, size), *_), row = own, ops.scratch(tensor(self.dtype, (own[0][1],)))
        prefix = self.chance(0.4)

        def fill(at):
            value = self.value([*axes, own[0]], depth)
            ops.store(row, at, emit("running", value, axis=name, combiner=COMBINERS["add"]) if prefix else value)

        ops.stage(own[:1], fill, ordered=prefix, **self.schedule(own[:1], (2, 8, 16)))
        again = [(next(self.names), size)]
        schedule = self.schedule(again, (4, 16))
        return ops.stage(again, lambda at: ops.load(row, size - at), combiners=(COMBINERS["add"],), **schedule)

    def kernel(self, x, rows):
        order = self.random.sample(self.outer, len(self.outer))
        gap = self.random.choice([1, 1, 1, 2, -1])
        at = linear([Index.of(name) for name, _ in order], [size for _, size in order], {}) * gap + (gap < 0) * (
            LENGTH - 9
        )

        def point(*_):
            combiner = self.random.choice([None, None, COMBINERS["add"]])
            ops.store(self.y, at, self.value(self.outer, 2), guards=self.guards(self.outer), combiner=combiner)

        def loops(*buffers):
            self.x, self.rows, self.y = buffers
            parallel = self.scheduled and self.chance(0.5)
            ops.stage(self.outer, point, parallel=parallel, **self.schedule(self.outer, (2, 4, 16, 40)))

        return ops.kernel([x, rows], [x.type], loops, updates=((0, 0),))


def check(seed, scheduled):
    nest = RandomNest(seed, scheduled)
    pl.verify(nest.module)
    pipeline = pl.pipeline([] if scheduled else ["split-long-reductions", "schedule"])
    loops, wanted = lowered(nest.module, pipeline), pl.evaluate(nest.module, *nest.arrays)
    assert_same(pl.compile(loops, pipeline=pipeline)(*nest.arrays), wanted)
    return nest, loops, wanted


@pytest.mark.parametrize("scheduled", [True, False], ids=["random schedule", "chosen schedule"])
@pytest.mark.parametrize("seed", range(27))
def test_native_code_agrees_with_the_evaluator(seed, scheduled, monkeypatch):
    monkeypatch.setenv("PASSLAB_CPU", RUNNABLE[seed % len(RUNNABLE)])
    nest, loops, wanted = check(seed, scheduled)
    if math.prod(size for _, size in nest.outer) <= 17:
        assert_same(pl.evaluate(pl.parse(str(loops)), *nest.arrays), wanted)


def lower_thresholds(patch):
    """Small nests are then split, and shared among threads."""
    splitting = importlib.import_module("passlab.passes.loops.split_long_reductions")
    for name, value in {"LONG": 16, "CHUNK_TERMS": 4, "CHUNK_ROWS": 2, "TALL": 4, "ENOUGH_ROWS": 20}.items():
        patch(splitting, name, value)
    patch(importlib.import_module("passlab.passes.loops.schedule"), "THREADED_WORK", 10)


@pytest.mark.parametrize("seed", range(100, 120))
def test_split_nests_agree_with_the_evaluator(seed, monkeypatch):
    lower_thresholds(monkeypatch.setattr)
    check(seed, scheduled=False)
