"""Keep memory busy while a row is worked on in cache.

In a softmax, one loop waits for the row, the next computes, and the last waits for the result's memory. So the
loop that computes asks for the next row, and for the result's, and neither is waited for.
"""

from __future__ import annotations

from passlab.core import Instruction
from passlab.core.index import Index
from passlab.core.ops.kernel import Axes
from passlab.core.target import Target
from passlab.passes.kernel.nests import accesses, body_of, with_body
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.vector_axis import size_of

BUSY_LOOP = 12  # instructions; a shorter loop leaves memory no idle time to use
ROW_SHARE = 16  # a row may take this part of the second-level cache


def with_prefetches(stage: Instruction, analysis: Analysis, target: Target, outer: Axes = ()) -> Instruction:
    body, (row, _), axes = list(body_of(stage)), stage.attrs["axes"][-1], (*outer, *stage.attrs["axes"])
    nests = [at for at, each in enumerate(body) if each.regions]
    if len(nests) == 1 and (chunk := body[nests[0]]).op == "stage" and chunk.attrs["axes"] and not chunk.attrs["tile"]:
        # The rows are in chunks, as those of a split reduction are.
        body[nests[0]] = with_prefetches(chunk, analysis, target, axes)
        return with_body(stage, body)
    loops = [at for at, each in enumerate(body) if each.attrs.get("tile") and len(each.attrs["axes"]) == 1]
    host = max(loops, key=lambda at: size_of(body[at]), default=0)
    if len(loops) < 2 or size_of(body[host]) < BUSY_LOOP:
        return stage
    streams: dict[int, tuple[int, Index]] = {}  # for each large buffer, the loop that meets it first, and where
    for position in loops:
        for access in accesses([body[position]], {}):
            is_large = analysis.types[access.buffer].nbytes > target.l2_bytes
            if is_large and access.at.stride(row) and len(access.instruction.args) == 1 + access.writes:
                streams.setdefault(access.buffer, (position, access.at))
    ((axis, length),), rows, hints = body[host].attrs["axes"], dict(stage.attrs["tile"]).get(row, 1), []
    for buffer, (position, at) in streams.items():
        ((own, size),) = body[position].attrs["axes"]
        fits = rows * size * analysis.types[buffer].dtype.itemsize * ROW_SHARE <= target.l2_bytes
        if position != host and size == length and at.stride(own) == 1 and fits and at.variables <= {own, *dict(axes)}:
            ahead = at.substitute({own: Index.of(axis), row: Index.of(row) + rows * (position < host)})
            hints.append(Instruction("prefetch", (buffer,), (), (), {"at": ahead}, (), body[host].location))
    body[host] = with_body(body[host], [*hints, *body_of(body[host])])
    return with_body(stage, body) if hints else stage
