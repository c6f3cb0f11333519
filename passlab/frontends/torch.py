"""A `torch.nn.Module` as a source: PyTorch exports it to ONNX for each kind of call, and passlab imports that."""

from __future__ import annotations

import ast
import importlib.util
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from passlab.core.errors import UnsupportedError
from passlab.core.types import DTYPES, is_bfloat16
from passlab.frontends.source import Guard, Source, Traced
from passlab.frontends.trees import Tree, flatten

_INNER = "inner"  # the attribute of `_Flat` that holds the user's module


class TorchSource(Source):
    def __init__(self, module: torch.nn.Module) -> None:
        if importlib.util.find_spec("onnxscript") is None:
            raise UnsupportedError("a PyTorch module needs its exporter: pip install '.[torch]' in passlab's clone")
        if isinstance(module, torch.jit.ScriptModule):
            raise UnsupportedError("PyTorch no longer exports TorchScript: give the module that it was made from")
        self.module, self.name = module, type(module).__name__

    def accept(self, argument: Any) -> Any:
        leaves, tree = flatten(argument)
        tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
        if torch.is_grad_enabled():
            trains = self.module.training and any(each.requires_grad for each in self.module.parameters())
            if trains or any(each.requires_grad for each in tensors):
                cause = "it is in training mode: call .eval()" if trains else "an input requires them: detach it"
                raise UnsupportedError(f"{self.name} is compiled without gradients, but {cause} or use torch.no_grad()")
        if not tensors:
            return argument
        return tree.build(_as_array(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)

    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        from passlab.frontends.onnx import OnnxSource

        leaves, tree = flatten((args, kwargs))
        arrays = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray | np.generic)}
        flat = _Flat(self.module, tree, {at: leaf for at, leaf in enumerate(leaves) if at not in arrays})
        model = _export(flat, [_as_tensor(np.array(array, order="C")) for array in arrays.values()], self.name)
        traced, positions = OnnxSource(model).trace(tuple(arrays.values()), {}), list(arrays)
        floats = (at for at, leaf in enumerate(leaves) if isinstance(leaf, float))  # the export holds their values
        return Traced(
            traced.module,
            inputs=tuple(positions[at] for at in traced.inputs),
            pinned=frozenset((*floats, *(positions[at] for at in traced.pinned))),
            rebuild=flat.rebuild,
            guards=tuple(_guards(self.module)),
        )


class _Flat(torch.nn.Module):
    """One call of a module, as a function from a list of tensors to a list of tensors."""

    def __init__(self, module: torch.nn.Module, arguments: Tree, fixed: Mapping[int, Any]) -> None:
        super().__init__()
        self.add_module(_INNER, module)
        self.training = False
        results: list[Any] = []  # the result's structure, and then its leaves with `...` for each tensor

        # Closures, because the exporter undoes what a trace does to a module's attributes.
        def forward(*tensors: torch.Tensor) -> list[torch.Tensor]:
            given = iter(tensors)
            args, kwargs = arguments.build(
                fixed[at] if at in fixed else next(given) for at in range(len(fixed) + len(tensors))
            )
            leaves, structure = pytree.tree_flatten(module(*args, **kwargs))
            outputs = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
            if not outputs or any(each.is_complex() for each in (*tensors, *outputs)):
                raise TypeError("it must give at least one tensor, and neither take nor give a complex one")
            results[:] = structure, *(... if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves)
            # The exporter widens a float16 sum, and drops the conversion back if the sum itself is an output.
            return [each.clone() for each in outputs]

        def rebuild(outputs: tuple[Any, ...]) -> Any:
            tensors = map(_as_tensor, outputs)
            return pytree.tree_unflatten([next(tensors) if leaf is ... else leaf for leaf in results[1:]], results[0])

        self.forward, self.rebuild = forward, rebuild


def _export(flat: _Flat, tensors: Sequence[torch.Tensor], name: str) -> Any:
    """The ModelProto, unoptimised, so that every rewrite is one of passlab's and shows in the debugger."""
    from passlab.frontends.torch_corrections import TRANSLATIONS, refuse_ignored_arguments

    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            program: Any = torch.onnx.export(
                flat, tuple(tensors), dynamo=True, optimize=False, verbose=False, custom_translation_table=TRANSLATIONS
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise UnsupportedError(f"PyTorch cannot export {name} to ONNX: {reason}") from error
    finally:
        logger.setLevel(level)
    refuse_ignored_arguments(program.exported_program, name)
    signature = program.exported_program.graph_signature
    changed = [each.removeprefix(f"{_INNER}.") for each in signature.buffers_to_mutate.values()]
    if changed or signature.user_inputs_to_mutate:
        raise UnsupportedError(
            f"{name} changes {', '.join(changed) or 'an input'} in place, which a compiled call cannot"
        )
    model = program.model_proto
    model.graph.name = name
    for node in model.graph.node:
        _locate(node)
    return model


def _locate(node: Any) -> None:
    """Name a node after its module, as in `layer1.0.conv2/conv2d`, and take this file out of its stack."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            *modules, operation = ast.literal_eval(entry.value)
            path = modules[-1].removeprefix(_INNER).lstrip(".") if modules else ""
            node.name = f"{path}/{operation}" if path else operation
        elif entry.key == "pkg.torch.onnx.stack_trace":
            entry.value = entry.value.replace(f'File "{__file__}"', "")


def _guards(root: torch.nn.Module) -> Iterator[Guard]:
    """The export holds a copy of the weights, so a change to one, or to a module's attributes, exports again."""
    tensors: list[torch.Tensor] = []
    for module in root.modules():
        state = vars(module)
        parts = [state[key] for key in ("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")]
        items = [(part, key) for part in parts for key in part] + [(state, key) for key in state if key[0] != "_"]
        yield from (Guard("length", part, None, len(part)) for part in parts)
        yield from (Guard("item", holder, key, holder[key]) for holder, key in items)
        tensors += (holder[key] for holder, key in items if isinstance(holder[key], torch.Tensor))

    def versions() -> list[tuple[int, int]]:
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]

    exported = versions()
    yield Guard("call", lambda: versions() == exported, None, True)


def _as_array(tensor: torch.Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(DTYPES["bf16"])
    try:
        return tensor.numpy(force=True)
    except (TypeError, RuntimeError) as error:
        raise UnsupportedError(f"a tensor of this kind is not supported: {error}") from None


def _as_tensor(array: np.ndarray) -> torch.Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
