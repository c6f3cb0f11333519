"""What the graph view draws for two snapshots: their nodes together, each marked with what happened to it.

A node with a region, such as a kernel, is a cluster round the nodes inside it. In a large graph it is closed, and
its inside is a graph of its own. A vertex whose op is "block" shows its lines, as in a control-flow graph.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from passlab.debugger.diff import GraphDiff
from passlab.debugger.snapshot import Snapshot, Vertex
from passlab.viz.dataflow import flowing, renames_operands
from passlab.viz.layout import Shape
from passlab.viz.naming import clipped, namer
from passlab.viz.sections import Node, sections

OPEN_UP_TO = 120  # nodes
_WIDELY_USED = 4  # uses in the two snapshots together
_TERMINALS = ("parameter", "constant", "output")
_LABEL_WIDTH, _BLOCK_WIDTH, _BLOCK_LINES = 30, 64, 14
_NAME = re.compile(r'(?:^|, )name="([^"]*)"')
_ATTRIBUTES = re.compile(r'\((?:%(?:"[^"]*")?[\w.]*(?:, )?)*(.*)\)(?: : [^()]*)?(?: \{)?$')


class Picture:
    def __init__(self, old: Snapshot, new: Snapshot) -> None:
        self.old, self.new, self.name = old, new, namer(new)
        self.status = GraphDiff.between(old, new).status
        self.earlier, self.later = flowing(old), flowing(new)
        self.vertices = {vertex.key: vertex for vertex in self._merged()}
        self.first_users = {source: each.key for each in reversed(self.vertices.values()) for source in each.sources}
        self.scalars = self._scalars()
        self.vertices = {key: each for key, each in self.vertices.items() if not (each.parent and key in self.scalars)}
        self.children: dict[str | None, list[Vertex]] = defaultdict(list)
        for vertex in self.vertices.values():
            self.children[vertex.parent].append(vertex)
        self.owners = self.children.keys() - {None}

    @cached_property
    def closed(self) -> list[str]:
        """The keys of the nodes whose insides are graphs of their own."""
        outermost = [vertex.key for vertex in self.children[None] if vertex.key in self.owners]
        return outermost if len(self.vertices) > OPEN_UP_TO and len(outermost) > 1 else []

    def sections(self, inside: str | None = None) -> Iterator[tuple[dict[str, Any], Shape]]:
        if inside is None and self.closed:
            nodes = [
                self._closed(each) if each.key in self.owners else self._node(each) for each in self.children[None]
            ]
        else:
            nodes = list(self._opened(self.children[None] if inside is None else [self.vertices[inside]], ()))
        keys = {node.key for node in nodes}
        for node in nodes:
            node.sources = {key: status for key, status in node.sources.items() if key in keys}
        return sections(nodes, {key: self._cluster_label(key) for node in nodes for key in node.clusters[-1:]})

    def _merged(self) -> Iterator[Vertex]:
        """The new vertices, with each removed one before the survivor that came next."""
        removed: list[Vertex] = []
        before: dict[str, list[Vertex]] = {}
        for vertex in self.earlier.values():
            if self.status[vertex.key] == "removed":
                removed.append(vertex)
            elif removed and vertex.key in self.later:
                before[vertex.key], removed = removed, []
        for vertex in self.later.values():
            yield from before.get(vertex.key, ())
            yield vertex
        yield from removed

    @cached_property
    def _texts(self) -> dict[str, list[str]]:
        """Each vertex's own line, and those that follow it up to the next vertex's."""
        texts: dict[str, list[str]] = {}
        for snapshot in (self.old, self.new):
            current: list[str] = []
            for line in snapshot.lines:
                if line.key in self.vertices:
                    current = texts[line.key] = []
                current.append(line.text.strip())
        return texts

    def _scalars(self) -> dict[str, str]:
        """The small constants that are written in the nodes that use them, as their edges would fill the picture.

        One inside a region has no node. One that is widely used keeps its node, and the edge to its first user.
        """
        uses = Counter(source for each in (*self.earlier.values(), *self.later.values()) for source in each.sources)
        constants = (each for each in self.vertices.values() if each.op == "constant" and uses[each.key])
        keys = (each.key for each in constants if each.parent or uses[each.key] > _WIDELY_USED)
        return {key: text for key in keys if self.status[key] != "changed" and (text := self._attributes(key))}

    def _attributes(self, key: str) -> str:
        found = _ATTRIBUTES.search(self._texts[key][0]) if self.new.language == "plir" and key in self._texts else None
        return found[1].removesuffix("...") if found else ""

    def _node(self, vertex: Vertex, clusters: tuple[str, ...] = ()) -> Node:
        text, *following = self._texts.get(vertex.key, [vertex.op])
        values = [self.name(each) for each in vertex.ids]
        if vertex.op == "block":
            kind, lines = "block", [clipped(line, _BLOCK_WIDTH) for line in (text, *following) if line not in ("", "}")]
            if len(lines) > _BLOCK_LINES:
                lines[_BLOCK_LINES - 3 : -2] = [f"⋯ {len(lines) - _BLOCK_LINES + 1} more lines"]
        else:
            kind = "terminal" if vertex.op in _TERMINALS else "op"
            scalars = [self.scalars[source] for source in vertex.sources if source in self.scalars]
            title, attributes = vertex.op, ", ".join(filter(None, [*scalars, self._attributes(vertex.key)]))
            if vertex.op == "constant" and attributes:
                title, attributes = attributes, ""
            elif named := _NAME.search(attributes):
                title, attributes = f"{title} {named[1]}", ""
            typed = " ".join([*(clipped(value, 14) for value in values[:1]), vertex.type]).strip()
            lines = [clipped(line, _LABEL_WIDTH) for line in (title, attributes, typed) if line] or [""]
        tooltip = clipped(text, 160)
        return Node(vertex.key, lines, kind, self._status(vertex), values, tooltip, self._edges(vertex), clusters)

    def _status(self, vertex: Vertex) -> str:
        """A node that only moved into a fusion is the same node."""
        old = self.earlier.get(vertex.key)
        only_moved = old and old.parent != vertex.parent and old._replace(parent=vertex.parent) == vertex
        return "same" if only_moved else self.status[vertex.key]

    def _edges(self, vertex: Vertex) -> dict[str, str]:
        now = () if self.status[vertex.key] == "removed" else vertex.sources
        then = dict.fromkeys(self.earlier[vertex.key].sources if vertex.key in self.earlier else (), "removed")
        edges = then | {source: "same" if source in then else "added" for source in now}
        return {
            key: each
            for key, each in edges.items()
            if key not in self.scalars or self.first_users.get(key) == vertex.key
        }

    def _within(self, key: str) -> Iterator[Vertex]:
        for child in self.children[key]:
            yield child
            if child.key in self.owners:
                yield from self._within(child.key)

    def _closed(self, vertex: Vertex) -> Node:
        node, inner = self._node(vertex), list(self._within(vertex.key))
        node.lines.append(
            f"▸ open its {sum(self.status[each.key] != 'removed' for each in inner) or len(inner):,} nodes"
        )
        if node.lines[0] == vertex.op:  # it has no name, so say what it does
            working = dict.fromkeys(each.op for each in inner if each.op not in _TERMINALS)
            node.lines[0] = clipped(" ".join([f"{vertex.op}:", *working]), _LABEL_WIDTH)
        node.kind = "closed"
        if node.status == "same" and any(self.status[each.key] != "same" for each in inner):
            node.status = "changed"
        return node

    def _opened(self, vertices: list[Vertex], clusters: tuple[str, ...]) -> Iterator[Node]:
        """A region's nodes come before their owner, which stands for its results."""
        for vertex in vertices:
            if vertex.key not in self.owners:
                yield self._node(vertex, clusters)
                continue
            inner = list(self._opened(self.children[vertex.key], (*clusters, vertex.key)))
            owner = self._node(vertex, (*clusters, vertex.key))
            self._thread(vertex, owner, {node.key: node for node in inner})
            yield from inner
            yield owner

    def _thread(self, vertex: Vertex, owner: Node, inner: dict[str, Node]) -> None:
        """Lead a node's operands into its region, and what nothing there uses on to the node."""
        present = [each for each in self.children[vertex.key] if self.status[each.key] != "removed"]
        if not renames_operands(vertex):
            parameters = [inner[each.key] for each in present if each.op == "parameter"]
            for parameter, source in zip(parameters, vertex.sources, strict=False):
                parameter.sources[source] = owner.sources.get(source, "same")
        read = {source for node in inner.values() for source in node.sources}
        owner.sources = {source: status for source, status in owner.sources.items() if source not in read}
        used = {source for node in inner.values() for source, status in node.sources.items() if status != "removed"}
        for each in present:
            if each.key not in used and each.op not in (*_TERMINALS, "block"):
                owner.sources[each.key] = "added" if self.status[each.key] == "added" else "same"

    def _cluster_label(self, key: str) -> str:
        return self._node(self.vertices[key]).lines[0]
