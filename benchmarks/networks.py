"""Five whole networks of different kinds, as `transformers` defines them, with seeded random weights."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path

from program import Program, normal, whole

FOLDER = Path(tempfile.gettempdir()) / "passlab-networks"


def seeded_network(family, settings):
    """A PyTorch module from one tensor to its last hidden state."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = getattr(transformers, f"{family}Config")(**settings, attn_implementation="eager")
    network = getattr(transformers, f"{family}Model")(config)
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")  # or the signal dies out

    class Features(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.network = network

        def forward(self, x):
            return self.network(x).last_hidden_state

    return Features().eval()


def _exported(name, family, settings, make_input):
    path = FOLDER / f"{name}.onnx"
    if path.exists():
        return path
    import torch

    (example,) = Program(name, [make_input]).arrays()
    FOLDER.mkdir(exist_ok=True)
    module = seeded_network(family, settings)
    torch.onnx.export(module, (torch.from_numpy(example),), path, external_data=False, verbose=False)
    return path


def network(name, family, make_input, **settings):
    return Program(name, [make_input], model=functools.partial(_exported, name, family, settings, make_input))


IMAGE = normal(1, 3, 224, 224)
PROGRAMS = [
    network("resnet18", "ResNet", IMAGE, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512]),
    network("mobilenet_v2", "MobileNetV2", IMAGE),
    network("vit_tiny", "ViT", IMAGE, hidden_size=192, num_attention_heads=3, intermediate_size=768),
    network("distilbert", "DistilBert", whole(8000, 2, 48), vocab_size=8000),
    network("gpt2_4_layers", "GPT2", whole(8000, 1, 100), vocab_size=8000, n_layer=4, use_cache=False),
]
