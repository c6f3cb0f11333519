"""Triangular solves and the Cholesky, LU and QR factorisations, as opcodes and as JAX's calls into LAPACK.

Each is a loop over the columns, which updates whole matrices under a mask. Leading axes are a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlab.core import ops
from passlab.core.op import require
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, custom_call, opcode

_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}


def _lapack(*routines: str) -> Tree:
    return custom_call(*(f"lapack_{letter}{routine}_ffi" for letter in "sdcz" for routine in routines))


def _loop(count: int, step: Callable[..., Sequence[Tensor]], *state: Tensor) -> Sequence[Tensor]:
    """`state = step(k, *state)` for each k below `count`."""
    if not count:
        return state
    start = ops.constant(0, np.int64), *state
    return ops.while_loop(lambda k, *_: k < count, lambda k, *old: (k + 1, *step(k, *old)), start)[1:]


def _line(x: Tensor, k: Tensor, axis: int) -> Tensor:
    """Row k for the axis -2, and column k for -1. It keeps that axis."""
    starts, shape = [0] * x.ndim, list(x.shape)
    starts[axis], shape[axis] = k, 1
    return ops.dynamic_slice(x, starts, shape)


def _positions(x: Tensor) -> tuple[Tensor, Tensor]:
    """The numbers of the rows, as a column, and those of the columns, as a row."""
    require(x.ndim >= 2, "it takes matrices")
    return ops.iota((x.shape[-2], 1), 0), ops.iota((1, x.shape[-1]), 1)


def _adjoint(x: Tensor) -> Tensor:
    return np.conjugate(x.mT) if x.dtype.kind == "c" else x.mT


def solve_triangular(a: Tensor, b: Tensor, transpose: str, left: bool, lower: bool, unit: bool) -> Tensor:
    """The x for which op(a) @ x is b, or x @ op(a) if not `left`. Only one triangle of `a` is read."""
    if transpose != "NO_TRANSPOSE":
        a, lower = _adjoint(a) if transpose == "ADJOINT" else a.mT, not lower
    if not left:
        return solve_triangular(a, b.mT, "TRANSPOSE", True, lower, unit).mT
    (rows, _), size = _positions(a), a.shape[-1]
    require(a.shape[:-1] == b.shape[:-1] and a.shape[-2] == size, "it takes square matrices that match the others")

    def eliminate(turn: Tensor, x: Tensor) -> Sequence[Tensor]:
        k = turn if lower else size - 1 - turn
        column = _line(a, k, -1)
        solved = _line(x, k, -2) if unit else _line(x, k, -2) / _line(column, k, -2)
        return [np.where(rows == k, solved, np.where(rows > k if lower else rows < k, x - column * solved, x))]

    return _loop(size, eliminate, b)[0]


@opcode("triangular-solve")
def triangular_solve(call: Call, a: Tensor, b: Tensor) -> Tensor:
    transpose = call.choice("transpose_a", {name: name for name in _TRANSPOSES.values()}, "NO_TRANSPOSE")
    return solve_triangular(a, b, transpose, *map(call.flag, ("left_side", "lower", "unit_diagonal")))


@_lapack("trsm")
def lapack_solve(call: Call, a: Tensor, b: Tensor, *scale: Tensor) -> Tensor:
    side, triangle, transpose, diagonal = (chr(call.config()[key]) for key in ("side", "uplo", "trans_x", "diag"))
    b = b * scale[0] if scale else b
    return solve_triangular(a, b, _TRANSPOSES[transpose], side == "L", triangle == "L", diagonal == "U")


def cholesky_factor(a: Tensor, lower: bool) -> Tensor:
    """The other triangle stays as it is. The diagonal has NaNs from where the matrix is not positive definite."""
    if not lower:
        return _adjoint(cholesky_factor(_adjoint(a), True))
    rows, columns = _positions(a)

    def factor(k: Tensor, x: Tensor) -> Sequence[Tensor]:
        pivot = np.real(_line(_line(x, k, -1), k, -2))
        column = _line(x, k, -1) / np.sqrt(np.where(pivot > 0, pivot, np.nan))
        updated = np.where(columns == k, column, x - column * _adjoint(column))
        return [np.where((columns >= k) & (rows >= columns), updated, x)]

    return _loop(a.shape[-1], factor, a)[0]


@opcode("cholesky")
def cholesky(call: Call, a: Tensor) -> Tensor:
    lower = call.flag("lower")
    factor = cholesky_factor(a, lower)
    has_failed = np.isnan(np.diagonal(factor, 0, -2, -1)).any(-1)[..., None, None]
    return np.where(has_failed, np.nan, np.tril(factor) if lower else np.triu(factor))


def _status(failures: Tensor) -> Tensor:
    """LAPACK's `info`: 0, or the first column that failed, counting from 1."""
    if not failures.shape[-1]:
        return ops.full(failures.shape[:-1], 0, np.int32)
    return np.where(failures.any(-1), np.argmax(failures, -1) + 1, 0).astype(np.int32)


@_lapack("potrf")
def lapack_cholesky(call: Call, a: Tensor) -> Tree:
    factor = cholesky_factor(a, chr(call.config()["uplo"]) == "L")
    return factor, _status(np.isnan(np.diagonal(factor, 0, -2, -1)))


@_lapack("getrf")
def lapack_lu(call: Call, a: Tensor) -> Tree:
    """Both triangles in one matrix, and for each row, the one that it was swapped with, counting from 1."""
    (rows, columns), count = _positions(a), min(a.shape[-2:])

    def eliminate(k: Tensor, x: Tensor, swaps: Tensor) -> Sequence[Tensor]:
        column = _line(x, k, -1)
        sizes = abs(column.real) + abs(column.imag) if x.dtype.kind == "c" else abs(column)
        best = np.argmax(np.where(rows >= k, sizes, -1), -2, keepdims=True)
        top = np.take_along_axis(x, best, -2)
        x = np.where(rows == k, top, np.where(rows == best, _line(x, k, -2), x))
        pivot = _line(top, k, -1)
        factors = _line(x, k, -1) / np.where(pivot == 0, 1, pivot)
        x = np.where((rows > k) & (columns >= k), np.where(columns == k, factors, x - factors * top), x)
        return x, np.where(ops.iota((count,)) == k, best[..., 0].astype(np.int32) + 1, swaps)

    factors, swaps = _loop(count, eliminate, a, ops.full((*a.shape[:-2], count), 0, np.int32))
    return factors, swaps, _status(np.diagonal(factors, 0, -2, -1) == 0)


def _reflected(x: Tensor, below: Tensor, k: Tensor, scale: Tensor) -> Tensor:
    """(I - scale * v v*) @ x, where v is 0 above row k, 1 there, and `below` under it."""
    rows, _ = _positions(x)
    vector = np.where(rows > k, below, (rows == k).astype(x.dtype))
    return x - scale * vector * (_adjoint(vector) @ x)


@_lapack("geqrf")
def lapack_qr(call: Call, a: Tensor) -> Tree:
    """R, with Householder's vectors below its diagonal, and their scales."""
    (rows, columns), count = _positions(a), min(a.shape[-2:])

    def reflect(k: Tensor, x: Tensor, scales: Tensor) -> Sequence[Tensor]:
        column = _line(x, k, -1)
        head, rest = _line(column, k, -2), np.where(rows > k, abs(column) ** 2, 0).sum(-2, keepdims=True)
        is_done = (rest == 0) & (head.imag == 0)
        length = np.where(is_done, head, -np.copysign(np.sqrt(abs(head) ** 2 + rest), head.real))
        scale, below = np.where(is_done, 0, (length - head) / length), np.where(is_done, 0, column / (head - length))
        own = np.where(rows > k, below, np.where(rows == k, length, column))
        x = np.where(columns > k, _reflected(x, below, k, _adjoint(scale)), np.where(columns == k, own, x))
        return x, np.where(ops.iota((count,)) == k, scale[..., 0], scales)

    return tuple(_loop(count, reflect, a, ops.full((*a.shape[:-2], count), 0, a.dtype)))


@_lapack("orgqr", "ungqr")
def lapack_householder_product(call: Call, a: Tensor, scales: Tensor) -> Tensor:
    (rows, columns), count = _positions(a), scales.shape[-1]

    def reflect(turn: Tensor, q: Tensor) -> Sequence[Tensor]:
        k = count - 1 - turn
        return [_reflected(q, _line(a, k, -1), k, _line(scales, k, -1)[..., None])]

    return _loop(count, reflect, ops.broadcast((rows == columns).astype(a.dtype), a.shape))[0]
