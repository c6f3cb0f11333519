"""The public builder: what it builds verifies, prints, evaluates and compiles, and its mistakes are named."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import passlab as pl

tensor = pl.BufferBuilder.type
RNG = np.random.default_rng(0)
IMAGE = RNG.permutation(2 * 3 * 5 * 7).reshape(2, 3, 5, 7).astype(np.float32) / 16
ROW = tensor(np.float32, (4,))


def built(step, *arrays, **quantization):
    """A module that returns what `step(builder, *inputs)` gives."""
    with pl.BufferBuilder() as b:
        results = step(b, *(b.input(tensor(each.dtype, each.shape, **quantization)) for each in arrays))
        for result in results if isinstance(results, tuple) else (results,):
            b.result(result)
    return b.module


def check(module, arrays, want, rtol=0):
    assert str(pl.parse(str(module))) == str(module)
    for got in (pl.evaluate(module, *arrays), pl.compile(module)(*arrays)):
        for each, wanted in zip(got if isinstance(got, tuple) else (got,), want, strict=True):
            np.testing.assert_allclose(each, wanted, rtol=rtol, strict=True)


def windows(image, fill):
    """3 x 2 windows, with strides (2, 1) and one pad on each side."""
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=fill)
    return sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2]


@pytest.mark.parametrize(("layout", "index_dtype"), [("NCHW", np.int64), ("NHWC", np.int32)])
def test_pools(layout, index_dtype):
    order = (0, 1, 2, 3) if layout == "NCHW" else (0, 2, 3, 1)
    window = {"strides": (2, 1), "pads": 1, "layout": layout}

    def step(b, x):
        averages = (b.avg_pool(x, (3, 2), count_pads=counted, **window) for counted in (True, False))
        return *b.max_pool(x, (3, 2), index_dtype=index_dtype, **window), *averages

    maxima = windows(IMAGE, -1).max((4, 5))
    flat_nchw = np.argsort(IMAGE.ravel())[(maxima * 16).astype(int)].astype(index_dtype)
    want = maxima, flat_nchw, windows(IMAGE, 0).mean((4, 5)), np.nanmean(windows(IMAGE, np.nan), (4, 5))
    image = IMAGE.transpose(order)
    check(built(step, image), [image], [each.transpose(order) for each in want], rtol=1e-6)


def test_pools_and_top_k_keep_the_scale_and_offset():
    q = RNG.integers(-128, 128, (1, 2, 4, 4), np.int8)
    module = built(lambda b, x: (b.max_pool(x, 2)[0], b.top_k(x, 2)[0], b.avg_pool(x, 1)), q, scale=0.25, offset=3)
    assert {value.type.quant for value in module.outputs} == {(0.25, 3)}
    check(module, [q], [sliding_window_view(q, (2, 2), (2, 3)).max((4, 5)), np.sort(q)[..., :1:-1], q])


def test_argmax_and_top_k():
    def step(b, x):
        return (
            b.argmax(x, 1),
            b.argmax(x, -2, keepdims=True, index_dtype=np.int32),
            *b.top_k(x, 3, index_dtype=np.int32),
        )

    order = np.argsort(-IMAGE)[..., :3]
    want = (
        IMAGE.argmax(1),
        np.int32(IMAGE.argmax(2, keepdims=True)),
        np.take_along_axis(IMAGE, order, 3),
        np.int32(order),
    )
    check(built(step, IMAGE), [IMAGE], want)


def test_lrn_and_its_scale():
    squares = sliding_window_view(np.pad(IMAGE**2, [(0, 0)] * 3 + [(1, 1)]), 3, 3).sum(-1)
    scale = 2 + 0.5 / 3 * squares
    module = built(lambda b, x: b.lrn(x, 1, alpha=0.5, beta=0.75, k=2, axis=3), IMAGE)
    check(module, [IMAGE], [IMAGE * scale**-0.75, scale], rtol=1e-6)


def test_cross_entropy():
    probabilities, labels = np.float32([[0.2, 0.8], [0.5, 0.5], [0.9, 0.1]]), np.int32([1, 0, 1])
    module = built(pl.BufferBuilder.cross_entropy, probabilities, labels)
    check(module, [probabilities, labels], [np.float32([-np.log(0.8 * 0.5 * 0.1)])], rtol=1e-6)
    with pytest.raises(IndexError):
        pl.compile(module)(probabilities, labels + 1)


def test_views_write_through_and_have_their_own_type():
    def step(b, x):
        grid = b.alloc(x.type)
        b.copy(x, grid)
        b.apply(np.subtract, ins=[b.view(grid, ROW, [0, 1])], inouts=[b.view(grid, ROW, [1])])
        b.copy(b.constant(np.float32([7, 8])), b.view(grid, tensor(np.float32, (2, 1)), [2, 2]))
        return grid, b.view(grid, tensor(np.uint8, (3,)), [2, 3])

    x = np.arange(12, dtype=np.float32).reshape(3, 4) ** 2
    want = x.copy()
    want[1], want[2, 2:] = x.flat[1:5] - x[1], (7, 8)
    check(built(step, x), [x], [want, want[2, 3:].view(np.uint8)[:3]])


def test_a_mutable_weight_lasts_from_call_to_call_and_is_updated_in_place():
    start = np.zeros(4, np.float32)
    with pl.BufferBuilder() as b:
        total = b.weight(start, "total")
        b.result(total, "before")
        b.apply(np.add, ins=[b.input(ROW)], inouts=[total])
    compiled = pl.compile(b.module)
    assert [compiled(start + 2)[0] for _ in range(3)] == [0, 2, 4]
    assert compiled.weights["total"][0] == 6
    assert not start.any()
    assert pl.arena_bytes(compiled.executable(start).module) == 0


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_compile_to_what_they_evaluate_to(seed):
    rng, whole, half = np.random.default_rng(seed), tensor(np.int32, (16,)), tensor(np.int32, (8,))
    with pl.BufferBuilder() as b:
        x = b.input(whole)
        buffers = [b.weight(np.arange(16, dtype=np.int32) * 3), b.call(np.negative, x)]
        for _ in range(10):
            one, other = (buffers[at] for at in rng.integers(len(buffers), size=2))
            one = x if rng.random() < 0.2 else one
            if rng.random() < 0.3:
                one, other = (b.view(each, half, [rng.integers(9)]) for each in (one, other))
            kind = rng.integers(5 if one.type is whole else 3)
            if kind == 0:
                b.copy(one, other)
            elif kind == 1:
                b.apply(lambda u, v: u[::-1] + 2 * v, ins=[one], inouts=[other])
            elif kind == 2:
                b.apply(lambda u: u + 1, ins=[one], outs=[other])
            else:
                buffers.append(b.call(np.subtract, one, other) if kind == 3 else b.result(one))
        b.result(buffers[0])
        b.result(buffers[-1])
    argument = np.arange(16, dtype=np.int32) ** 2
    np.testing.assert_equal(pl.compile(b.module)(argument), pl.evaluate(b.module, argument))


def test_names_are_unique_types_are_interned_and_closing_frees():
    with pl.BufferBuilder() as b:
        buffers = [b.alloc(tensor("float32", [4]), name) for name in ("a", "a_1", "a", "a")]
        b.dealloc(buffers[1])
    assert list(b.module.names.values()) == ["a", "a_1", "a_2", "a_3"]
    assert all(each.type is ROW for each in buffers)
    assert [node.op for node in b.module.nodes].count("dealloc") == 4
    with pytest.raises(pl.Error, match="closed"):
        b.alloc(ROW)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda b, x, t: (b.dealloc(t), b.result(t)), r"test_buffer_builder.py:\d+: use after free of t"),
        (lambda b, x, t: (b.dealloc(t), b.dealloc(t)), "double free of t"),
        (lambda b, x, t: b.copy(t, b.constant(np.ones(4, np.float32), "c")), "c, which is a constant"),
        (lambda b, x, t: b.apply(np.negative, inouts=[x]), "x, which is an input"),
        (lambda b, x, t: b.view(t, ROW, [1]), "out of bounds"),
        (lambda b, x, t: b.view(t, tensor(np.float32), [-1]), "out of bounds"),
        (lambda b, x, t: b.top_k(x, 5), "k is 5"),
        (lambda b, x, t: b.top_k(x, 1, index_dtype=np.int8), "int32"),
        (lambda b, x, t: b.apply(np.sum, ins=[x], outs=[t]), r"gives \[f32\[\]\], but its buffers are \[f32\[4\]\]"),
        (lambda b, x, t: b.call(lambda u: u + t, x), "uses t, which is not among its operands"),
        (lambda b, x, t: b.result(np.ones(4)), "expected a traced value"),
        (lambda b, x, t: b.alloc((4,)), "expected a type"),
        (lambda b, x, t: b.module, "still open"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(pl.Error, match=message), pl.BufferBuilder() as b:
        x = b.input(ROW, "x")
        mistake(b, x, b.call(np.negative, x, name="t"))
