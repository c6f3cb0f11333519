"""Run attention as one kernel, so that its scores never leave the cache.

    s = q @ k.T;  p = softmax(s);  y = p @ v   ->  stage(head, block) { scores; softmax; weighted sum }

Each task takes a block of queries through all three steps. The rule looks at kernels, not at ops: any work on whole
rows between two products will do, however the model spells its scaling, mask and softmax.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence

from passlab.core import Decline, Node, Value, decline, rule, rule_pass
from passlab.core.index import Index, unravelled
from passlab.core.ir import Instruction
from passlab.core.ops import kernel as ops
from passlab.core.target import Target, cpu_target
from passlab.passes.graph.patterns import has_one_use
from passlab.passes.kernel.nests import Statements, accesses, body_of, fresh_name, rewritten, substituted, with_attrs
from passlab.passes.kernel.pairs import Pair, is_single_stage

from . import packing, template
from .products import Product, product_in
from .tiles import blocks, choose_tile, cycles
from .writer import Code, Point, Writer

MIN_QUERIES = 8
MAX_BLOCK = 48

Step = Callable[[Point], None]


@rule("kernel", kind="reassociating")
def attention_in_blocks(node: Node) -> tuple[Value, ...] | Decline | None:
    """Merge a product, the row kernel that feeds it, and the product that feeds that."""
    rows = _feeder(node, is_product=False) if _is_stage(node, is_product=True) else None
    if rows is None or not any(each.regions for each in body_of(body_of(rows.instruction)[0])):
        return None
    if (scores := _feeder(rows, is_product=True)) is None:
        return None
    kernel = scores.instruction
    for second in (rows.instruction, node.instruction):
        kernel = Pair.of(kernel, second).kernel(internal=set(kernel.results))
        if kernel.results != second.results:
            return decline("the three kernels do not walk the same rows")
    return _in_blocks(Node(node.graph, with_attrs(kernel, name="attention")), cpu_target())


def _is_stage(node: Node, is_product: bool) -> bool:
    plain = node.op == "kernel" and is_single_stage(node.instruction) and not node.attrs["updates"]
    return plain and ("contract" in node.regions[0].ops) == is_product


def _feeder(node: Node, is_product: bool) -> Node | None:
    """A kernel of this kind whose one result only this node uses."""
    alone = (each.producer for each in node.operands if has_one_use(each))
    return next((each for each in alone if len(each.results) == 1 and _is_stage(each, is_product)), None)


def _in_blocks(node: Node, target: Target) -> tuple[Value, ...] | Decline:
    (stage,) = body_of(node.instruction)
    outer = dict(stage.attrs["axes"])
    found = _two_products(body_of(stage), outer)
    if not found or found[0].rows != found[1].rows or found[0].m < MIN_QUERIES:
        return decline(f"it needs two products of the same {MIN_QUERIES} or more rows, and whole rows between them")
    writer, queries = Writer(node), found[0].rows
    size = min(range(MIN_QUERIES, MAX_BLOCK + 1), key=lambda size: _cycles(found, size, target))
    block, row = fresh_name("block", writer.taken), fresh_name("query", writer.taken)
    batch = {name: count for name, count in outer.items() if name not in queries} | {block: blocks(found[0].m, size)}
    # The products work on a whole block, so the scratch that they touch has to hold one.
    touched = {access.buffer for access in accesses([each for each in body_of(stage) if _is_product(each)], {})}
    scratch = {each.results[0]: each.types[0] for each in body_of(stage) if not touched.isdisjoint(each.results)}
    private = {each.results[0] for each in stage.regions[0].walk() if each.op == "scratch"}
    ranges, query = batch | {row: size}, Index.of(block) * size + Index.of(row)

    def in_block(statement: Instruction, _: object) -> Instruction:
        """Each query of a block gets its own row of scratch. One past the end repeats the first, and stores nothing."""
        if statement.op in ("load", "store") and statement.args[0] in scratch:
            return with_attrs(statement, at=statement.attrs["at"] + Index.of(row) * scratch[statement.args[0]].size)
        if statement.op == "store" and statement.args[0] not in private and found[0].m % size:
            return with_attrs(statement, guards=(*statement.attrs["guards"], (query, found[0].m)))
        return statement

    wrapped = unravelled(query.modulo(found[0].m, ranges), list(queries.values()), ranges)
    statements = [each for each in body_of(stage) if scratch.keys().isdisjoint(each.results)]
    statements = rewritten(substituted(statements, dict(zip(queries, wrapped, strict=True)), ranges), {}, in_block)
    between = Code([each for each in statements if not _is_product(each)])
    steps = [_step(writer, each, batch, {row: size}, target) for each in _two_products(statements, ranges)]

    def task(point: Point) -> None:
        writer.buffers |= {id: ops.scratch(type.with_shape((size, type.size))) for id, type in scratch.items()}
        steps[0](point)
        writer.loop({row: size}, lambda at: writer.copy(between, {**point, row: at}))
        steps[1](point)

    return writer.finish(lambda: writer.over(batch, task, parallel=template.is_parallel(found[0])))


def _is_product(statement: Instruction) -> bool:
    return any("contract" in region.ops for region in statement.regions)


def _two_products(statements: Statements, outer: dict[str, int]) -> list[Product]:
    """The products that the statements begin and end with, if those share only memory with the rest."""
    working = [each for each in statements if each.op != "scratch"]
    ends = [each for each in working if _is_product(each)]
    values = {result for each in working for result in each.results}
    if ends != [working[0], working[-1]] or any(values.intersection(each.uses) for each in ends):
        return []
    found = [product_in(each, outer) for each in ends]
    scratch = {each.results[0] for each in statements if each.op == "scratch"}
    usable = [each for each in found if isinstance(each, Product) and _fits_a_block(each, scratch)]
    whole = all(each.batch.keys() | each.rows.keys() == outer.keys() for each in usable)
    return usable if len(usable) == 2 and whole else []


def _fits_a_block(product: Product, scratch: set[int]) -> bool:
    """A block's queries share the right factor, so that cannot come from scratch, of which each has its own."""
    shares_right = all(access.buffer not in scratch for access in accesses(product.right.statements, {}))
    return shares_right and not product.is_lanewise and product.left.only_load is not None


def _cycles(products: Sequence[Product], size: int, target: Target) -> float:
    itemsize = products[0].dtype.itemsize
    shapes = [(size, each.n, each.k, itemsize, target) for each in products]
    # Each block reads the keys and the values again, and its scores should stay in a near cache.
    shared = sum(each.n * each.k for each in products) * itemsize
    reading = 0 if 2 * shared <= target.l2_bytes else shared / 32
    scores = 2 * size * products[0].n * itemsize
    spilling = 1 if scores <= target.l1_bytes else 1.05 if 2 * scores <= target.l2_bytes else 1.2
    ragged = 1.05 if products[0].m % size else 1  # every block then pays for guards and wrapped addresses
    multiplying = sum(cycles(choose_tile(*shape), *shape) for shape in shapes)
    return blocks(products[0].m, size) * (multiplying + reading + size * products[0].n / 2) * spilling * ragged


def _step(writer: Writer, product: Product, batch: dict[str, int], rows: dict[str, int], target: Target) -> Step:
    product = dataclasses.replace(product, batch=batch, rows=rows)
    tile = choose_tile(math.prod(rows.values()), product.n, product.k, product.dtype.itemsize, target)
    compact = packing.is_compact(product, tile, target)
    right = (
        packing.in_place_right(writer, product, tile) if compact else packing.packed_right(writer, product, tile, batch)
    )

    def left(point: Point) -> Value:
        return writer.copy(product.left, point)

    def write(point: Point) -> None:
        sizes = {"panel": blocks(product.n, tile.columns), "rows": blocks(product.m, tile.rows)}
        writer.loop(
            sizes, lambda panel, at: template.multiply_tile(writer, product, tile, left, right, point, at, panel)
        )

    return write


fuse_attention = rule_pass("fuse_attention", [attention_in_blocks], __doc__)
