"""The models that are measured, with seeded weights, as PyTorch modules and as ONNX files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import torchvision


@dataclass
class Model:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]

    def export(self, folder: Path) -> None:
        """Writes model.onnx and inputs/NAME.npy."""
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        for name, tensor in self.inputs.items():
            np.save(folder / "inputs" / f"{name}.npy", tensor.numpy())
        arguments = tuple(self.inputs.values())
        torch.onnx.export(self.module, arguments, folder / "model.onnx", input_names=list(self.inputs), verbose=False)


def vision(name: str, batch: int) -> Model:
    module = torchvision.models.get_model(name)
    # Untrained batch norms don't normalise, so activations would vanish or outgrow f16. One batch sets their statistics.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
            torch.nn.init.uniform_(layer.weight, 0.2, 0.6)
            torch.nn.init.uniform_(layer.bias, 0.0, 0.4)
    with torch.no_grad():
        module.train()(torch.randn(4, 3, 224, 224))
    return Model(module.eval(), {"images": torch.randn(batch, 3, 224, 224)})


def make(spec: str) -> Model:
    """`spec` is NAME or NAME:BATCH, where the name is any of torchvision's classifiers."""
    name, _, batch = spec.partition(":")
    torch.manual_seed(0)
    return vision(name, int(batch or 1))
