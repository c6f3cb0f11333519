"""Cut a graph into sections of a few dozen nodes, each with a layout of its own.

Layout takes seconds above a thousand nodes, and nobody can read the result. Sections cost time in proportion to the
graph, and only when they are opened. An edge between two sections ends at a port in each.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from passlab.viz.layout import Box, Shape

WHOLE = 80  # a graph of this many nodes is not cut
SMALLEST, LARGEST = 25, 55
_MOST_PORTS = 24  # a node with thousands of operands must not make a section of thousands of ports


@dataclass
class Node:
    key: str
    lines: list[str]
    kind: str  # op, terminal, block (a listing), closed (it can be opened) or port
    status: str = "same"
    values: list[str] = field(default_factory=list)
    tooltip: str = ""
    sources: dict[str, str] = field(default_factory=dict)  # the status of each edge to it, by the other end's key
    clusters: tuple[str, ...] = ()  # the keys of those that it lies in, the outermost first

    def for_page(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("key", "lines", "kind", "status", "values", "tooltip")}


def sections(nodes: Sequence[Node], cluster_labels: Mapping[str, str]) -> Iterator[tuple[dict[str, Any], Shape]]:
    """What the page draws for each section, and the shape whose layout it needs for that."""
    nodes = _leaves_by_their_users(nodes)
    by_key = {node.key: node for node in nodes}
    users: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in node.sources:
            users[source].append(node)
    for own in _cut(nodes):
        yield _section(own, by_key, users, cluster_labels)


def _leaves_by_their_users(nodes: Sequence[Node]) -> list[Node]:
    """Move each constant and parameter to just before its first user, so that both fall in one section."""
    used = {source for node in nodes for source in node.sources}
    leaves = {node.key: node for node in nodes if not node.sources and node.key in used}
    moved = set(leaves)
    ordered = []
    for node in nodes:
        if node.key not in moved:
            ordered += [*(leaves.pop(source) for source in node.sources if source in leaves), node]
    return ordered


def _cut(nodes: Sequence[Node]) -> Iterator[Sequence[Node]]:
    """Cut where the fewest values cross, and between clusters if that is possible."""
    positions = {node.key: position for position, node in enumerate(nodes)}
    last_use = {source: position for position, node in enumerate(nodes) for source in node.sources}
    changes = [0] * (len(nodes) + 1)
    for source, use in last_use.items():
        first, last = sorted((positions[source], use))
        changes[first + 1] += 1
        changes[last + 1] -= 1
    crossing = list(accumulate(changes))

    def cost(position: int) -> tuple[int, int, int]:
        return len(set(nodes[position - 1].clusters) & set(nodes[position].clusters)), crossing[position], -position

    start = 0
    while len(nodes) - start > WHOLE:
        end = min(range(start + SMALLEST, start + LARGEST + 1), key=cost)
        yield nodes[start:end]
        start = end
    if nodes:
        yield nodes[start:]


def _port(arrow: str, carried: Node, far_end: Node, sources: dict[str, str]) -> Node:
    name = carried.values[0] if carried.values else carried.lines[0]
    tooltip = f"Go to {far_end.tooltip}"
    return Node(far_end.key, [f"{arrow} {name[-20:]}"], "port", "same", carried.values, tooltip, sources)


def _section(
    own: Sequence[Node], by_key: Mapping[str, Node], users: Mapping[str, list[Node]], cluster_labels: Mapping[str, str]
) -> tuple[dict[str, Any], Shape]:
    keys = {node.key for node in own}
    outside = dict.fromkeys(source for node in own for source in node.sources if source not in keys)
    inlets = [_port("↑", by_key[key], by_key[key], {}) for key in list(outside)[:_MOST_PORTS]]
    leaving = ((node, next((user for user in users[node.key] if user.key not in keys), None)) for node in own)
    outlets = [_port("↓", node, user, {node.key: user.sources[node.key]}) for node, user in leaving if user]
    nodes = [*inlets, *own, *outlets[:_MOST_PORTS]]

    positions = {node.key: position for position, node in enumerate([*inlets, *own])}
    edges = {
        (positions[source], position): status
        for position, node in enumerate(nodes)
        for source, status in node.sources.items()
        if source in positions
    }
    outer = {inner: outer for node in own for outer, inner in zip((None, *node.clusters), node.clusters, strict=False)}
    numbers: dict[str | None, int] = {key: number for number, key in enumerate(outer)}
    boxes = (Box.around(node.lines, numbers[node.clusters[-1]] if node.clusters else None) for node in nodes)
    shape = Shape(tuple(boxes), tuple(edges), tuple(numbers.get(each) for each in outer.values()))
    commonest = Counter(node.lines[0] for node in own if node.kind != "terminal").most_common(4)
    drawn = {
        "layout": shape.digest,
        "summary": ", ".join(title for title, _ in commonest),
        "nodes": [node.for_page() for node in nodes],
        "edges": list(edges.values()),
        "clusters": [cluster_labels[key] for key in outer],
    }
    return drawn, shape
