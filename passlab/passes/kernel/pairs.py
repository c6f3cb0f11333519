"""Make one kernel of two that are each a single stage. Whether that pays is for the caller to say."""

from __future__ import annotations

from typing import NamedTuple

from passlab.core import Instruction, Region
from passlab.core.index import Index
from passlab.core.ops.kernel import NESTS

from .nests import axis_names_in, fresh_name, rewritten, with_attrs, with_axes
from .sharing import is_plain_stage, made_private, paired_axes, shared

NAME_WORDS = 4


def is_single_stage(kernel: Instruction) -> bool:
    body = kernel.regions[0].body
    return len(body) == 1 and is_plain_stage(body[0]) and not body[0].results


class Pair(NamedTuple):
    """Two kernels, and the stage that does the work of both."""

    first: Instruction
    second: Instruction
    buffers: dict[int, Instruction]  # the parameter for each value that the two take or give
    one: Instruction  # the first's stage, on those buffers
    other: Instruction  # the second's
    axes: dict[str, str]  # for each shared axis of the other, its partner in the one
    stage: Instruction

    @staticmethod
    def of(first: Instruction, second: Instruction) -> Pair:
        buffers = dict(zip(second.args + second.results, second.regions[0].parameters, strict=True))
        buffers |= dict(zip(first.args + first.results, first.regions[0].parameters, strict=True))
        one = _only_stage(first, buffers)
        other = _with_axes_apart(_only_stage(second, buffers), axis_names_in([one]))
        axes = paired_axes(one, other, {})
        return Pair(first, second, buffers, one, other, axes, shared(one, other, axes, {}))

    def kernel(self, internal: set[int]) -> Instruction:
        """Only the second uses the `internal` results of the first, so those become scratch where they can."""
        first, second, buffers, stage = self.first, self.second, self.buffers, self.stage
        results = []
        for result in first.results:
            if result in internal and (private := made_private(stage, buffers[result])):
                stage = private
            else:
                results.append(result)
        results += second.results
        inputs = [id for id in dict.fromkeys(first.args + second.args) if id not in first.results]
        region = Region(tuple(buffers[id] for id in inputs + results), (stage,), (), ())
        types = tuple(buffers[id].types[0] for id in results)
        kernel = second._replace(args=tuple(inputs), results=tuple(results), types=types, regions=(region,))
        words = dict.fromkeys(f"{first.attrs['name']}_{second.attrs['name']}".split("_"))
        return with_attrs(kernel, name="_".join(list(words)[:NAME_WORDS]))


def _only_stage(kernel: Instruction, buffers: dict[int, Instruction]) -> Instruction:
    (region,) = kernel.regions
    values = kernel.args + kernel.results
    ids = {own: buffers[value].results[0] for own, value in zip(region.parameter_ids, values, strict=True)}
    return region.body[0].renamed(ids)


def _with_axes_apart(stage: Instruction, taken: set[str]) -> Instruction:
    """With new names for those of its axes, at any depth, that the other stage uses."""
    own = axis_names_in([stage])
    everything = taken | own
    names = {name: fresh_name(name, everything) for name in sorted(own & taken)}

    def rename(nest: Instruction, ranges: object) -> Instruction:
        if nest.op == "running":
            return with_attrs(nest, axis=names.get(nest.attrs["axis"], nest.attrs["axis"]))
        if nest.op not in NESTS:
            return nest
        axes = tuple((names.get(name, name), size) for name, size in nest.attrs["axes"])
        return with_axes(nest, axes, {old: Index.of(names[old]) for old, _ in nest.attrs["axes"] if old in names}, {})

    return rewritten([stage], {}, rename)[0]
