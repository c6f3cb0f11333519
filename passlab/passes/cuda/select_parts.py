"""Write a concatenation of a few slices as a choice among them, which fuses into its users.

    concatenate(x[1:], x[:1])  ->  where(iota < n - 1, pad(x[1:]), pad(x[:1]))

A concatenation goes to memory, with a launch for each part. This is how `np.roll` and padding by reflection are traced.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.core import Decline, Node, Value, decline, ops, rule, rule_pass, where
from passlab.passes.graph.patterns import made_by

MOST_PARTS = 3


@rule("concatenate", kind="exact")
def select_part(node: Node) -> Value | Decline | None:
    parts, axis, (whole,) = node.operands, node.attrs["axis"], node.results
    if not whole.size or not any(made_by(part, "slice") for part in parts):
        return None
    if len(parts) > MOST_PARTS:
        return decline("each element would be looked for in too many parts")
    start, chosen = 0, parts[0]
    for number, part in enumerate(parts):
        widths = [(0, 0)] * whole.ndim
        widths[axis] = start, whole.shape[axis] - start - part.shape[axis]
        padded: Any = np.pad(part, widths)
        chosen = where(ops.iota(whole.shape, axis) < start, chosen, padded) if number else padded
        start += part.shape[axis]
    return chosen


select_parts = rule_pass("select_parts", [select_part], __doc__)
