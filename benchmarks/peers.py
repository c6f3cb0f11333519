"""For each engine, a function from a program and its arrays to a call that gives finished results."""

from __future__ import annotations

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from program import Program

Call = Callable[[], Any]


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spelling(program: Program, library: str, module: Any, namespace: Any) -> Callable[..., Any]:
    own = getattr(program, library)
    return functools.partial(own, module) if own else functools.partial(program.formula, namespace)


def on_passlab(program: Program, arrays: list[np.ndarray]) -> Call:
    import passlab

    source = program.model() if program.model else spelling(program, "passlab", passlab, np)
    return functools.partial(passlab.jit(source), *arrays)


def on_numpy(program: Program, arrays: list[np.ndarray]) -> Call:
    return functools.partial(program.formula, np, *arrays)


def on_numba(program: Program, arrays: list[np.ndarray]) -> Call:
    import numba

    parallel = cores() > 1 and "prange" in program.loops.__code__.co_names
    return functools.partial(numba.njit(program.loops, parallel=parallel), *arrays)


def on_jax(program: Program, arrays: list[np.ndarray]) -> Call:
    import jax

    jax.config.update("jax_enable_x64", any(array.itemsize == 8 for array in arrays))
    compiled = jax.jit(spelling(program, "jax", jax, jax.numpy))
    # JAX has no strided arrays, so making one contiguous is part of its call.
    given = [jax.device_put(array) if array.flags.c_contiguous else array for array in arrays]
    return lambda: jax.block_until_ready(compiled(*given))


def _in_torch(program: Program, arrays: list[np.ndarray]) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    import torch

    torch.set_grad_enabled(False)
    torch.set_num_threads(cores())
    return spelling(program, "torch", torch, torch), tuple(map(torch.from_numpy, arrays))


def on_torch(program: Program, arrays: list[np.ndarray]) -> Call:
    function, tensors = _in_torch(program, arrays)
    return functools.partial(function, *tensors)


def on_inductor(program: Program, arrays: list[np.ndarray]) -> Call:
    import torch

    function, tensors = _in_torch(program, arrays)
    torch.compiler.reset()
    return functools.partial(torch.compile(function, dynamic=False), *tensors)


def _onnx_file(program: Program, arrays: list[np.ndarray]) -> Path:
    if program.model:
        return program.model()
    import torch

    function, tensors = _in_torch(program, arrays)
    module = type("Program", (torch.nn.Module,), {"forward": lambda _, *inputs: function(*inputs)})()
    path = Path(os.environ.get("BENCHMARK_FOLDER", tempfile.gettempdir())) / f"{program.name}.onnx"
    if not path.exists():
        torch.onnx.export(module.eval(), tensors, path, external_data=False, verbose=False)
    return path


def on_onnxruntime(program: Program, arrays: list[np.ndarray]) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = cores(), 4
    session = onnxruntime.InferenceSession(_onnx_file(program, arrays), options)
    return functools.partial(
        session.run, None, dict(zip((each.name for each in session.get_inputs()), arrays, strict=True))
    )


def on_openvino(program: Program, arrays: list[np.ndarray]) -> Call:
    import openvino

    if any(array.dtype == np.float64 for array in arrays):
        raise NotImplementedError("it would compute float64 in float32")
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": cores()}
    request = openvino.Core().compile_model(_onnx_file(program, arrays), "CPU", settings).create_infer_request()
    return lambda: request.infer(arrays, share_inputs=True).to_tuple()


ENGINES = {name[3:]: function for name, function in list(globals().items()) if name.startswith("on_")}


def takes_part(engine: str, program: Program) -> bool:
    if engine == "passlab" or program.model:
        return engine in ("passlab", "onnxruntime", "openvino")
    if engine in ("numpy", "numba"):
        return (program.formula if engine == "numpy" else program.loops) is not None
    return getattr(program, "jax" if engine == "jax" else "torch") is not False
