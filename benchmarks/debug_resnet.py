"""What it costs to debug ResNet-50: the time of `pl.debug`, `check()` and `blame()`, and the peak memory.

    python benchmarks/debug_resnet.py [model.onnx]

Without a path it uses microsoft/resnet-50, whose export needs huggingface_hub, torch, onnxscript and transformers.
"""

from __future__ import annotations

import multiprocessing
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from published import image, resnet50

import passlab as pl

MB = 2**20


def timed(label: str, action: Callable[[], Any]) -> Any:
    start = time.perf_counter()
    result = action()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"{label:28} {time.perf_counter() - start:7.2f} s   peak so far {peak / MB:5.0f} MB", flush=True)
    return result


@pl.rule("conv")
def round_strided_filters(node: pl.Node) -> Any:
    """The planted fault: float16 weights, in the 3x3 convolutions that halve the image."""
    x, w = node.operands
    if w.shape[2:] != (3, 3) or node.attrs["strides"] != (2, 2):
        return None
    return pl.nn.conv(x, w.astype(np.float16).astype(w.dtype), **node.attrs)


def main() -> int:
    # Another process exports, so that PyTorch does not count towards the peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other:
        path = Path(sys.argv[1]) if sys.argv[1:] else other.submit(resnet50).result()
    weights = sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))
    print(f"{path}: {weights / MB:.0f} MB")
    (x,) = image(1, 224, 224).values()
    recording = timed("pl.debug", lambda: pl.debug(path, x))
    report = timed("check()", recording.check)
    print(f"{len(recording.steps)} steps, {'all' if report.ok else 'NOT all'} right")
    del recording
    pipeline = pl.pipeline("cpu").insert(round_strided_filters, before="fold-constants")
    blame = timed("blame() with a planted rule", lambda: pl.debug(path, x, pipeline=pipeline).blame())
    print(blame)
    return int(not (report.ok and blame and blame.rule == "round_strided_filters" and blame.location.name))


if __name__ == "__main__":
    sys.exit(main())
