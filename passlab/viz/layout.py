"""Where Graphviz puts the boxes and arrows of a graph.

Graphviz is told only sizes and connections. So no name from a user's program can be read as DOT, the result does
not depend on the system's fonts, and graphs of one shape share one layout.
"""

from __future__ import annotations

import hashlib
import json
import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import graphviz
import pygraphviz

CHARACTER_WIDTH = 7.3  # pixels, as are all lengths here
LINE_HEIGHT = 15
_POINTS_PER_INCH = 72
_SPACING = {"nodesep": "0.22", "ranksep": "0.3", "newrank": "true", "nslimit": "20"}
_LIBRARY = threading.Lock()  # Graphviz keeps global state


class Box(NamedTuple):
    width: int
    height: int
    cluster: int | None = None

    @classmethod
    def around(cls, lines: Sequence[str], cluster: int | None) -> Box:
        # Whole steps of width let graphs that differ only in their ids have the same shape.
        width = 24 * round((CHARACTER_WIDTH * max(map(len, lines)) + 26) / 24)
        return cls(width, LINE_HEIGHT * len(lines) + 8, cluster)


class Shape(NamedTuple):
    """A graph without its text. Boxes and clusters go by position; each cluster names the one that it lies in."""

    boxes: tuple[Box, ...]
    edges: tuple[tuple[int, int], ...]
    clusters: tuple[int | None, ...]

    @property
    def digest(self) -> str:
        return hashlib.blake2b(repr(self).encode(), digest_size=8).hexdigest()


def lay_out(shape: Shape) -> dict[str, Any]:
    """The position of each box, edge and cluster, in the shape's order, from the top left corner."""
    with _LIBRARY:
        graph = pygraphviz.AGraph(string=_dot(shape).source)
        placed = json.loads(graph.draw(format="json0", prog="dot"))
        graph.close()
    *_, width, height = _numbers(placed["bb"])
    objects = {each["name"]: each for each in placed.get("objects", ())}
    splines = {int(each["id"]): each["pos"] for each in placed.get("edges", ()) if "pos" in each}

    def point(text: str) -> list[float]:
        x, y = _numbers(text)
        return [round(x), round(height - y)]

    def box(index: int, size: Box) -> list[float]:
        x, y = point(objects[f"n{index}"]["pos"])
        return [x - size.width // 2, y - size.height // 2, size.width, size.height]

    def edge(spline: str) -> list[list[float]]:
        tip, *curve = spline.partition(";")[0].removeprefix("e,").split()
        return [[each for text in curve for each in point(text)], point(tip)]

    def cluster(index: int) -> list[float]:
        left, bottom, right, top = _numbers(objects[f"cluster{index}"]["bb"])
        return [round(each) for each in (left, height - top, right - left, top - bottom)]

    return {
        "width": round(width),
        "height": round(height),
        "nodes": [box(index, size) for index, size in enumerate(shape.boxes)],
        "edges": [edge(splines[index]) if index in splines else None for index in range(len(shape.edges))],
        "clusters": [cluster(index) for index in range(len(shape.clusters))],
    }


def _numbers(text: str) -> list[float]:
    return [float(each) for each in text.split(",")]


def _dot(shape: Shape) -> graphviz.Digraph:
    blank = {"shape": "box", "fixedsize": "true", "label": ""}
    root = graphviz.Digraph(graph_attr=_SPACING, node_attr=blank, edge_attr={"arrowsize": "0.6"})
    graphs: dict[int | None, graphviz.Digraph] = defaultdict(lambda: graphviz.Digraph(graph_attr={"margin": "18"}))
    graphs[None] = root
    for index, (width, height, cluster) in enumerate(shape.boxes):
        graphs[cluster].node(
            f"n{index}", width=f"{width / _POINTS_PER_INCH:.3f}", height=f"{height / _POINTS_PER_INCH:.3f}"
        )
    for index in reversed(range(len(shape.clusters))):  # a cluster comes after the one that it lies in
        graphs[index].name = f"cluster{index}"
        graphs[shape.clusters[index]].subgraph(graphs[index])
    sources, targets = {source for source, _ in shape.edges}, {target for _, target in shape.edges}
    for index, (source, target) in enumerate(shape.edges):
        # A heavy edge is kept upright. Otherwise each layer's weights would push a model's spine further aside.
        is_spine = source in targets and target in sources
        root.edge(f"n{source}", f"n{target}", id=str(index), weight="20" if is_spine else "1")
    return root
