"""What the passes share that write one top-level stage as several."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

from passlab.core import Instruction, Module, Node, Rebuilder, Value, constant, where
from passlab.core.combiners import COMBINERS, Combiner
from passlab.core.index import Index
from passlab.core.types import DType
from passlab.passes.dense.writer import Writer
from passlab.passes.kernel.nests import points
from passlab.passes.loops.accumulators import is_float_sum, neutral_element
from passlab.passes.loops.analysis import Analysis


class Plan(Protocol):
    """It prints as the rewrite's note."""

    def write(self, writer: Writer) -> None: ...


def replace_stages(module: Module, planner: Callable[[Instruction, Analysis], Plan | None]) -> Module:
    """Each kernel in which the planner has a plan for any stage is one rewrite."""
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("kernel"):
            (region,) = node.regions
            if not any(each.attrs.get("ordered") for each in region.walk()):
                continue
            analysis = Analysis(region)
            plans = [planner(each, analysis) if _stands_alone(each, analysis) else None for each in region.body]
            if any(plans):
                rebuilder.definitions.update((id, each) for each in region.walk() for id in each.results)
                written = rebuilder.region((), functools.partial(_write, rebuilder, node, plans))
                kernel = rebuilder.append(node.instruction._replace(regions=(region.with_body(written.body),)))
                rebuilder.replace(node, kernel, kind="reassociating", note="; ".join(map(str, filter(None, plans))))
    return rebuilder.finish()


def _stands_alone(stage: Instruction, analysis: Analysis) -> bool:
    if stage.op != "stage" or stage.results or stage.attrs["spread"] or not points(stage):
        return False
    return all(analysis.definitions[id].op in ("parameter", "scratch") for id in stage.regions[0].captures)


def _write(rebuilder: Rebuilder, node: Node, plans: list[Plan | None]) -> None:
    writer = Writer(node)
    for statement, plan in zip(node.regions[0].body, plans, strict=True):
        if plan:
            plan.write(writer)
        else:
            rebuilder.append(statement)


def neutral(combiner: Combiner, dtype: DType) -> Value:
    return constant(neutral_element(combiner, dtype), dtype)


def combined(writer: Writer, count: int, term: Callable[[Index], Value], combiner: Combiner, dtype: DType) -> Value:
    """A reduction that starts from `neutral`."""
    total: Value
    if not is_float_sum(combiner, dtype):
        total = writer.loop({"n": count}, term, combiners=(combiner,))
        return total

    def with_sign(at: Index) -> tuple[Value, Any]:
        value = term(at)
        return value, value.view(f"i{dtype.itemsize}") < 0

    total, all_negative = writer.loop({"n": count}, with_sign, combiners=(combiner, COMBINERS["logical_and"]))
    return where(all_negative & (total == 0), neutral(combiner, dtype), total)
