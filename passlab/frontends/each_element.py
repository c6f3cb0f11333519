"""Apply a function of scalars to each element of some arrays, as `np.vectorize` and HLO's `map` do."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlab.core import ops
from passlab.core.graph import current_graph
from passlab.core.ir import Region
from passlab.core.op import OPS
from passlab.core.ops.control import scan
from passlab.core.value import Value


def is_elementwise(region: Region) -> bool:
    return all((each.op == "constant" or OPS[each.op].elementwise) and not each.types[0].shape for each in region.body)


def for_each_element(region: Region, arrays: Sequence[Value]) -> tuple[Value, ...]:
    """The region's nodes on whole arrays if they are all elementwise, and otherwise a loop over the elements."""
    graph, shape = current_graph(), np.broadcast_shapes(*(each.shape for each in arrays))
    arrays = [ops.broadcast(each, shape) for each in arrays]
    if not is_elementwise(region):
        _, stacks = scan(lambda _, items: ((), graph.inline(region, items)), (), [x.reshape(-1) for x in arrays])
        return tuple(ops.reshape(each, shape) for each in stacks)
    needed = set(region.outputs)
    for each in reversed(region.body):
        needed.update(() if needed.isdisjoint(each.results) else each.args)
    values = dict(zip(region.parameter_ids, arrays, strict=True))
    values |= {id: ops.broadcast(graph.value(id), shape) for id in region.captures}
    for each in (each for each in region.body if not needed.isdisjoint(each.results)):
        if each.op == "constant":
            values[each.results[0]] = ops.full(shape, each.attrs["value"].scalar, each.types[0].dtype)
        else:
            results = graph.add(each.op, [values[arg] for arg in each.args], each.attrs)
            values.update(zip(each.results, results, strict=True))
    return tuple(values[id] for id in region.outputs)
