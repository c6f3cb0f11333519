"""Which value the user means, and where it is after each step: under which id, and in which kernels."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from passlab.core import buffers
from passlab.core.errors import Error
from passlab.core.ir import Instruction, Location, Module, Node
from passlab.core.op import OPS
from passlab.core.value import Value
from passlab.debugger.step import Step

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording


class Place(NamedTuple):
    step: Step | None  # None before the first
    module: Module
    id: int  # which may no longer exist
    homes: list[Instruction]  # the fusions, kernels or launches that compute it


def identify(recording: Recording, given: Any) -> Node:
    """The node of a value, an id or a name, in the first snapshot that has it. A Python line gives its last."""
    if isinstance(given, Node):
        given = next(iter(given.instruction.results or given.instruction.args), None)
    given = given.id if isinstance(given, Value) else given
    if isinstance(given, str) and (number := re.fullmatch(r"%(?:.*\.)?(\d{1,18})", given)):
        given = int(number[1])
    for _, module in _modules(recording):
        is_id = isinstance(given, int | np.integer)
        found = [id for id in module.definitions if (id == given if is_id else _is_called(given, module, id))]
        if found:
            instruction = module.definition(found[-1])
            at = instruction.results.index(found[-1])
            return Node(module, instruction._replace(results=(found[-1],), types=instruction.types[at : at + 1]))
    raise Error(f"this recording has no value {given!r}: give a node, a value, an id, a name or a place like 'f.py:12'")


def _is_called(name: Any, module: Module, id: int) -> bool:
    instruction = module.definition(id)
    if isinstance(name, Location):
        return name == instruction.location
    file, line, own_name = instruction.location
    return isinstance(name, str) and (
        name in (module.names.get(id), own_name, instruction.attrs.get("name"))
        or (line is not None and ":" in name and f"{file}:{line}".endswith(name))
    )


def _modules(recording: Recording) -> Iterator[tuple[Step | None, Module]]:
    programs = [(None, recording.module), *((step, step.after) for step in recording.steps)]
    return ((step, program) for step, program in programs if isinstance(program, Module))


def places(recording: Recording, node: Node) -> Iterator[Place]:
    """One for each snapshot. A kernel keeps some of its ids through any pass, and so is known by them."""
    (id,) = node.instruction.results
    marks: set[int] = set()
    homes: list[Instruction] = []
    previous: Module | None = None
    for step, module in _modules(recording):
        for rewrite in step.rewrites if step else ():
            id = dict(zip(rewrite.node.instruction.results, rewrite.replacements, strict=False)).get(id, id)
        if module is not previous:
            groups = [each for each in buffers.steps(module.body) if OPS[each.op].isolated]
            homes = [each for each in groups if not {id, *marks}.isdisjoint(ids_in(each))]
            if previous and id in previous.definitions and id not in module.definitions and not homes:
                # Cheap work is copied, under new ids, into each fusion that needs it.
                homes = [each for each in groups if like(previous.definition(id), each)]
            marks |= ids_in(*homes)
        previous = module
        yield Place(step, module, id, homes)


def ids_in(*nodes: Instruction) -> set[int]:
    """The ids of some nodes' results, and of all that is inside their regions."""
    inner = (each for node in nodes for region in node.regions for each in region.walk())
    return {id for each in (*nodes, *inner) for id in each.results}


def like(instruction: Instruction, group: Instruction) -> Instruction | None:
    """The last node of a fusion or a kernel that has this one's op and comes from its line."""
    inner = (
        each for each in group.regions[0].walk() if (each.op, each.location) == (instruction.op, instruction.location)
    )
    return next(reversed(list(inner)), None)
