"""Each function of the table, against NumPy. The expressions are text, so that each is its test's name."""

import math
from collections import deque

import numpy as np
import pytest
import scipy.special
from numpy_agreement import agrees, agrees_compiled

import passlab as pl

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.standard_normal((4, 5)).astype(np.float32),
    "y": RNG.standard_normal((5, 3)),
    "t": RNG.standard_normal((2, 3, 4)).astype(np.float32),
    "v": RNG.standard_normal(5).astype(np.float32),
    "w": RNG.standard_normal(23),
    "s": RNG.standard_normal((3, 3)),
    "n": RNG.integers(-9, 10, (4, 5)).astype(np.int8),
    "u": RNG.integers(0, 256, 5).astype(np.uint8),
    "i": np.array([2, 0, -1, 2]),
    "b": RNG.random((4, 5)) < 0.5,
    "h": np.array([[1, np.nan, 3, -2], [np.nan] * 4, [np.inf, 0, 5, 4]], np.float32),
    "z": (RNG.standard_normal(4) + 1j * RNG.standard_normal(4)).astype(np.complex64),
    "e": np.zeros((0, 3), np.float32),
    "k": np.float32(1.5),
    "r": 0.25,
}

SHAPES = """
x.reshape(2, -1); x.reshape((20,)); np.reshape(x, (5, 4), order='F'); x.T.ravel(); x.ravel('F'); t.flatten()
k.reshape(1, 1); t.T; t.mT; t.transpose(1, 2, 0); np.transpose(t, [-1, 0, 1]); np.swapaxes(t, 0, -1)
np.moveaxis(t, [0, 1], [-1, 0]); np.rollaxis(t, 2); np.rollaxis(t, 0, 3); np.matrix_transpose(t); x[None].squeeze()
np.expand_dims(x, (0, -1)); np.atleast_1d(k); np.atleast_2d(v, x); np.atleast_3d(x); np.flip(t); np.flip(t, (0, 2))
np.flipud(x); np.fliplr(x); np.rot90(x); np.rot90(t, -1, (1, 2)); np.split(x, 2); np.split(x, [1, 3, 9], 1)
np.array_split(w, 4); np.hsplit(x, [2]); np.vsplit(x, 4); np.dsplit(t, 2); np.unstack(x, axis=1)
np.split(w, np.cumsum([2, 3])); np.broadcast_to(v, (2, 5)); np.broadcast_arrays(v, x, 1.0); np.diagonal(x)
x.diagonal(2); np.diagonal(t, -1, 2, 0); np.diagonal(x, 9); np.diag(x, -1)
np.lib.stride_tricks.sliding_window_view(x, (2, 3)); np.lib.stride_tricks.sliding_window_view(t, 2, axis=1)
x.view(np.int32); y.view(np.uint16); n[:, :4].copy().view(np.int32); b.view(np.uint8); z.view(np.float32)
x[:, :4].copy().view(np.complex64); (np.shape(x), np.ndim(t), np.size(t, 1), len(x), x.nbytes, np.shape([k, k]))
list(x); z.real; z.imag; x.imag; z.conj(); x.flat[3:9]; np.lib.stride_tricks.as_strided(x, (3, 4, 2, 2), x.strides * 2)
(x.T.strides, x.T.flags.f_contiguous); x.T.ravel('K'); np.reshape(x, -1, copy=True); list(np.ndenumerate(s))
"""
JOINING = """
np.concatenate([x, n]); np.concatenate((x, x[:, :2]), -1); np.concatenate([x, v], None); np.concatenate([v, [1, 2]])
np.concatenate(t); np.concatenate([e, s]); np.stack([x, b], -1); np.stack([k, k]); np.vstack([x, v])
np.hstack([v, k, 2]); np.hstack([x, x]); np.dstack([x, n]); np.column_stack([v, y]); np.block([[x, x], [n, n]])
np.block([v, k]); np.append(x, 1); np.append(x, [v], 0); np.delete(x, 1, 1); np.delete(w, [0, 3, 5, 7, 9, 11, 14, 20])
np.delete(w, w.argmax()); np.delete(x, i[2], 1); np.delete(v[:1], i[1])
np.insert(v, 2, k); np.insert(x, [1, 3], 7, 1); np.insert(x, 1, v, 0); np.insert(v, 1, [1, 2]); np.roll(x, 7)
np.roll(x, (1, -2), (0, 1)); np.roll(x, 1, (0, 1)); np.roll(w, i[0]); np.roll(e, 1, 0); np.fft.fftshift(x)
np.fft.ifftshift(x, 1); np.tile(v, 2); np.tile(x, (2, 1, 3)); np.tile(t, 2); np.repeat(x, 2); x.repeat(3, 0)
np.repeat(v, [1, 0, 3, 2, 1]); np.resize(v, (3, 4)); np.pad(x, 1); np.pad(x, ((1, 2), (0, 3)), constant_values=k)
np.pad(n, (1, 2), constant_values=((1, 2), (3, 4))); np.pad(b, 1); np.pad(x, 2, constant_values=-np.inf)
[np.pad(x, ((2, 7), (1, 0)), m) for m in ('edge', 'reflect', 'symmetric', 'wrap', 'maximum', 'mean')]; np.r_[0, v, k]
np.r_[v, 1:3, [2.5]]; np.c_[v, y]; np.meshgrid(v, u[:2]); np.meshgrid(v, i, w, indexing='ij', sparse=True)
"""
CREATION = """
np.array([k, 2.0]); np.array([[k, k], [v[0], v[1]]]); np.array([x, n]); np.array(x, np.int32); np.array(k, ndmin=2)
np.asarray([r, 1]); np.asarray(x); np.asarray(n, dtype=float); np.ascontiguousarray(x.T)
np.fromiter((a * 2 for a in v), float); np.copy(x); np.float32(r); np.int16(x); np.zeros_like(n); np.ones_like(x, bool)
np.full_like(n, 2.7); np.full_like(x, k, shape=3); np.full((2, 5), v); np.full(3, r); np.empty_like(x).shape
(x * 100).astype(np.uint8); x.astype(bool); b.astype(np.float16); x.astype(complex); np.astype(n, np.uint32)
np.result_type(x, r, n).itemsize; np.linspace(0, k, 5); np.linspace(v, 2, 3, False, axis=1)
np.linspace(r, 9, 4, retstep=True, dtype=int); np.logspace(0, r, 3); np.arange(0, 1, r); np.tril(x); np.triu(t, 1)
np.tril(b, -1); np.triu(v); np.diag(v); np.diag(v, -2); np.diagflat(s, 1); np.vander(v, 3)
np.vander(u, increasing=True); x + np.fromfunction(lambda a, c: a * c + k, x.shape); x * np.mgrid[:4, :5][0]
s[np.triu_indices_from(s, 1)]; np.iscomplexobj(z); np.arange(i[0], i[0] + 3); np.arange(n[0, 0] + 4, n[0, 0], -2)
np.arange(2 * i[2], 2 * (i[2] + 2), dtype='f4')
"""
INDEXING = """
x[1]; x[-1, 2]; x[1:3, ::-2]; x[..., None, 1]; x[None, :, None]; x[9:]; k[()]; k[...]; t[:, 1]; x[np.int8(1)]
x[::-1][3::-2]; x[i]; x[:, i]; x[i, i]; x[i[:, None], i]; x[[0, 1], [1, -1]]; t[:, i, i]; t[0, :, i]
t[[0, 1], :, [1, 2]]; t[:, [0], ..., [1]]; t[None, 1, i]; x[[]]; x[i[0]]; x[1:, i[2]]; t[i[1], :, i[0]]
w[i[0] : i[0] + 3]; w[2 * i[0] : 2 * (i[0] + 4) : 3]; np.arange(9.0)[i]; x[[i[0], 1]]; w[u % 23]
x[np.array([True, False, True, True])]; x[:, np.arange(5) > 2]; x[True]; x[np.ix_([0, 2], [1, 3])]; x[np.ix_(i, i)]
x[range(4), i]; np.take(x, i); x.take(i, 1); np.take(w, n, mode='wrap'); np.take(x, n, 1, mode='clip'); np.take(x, 2, 0)
np.compress([0, 1, 1], x, 1); np.take_along_axis(x, x.argsort(0), 0); np.take_along_axis(x, i[:, None], 1)
np.choose(b.astype(int), [x, 7]); np.choose(n, [x, v, 1], mode='clip'); np.unravel_index(x.argmax(), x.shape)
np.ravel_multi_index((abs(i), abs(i)), (3, 4))
"""
REDUCTIONS = """
[f(a, ax) for f in (np.sum, np.prod, np.max, np.min, np.mean) for a in (x, n) for ax in (None, -1)]
[f(n, ax) for f in (np.any, np.all, np.ptp, np.count_nonzero) for ax in (None, 0)]
[f(b, 0) for f in (np.sum, np.max, np.min, np.mean, np.argmax, np.argmin, np.cumsum, np.var)]; u.sum()
n.sum(dtype=np.int8); e.sum(0); k.sum(); z.sum(); t.sum((0, 2), keepdims=True); x.sum(where=b); x.max(1, initial=k)
x.min(where=b, initial=9); np.sum([k, k]); np.sum(r); x.astype('f2').mean(); z.max(); x.argmax()
x.argmin(0, keepdims=True); t.argmax(keepdims=True); h.argmax(1); x.cumsum(); n.cumsum(1); t.cumprod(-2)
np.trace(t, 1, 1, 2); s.trace(); np.cumulative_sum(x, axis=1, include_initial=True); np.cumulative_prod(v); x.var()
t.std((0, 1), ddof=1, keepdims=True); n.var(0); z.var(); x.var(1, where=b)
[f(h, 1) for f in (np.nansum, np.nanprod, np.nanmax, np.nanmin, np.nancumsum)]
[f(h, 1) for f in (np.nanmean, np.nanvar, np.nanstd, np.nanmedian, np.median)]; np.nanargmax(h, 0); np.nanargmin(h)
np.nanstd(h[:2], 0, ddof=1); x.mean(0, where=b); n.mean(dtype=np.float32); np.average(x, 0); np.average(n, 1, v)
np.average(x, weights=abs(n), returned=True); np.cov(x); np.cov(v, u, bias=True); np.cov(y, rowvar=False)
np.corrcoef(x); np.corrcoef(v, u); [np.linalg.norm(v, o) for o in (None, 0, 1, 2, 3, -1, np.inf, -np.inf)]
[np.linalg.norm(x, o) for o in (None, 'fro', 1, -1, np.inf)]; np.linalg.norm(z); np.linalg.norm(t)
np.linalg.norm(n, axis=1, keepdims=True); np.linalg.norm(t, 1, (2, 0)); np.linalg.vector_norm(t, axis=(0, 1))
np.linalg.matrix_norm(t); np.add.reduce(x); np.maximum.reduce([x, n]); np.bitwise_xor.reduce(n, None)
np.logaddexp.reduce(x, 1); np.subtract.reduce(x); np.fmax.reduce(h); np.maximum.accumulate(x, 1)
np.logical_or.accumulate(b); np.subtract.outer(v, u); np.add.reduceat(w, [0, 4, 4, 2, 9])
np.maximum.reduceat(x, [0, 2], 1); np.bincount(abs(i), minlength=4); np.bincount(u % 3, v, 3); np.histogram(w, 4)
np.histogram(x, 5, (-1, 1), True); np.histogram(v, [-1, 0, 2], weights=v); np.sum(x, 0, None, None, True)
x.max(0, None, True); np.logaddexp.accumulate(w); np.fmin.accumulate(h, 1); np.subtract.accumulate(x, 1); k.cumsum(0)
np.repeat(k, 2, 0); np.logaddexp.reduce(n[:, :2], 1); np.hypot.reduce(n[:1]); np.hypot.reduce(e); np.hypot.reduce(k)
np.divide.accumulate(e); np.hypot.reduce(x, None); np.histogram(e, 2); np.histogram(w, 3, (k, 9))
np.histogram(w, np.sort(v)); np.histogram(v, [-k, k]); np.histogram(v, 3, (w.min(), 9))
np.mean(deque(x), axis=0); np.stack(deque(x, 2)); np.maximum.reduce(deque(x))
"""
ORDERING = """
np.sort(x); np.sort(n, 0); np.sort(x, None); np.sort(h); np.sort(b); np.sort(z); np.argsort(n, kind='stable')
x.argsort(0); np.lexsort((v, n[0] // 4)); np.partition(w, 5)[5]; np.argpartition(w, -3)[-3]; np.median(x)
np.median(n, 1); np.median(t, (0, 2), keepdims=True); np.percentile(w, 30); np.percentile(x, [25, 75], 1)
np.quantile(n, r, 0, keepdims=True); np.quantile(x, 0.9); np.nanpercentile(h[:2], 40, 0)
[np.quantile(w, [0.1, 0.5], method=m) for m in ('lower', 'higher', 'nearest', 'midpoint')]
np.searchsorted(np.sort(w), x); np.sort(v).searchsorted(k)
[np.searchsorted(np.sort(a, None), a, side) for a in (n, h) for side in ('left', 'right')]
np.searchsorted(w, 0.0, sorter=w.argsort()); np.searchsorted(e[:, 0], v); np.digitize(x, [-1, 0, 1])
np.digitize(n, [5, 0, -5], True); np.digitize(x, np.sort(v)); np.isin(n, [1, 2, 3])
np.isin(n, np.arange(-20, 20, 3), invert=True); np.interp(x, np.sort(w), w)
np.interp(h, [0, 1, 4], [5, 3, np.inf], -1, 9); np.interp(k, [1], [2]); np.interp(x * 4, v, u, period=3)
np.interp(v, np.sort(v), u); np.quantile(n, [0, 1]); np.quantile(h[2], 1)
"""
LINEAR = """
x @ y; x @ v; v @ y; v @ v; t @ x; t @ t.mT; t[:, None] @ t.mT; n @ n.T; b @ b.T; e @ s; e.T @ e; i @ t.mT; z @ z
np.matmul([[1, 2, 3]], s); np.vecdot(x, v); np.dot(x, y); np.dot(k, x); v.dot(v); np.dot(t, t.mT); np.dot(t, i)
np.inner(x, x); np.vdot(z, z); np.outer(x, u); np.kron(x, s); np.kron(v, s); np.tensordot(t, t, ([0, 2], [0, 2]))
np.tensordot(t, x, 1); np.tensordot(v, v, 0); np.cross(y, s[0]); np.cross(s, s.T, axis=0); np.linalg.cross(y, y[::-1])
np.linalg.multi_dot([x, y, s]); [np.linalg.matrix_power(s, p) for p in (0, 1, 5)]; np.convolve(w, w[2:20], 'same')
np.correlate(z, z[:2], 'full')
[f(*two, m) for f in (np.convolve, np.correlate) for two in ((w, i), (i, w), (v, v)) for m in ('full', 'same', 'valid')]
np.einsum('ij,jk', x, y); np.einsum('ij,kj->ki', x, x); np.einsum('ii', s); np.einsum('ii->i', s); np.einsum('ij->', n)
np.einsum('ba', x); np.einsum('i,j', v, u); np.einsum('...ij,...kj->...ik', t, t); np.einsum('ij,ij->i', x, n)
np.einsum('ij,jk,kl,l->i', x, y, s, s[0], optimize=True); np.einsum('bij,jk->kb', t, x); np.einsum('...,...', x, v)
np.einsum(',ij', k, x); np.einsum('ij,ij->ij', x[:1], x); np.einsum(x, [0, 1], y, [1, 30], [30, 0])
np.einsum('aai,j->ij', t.mT[:, :2], v)
"""
ARITHMETIC = """
np.where(b, x, 0); np.where(n, 1, 2.5); np.where(x > 0, r, x); np.where(True, v, [1, 2, 3, 4, 5])
np.select([b, x > 0], [x, n], -1); np.where(b, r, -r); np.piecewise(x, [x < 0, x > 1], [lambda a: -a, 2, np.exp])
np.clip(x, -r, r); x.clip(max=v); np.clip(u, -5, 300); np.clip(n, 0.5, None); np.clip(h, 0, 1); np.round(x, 2)
y.round(); np.around(n * 9, -1); np.round(z, 1); round(k); round(y[0, 0], 1); np.nan_to_num(h)
np.nan_to_num(-h, nan=2, neginf=-9); np.isclose(h, h + 1e-6); np.isclose(n, 3); np.allclose(x, x + r, atol=1)
np.array_equal(h, h, True); np.array_equal(x, v); np.isposinf(h); np.isreal(z); np.sinc(n); np.sinc(x)
np.angle(z, True); np.polyval([1, -2, 3], x); np.polyval(v, k); np.poly1d([2.0, 1])(x)
np.apply_along_axis(lambda a: a[:2] * k, 1, t); np.diff(x); np.diff(n, 2, 0); np.diff(b)
np.diff(v, prepend=0, append=[1, 2]); np.ediff1d(x, to_begin=1); np.unwrap(w * 3); np.unwrap(x * 4, axis=0, period=3)
np.gradient(x); np.gradient(n, r, axis=0); np.gradient(y, 2, 3, edge_order=2)
[np.gradient(w, np.cumsum(abs(w)), edge_order=o) for o in (1, 2)]; np.trapezoid(x); np.trapezoid(y, v, axis=0)
np.trapezoid(x, x * x); np.trapezoid(n, dx=r); np.add(n, n, dtype=np.int32); np.exp([k, k]); divmod(n, 4); x**2
abs(x) ** 0.5; x**-1; x**3; 2**x; n**2; n**5; 2 ** (u % 9); u**u; r**2 * x; b**2; u < 300; u == -1
n.astype('i8') < u.astype('u8'); np.vectorize(np.sin)(x)
[f(x) for f in (sp.erf, sp.erfc, sp.expit, sp.log_expit, sp.ndtr, sp.softmax, sp.log_softmax, sp.logsumexp, sp.entr)]
sp.logit(sp.expit(y)); sp.expit(n); sp.softmax(x, axis=1); sp.logsumexp(x, 0, abs(x), True); sp.xlogy(n, abs(y.T[:1]))
sp.xlog1py(x, abs(x)); sp.rel_entr(abs(y), y[::-1]); np.packbits(b, 1); np.packbits(n, bitorder='little')
np.unpackbits(u); np.polynomial.polynomial.polyval(x, [1, 2, 3]); b[0, 0] ** 2; max(h[0]); min(h[0, 1:])
np.vectorize(lambda a: np.sum(a * v))(v); np.vectorize(lambda a, c: max(a, c) * k)(x, c=v)
np.vectorize(divmod)(y, 0.3); np.vectorize(lambda a: 1.5)(x); np.median((u + 60000.0).astype('f2')[:4])
np.convolve(w, h[2]); np.convolve(w, np.r_[w[:17], h[2]], 'same'); np.correlate(w, h[0], 'full'); np.convolve(v, [2])
np.median(e, 0); np.median(e.astype(int)); np.round(x, np.int64(1)); np.linspace(k, 2, np.int64(3))
[np.gradient(h, s, axis=1, edge_order=o) for s in (2, [0, 1, 2, 3], [0, 1, 3, 7]) for o in (1, 2)]
np.clip(u, int(i[2]), int(i[0]) * 150); np.clip(u.astype('u8'), int(i[2]), int(i[0]) * 50)
max(u[0], int(i[0]) * 150) + 0.0; min(u[0], 300) + 0.0; min(1, 2, i[0]) * w; max(1.0, 2.0, float(k)) * v
max([k, v[0]], default=0); np.where(any(v > 0), all(x[b]), all(v > 0)); np.vectorize(math.erf, otypes=['f4'])(x)
math.log(k, 2); math.hypot(*v); math.hypot(-k); math.degrees(k); math.erfc(k); math.asinh(k)
2 ** -int(i[0]) * v; 3 ** int(i[0]) * n; int(i[0]) ** -2 * v; (-1) ** int(i[2]) * v; int(i[0]) ** r * v
"""
MASKS = """
[getattr(x[b], f)() for f in ('sum', 'prod', 'mean', 'var', 'std', 'max', 'min', 'argmax', 'argmin', 'any', 'all')]
n[n > 0].sum(); x[x > 9].mean(); np.sum(x[b] ** 2 * n[b]); np.log(x[x > 0]).sum(); x[b].size; len(x[b]); x[b].shape
np.median(x[b]); np.percentile(x[b], [10, 90]); np.linalg.norm(x[b]); x[b[:, 0]].mean(0); x[:, b[0]].sum(1)
t[0, :, b[:, 0]].sum(0); x[b[:, 0], 1].sum(); x[b[:, 0]][:, 1:].max(); np.linalg.norm(x[b[:, 0]], axis=1).sum()
(x[b[:, 0]] - v).sum(0); x[b] @ x[b]; np.where(x[b] > 0, x[b], 0).sum(); (x[b] - x[b].mean()).max()
np.count_nonzero(n[b]); x[b].astype(int).sum(); x[b][0]; x[b][-2]; np.where(v > 0)[0][0]; np.flatnonzero(b).max()
x[np.nonzero(b)].sum(); np.argwhere(b).mean(0); np.extract(b, x).sum(); sum(x[b]); max(x[b]); np.arange(5)[v > 0].sum()
h[~np.isnan(h)].min(); np.nanmax(n[b]); np.nanmin(n[b]); max(h[h != 3]); min(h[h != 1]); sum(n[b]); sum(b[b])
np.vdot(z[i > 0], z[i > 0]); (x[i > 0] @ y).sum(0); (x[i > 0] @ v).mean(); x[i > 0].T @ n[i > 0]; (v @ x[i > 0].T).max()
h[i[:3] == 2].T[2:].dot(h[i[:3] == 2, 2]); (y.T @ x[i > 0].T).sum(1); np.ptp(x[b]); np.average(x[b], weights=abs(n[b]))
np.average(x[i > 0], 0, i[i > 0]); np.average(x[b]); np.size(x[b]); np.shape(x[i > 0]); np.ndim(x[b])
x[:, v < 0].ravel()[5]; x[b].flatten().sum(); np.cumsum(x[b])[3]; n[b].cumprod()[-1]; np.modf(x[b])[0].sum()
[np.sort(a[b])[at] for a in (x, n, b) for at in (0, 2, -1)]; np.sort(h[h != 3])[:6].sum(); np.sort(x[b])[-3:].mean()
np.diff(np.flatnonzero(b)).mean(); np.diff(x[b])[0]; np.diff(n[b] > 0).sum(); np.diff(x[x > 9]).sum(); x[b][1:-2][-1]
x[b][x[b] > 0].sum(); x[i > 0][x[i > 0, 0] > 0, 1:].sum(0); np.histogram(x[b], 3)
np.histogram(h[h < 4], 3, density=True); np.array(x[b], float).sum(); np.take(np.arange(10), n[b]).sum()
np.histogram(x[b], [-1, 0, 2], weights=x[b]); np.bincount(n[n > 0], minlength=10); np.bincount(n[n > 0], x[n > 0], 10)
np.cov(x[b], n[b]); np.cov(y[v < 0].T); np.cov(y[v < 0], rowvar=False, ddof=0); np.corrcoef(x[b], n[b])
np.cov(x, fweights=u % 3); np.take(v, n[abs(n) < 5]).sum(); np.polyval(v, x[b]).sum(); np.digitize(x[b], [0, 1]).sum()
np.searchsorted(np.sort(w), x[b]).sum(); np.isin(n[b], i).sum(); np.interp(x * 9, np.arange(23)[w < 0], w[w < 0])
np.column_stack(np.nonzero(b)).mean(0); np.stack([x[b], n[b]]).sum(1); np.stack([x[b], n[b]], axis=-1).sum(0)
"""
GROUPS = [SHAPES, JOINING, CREATION, INDEXING, REDUCTIONS, ORDERING, LINEAR, ARITHMETIC, MASKS]
EXPRESSIONS = [each for group in GROUPS for line in group.strip().splitlines() for each in line.split("; ")]


def as_function(expression):
    return eval(
        f"lambda {', '.join(ARRAYS)}: {expression}", {"deque": deque, "math": math, "np": np, "sp": scipy.special}
    )


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_on_the_evaluator(expression):
    agrees(as_function(expression), *ARRAYS.values())


@pytest.mark.parametrize("expression", EXPRESSIONS[::12])
def test_compiled(expression):
    agrees_compiled(as_function(expression), *ARRAYS.values())


@pytest.mark.parametrize(
    ("expression", "error"),
    [
        ("np.histogram(h, 3)", IndexError),
        ("np.histogram(h[2], 3)", IndexError),
        ("np.histogram(x, -np.sort(v))", IndexError),
        ("np.histogram(x, 3, (5, 1))", ValueError),
        ("np.histogram(x, [3, 1, 2])", ValueError),
    ],
)
def test_what_numpy_rejects_is_rejected(expression, error):
    with pytest.raises(ValueError):
        as_function(expression)(*ARRAYS.values())
    with pytest.raises(error):
        pl.jit(as_function(expression))(*ARRAYS.values())
