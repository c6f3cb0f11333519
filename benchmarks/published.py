"""Published models for the benchmarks, downloaded by name from the Hugging Face Hub.

Those that are published only as PyTorch weights are exported to ONNX once, with open shapes, into the Hub's cache.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import cached_assets_path, hf_hub_download

Arrays = dict[str, np.ndarray]


def _derived(repository: str, write: Callable[[Path], None]) -> Path:
    path = cached_assets_path("passlab", repository) / "model.onnx"
    if not path.exists():
        write(path)
    return path


def downloaded(repository: str, file: str) -> Path:
    return Path(hf_hub_download(repository, file))


def exported(
    repository: str, kind: str, example: Arrays, open_axes: Mapping[str, tuple[int, ...]], *outputs: str
) -> Path:
    """`kind` is a class of `transformers`, and `outputs` are fields of its result."""

    def write(path: Path) -> None:
        import torch
        import transformers

        class Fields(torch.nn.Module):
            def __init__(self) -> None:
                super().__init__()
                self.model = getattr(transformers, kind).from_pretrained(repository, attn_implementation="eager")
                self.model.config.use_cache = False

            def forward(self, inputs: dict[str, Any]) -> list[Any]:
                result = self.model(**inputs)
                return [result[name] for name in outputs]

        torch.onnx.export(
            Fields().eval(),
            ({name: torch.from_numpy(array) for name, array in example.items()}, {}),
            path,
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=({name: dict.fromkeys(open_axes[name], torch.export.Dim.AUTO) for name in example},),
            optimize=False,
            verbose=False,
        )

    return _derived(repository, write)


def image(batch: int, height: int, width: int) -> Arrays:
    """Flat tiles under noise: noise alone averages out, and gives every image the same result."""
    rng = np.random.default_rng(0)
    tiles = np.kron(rng.standard_normal((batch, 3, 4, 4)), np.ones((height // 4, width // 4)))
    return {"pixel_values": (tiles + 0.3 * rng.standard_normal(tiles.shape)).astype(np.float32)}


def resnet50() -> Path:
    return exported(
        "microsoft/resnet-50", "ResNetForImageClassification", image(2, 224, 224), {"pixel_values": (0,)}, "logits"
    )
