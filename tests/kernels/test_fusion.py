"""What fuse, lower-to-kernels and merge-kernels decide, and that no decision changes a result."""

import random

import numpy as np
import pytest

import passlab as pl
from passlab.core.events import Listener
from passlab.core.text.printer import print_module

RNG = np.random.default_rng(0)
TO_KERNELS = ["expand-composites", "fuse", "lower-to-kernels", "merge-kernels"]


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def lowered(function, *args):
    """The merged module and all the declines, having checked each pass's result."""
    module, reasons = pl.trace(function, *args), []
    wanted = pl.evaluate(module, *args)
    for each in pl.pipeline(TO_KERNELS):
        listener = Listener()
        module = each.run(module, listener)
        reasons += [decline.reason for decline in listener.declines]
        pl.verify(module)
        assert_close(pl.evaluate(module, *args), wanted)
    return module, "\n".join(reasons)


def assert_close(got, wanted):
    for a, b in zip(*(each if isinstance(each, tuple) else (each,) for each in (got, wanted)), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5, strict=True)


def kernels(module):
    return [node for node in module.nodes if node.op == "kernel"]


def count(module, op):
    return sum(node.op == op for node in module.walk())


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def test_views_become_an_index():
    module = pl.parse("""
        %x = parameter : f32[6,4]
        %t = transpose(%x, permutation=(1, 0))
        %s = slice(%t, starts=(3, 1), steps=(-1, 2), shape=(4, 3))
        %y = exp(%s)
        return %y
    """)
    text = print_module(pl.pipeline(["fuse", "lower-to-kernels"]).run(module), locations=False)
    assert 'stage(axes=(("i", 4), ("j", 3)))' in text and "at=[8*j - i + 7]" in text and "transpose" not in text


def test_a_reshape_splits_an_axis_instead_of_dividing():
    module, _ = lowered(lambda x: x.T.reshape(-1) + 1, normal(6, 4))
    assert "//" not in str(module)


def test_softmax_is_one_kernel_with_one_exp_and_one_row_of_scratch():
    module, _ = lowered(softmax, normal(16, 100))
    assert len(kernels(module)) == count(module, "exp") == 1
    assert [node.result.shape for node in module.walk() if node.op == "scratch"] == [(100,)]


def test_outputs_of_one_shape_share_a_loop():
    module, _ = lowered(lambda a, b: (m := a * b, v := np.exp(a), m / v), normal(50), normal(50))
    assert (count(module, "stage"), count(module, "load"), count(module, "store")) == (1, 2, 3)


def test_reductions_of_one_array_share_a_loop():
    module, _ = lowered(lambda x: (x.sum(0), x.max(0)), normal(300, 200))
    assert count(module, "load") == 1


@pytest.mark.parametrize(
    ("function", "shapes", "reason"),
    [
        (lambda x, y: np.exp(x) * y, [(9,), (7, 9)], "each element would be computed 7 times"),
        (lambda x: np.cumsum(x) + 1, [(9,)], "cumulative makes its result as a whole"),
        (lambda x: x.sum(2).T + 1, [(3, 4, 50)], "another order"),
        (lambda x: x @ x + x.T @ x, [(20, 20)], "already has a matmul"),
        (lambda x: softmax(x @ x), [(20, 20)], "has its own template"),
        (softmax, [(2, 50_000)], "only 2 rows"),
        (softmax, [(50_000,)], "no axis lines up"),
        (lambda x: x - x.mean(0), [(300, 200)], "runs along memory"),
        (lambda x: (e := np.exp(x)) + e[::-1], [(40,)], "no axis lines up"),
        (lambda x: (e := np.exp(x)) + pl.callback(np.sort, e), [(40,)], "callback needs it in memory"),
    ],
)
def test_each_refusal_has_its_reason(function, shapes, reason):
    assert reason in lowered(function, *(normal(*shape) for shape in shapes))[1]


@pytest.mark.parametrize(("side", "count"), [(100, 2), (600, 1)])
def test_a_stencil_of_a_stencil_is_computed_twice_if_it_would_leave_the_cache(side, count):
    def gradient(x):
        smooth = x[:, :-2] * x[:, 1:-1] + x[:, 2:]
        return smooth[2:] - smooth[:-2]

    assert len(kernels(lowered(gradient, normal(side, side))[0])) == count


def test_an_index_out_of_range_is_an_error_but_padding_round_a_gather_is_not():
    x, good = normal(5), np.array([4, 0, -5])
    module, _ = lowered(lambda x, at: np.pad(x[at + 0], 2), x, good)
    with pytest.raises(IndexError):
        pl.evaluate(module, x, good + 1)


def test_a_module_is_whole_after_every_rewrite():
    x = normal(9, 20)
    module = pl.pipeline(["expand-composites"]).run(pl.trace(lambda x: softmax(softmax(x) * x).sum(1), x))
    wanted = pl.evaluate(module, x)
    for each in pl.pipeline(TO_KERNELS[1:]):
        whole = Listener()
        after = each.run(module, whole)
        for limit in range(whole.tried):
            partial = each.run(module, Listener(limit=limit))
            pl.verify(partial)
            assert_close(pl.evaluate(partial, x), wanted)
        module = after


def random_step(rng, values):
    x = rng.choice(values[-3:])
    axis = rng.randrange(x.ndim)
    partners = [each for each in values if each.shape == x.shape]
    along = (slice(None),) * axis
    return rng.choice(
        [
            lambda: np.tanh(x),
            lambda: x * rng.choice(partners),
            lambda: x - rng.choice(partners)[(*along, slice(None, None, -1))],
            lambda: x - x.max(axis, keepdims=True),
            lambda: x * x.mean(axis, keepdims=True),
            lambda: x.sum(axis) if x.ndim > 1 else x,
            lambda: x.argmax(axis, keepdims=True).astype(x.dtype) + x,
            lambda: x.transpose(rng.sample(range(x.ndim), x.ndim)),
            lambda: x.reshape(rng.choice([size for size in (1, 2, 3, 4, 6) if x.size % size == 0]), -1),
            lambda: x.reshape(x.shape[::-1]),
            lambda: x[(*along, slice(rng.randrange(x.shape[axis]), None, rng.choice([1, 2, -1])))],
            lambda: np.pad(
                x, [(rng.randrange(2), rng.randrange(3)) for _ in x.shape], constant_values=rng.randrange(2)
            ),
            lambda: np.concatenate([x, rng.choice(partners)], axis),
            lambda: np.take(x, np.array([rng.randrange(x.shape[axis]) for _ in range(3)]), axis),
            lambda: np.cumsum(x, axis),
            lambda: np.sort(x, axis),
            lambda: np.tanh(x @ x.mT) if x.ndim > 1 and x.shape[-2] < 30 else x,
        ]
    )()


@pytest.mark.parametrize("first_seed", [0, 50])
def test_random_programs_of_views_and_reductions(first_seed):
    for seed in range(first_seed, first_seed + 50):

        def program(x, seed=seed):
            rng, values = random.Random(seed), [x]
            for _ in range(rng.randint(2, 9)):
                values.append(random_step(rng, values))
            return values[-1], rng.choice(values)

        x = RNG.uniform(-1, 1, [(4, 18), (3, 4, 6), (20, 20), (24,)][seed % 4])
        module, _ = lowered(program, x)
        assert str(pl.parse(str(module))) == str(module)
        if seed % 4 == seed // 4 % 4:
            assert_close(pl.compile(module)(x), pl.evaluate(module, x))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("store(%in, %v, at=[i])", "cannot write to its input"),
        ("store(%out, %v, at=[j])", "which no stage binds"),
        ("store(%out, %v, at=[$0])", "lacks an operand"),
        ("%w = add(%in, %in)", "takes values, not buffers"),
        ("%w = load(%v, at=[0])", "needs a buffer"),
    ],
)
def test_the_verifier_refuses_a_bad_kernel(statement, message):
    with pytest.raises(pl.Error, match=message):
        pl.parse(f"""
            %x = parameter : f32[4]
            %y = kernel(%x) {{
              %in = parameter : f32[4]
              %out = parameter : f32[4]
              stage(axes=(("i", 4),)) {{
                %v = load(%in, at=[i])
                {statement}
              }}
            }}
            return %y
        """)


def test_a_step_that_is_never_taken_does_not_overflow_an_address():
    def padded(x):
        return np.pad(x[:: 10**18] + 1, 9)

    x = np.arange(5.0)
    np.testing.assert_array_equal(pl.jit(padded)(x), padded(x))
