"""JAX programs whose HLO, before and after XLA's passes, covers the opcodes. Each lists the types of its inputs."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

PROGRAMS = {}
TOLERANCES = {"bfloat16": 2e-2, "float16": 3e-3, "float32": 2e-5, "complex64": 2e-5}  # of the largest element


def assert_close(outputs, wanted):
    for at, (got, want) in enumerate(zip(outputs if isinstance(outputs, tuple) else [outputs], wanted, strict=True)):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        got, wide = got.astype(np.complex128), want.astype(np.complex128)
        limit = TOLERANCES.get(want.dtype.name, 0) * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        np.testing.assert_allclose(got, wide, rtol=0, atol=limit, err_msg=f"output {at}")


def program(*types):
    def add(function):
        PROGRAMS[function.__name__] = function, types
        return function

    return add


def inputs_of(name):
    """A type is a shape, for float32, or a dtype and a shape."""
    random, arrays = np.random.default_rng(0), []
    for each in PROGRAMS[name][1]:
        dtype, *shape = each if each and isinstance(each[0], str) else ("float32", *each)
        dtype = jnp.dtype(dtype)
        numbers = random.integers(-3, 9, shape) if dtype.kind in "iu" else random.standard_normal(shape)
        numbers = numbers + 1j * random.standard_normal(shape) if dtype.kind == "c" else numbers
        arrays.append(np.asarray(numbers).astype(dtype))
    return arrays


@program((6, 5), (5, 7), (7, 3), ("int32", 6))
def mlp_gradient(x, first, second, labels):
    def loss(weights):
        logits = jax.nn.log_softmax(jax.nn.gelu(x @ weights[0]) @ weights[1])
        return -jnp.take_along_axis(logits, labels[:, None] % 3, 1).mean()

    return jax.value_and_grad(loss)((first, second))


@program((2, 4, 9, 8), (6, 2, 3, 2))
def convolution_gradient(x, filters):
    def loss(x, filters):
        y = lax.conv_general_dilated(x, filters, (2, 1), ((2, 1), (-1, 2)), (1, 2), (1, 2), feature_group_count=2)
        pooled = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 2), "SAME")
        return (pooled**2).sum() + lax.reduce_window(y, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 1, 2), "VALID").std()

    return jax.grad(loss, (0, 1))(x, filters)


@program((5, 2, 4), (4, 4))
def recurrent_gradient(xs, weights):
    def loss(weights):
        last, states = lax.scan(lambda h, x: (jnp.tanh(h @ weights + x), jax.nn.sigmoid(h)), xs[0], xs, reverse=True)
        return (last**2).sum() + states.mean()

    return jax.grad(loss)(weights)


@program((2, 2, 6, 4), (4,))
def attention_gradient(x, scale):
    def loss(x):
        normal = (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale
        return jnp.sin(jax.nn.dot_product_attention(normal, x, x, is_causal=True)).sum()

    return jax.grad(loss)(x)


@program((4,), ("int32",))
def control_flow(x, n):
    count, root = lax.while_loop(lambda s: s[0] < 5, lambda s: (s[0] + 1, (s[1] + x * x / s[1]) / 2), (0, x * 0 + 1))
    chosen = [lax.switch(n + k, [jnp.sin, jnp.cos, jnp.exp], x) for k in (-20, 1 - n, 20)]
    return count, root, chosen, lax.cond(x.sum() > 0, jnp.abs, jnp.negative, x)


@program((3, 37), ("int32", 3, 37))
def sorting(x, n):
    x = x.at[0, :4].set(jnp.array([np.nan, -0.0, 0.0, -np.inf]))
    by_two_keys = lax.sort((n, x, -x), num_keys=2)
    return jnp.argsort(x), jnp.sort(n, 0), by_two_keys, lax.top_k(x, 5), jnp.argsort(n, descending=True)


@program((6, 7, 3), ("int32", 5), (5, 7, 3))
def indexing(x, i, updates):
    blocks = jax.vmap(lambda start: lax.dynamic_slice(x, (start, 8 - start, 1), (2, 3, 2)))(i)
    rows = jax.vmap(lambda row, k: lax.dynamic_update_slice(row, x[0, :2], (k, 0)))(updates, i)
    changed = x.at[i].add(updates), x.at[i].max(updates), x.at[:, i, 1].multiply(2.0), x.at[i, 0].apply(jnp.cos)
    return x[i, :, i % 3], x.at[:, i].get(mode="fill"), blocks, rows, changed


@program((4, 70), ("int32", 4, 70))
def reductions(x, n):
    largest = lax.reduce(x, 0.0, lambda a, b: jnp.where(abs(a) > abs(b), a, b), (1,))
    running = jnp.cumsum(x, 1), lax.cummax(n, 1, reverse=True), lax.cumlogsumexp(x, 0), jnp.cumprod(x, 0)
    spread = lax.reduce_window(x, np.inf, lax.min, (2, 3), (1, 2), ((1, 0), (2, 2)), (2, 1), (1, 3))
    return x.argmax(1), n.argmin(1), n.argmax(), largest, running, spread, (n > 0).all(0), jax.nn.logsumexp(x)


@program(("int32", 40), ("int8", 40), ("uint32", 40))
def integers(a, b, u):
    shifts = lax.shift_left(a, a * 7), lax.shift_right_logical(a, a * 7), lax.shift_right_arithmetic(u, u * 5)
    quotients = lax.div(a, a[::-1]), lax.rem(b, b[::-1]), lax.div(u, u[::-1]), a // 3, a**3
    bits = lax.clz(b), lax.population_count(a), lax.bitcast_convert_type(a, jnp.uint8), ~u ^ 5
    wider = lax.bitcast_convert_type(b.reshape(10, 4), jnp.int32), lax.dot(b, b, preferred_element_type=jnp.int32)
    return shifts, quotients, bits, wider, jnp.sign(a), jnp.clip(a, 0, 4)


@program((50,))
def functions(x):
    halves = jnp.round(x * 4) / 2
    special = jax.scipy.special.erf(x), jax.scipy.special.gammaln(abs(x)), jnp.arcsinh(x), jnp.cosh(x), jnp.cbrt(x)
    rounded = lax.round(halves), jnp.rint(halves), lax.reduce_precision(x * 300, 4, 3), (x * 2e9).astype(jnp.int32)
    return special, rounded, jnp.arctan2(x, halves), jnp.expm1(x), lax.rem(x, 0.3), abs(x) ** x, jnp.sign(halves)


@program(("bfloat16", 4, 16), ("float16", 16, 3))
def narrow_floats(x, w):
    wide = jnp.dot(x, x.T, preferred_element_type=jnp.float32)
    return jax.nn.softmax(x), wide, x.astype(w.dtype) @ w, x.argmax(1), jnp.sort(x), lax.rsqrt(abs(w))


@program((3, 10), ("complex64", 2, 5, 6))
def spectra(x, z):
    real = jnp.fft.rfft2(x), jnp.fft.irfft(z, 9), jnp.fft.irfft2(z)
    return real, jnp.fft.fftn(z), jnp.fft.ifft(z), abs(jnp.exp(z) / z), z[0] @ z[1].conj().T


@program((2, 4, 4), (2, 4, 3), ("complex64", 4, 3))
def linear_algebra(a, b, z):
    lower = jnp.linalg.cholesky(a @ a.mT + jnp.eye(4))
    solved = lax.linalg.triangular_solve(lower, b.mT, lower=True, transpose_a=True)
    return lower, solved, jnp.linalg.solve(a, b), jnp.linalg.slogdet(a), jnp.linalg.qr(b), jnp.linalg.qr(z)


@program(("uint32", 4))
def random_bits(state):
    algorithms = lax.RandomAlgorithm.RNG_DEFAULT, lax.RandomAlgorithm.RNG_THREE_FRY
    bits = [lax.rng_bit_generator(state, (3, 5), algorithm=each) for each in algorithms]
    return bits, jax.random.normal(jax.random.wrap_key_data(state[:2]), (7,))


@program((3, 4, 5))
def movement(x):
    padded = lax.pad(x, 7.0, ((1, -1, 0), (0, 2, 1), (-2, 1, 2)))
    joined = jnp.concatenate([x, x[:, ::-2]], 1).transpose(2, 0, 1).reshape(15, 6)
    return padded, joined @ joined.T, jnp.einsum("abc,dbc->cda", x, x), jax.image.resize(x, (3, 6, 4), "linear")
