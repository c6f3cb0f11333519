"""ONNX's protobuf classes, without the rest of the `onnx` package.

Importing that package takes most of a second, and a usual model needs nothing else from it. So the other files here
import it only where they use it.
"""

import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import TYPE_CHECKING

from passlab.core.errors import UnsupportedError

GENERATED = "onnx.onnx_ml_pb2"  # the file that protobuf's compiler made from ONNX's schema


def _load() -> ModuleType:
    package = importlib.util.find_spec("onnx")
    if package is None:
        raise UnsupportedError("reading an ONNX model needs the onnx package: pip install '.[onnx]' in passlab's clone")
    spec = importlib.machinery.PathFinder.find_spec(GENERATED, package.submodule_search_locations)
    if "onnx" in sys.modules or spec is None or spec.loader is None:
        return importlib.import_module("onnx")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


if TYPE_CHECKING:
    import onnx as proto
else:
    proto = _load()

__all__ = ["proto"]
