"""The op that marks a group of primitives which will become one kernel."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from passlab.core.ir import Instruction, Region
from passlab.core.op import define, require
from passlab.core.types import Type

if TYPE_CHECKING:
    from passlab.core.evaluate import Arrays, Machine


def _fusion_type(*inputs: Type, regions: tuple[Region]) -> tuple[Type, ...]:
    (region,) = regions
    require(region.parameter_types == inputs, "its parameters must have the types of its operands")
    require(region.is_pure and not any(each.regions for each in region.body), "it holds pure ops without regions")
    return region.output_types


def _run_fusion(machine: Machine, instruction: Instruction, *inputs: np.ndarray) -> Arrays:
    return machine.run(instruction.regions[0], *inputs)


define(
    "fusion",
    _fusion_type,
    _run_fusion,
    doc="Its region, computed in one kernel: only the outputs reach memory.",
    regions=1,
    isolated=True,
    uses_machine=True,
    correctly_rounded=False,
)
