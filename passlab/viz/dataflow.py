"""A snapshot's graph with its edges drawn where the data really flow, which is not always along operands."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from passlab.core.buffers import IN, OUT, modes, steps
from passlab.core.ir import Module
from passlab.core.op import OPS
from passlab.debugger.snapshot import ModuleSnapshot, Snapshot, Vertex


def flowing(snapshot: Snapshot) -> dict[str, Vertex]:
    vertices: Iterable[Vertex] = snapshot.vertices
    if isinstance(snapshot, ModuleSnapshot) and snapshot.level == "buffer":
        vertices = _from_writers(vertices, snapshot.module)
    return {vertex.key: vertex for vertex in _without_renaming(vertices)}


def renames_operands(vertex: Vertex) -> bool:
    """Whether its region's parameters are just other names for its operands, as in a fusion but not in a loop."""
    return vertex.op in OPS and OPS[vertex.op].isolated


def _from_writers(vertices: Iterable[Vertex], module: Module) -> Iterator[Vertex]:
    """Launches share only buffers, so each would stand alone. Lead each use of a buffer from its last writer."""
    writing = {each.op for each in steps(module.body) if set(modes(each)) - {IN}}
    access = (modes(each) for each in module.body.walk() if each.op in writing)
    roots: dict[str, str] = {}  # of views
    writers: dict[str, str] = {}
    for vertex in vertices:
        buffers = [roots.get(source, source) for source in vertex.sources]
        if vertex.op == "view":
            roots[vertex.key] = buffers[0]
        used = dict(enumerate(next(access))) if vertex.op in writing else {}
        pairs = enumerate(zip(vertex.sources, buffers, strict=True))
        sources = tuple(source if used.get(at) == OUT else writers.get(root, source) for at, (source, root) in pairs)
        writers.update((root, vertex.key) for at, root in enumerate(buffers) if used.get(at, IN) != IN)
        yield vertex if sources == vertex.sources else vertex._replace(sources=sources)


def _without_renaming(vertices: Iterable[Vertex]) -> Iterator[Vertex]:
    """Leave out the parameters of fusions and kernels, so that edges go straight to the nodes inside."""
    operands: dict[str | None, Iterator[str]] = {}
    renamed: dict[str, str] = {}
    for vertex in vertices:
        if vertex.op == "parameter" and vertex.parent in operands and (operand := next(operands[vertex.parent], None)):
            renamed[vertex.key] = operand
            continue
        if not renamed.keys().isdisjoint(vertex.sources):
            vertex = vertex._replace(sources=tuple(renamed.get(source, source) for source in vertex.sources))
        if renames_operands(vertex):
            operands[vertex.key] = iter(vertex.sources)
        yield vertex
