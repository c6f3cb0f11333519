"""Five published models of different kinds, each at two shapes, against ONNX Runtime.

    python benchmarks/models.py [name ...]

Needs onnxruntime, huggingface_hub, torch, onnxscript, transformers and timm. The first run downloads about 900 MB.
The error is the largest difference in any output, as a share of that output's largest element.
"""

from __future__ import annotations

import argparse
import sys
import time
import timeit
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
from published import Arrays, downloaded, exported, image

import passlab as pl


@dataclass(frozen=True)
class Model:
    path: Callable[[], Path]
    inputs: Callable[..., Arrays]
    sizes: tuple[tuple[int, ...], ...]
    tolerance: float = 1e-3


def ids(*shape: int, below: int) -> np.ndarray:
    return np.random.default_rng(0).integers(1, below, shape)


def prompt(batch: int, tokens: int) -> Arrays:
    return {"input_ids": ids(batch, tokens, below=50_000)}


def sentences(batch: int, tokens: int) -> Arrays:
    mask = np.tile(np.arange(tokens) < tokens - 3, (batch, 1)).astype(np.int64)
    return {"input_ids": ids(batch, tokens, below=30_000), "attention_mask": mask, "token_type_ids": 0 * mask}


def speech(batch: int, tokens: int) -> Arrays:
    features = np.random.default_rng(0).uniform(-1, 1, (batch, 80, 3000)).astype(np.float32)
    return {"input_features": features, "decoder_input_ids": ids(batch, tokens, below=50_000)}


def phonemes(count: int) -> Arrays:
    scales = np.array([0, 1, 0], np.float32)  # no noise, as two runtimes draw different numbers
    return {"input": ids(1, count, below=100), "input_lengths": np.array([count]), "scales": scales}


def detector() -> Path:
    axes = {"pixel_values": (2, 3)}
    return exported(
        "facebook/detr-resnet-50", "DetrForObjectDetection", image(1, 256, 320), axes, "logits", "pred_boxes"
    )


def transcriber() -> Path:
    axes = {"input_features": (0,), "decoder_input_ids": (0, 1)}
    return exported("openai/whisper-tiny", "WhisperForConditionalGeneration", speech(2, 8), axes, "logits")


def decoder() -> Path:
    return exported("distilbert/distilgpt2", "GPT2LMHeadModel", prompt(2, 8), {"input_ids": (0, 1)}, "logits")


MODELS = {
    "detr": Model(detector, image, ((1, 256, 320), (1, 360, 300))),
    "whisper": Model(transcriber, speech, ((1, 4), (2, 9))),
    "distilgpt2": Model(decoder, prompt, ((1, 32), (3, 17))),
    # Each layer quantises its input anew, so a last-bit difference can move a value by a whole step in 255.
    # ONNX Runtime differs from itself in this way when its optimiser is off.
    "minilm-int8": Model(
        partial(downloaded, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), sentences, ((1, 128), (3, 21)), 0.1
    ),
    "piper": Model(
        partial(downloaded, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        phonemes,
        ((15,), (40,)),
    ),
}


def error_of(got: np.ndarray, want: np.ndarray) -> float:
    if (got.shape, got.dtype) != (want.shape, want.dtype) or not np.isfinite(got).all():
        return np.inf
    return float(np.abs(got - want).max() / np.abs(want).max())


def compare(name: str, model: Model) -> bool:
    """Print a row for each shape, and tell whether all agree."""
    path, agrees = model.path(), True
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for size in model.sizes:
        inputs = model.inputs(*size)
        start = time.perf_counter()
        compiled = pl.jit(path)
        got = compiled(**inputs)
        first = time.perf_counter() - start
        pairs = zip(got if isinstance(got, tuple) else [got], session.run(None, inputs), strict=True)
        error = max(error_of(*pair) for pair in pairs)
        calls = partial(compiled, **inputs), partial(session.run, None, inputs)
        ours, theirs = (1e3 * min(timeit.repeat(call, number=1, repeat=5)) for call in calls)
        verdict = "agrees" if error <= model.tolerance else "DIFFERS"
        print(f"{name:12} {size!s:14} {verdict:8} {error:8.1e} {first:9.2f} {ours:11.1f} {theirs:15.1f}", flush=True)
        agrees &= error <= model.tolerance
    return agrees


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="name", help=f"any of {', '.join(MODELS)}; by default, all")
    names = parser.parse_args().names or list(MODELS)
    if unknown := set(names) - MODELS.keys():
        parser.error(f"there is no model named {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", ".* decide a shape")
    onnxruntime.set_default_logger_severity(3)
    print(f"{'model':12} {'size':14} {'':8} {'error':>8} {'first, s':>9} {'passlab, ms':>11} {'onnxruntime, ms':>15}")
    verdicts = [compare(name, MODELS[name]) for name in names]
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
