"""Run at compile time the kernels whose inputs are all constants, such as those that pack weights.

    p = kernel(w, name="pack")  ->  p = constant

The constant is a recipe over the original weights: no snapshot holds its bytes, only the compiled program.
"""

from __future__ import annotations

from passlab.core import Decline, Literal, Node, Value, constant, decline, rewriting, rule, rule_pass
from passlab.core.literal import Recipe

MAX_GROWTH = 8  # Winograd's filters are four times the size, and a panel may be mostly filling
SMALL_BYTES = 1 << 16


@rule("kernel", kind="exact")
def fold_kernel(node: Node) -> Value | Decline | None:
    """Replace a kernel that only rearranges constants by its result."""
    producers = [operand.producer for operand in node.operands]
    if not node.attrs["name"].startswith("pack") or len(node.results) != 1:
        return None
    if not producers or any(each.op != "constant" for each in producers):
        return decline("its input is not a constant, so it is packed at each call")
    literals = tuple(each.attrs["value"] for each in producers)
    if node.result.type.nbytes > MAX_GROWTH * sum(each.type.nbytes for each in literals) + SMALL_BYTES:
        return decline("its result is much larger than its inputs")
    recipe = Recipe("kernel", literals, node.attrs, rewriting().source.flush_denormals, node.regions)
    return constant(Literal.derived(recipe, node.result.type))


fold_kernels = rule_pass("fold_kernels", [fold_kernel], __doc__)
