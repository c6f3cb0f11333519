"""Run at compile time the kernels whose inputs are all constants, such as those that pack weights.

    p = kernel(w) { p[panel, k, lane] = w[k, 64 * panel + lane] }  ->  p = constant

The constant is a recipe over the original weights: no snapshot holds its bytes, only the compiled program. A kernel
is folded only if it does a fixed amount of work for each element, and the evaluator gives the bits that its code would.
"""

from __future__ import annotations

from passlab.core import Decline, Instruction, Literal, Node, Value, constant, decline, rewriting, rule, rule_pass
from passlab.core.literal import Recipe
from passlab.core.op import OPS

MAX_GROWTH = 8  # Winograd's filters are four times the size, and a panel may be mostly filling
SMALL_BYTES = 1 << 16


@rule("kernel", kind="exact")
def fold_kernel(node: Node) -> Value | Decline | None:
    """Replace a kernel of constants by its result."""
    producers = [operand.producer for operand in node.operands]
    if not producers or any(each.op != "constant" for each in producers):
        return None
    if len(node.results) != 1:
        return decline("it has several results")
    literals = tuple(each.attrs["value"] for each in producers)
    if node.result.nbytes > MAX_GROWTH * sum(each.type.nbytes for each in literals) + SMALL_BYTES:
        return decline("its result is much larger than its inputs")
    if reason := next(filter(None, map(_why_at_run_time, node.regions[0].walk())), None):
        return decline(reason)
    recipe = Recipe("kernel", literals, node.attrs, rewriting().source.flush_denormals, node.regions)
    return constant(Literal.derived(recipe, node.result.type))


def _why_at_run_time(statement: Instruction) -> str | None:
    if statement.op == "check":
        return "it may raise an error, which belongs to the run"
    if (statement.regions and statement.results) or statement.op in ("running", "ranking"):
        return "it combines many elements into each, which would take the evaluator long"
    if OPS[statement.op].elementwise and not OPS[statement.op].correctly_rounded:
        return f"its code would only come close to the evaluator's {statement.op}"
    return None


fold_kernels = rule_pass("fold_kernels", [fold_kernel], __doc__)
