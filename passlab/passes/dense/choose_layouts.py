"""Keep images in memory with their channels last, from the first convolution to the last.

    y = fusion(x) { conv }  ->  t = fusion(x') { transpose(conv(transpose(x'))) };  y = transpose(t)

With the channels last, a convolution is a matrix product whose weights are read as vectors. Each fusion takes the
transposes of its operands inside, where they are only index arithmetic, so none is left between the layers.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from passlab.core import Module, Node, Rebuilder, Region, Value, concatenate, transpose
from passlab.core.ir import Instruction
from passlab.passes.graph.patterns import holds_graph
from passlab.passes.kernel.placement import WHOLE_ARRAY

MIN_CHANNELS = 8  # fewer fill too little of a vector


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def choose_layouts(module: Module) -> Module:
    if "conv" not in module.body.ops:
        return module
    is_alone = sum(each.op == "conv" for each in module.body.walk()) == 1
    fused_uses = Counter(arg for each in module.body.walk() if each.op == "fusion" for arg in each.args)
    stored: dict[int, Value] = {}  # for an image, the value that holds it with its channels last
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("fusion", enter=holds_graph):
            (region,) = node.regions
            convs = [each for each in region.body if each.op == "conv"]
            objections = [_objection(each, region, is_alone) for each in convs]
            suits = [each for each, objection in zip(convs, objections, strict=True) if objection is None]
            for objection in filter(None, objections):
                rebuilder.decline(node, objection, "channels_last")
            inputs = [stored.get(operand.id) for operand in node.operands]
            follows = not convs and any(each is not None for each in inputs) and fused_uses[node.result.id]
            turns = _is_image(node, region) and bool(suits or follows)
            for position in _images_to_turn(region, suits):
                if inputs[position] is None:
                    inputs[position] = _turned_copy(rebuilder, node.operands[position])
            if turns or any(each is not None for each in inputs):
                results = _rebuilt(rebuilder, node, inputs, turns)
                given = _turned_back(rebuilder, results[0]) if turns else results
                if rebuilder.replace(node, given, "channels_last"):
                    stored |= {old.id: new for old, new in zip(node.operands, inputs, strict=True) if new is not None}
                    stored |= {node.result.id: results[0]} if turns else {}
    return rebuilder.finish()


def _objection(conv: Instruction, region: Region, is_alone: bool) -> str | None:
    weights = next(each.types[0] for each in region.walk() if each.results[0] == conv.args[1])
    (filters, depth, *window), groups = weights.shape, conv.attrs["groups"]
    if filters < MIN_CHANNELS or 1 < filters // groups < MIN_CHANNELS:
        return f"its groups have fewer than {MIN_CHANNELS} filters"
    if is_alone and (max(window) == 1 or (depth == 1 and groups > 1)):
        return "it is as fast with the channels first, and no other layer would share the cost of the transposes"
    return None


def _is_image(node: Node, region: Region) -> bool:
    shape = node.result.shape
    whole = region.ops & WHOLE_ARRAY - {"concatenate"}
    images = {each.types[0].shape[2:] for each in region.body if each.op == "conv"}
    keeps_pixels = not images or shape[2:] in images
    return len(node.results) == 1 and len(shape) >= 3 and shape[1] >= MIN_CHANNELS and keeps_pixels and not whole


def _images_to_turn(region: Region, convs: list[Instruction]) -> list[int]:
    """The operands that these convolutions read as they are, if they have enough channels to gain from a copy."""
    images = {each.args[0] for each in convs}
    parameters = enumerate(zip(region.parameter_ids, region.parameter_types, strict=True))
    return [
        at
        for at, (id, type) in parameters
        if id in images and type.shape[1] >= MIN_CHANNELS and np.prod(type.shape[2:]) > 1
    ]


def _fusion_of(rebuilder: Rebuilder, value: Value, permutation: tuple[int, ...]) -> Value:
    region = rebuilder.region([value.type], lambda x: transpose(x, permutation))
    return rebuilder.add("fusion", [value], regions=(region,))[0]


def _turned_copy(rebuilder: Rebuilder, image: Value) -> Value:
    return _fusion_of(rebuilder, image, channels_last(image.ndim))


def _turned_back(rebuilder: Rebuilder, image: Value) -> Value:
    """For the users that need the usual order. It goes away if there are none."""
    return _fusion_of(rebuilder, image, channels_first(image.ndim))


def _rebuilt(rebuilder: Rebuilder, node: Node, turned: list[Value | None], turns: bool) -> tuple[Value, ...]:
    (region,) = node.regions
    inputs = [old if new is None else new for old, new in zip(node.operands, turned, strict=True)]
    root = region.body[-1]

    def build(*parameters: Value) -> object:
        pairs = zip(parameters, turned, strict=True)
        operands = [each if new is None else transpose(each, channels_first(each.ndim)) for each, new in pairs]
        if not turns:
            return rebuilder.inline(region, operands)
        order = channels_last(node.result.ndim)
        if root.op != "concatenate":
            return transpose(rebuilder.inline(region, operands)[0], order)
        # A concatenation has to stay the last op of its fusion, so its parts are turned instead.
        parts = rebuilder.inline(Region(region.parameters, region.body[:-1], root.args, ()), operands)
        return concatenate([transpose(part, order) for part in parts], order.index(root.attrs["axis"]))

    return rebuilder.add("fusion", inputs, regions=(rebuilder.region([each.type for each in inputs], build),))
