"""Compare a step's result with its input, on one set of inputs.

Each replaced value is computed afresh from the old run's values, and judged against the expression that it replaces.
So a fault is seen where it is made, even if a sum would hide it, and nothing that merely follows from a rounding is
ever looked at. Where values cannot be paired, as among buffers, whole runs are compared.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from passlab.core.errors import LimitError, UnsupportedError
from passlab.core.evaluate import Arrays, Machine
from passlab.core.events import Rewrite
from passlab.core.ir import Instruction, Module, Node
from passlab.core.numerics import REWRITE_SLACK
from passlab.core.op import OPS
from passlab.core.text.printer import format_value
from passlab.debugger.align import Alignment, ids_agree
from passlab.debugger.judge import Difference, Expression, Shaker, Tolerance, Verdict, judge
from passlab.debugger.pairing import Cone, Pair, Pairing
from passlab.debugger.runs import Rehearsal, Run, all_same, evaluate
from passlab.debugger.shaking import CONTRACTION_ULPS, Shake, Shaken, Wide, hides_roundings, rounds_its_argument
from passlab.debugger.snapshot import same_instruction
from passlab.debugger.values import Entry, Values, array_of


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    difference: Difference | None = None
    problem: str = ""  # what went wrong, where that is not a difference of values
    suspects: Sequence[Rewrite] = ()  # the rewrites that had a part in the value
    node: Node | None = None  # its old node


SAME = Finding("same")


def worst_finding(findings: Iterable[Finding]) -> Finding:
    """The first that is wrong, or else the one with the largest error."""
    worst = SAME
    for each in findings:
        if each.verdict == "wrong":
            return each
        if each.difference and (not worst.difference or each.difference.error > worst.difference.error):
            worst = each
    return worst


def compare(
    old: Run, after: Module, rewrites: Sequence[Rewrite], tick: Callable[[], None] = lambda: None
) -> tuple[Finding, Run]:
    """What a step did to the values of a run, and the run of its result."""
    if old.error:
        new = evaluate(after, old.inputs, old, tick=tick)
        if isinstance(old.error, IndexError) and isinstance(new.error, IndexError):
            return SAME, new
        return Finding("unchecked", problem=f"its input does not run: {old.error}"), new
    if rewrites or old.module.level == "buffer" or after.level == "buffer":
        local = _Comparison(old, after, rewrites, tick).finding()
        new = evaluate(after, old.inputs, old, tick=tick)
    else:
        new = evaluate(after, old.inputs, old, tick=tick)
        is_same = not new.error and all_same([*old.observed.values()], [*new.observed.values()])
        if is_same and not ids_agree(old.module, after):
            return SAME, new  # to pair the values of unrelated texts is guesswork, and here nothing calls for it
        alignment = Alignment(old, new)
        local = _Comparison(old, alignment.module, (), tick).finding()
        if local and local.verdict == "wrong":
            local = Finding("wrong", local.difference, local.problem, node=alignment.first_stray(local.node))
    may_follow_from_rounding = new.error is None or isinstance(new.error, IndexError)
    if local and (local.verdict == "wrong" or (local.verdict == "rounding" and may_follow_from_rounding)):
        return local, new
    if new.error:
        return _failed(new.error, rewrites), new
    return compare_whole(old, new.observed, rewrites, _shake_for(rewrites, old.module, after)), new


def compare_whole(old: Run, observed: Mapping[str, np.ndarray], rewrites: Sequence[Rewrite], shake: Shake) -> Finding:
    """Judge all that a caller can see. With no rewrites, the change counts as an approximate one."""
    if forms := _mismatch(old.observed, observed):
        return Finding("wrong", problem=forms, suspects=rewrites)

    shakers = [_whole_shaker(old, shake)]
    if old.graph and old.graph.module is not old.module and not _mismatch(old.graph.observed, observed):
        # Kernels are shaken only at their sums. The graph also shows how later roundings may fall when a sum moves.
        shakers.append(_whole_shaker(old.graph, shake))
    expression = Expression(list(old.observed), list(old.observed.values()), None, shakers, is_long=True)
    tolerance = _tolerance(rewrites, old.module, own_limit=False)
    difference = judge(expression, [observed[label] for label in old.observed], tolerance)
    return Finding(difference.verdict, difference, suspects=rewrites) if difference else SAME


def _whole_shaker(run: Run, shake: Shake) -> Shaker:
    def trial(number: int) -> list[np.ndarray]:
        return list(Shaken(run.module, run, shake, number).observe(run.inputs).values())

    return Shaker(trial, None if any(map(hides_roundings, run.module.body.walk())) else list(run.observed.values()))


def _mismatch(old: Mapping[str, np.ndarray], new: Mapping[str, np.ndarray]) -> str:
    for label in (*old, *new):
        if label not in old or label not in new:
            return f"{label} is {'new' if label in new else 'missing'}"
        want, got = (f"{each[label].dtype}{list(each[label].shape)}" for each in (old, new))
        if want != got:
            return f"{label} is {got}, not {want}"
    return ""


def _failed(error: Exception, suspects: Sequence[Rewrite], node: Node | None = None) -> Finding:
    if isinstance(error, UnsupportedError | LimitError | MemoryError):
        return Finding("unchecked", problem=f"its result cannot be evaluated: {error}")
    return Finding("wrong", problem=f"its result fails when it runs: {error}", suspects=suspects, node=node)


def _tolerance(rewrites: Sequence[Rewrite], module: Module, own_limit: bool = True) -> Tolerance:
    inexact = [each for each in rewrites if each.kind != "exact"]
    ulps = inexact[0].ulps if own_limit and len(inexact) == 1 else None
    return Tolerance(bool(rewrites) and not inexact, ulps, module.fast_math, module.flush_denormals)


def _shake_for(rewrites: Sequence[Rewrite], before: Module, after: Module) -> Shake:
    if rewrites and all(each.kind == "exact" for each in rewrites):
        return Shake(only_nans=True)
    limits = {each.rule: each.ulps or 0 for each in rewrites}
    approximates = not rewrites or any(each.kind == "approximate" for each in rewrites)

    def was_changed(instruction: Instruction) -> bool:
        twin = after.definitions.get(instruction.results[0])
        return approximates and (twin is None or not same_instruction(twin, instruction))

    ulps = max(REWRITE_SLACK, sum(limits.values()))
    if before.level == "graph":
        return Shake(ulps)
    # Among kernels, a contraction is held to what passlab promises of a compiled one.
    return Shake(ulps, 0, CONTRACTION_ULPS, before.level == "kernel", was_changed)


class _Comparison:
    """Judges each replaced value, in the region where it lives."""

    def __init__(self, old: Run, after: Module, rewrites: Sequence[Rewrite], tick: Callable[[], None]) -> None:
        self.old, self.before, self.after, self.tick = old, old.module, after, tick
        self.pairing = Pairing(old.module, after, rewrites)
        self.findings: list[Finding] = []
        self.is_complete = True

    def finding(self) -> Finding | None:
        """None if the pairs do not tell the whole story."""
        if self.pairing.pairs is None:
            return None
        inner = dict(self.pairing.pairs)
        top = inner.pop(self.before.body)
        if inner:
            hooks = {region: functools.partial(self._judge_all, pairs) for region, pairs in inner.items()}
            if error := evaluate(self.before, self.old.inputs, self.old, hooks, self.tick).error:
                raise error  # it ran before, so the fault is not the program's, and the pairs after it were not judged
        with np.errstate(all="ignore"):
            self._judge_all(top, self.old.values)
        if wrong := [each for each in self.findings if each.verdict == "wrong"]:
            return min(wrong, key=lambda each: each.suspects[0].number if each.suspects else 0)
        return worst_finding(self.findings) if self.is_complete else None

    def _judge_all(self, pairs: Sequence[Pair], values: Values) -> None:
        computed = Values()  # the new nodes' values, which pairs may share
        for pair in pairs:
            if self.findings and self.findings[-1].verdict == "wrong":
                return
            self.tick()
            cone = self.pairing.new_cone(pair, values)
            if cone is None:
                self.is_complete = False
            elif finding := self._judge(pair, cone, values, computed):
                self.findings.append(finding)

    def _judge(self, pair: Pair, new: Cone, values: Values, computed: Values) -> Finding | None:
        failure, got = None, []
        try:
            entries = self._new_values(pair, new, values, computed)
            if all(values.entries[id] is entry for id, entry in zip(pair[0], entries, strict=True)):
                return None
            got = list(map(array_of, entries))
            if all_same([values[id] for id in pair[0]], got):
                return None
        except Exception as error:
            failure = error
        old = self.pairing.old_cone(pair, new.leaves)
        if not failure and self._is_same_by_new_leaves(pair, new.leaves - old.leaves, values):
            return None
        suspects = self.pairing.rewrites_in(pair, old.nodes + new.nodes)
        node = Node(self.before, self.before.definition(pair[0][0]))
        if failure:
            finding = _failed(failure, suspects, node)
            self.is_complete &= finding.verdict == "wrong"
            return finding
        expression = self._expression(pair, old, values, _shake_for(suspects, self.before, self.after))
        # A limit in ULPs is about one expression's value. For a whole kernel, it scales the bound instead.
        is_own = not any(each.regions for each in old.nodes) and all(
            each.node == node for each in suspects if each.ulps is not None
        )
        difference = judge(expression, got, _tolerance(suspects, self.before, is_own))
        return Finding(difference.verdict, difference, suspects=suspects, node=node) if difference else None

    def _is_same_by_new_leaves(self, pair: Pair, leaves: set[int], values: Values) -> bool:
        """A rewrite may reuse a value for what an earlier rewrite of the same step has made of it."""
        before, after = self.before.definition, self.after.definition
        rewritten = {id for id in leaves if not same_instruction(before(id).renamed(self.pairing.aliases), after(id))}
        cone = self.pairing.new_cone(((*pair[0], *rewritten), pair[1]), values) if rewritten else None
        entries = self._new_values(pair, cone, values, Values()) if cone else []
        return all_same([values[id] for id in pair[0]], list(map(array_of, entries)))

    def _new_values(self, pair: Pair, cone: Cone, values: Values, computed: Values) -> list[Entry]:
        machine = Rehearsal(self.after, self.old)
        for id in cone.leaves:
            machine.values[id], machine.types[id] = values.entries[id], self.before.value(id).type
        for node in cone.nodes:
            results = tuple(computed.entries[id] for id in node.results) if node.results[0] in computed else None
            results = results or self.old.recall(node, machine.values) or machine.results_like(node, values)
            if values is self.old.values:
                self.old.remember(node, machine.values, results)
            computed.entries.update(zip(node.results, results, strict=True))
            machine.values.update(
                {id: computed.entries[id] for id in node.results if id in pair[1] or id not in cone.leaves}
            )
            machine.types.update(zip(node.results, node.types, strict=True))
        return [machine.values.entries[id] for id in pair[1]]

    def _expression(self, pair: Pair, cone: Cone, values: Values, shake: Shake) -> Expression:
        leaves = {id: values[id] for id in cone.leaves}

        def rerun(machine: Machine) -> Arrays:
            machine.values.update(leaves)
            machine.types.update({id: self.before.value(id).type for id in leaves})
            for node in cone.nodes:
                machine.execute(node)
            return tuple(machine.values[id] for id in pair[0])

        def shaken(trial: int) -> Arrays:
            return rerun(Shaken(self.before, self.old, shake, trial))

        working = [each for each in cone.nodes if each.op != "constant"]
        is_one_op = len(working) == 1 and OPS[working[0].op].elementwise and not OPS[working[0].op].expansion
        is_one_op = is_one_op and not rounds_its_argument(working[0])
        inside = [inner for each in cone.nodes for region in each.regions for inner in region.walk()]
        olds = [values[id] for id in pair[0]]
        shaker = Shaker(shaken, None if any(map(hides_roundings, cone.nodes + inside)) else olds)
        labels = [f"the value {format_value(id, self.before.names)}" for id in pair[0]]
        return Expression(
            labels, olds, None if inside else lambda: rerun(Wide()), [] if is_one_op else [shaker], bool(inside)
        )
