"""What the two instructions of the tensor cores do, for threads in lock step.

A warp holds an 8 by 8 matrix of 16-bit floats as one word a thread: thread `t` has row `t // 4`, and the columns
`2 * (t % 4)` and the next.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlab.core.lockstep import WARP, Memory, Wave
from passlab.core.types import DType


def load_matrices(wave: Wave, memory: Memory, at: Any, transposed: bool, active: Any) -> list[np.ndarray]:
    """Four matrices. Thread `t` gives the address of row `t % 8` of matrix `t // 8`."""
    wave.together(active, WARP, "divergent load of matrices", "warp")
    rows = _stacked(wave, wave.load(memory, at, 8, active)).view(np.uint16).reshape(-1, 4, 8, 8)
    matrices = rows.swapaxes(2, 3) if transposed else rows
    return [np.ascontiguousarray(matrices[:, each]).view(np.uint32).reshape(wave.shape) for each in range(4)]


def multiply_add(wave: Wave, operands: Sequence[Any], dtype: DType, active: Any) -> list[np.ndarray]:
    """16 by 16 times 16 by 8, added to 16 by 8 float32 sums, from four words, two words and four sums.

    The words go down the left matrix's halves first, and those of the right one hold it transposed. Thread `t` has two
    sums of row `t // 4`, and two of the row 8 below.
    """
    wave.together(active, WARP, "divergent mma", "warp")
    a, b, c, d, e, f = (_stacked(wave, [word]).view(dtype).astype(float).reshape(-1, 8, 8) for word in operands[:6])
    upper, lower = (_stacked(wave, pair).reshape(-1, 8, 8) for pair in (operands[6:8], operands[8:]))
    right = np.block([e, f]).swapaxes(1, 2)
    halves = np.block([a, c]) @ right + upper, np.block([b, d]) @ right + lower
    return [half.astype(np.float32).reshape(*wave.shape, 2)[..., column] for half in halves for column in range(2)]


def _stacked(wave: Wave, values: Sequence[Any]) -> np.ndarray:
    """With a last axis for each thread's values."""
    return np.stack([np.broadcast_to(each, wave.shape) for each in values], axis=-1)
