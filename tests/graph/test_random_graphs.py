"""Random programs that are dense in what the graph passes look for."""

import numpy as np
import pytest
from graph_checks import assert_same_numbers, graph_pipeline, ops_of

import passlab as pl
from passlab.core import Graph, ops, tensor, where
from passlab.core.events import Listener

SHAPE = (4, 4, 4)
STEPS = [
    lambda rng, a, b: a + b,
    lambda rng, a, b: a - b,
    lambda rng, a, b: a * b,
    lambda rng, a, b: -a,
    lambda rng, a, b: np.maximum(a, b),
    lambda rng, a, b: where(a > b, a, 0),
    lambda rng, a, b: ops.full(SHAPE, rng.choice([0, -0.0, 1, 2]), a.dtype),
    lambda rng, a, b: ops.broadcast(
        ops.constant(rng.integers(0, 3, [(4,), (4, 1), SHAPE][rng.integers(3)]), a.dtype), SHAPE
    ),
    lambda rng, a, b: ops.iota(SHAPE, rng.integers(3), a.dtype),
    lambda rng, a, b: ops.transpose(a, rng.permutation(3)),
    lambda rng, a, b: ops.transpose(ops.transpose(a, (1, 2, 0)) * b, rng.permutation(3)),
    lambda rng, a, b: ops.reshape(abs(ops.reshape(a, (8, 8))), SHAPE),
    lambda rng, a, b: ops.slice_axis(a, rng.integers(3), None, None, -1),
    lambda rng, a, b: ops.slice_axis(ops.concatenate([a, b], 1), 1, start := rng.choice([0, 2, 4]), start + 4),
    lambda rng, a, b: ops.broadcast(ops.reduce(a, 1, rng.choice(["add", "maximum"]), rng.permutation(3)[:2]), SHAPE),
    lambda rng, a, b: a.astype(np.float64).astype(a.dtype),
    lambda rng, a, b: ops.matmul(a, b),
]


def random_module(seed, dtype):
    rng = np.random.default_rng(seed)
    with Graph() as graph:
        values = [graph.parameter(tensor(dtype, SHAPE)) for _ in range(2)]
        for _ in range(14):
            a, b = (values[-min(rng.geometric(0.4), len(values))] for _ in range(2))
            values.append(STEPS[rng.integers(len(STEPS))](rng, a, b))
        kept = values[rng.integers(len(values))]
        return graph.module([values[-1], values[-3]], keep=frozenset([kept.id] * (seed % 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("seed", range(25))
def test_every_pass_keeps_the_numbers_and_is_whole_when_stopped_half_way(seed, dtype):
    module = random_module(seed, dtype)
    for each in graph_pipeline().configure("split-reductions", threshold=2):
        listener = Listener()
        after = each.run(module, listener)
        if after is module:
            continue
        exact = all(rewrite.kind == "exact" for rewrite in listener.rewrites)
        for result in (after, each.run(module, Listener(limit=listener.tried // 2))):
            pl.verify(result)
            assert result.keep <= result.definitions.keys()
            assert_same_numbers(module, result, exact, tolerance=1e-4)
        module = after


def test_a_chain_of_twenty_thousand_nodes():
    with Graph() as graph:
        x = y = graph.parameter(tensor(np.float32, (2, 3)))
        for _ in range(5000):
            y = ops.transpose(-y * 1, (1, 0))
        module = graph.module([y, x])
    assert len(ops_of(graph_pipeline().run(module))) <= 5000
