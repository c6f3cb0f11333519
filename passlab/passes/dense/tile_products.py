"""Give each matmul and convolution the loops of the matmul template.

    stage(i, j) { contract(k) { a[i, k] * b[k, j] } }
    ->  p = pack(b)
        stage(block, panel) { stage(row: 6, lane: 64, tile) { contract(k) { a[.., k] * p[panel, k, lane] } } }

A tile of the result stays in registers while the inner axes run, and the epilogue works on it there. The right
factor is packed into panels, so that a tile reads it in order. The tile's size comes from the target's registers,
and the blocks from its caches. Factors that are bytes are packed several to a word, for the dot instructions.
"""

from __future__ import annotations

from collections.abc import Callable

from passlab.core import Decline, Node, Value, decline, rewriting, rule, rule_pass
from passlab.core.ir import Instruction
from passlab.core.target import Target, cpu_target

from . import packing, streaming, template
from .products import Product, product_in
from .template import Plan
from .words import in_words
from .writer import Code, Writer

# A planner gives a plan, or why it has none, or `None` for a product that was never its concern.
Planner = Callable[[Writer, Product, Target], Plan | str | None]
MIN_COLUMNS = 4


def rewrite_products(node: Node, planner: Planner) -> tuple[Value, ...] | Decline | None:
    """The kernel with a new plan for each of its stages that the planner takes on."""
    (region,) = node.regions
    if "contract" not in region.ops or node.attrs["updates"]:
        return None
    if any(each.op != "stage" or each.results for each in region.body):
        return decline("its stages share values")
    writer = Writer(node)
    plans = [_plan(writer, stage, planner) for stage in region.body]
    if not any(isinstance(each, Plan) for each in plans):
        reasons = [each for each in plans if isinstance(each, str)]
        return decline(reasons[0]) if reasons else None

    def write() -> None:
        for stage, plan in zip(region.body, plans, strict=True):
            if isinstance(plan, Plan):
                plan.write()
            else:
                writer.copy(Code([stage]), {})

    rewriting().note = "; ".join(each.description for each in plans if isinstance(each, Plan))
    return writer.finish(write)


def _plan(writer: Writer, stage: Instruction, planner: Planner) -> Plan | str | None:
    is_tiled = any(each.attrs.get("tile") for each in stage.regions[0].walk())
    if is_tiled or "contract" not in stage.regions[0].ops:
        return None
    product = product_in(stage)
    return product if isinstance(product, str) else planner(writer, product, cpu_target())


def _tiled(writer: Writer, product: Product, target: Target) -> Plan | str:
    if product.is_lanewise and product.m > 1 and packing.column_stride(product) not in (None, 1):
        return template.plan_lanewise(writer, product)
    if product.is_lanewise:
        return "both factors vary along the vectors, so a tile would reuse neither"
    along_inner = all(1 in (index.stride(name) for name in product.inner) for index in product.right.indices)
    if product.n < MIN_COLUMNS or (product.m == 1 and along_inner and not writer.is_constant(product.right)):
        return "it is a few dot products, which the schedule vectorises along their length"
    if cut := streaming.cut_for(writer, product, target):
        return streaming.plan(writer, product, cut)
    return template.plan(writer, in_words(writer, product, target), target)


@rule("kernel", kind="reassociating")
def tile_product(node: Node) -> tuple[Value, ...] | Decline | None:
    """Pack the factors, and compute the result a register tile at a time."""
    return rewrite_products(node, _tiled)


tile_products = rule_pass("tile_products", [tile_product], __doc__)
