"""How far may an expression's value honestly move? Evaluate it with each rounding made worse, and see.

Each result that was rounded is moved by the tolerance: so many ULPs of itself, or for a sum, of the sum of its terms'
sizes. What follows from that is measured, not derived, so the same code bounds a formula, a loop and a kernel, and
it finds the comparisons that may flip.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core import numerics
from passlab.core.evaluate import Arrays, Machine
from passlab.core.graph import Graph
from passlab.core.ir import Instruction, Module
from passlab.core.numerics import float_info, is_inexact, round_to, widen
from passlab.core.op import OPS
from passlab.debugger.runs import Rehearsal, Run

CONTRACTION_ULPS = numerics.CONTRACTION_TOLERANCE / float(np.finfo(np.float32).eps)
TRIALS = 30  # a comparison on the edge flips in every other trial, so hardly ever in none
STILL = -1  # the number of the trial in which nothing moves
COHERENT_TRIALS = 2  # the first moves everything up and the second down; in the others, each element goes its own way
# A sum that is within its tolerance of 0 is 0, as it is once large terms absorb the small ones. And any result that
# near a whole number is that number, which a random move would miss: a power of a negative base has a value only there.
CANCELLING_TRIAL = 4
# In these, such a sum is what its small terms leave: an ordinary number up to this size, far short of a full shake.
REMAINDER_TRIALS, REMAINDER = (6, 8, 10), 8
FULL_TRIALS = 18  # later ones are gentler, as a full shake may jump over what lies between, or end at a clip
COHERENT_SHARE = 0.25  # of the tolerance; moves that all go one way add up far faster than real roundings do


@dataclass(frozen=True)
class Shake:
    """What moves, and how far."""

    ulps: float = numerics.REWRITE_SLACK
    ulps_per_term: float = 0  # for a sum that may be added up in the worst way
    running_ulps: float = 0  # of a contraction's own value
    is_normwise: bool = False  # whether a contraction's bound is that of its largest sum, as Winograd's method needs
    # Whether a node inside a kernel moves; sums always do. Polynomials there play tricks with bits, which a shake
    # would turn into rubbish that excuses anything.
    moves_in_kernel: Callable[[Instruction], bool] = lambda instruction: False
    only_nans: bool = False  # nothing moves but the signs of computed NaNs, which even an exact rewrite may change


class Shaken(Rehearsal):
    def __init__(self, module: Module, earlier: Run | None, shake: Shake, trial: int) -> None:
        super().__init__(module, earlier)
        self.shake, self.trial = shake, trial
        self.random = np.random.default_rng(trial - STILL)
        self.terms: dict[int, np.ndarray] = {}  # for a sum or a product of single ops: the sum of its terms' sizes

    def nested(self) -> Machine:
        inner = Shaken(self.module, self.earlier, self.shake, self.trial)
        inner.weights, inner.draws, inner.random, inner.within = self.weights, self.draws, self.random, self.within
        return inner

    def compute(self, instruction: Instruction, operands: Sequence[np.ndarray]) -> Arrays:
        op = OPS[instruction.op]
        if hides_roundings(instruction):
            expand: Any = op.expansion
            with Graph() as graph:
                region = graph.region(self.operand_types(instruction), lambda *each: expand(*each, **instruction.attrs))
            return self.nested().run(region, *operands)
        if rounds_its_argument(instruction) and self.trial != STILL and not self.shake.only_nans:
            operands = [self._moved(each, _sizes(each), self.shake.ulps) for each in operands]
        results = super().compute(instruction, operands)
        if self.trial == STILL or op.uses_machine or not results or not is_inexact(results[0].dtype):
            return results
        combiner = instruction.attrs.get("combiner")
        if op.arithmetic:
            results = (self._unsigned(results[0], zeros=bool(combiner or op.contraction)), *results[1:])
        if self.shake.only_nans:
            return results
        if op.contraction or (combiner and combiner.rounds(results[0].dtype)):

            def merge(*terms: np.ndarray) -> Arrays:
                return Machine.compute(self, instruction, terms)

            return (self._shaken_merge(results[0], merge, operands, combiner == "multiply", op.contraction),)
        if not rounds(instruction, operands) or (self.in_kernel and not self.shake.moves_in_kernel(instruction)):
            return results
        return tuple(self._shaken_element(instruction, operands, result) for result in results)

    def combine(self, instruction: Instruction, combiner: str, merge: Callable[..., Arrays], *terms: Any) -> Arrays:
        results = super().combine(instruction, combiner, merge, *terms)
        if self.trial == STILL or not is_inexact(results[0].dtype):
            return results
        results = (self._unsigned(results[0], zeros=True), *results[1:])
        if self.shake.only_nans or combiner not in ("add", "multiply"):
            return results
        return (self._shaken_merge(results[0], merge, terms, combiner == "multiply", len(terms) == 2),)

    def _unsigned(self, result: np.ndarray, zeros: bool) -> np.ndarray:
        """Nothing fixes the sign of a NaN, nor that of a zero which depends on the order of a reduction."""
        loose = np.isnan(result) | (zeros and not self.shake.only_nans and result == 0)
        if not loose.any():
            return result
        flips = np.signbit(result.real) != (self._directions(result.shape) < 0)
        return np.where(loose & flips, -result, result)

    def _shaken_element(
        self, instruction: Instruction, operands: Sequence[np.ndarray], result: np.ndarray
    ) -> np.ndarray:
        """A chain of additions is one sum, whose terms may be products."""
        if instruction.op == "convert" and operands[0].dtype.kind in "iu":  # such as a mask, which converts exactly
            return self._moved(result, np.where(widen(result) == operands[0], 0, _sizes(result)), self.shake.ulps)
        if instruction.op not in ("add", "subtract", "multiply", "fma"):
            return self._moved(result, _sizes(result), self.shake.ulps)
        own = [widen(_sizes(operand)) for operand in operands]
        terms = [self.terms.get(arg, size) for arg, size in zip(instruction.args, own, strict=True)]
        if instruction.op == "multiply":
            product = self.terms[instruction.results[0]] = own[0] * own[1]
            # The parts of a complex product are sums.
            move = self._moved_or_overflowed if result.dtype.kind == "c" else self._moved
            return move(result, product, self.shake.ulps)
        total = terms[-1] + (own[0] * own[1] if instruction.op == "fma" else terms[0])
        self.terms[instruction.results[0]] = total
        if instruction.op != "fma" and self.terms.keys().isdisjoint(instruction.args):
            # Two plain terms that cancel do so in any order. An attention mask multiplies such a 0 by 3e38.
            total = np.where(result == 0, 0, total)
        return self._moved_or_overflowed(result, total, self.shake.ulps)

    def _shaken_merge(
        self,
        result: np.ndarray,
        merge: Callable[..., Arrays],
        terms: Sequence[np.ndarray],
        product: bool,
        contraction: bool,
    ) -> np.ndarray:
        def merged(change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
            changed = [change(each).astype(each.dtype) if is_inexact(each.dtype) else each for each in terms]
            return np.abs(widen(merge(*changed)[0]))

        if contraction:
            size = merged(_sizes)
            if self.shake.is_normwise:
                return self._moved_or_overflowed(result, np.full_like(size, size.max(initial=0)), CONTRACTION_ULPS)
            # Products that are added one after the other gather errors in proportion to the running sum.
            running = widen(_sizes(result)) * (self.shake.running_ulps / self.shake.ulps)
            return self._moved_or_overflowed(result, size, self.shake.ulps, running)
        is_scan = result.shape == terms[0].shape
        count = max(*(each.size // max(result.size, 1) for each in terms), *(result.shape if is_scan else ()), 1)
        ulps = max(self.shake.ulps, self.shake.ulps_per_term * count)
        if not product:
            return self._moved_or_overflowed(result, merged(_sizes), ulps)
        # Each factor adds a rounding, and the large or the small ones alone may leave the range.
        large = merged(lambda each: np.maximum(_sizes(each), 1))
        small = merged(lambda each: np.where(each == 0, 1, np.minimum(_sizes(each), 1)))
        out_of_range = np.isinf(large) | (small < float_info(result.dtype).smallest_normal)
        return self._moved_or_overflowed(
            result, np.where(out_of_range, np.inf, _sizes(result)), ulps * math.sqrt(count)
        )

    def _moved_or_overflowed(self, result: np.ndarray, size: np.ndarray, ulps: float, least: Any = 0) -> np.ndarray:
        """Where the terms' sizes overflow, so does the sum in some order, and it does not in some other."""
        moved, overflows = self._moved(result, np.maximum(size, least), ulps), size > float_info(result.dtype).max
        if self.trial == CANCELLING_TRIAL or self.trial in REMAINDER_TRIALS:
            tolerance = ulps * numerics.ulp(size, result.dtype)
            left = np.where(size == 0, 0, np.minimum(tolerance, REMAINDER) * self._directions(result.shape))
            moved = np.where(np.abs(result) <= tolerance, round_to(left, result.dtype), moved)
        if self.trial % 2 == 0 or not overflows.any():
            return moved
        large = float(float_info(result.dtype).max) / 2
        outcomes = np.array([large, -large, np.nan, np.inf, -np.inf, 0.0], result.dtype)
        turn = self.trial // 2
        if turn < outcomes.size:
            return np.where(overflows, outcomes[turn], moved)
        # One NaN in a row hides what the rest of it would do to a later reduction, so most mixtures have none.
        mixture = self.random.choice(outcomes[~np.isnan(outcomes)] if turn % 3 else outcomes, moved.shape)
        return np.where(overflows, mixture, moved)

    def _moved(self, result: np.ndarray, size: np.ndarray, ulps: float) -> np.ndarray:
        info = float_info(result.dtype)
        # Narrow floats are summed in float32, so a long sum of them is off by far fewer of their own ULPs.
        step = numerics.ulp(size, result.dtype) * min(ulps, max(self.shake.ulps, 2.0 ** (info.nmant - 4)))
        if self.flush_denormals:
            step = np.maximum(step, step.dtype.type(info.smallest_normal) * 2)
        step = np.where(size == 0, 0, step)
        if self.trial == CANCELLING_TRIAL:
            return np.where(np.abs(np.rint(result) - result) <= step, np.rint(result), result)
        way = self._directions(result.shape)
        if result.dtype.kind == "c":
            way = way + 1j * self._directions(result.shape)
        return np.where(step == 0, result, round_to(widen(result) + step * way, result.dtype))

    def _directions(self, shape: tuple[int, ...]) -> Any:
        if self.trial == CANCELLING_TRIAL:
            return 0
        if self.trial < COHERENT_TRIALS:
            return (1 - 2 * self.trial) * COHERENT_SHARE
        uniform = self.random.random(shape, np.float32) - np.float32(0.5)
        gentleness = 2 ** (1 + self.trial % 4) if self.trial >= FULL_TRIALS else 1
        return (uniform + np.copysign(np.float32(0.5), uniform)) / gentleness


class Wide(Machine):
    """Rounds nothing but what a `convert` asks for. It runs nodes that have no regions."""

    def nested(self) -> Machine:
        return Wide()

    def compute(self, instruction: Instruction, operands: Sequence[np.ndarray]) -> Arrays:
        op, declared = OPS[instruction.op], self.operand_types(instruction)
        needs_bits = instruction.op == "bitcast" or (op.uses_machine and not op.expansion)
        if needs_bits or any(each.quant for each in declared):
            operands = [round_to(operand, type.dtype) for operand, type in zip(operands, declared, strict=True)]
            return super().compute(instruction, operands)
        types = tuple(each._replace(dtype=numerics.wide_dtype(each.dtype)) for each in instruction.types)
        operands = [each.astype(numerics.wide_dtype(type.dtype)) for each, type in zip(operands, declared, strict=True)]
        return super().compute(instruction._replace(types=types), operands)


def hides_roundings(instruction: Instruction) -> bool:
    """Whether it is a composite whose exact meaning hides the sums and cancellations of its expansion."""
    op = OPS[instruction.op]
    return op.expansion is not None and not op.uses_machine


def rounds_its_argument(instruction: Instruction) -> bool:
    """A complex128 power is exp(w * log(z)) with nothing wider to work in, so its error grows with the exponent."""
    return instruction.op in ("power", "exp2", "expm1") and instruction.types[0].dtype == np.complex128


def rounds(instruction: Instruction, operands: Sequence[np.ndarray]) -> bool:
    op = OPS[instruction.op]
    if instruction.op == "convert":
        return not np.can_cast(operands[0].dtype, instruction.types[0].dtype)
    return op.elementwise and op.rounds and (op.arithmetic or op.expansion is not None)


def _sizes(array: np.ndarray) -> np.ndarray:
    """Absolute values, with 0 for a NaN or an infinity."""
    return np.where(np.isfinite(array), np.abs(array), np.abs(np.zeros((), array.dtype)))
