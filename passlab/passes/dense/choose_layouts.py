"""Keep images in memory with their channels last, from the first convolution to the last.

    y = fusion(x) { conv }  ->  t = fusion(x') { transpose(conv(transpose(x'))) };  y = transpose(t)

With the channels last, a convolution is a matrix product whose weights are read as vectors. Each fusion takes the
transposes of its operands inside, where they are only index arithmetic, so none is left between the layers.
"""

from __future__ import annotations

import math
from collections import ChainMap, defaultdict

from passlab.core import Module, Node, Rebuilder, Region, Value, concatenate, transpose
from passlab.core.ir import Instruction
from passlab.passes.kernel.placement import WHOLE_ARRAY
from passlab.passes.regions import holds_graph, regions_around

MIN_CHANNELS = 8  # fewer fill too little of a vector


def channels_last(rank: int) -> tuple[int, ...]:
    return (0, *range(2, rank), 1)


def channels_first(rank: int) -> tuple[int, ...]:
    return (0, rank - 1, *range(1, rank - 1))


def choose_layouts(module: Module) -> Module:
    if "conv" not in module.body.ops:
        return module
    is_alone = sum(each.op == "conv" for each in module.body.walk()) == 1
    fused = {arg for each in module.body.walk() if each.op == "fusion" for arg in each.args}
    scopes = regions_around(module.body)
    # For an image, the value that holds it with its channels last. One made in a branch or a loop serves only there.
    stored: defaultdict[Region, dict[int, Value]] = defaultdict(dict)
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("fusion", enter=holds_graph):
            (region,) = node.regions
            visible = ChainMap(*(stored[each] for each in reversed(scopes[node.result.id])))
            convs = _suitable_convs(rebuilder, node, is_alone)
            inputs = [visible.get(operand.id) for operand in node.operands]
            has_turned_input = any(each is not None for each in inputs)
            follows = has_turned_input and "conv" not in region.ops and node.result.id in fused
            turns = _is_image(node, region) and (bool(convs) or follows)
            for position in _images_to_turn(region, convs):
                if inputs[position] is None:
                    inputs[position] = _turned_copy(rebuilder, node.operands[position])
            turned = {old.id: new for old, new in zip(node.operands, inputs, strict=True) if new is not None}
            if not (turns or turned):
                continue
            results = _rebuilt(rebuilder, node, inputs, turns)
            if turns:
                turned[node.result.id] = results[0]
            if rebuilder.replace(node, _turned_back(rebuilder, results[0]) if turns else results, "channels_last"):
                visible.update(turned)
    return rebuilder.finish()


def _suitable_convs(rebuilder: Rebuilder, fusion: Node, is_alone: bool) -> list[Instruction]:
    """Its convolutions that gain from having the channels last. For the others it says why not."""
    suitable = []
    for conv in (each for each in fusion.regions[0].body if each.op == "conv"):
        (filters, depth, *window), groups = rebuilder.value(conv.args[1]).shape, conv.attrs["groups"]
        if filters < MIN_CHANNELS or 1 < filters // groups < MIN_CHANNELS:
            rebuilder.decline(fusion, f"its groups have fewer than {MIN_CHANNELS} filters", "channels_last")
        elif is_alone and (max(window) == 1 or (depth == 1 and groups > 1)):
            reason = "it is as fast with the channels first, and no other layer would share the cost of the transposes"
            rebuilder.decline(fusion, reason, "channels_last")
        else:
            suitable.append(conv)
    return suitable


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
        if id in images and type.shape[1] >= MIN_CHANNELS and math.prod(type.shape[2:]) > 1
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
