"""Writes and views. Each program runs in NumPy and compiled, and must leave the same numbers behind."""

import copy

import numpy as np
import pytest
from numpy_agreement import agrees, agrees_compiled

import passlab as pl

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)
INDEX = np.array([3, 0, 3, -1])

# Each runs with `y = x.copy()`, and every variable that it leaves is compared. An indented line continues one.
PROGRAMS = """
y += 1; y *= x; y /= 3; y **= 2; y -= x[0]
z = y; y += 1
z = x.sum()[...]; z[...] = 2; c = np.pad(z, 1).copy(); d = c; np.negative(c, out=c); y[x[:0] > 0] = 1
z = y; y = y + 1; z *= 2
row = y[1]; y += 1; row *= 2
y[1:] += y[:-1]
y[1:3, ::2] = x[0, :3]; y[::-1, -1] = i; y[0] = 7; y[-1, -1] = x.sum()
y[::-2, 4:0:-3] = x[:2, :2]; y[9:] = 1; y[None, 2, ..., None] = x[0, :, None]
t = y.T[1:][::2]; t -= 5; t[0, 1] = 9
flat = y.reshape(-1); flat[7] = 0; r = y.ravel(); r[::5] += 1
c = y.T.reshape(-1); c[0] = 99; d = y.T.ravel(); d += 1; f = y.flatten(); f[1] = 5
v = y[:, ::2].reshape(-1); v[1] = 99; c = y[:, :4].reshape(-1); c[1] = 77; w = y[:, :4].reshape(4, 2, 2); w[1] = 0
z = y.T + 1; c = z.reshape(-1); c[0] = 5; v = z.T.reshape(-1); v[1] = 6
a, b = np.split(y, 2, 1); a += b; np.flip(y)[0] = 1; np.moveaxis(y, 0, 1)[2] *= 3; np.expand_dims(y, 0)[0, 1] = 2
a = np.asarray(y); a[0] = 1; b = np.array(y); b[1] = 2; c = y.astype(y.dtype); c[2] = 3
    d = y.astype(y.dtype, copy=False); d[3] = 4
e = y[0, 0]; y[0, 0] = 5; e += 1; s = y.sum(); t = s; s += 1; z = y[0, 0, ...]; z += 1
g = y[i]; g += 1; y[i[:2]] = x[:2]; y[:, i[:2]] += 1; y[i[:2], [1, 2]] = [5, 6]
y[i] = x; y[i, 1:3] *= 2
y[i[0]] = 1; y[:, i[1]] = i; y[i[0]][2] = 8; row = y[i[1]]; row += 1; y[1, i[0] : i[0] + 2] = 0
t = y.reshape(2, 3, 4); t[[0, 1], :, i[:2]] = x[:2, :3]; t[1:, [2, 0], ::-1] = i
y[y < 0] = 0
y[x > 0] *= 2; y[x < 0] = x[x < 0] ** 2; y[abs(x) > 1] = x.mean()
m = x[:, 0] > 0; y[m] = x[0]; y[~m, 1] = 5; y[:, x[0] > 0] += 1; y[m, 2:] = -x[m, 2:]
y[x > 0] = np.arange(COUNT); y[np.arange(4) > 1] = 3
y[np.where(x > 0)] = 1; y[np.nonzero(x[:, 1] < 0)[0], 2] += 3
s = x[x[:, 0] > 0]; c = s[:, 0]; c += 1; s *= 2; r = s[0]; r -= 1; s.T[1] = 7; s[1:] += 3; s[-1, 2] = 0
    y[x[:, 0] > 0] = s; s, c = s.sum(0), c.sum()
s = x[x > 0]; s[s > 1] = 0; s[s < 0.5] *= 2; s[:2] = [8, 9]; y[x > 0] = np.sort(s); s = s.sum()
z = np.ones(6); a = np.clip(x[i > 0], 0, z).sum(); s = x[i > 0]; s[0] = z; z[:] = 5; s = s.sum()
m = i >= 0; np.add.at(y, i[m], x[m]); np.subtract.at(y, (i[m], i[m]), 2); np.add.at(y[0], i[i > 0], 0.5)
np.add.at(y, i, x); np.subtract.at(y, (i, i), 2); np.maximum.at(y[0], i, x[1, :4])
    np.multiply.at(y, (slice(None), i), 2)
h = np.zeros(4, int); np.add.at(h, i, 1); g = np.zeros((4, 6)); np.add.at(g, i, x); np.add.at(y, 1, 5)
z = np.exp(x, out=y); z += 1; np.multiply(y[0], 2, y[1]); np.sum(x, axis=0, out=y[2]); np.clip(y, 0, 3, out=y)
z = np.divide(1, x, out=np.zeros_like(x), where=x > 0); np.negative(x, out=y, where=[True, False] * 3)
z = np.empty((4, 4), 'f4'); np.matmul(x, x.T, out=z); np.dot(x, x.T, out=z); z @= z; np.cumsum(x, 1, out=y)
np.copyto(y, 3, where=x > 0); np.put(y, i, [1, 2]); np.putmask(y, x < -1, -x); np.fill_diagonal(y, x[0])
    y[3].fill(x[0, 0])
y.sort(); y[:, 0].sort(); np.put_along_axis(y, x.argmax(1)[:, None], 0, 1); y.flat[::7] = 3
z = np.zeros((4, 6)); z[0] = x[0]; z[1:] += x[1:]; z[2, 3] = x[0, 0]
z = np.empty(4, np.int32); [z.__setitem__(k, x[k].sum() * 9) for k in range(4)]
z = np.ones(6); a = z[:3]; b = z[::-1]; a[0] = 5; before = z + x; b += x[0]; a[1] = 7
z = np.arange(6.0); first = x * z; z[0] = 9; second = x * z; z += 1; third = x * z
z = np.eye(4); z[i[0], i[1]] = 2; w = np.zeros(()); w += x[0, 0]; g = np.mgrid[:2, :3][0]; g -= i[0]
z = np.zeros(6, complex); z.real = x[0]; z.imag[2:] += x[1, 2:]; y.view(np.int32)[0] &= 0x7FFFFFFF
d = np.diagonal(y); b = np.broadcast_to(y[0], (2, 6)); y += 1
a = copy.copy(y); b = copy.deepcopy([y]); y[0] = 1; c = +y; c[1] = 2; d = pl.nn.relu(y); y[2] = 3
[np.multiply(row, k, out=row) for k, row in enumerate(y)]; y[0], y[1] = y[1], y[0]
np.place(y, x > 0, [1, 2, 3]); np.clip(y, -1, 2, y); z = x / (x > 0); np.nan_to_num(z, copy=False)
z = np.zeros(6); a = x + z; np.polynomial.polynomial.polyval(0, z); np.place(z, z == 0, 4); b = x + z
s = y[:, :4]; s[None] = s.T
d = np.diag(y); np.fill_diagonal(y, 0)
np.einsum('ii->i', y[:, :4])[:] += 1; np.einsum('ij->ji', y)[0] = 2; s = np.einsum('ij->i', y); s += 1
w = np.lib.stride_tricks.sliding_window_view(y, 2, 1).reshape(4, -1); y += 1; w *= 2
b = np.broadcast_to(y[0], (2, 6)).reshape(-1); d = np.diagonal(y).ravel(); y += 1
c = np.broadcast_to(y[:, :1], (4, 6)) + 1; c.reshape(-1)[0] = 9
z = x + 1j * x; r = z.real.ravel(); z += 1
z = np.array(x.T, order='C'); z.ravel()[0] = 9; w = np.zeros_like(x.T, order='C'); w.reshape(-1)[1] = 1
z = x.copy('F'); z.ravel()[0] = 9; k = z.ravel('K'); f = np.asfortranarray(y); f.T.ravel()[1] = 7
    g = np.asfortranarray(y.T); g[2] = 0
z = np.apply_along_axis(lambda r: r.__isub__(r.mean()), 0, y); z += 1
    w = np.apply_along_axis(lambda r: (r.sort(), r[0])[1], 1, y); k = np.apply_along_axis(np.ptp, 0, np.eye(3)) * 2
    n = np.apply_along_axis(lambda r: max(r.tolist()), 0, [[1, 5], [3, 2]]); u = np.zeros(n[0]) + x[0, 0]
c = y.conj(); c += 1; r = np.require(y); r[0] = 2; s = np.ascontiguousarray(y[0, 0])
"""


def as_function(program):
    source = f"def program(x, i):\n    y = x.copy(); {program}\n    return dict(sorted(locals().items()))"
    namespace = {"np": np, "pl": pl, "copy": copy, "COUNT": int((X > 0).sum())}
    exec(source, namespace)
    return namespace["program"]


@pytest.mark.parametrize("program", PROGRAMS.strip().replace("\n    ", "; ").splitlines())
def test_writes_and_views(program):
    agrees_compiled(as_function(program), X, INDEX)


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        ("x += 1", pl.UnsupportedError, r"<string>:2: .*argument x.*x\.copy\(\)"),
        ("x.T[0][1:] = 1", pl.UnsupportedError, "argument x"),
        ("np.exp(y, out=np.asarray(x))", pl.UnsupportedError, "argument x"),
        ("np.add.at(x, i, 1)", pl.UnsupportedError, "argument x"),
        ("x[x > 0] = 0", pl.UnsupportedError, "argument x"),
        ("x.sort()", pl.UnsupportedError, "argument x"),
        ("y.shape = (24,)", pl.UnsupportedError, "reshape"),
        ("np.lib.stride_tricks.as_strided(y, (25,), (4,))", pl.UnsupportedError, "within"),
        ("y[: i[0]] = 0", pl.UnsupportedError, "length of a slice"),
        ("z = i.copy(); z += 0.5", TypeError, "cast"),
        ("y[0] += x", ValueError, "broadcast"),
        ("np.broadcast_to(y, (2, 4, 6))[0] = 1", ValueError, "read-only"),
        ("z = x[i[3] : i[3] + 2]", IndexError, "bounds|range"),
        ("y[i[1] + 1 : i[1] - 1 : -1] = 0", IndexError, "bounds|range"),
        ("z = np.quantile(x, i[3] / 2)", IndexError, "bounds|range"),
        ("z = i.copy(); np.multiply.at(z, i, 0.5)", pl.UnsupportedError, r"multiply\.at.*int64"),
        ("z = np.delete(x, i[0] + 1, 0)", IndexError, "bounds|range"),
        ("z = 10 ** int(i[3])", IndexError, "bounds|range"),
        ("y[i + 1] = 0", IndexError, "bounds|range"),
        ("y[x > 0] = np.arange(COUNT + 1)", IndexError, "bounds|range"),
        ("z = x[x > 99].max()", IndexError, "bounds|range"),
        ("z = x[x > 0].sum(where=True)", pl.UnsupportedError, "where="),
        ("z = np.where(x[x > 0] > 1)", pl.UnsupportedError, r"so np\.where cannot"),
        ("z = np.maximum.reduce(x[x > 0])", pl.UnsupportedError, r"np\.maximum\.reduce"),
        ("z = x[i > 0] @ x[i > 0].T", pl.UnsupportedError, "this product"),
        ("z = np.average(x[x > 0], weights=x[x < 0])", pl.UnsupportedError, "different masks"),
        ("z = np.histogram(x[x > 99])", IndexError, "bounds|range"),
        ("z = x[x > 0]", pl.UnsupportedError, r"depends on the data.*np\.where"),
        ("y[x > 0] = x[x < 0]", pl.UnsupportedError, "different masks"),
        ("y[0] = x[x > 0]", pl.UnsupportedError, "depends on the data"),
        ("y += (x[0][x[0] > 0] + x[0]).sum()", pl.UnsupportedError, "depends on the data"),
    ],
)
def test_what_is_refused(program, error, message):
    x = X.copy()
    with pytest.raises(error, match=message):
        pl.jit(as_function(program))(x, INDEX)
    assert np.array_equal(x, X)


def test_a_long_chain_of_views_needs_no_recursion():
    def chain(x):
        view = y = x.copy()
        for _ in range(1500):
            view = view[::-1]
        y += 1
        return view

    with pytest.warns(UserWarning, match="pl.fori_loop"):
        agrees(chain, X)
