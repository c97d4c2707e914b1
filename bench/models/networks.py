"""The models that are measured, with seeded weights, as PyTorch modules and as ONNX files."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
import transformers
from torch import nn


@dataclass
class Model:
    module: torch.nn.Module
    inputs: dict[str, torch.Tensor]
    # The same function, where PyTorch has a faster form of it than the one that is exported.
    faster_module: torch.nn.Module | None = None

    def export(self, folder: Path, *, dynamo: bool = True) -> None:
        """Writes model.onnx and inputs/NAME.npy, with either of PyTorch's exporters."""
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        for name, tensor in self.inputs.items():
            np.save(folder / "inputs" / f"{name}.npy", tensor.numpy())
        arguments = tuple(self.inputs.values())
        settings = {"input_names": list(self.inputs), "dynamo": dynamo, "opset_version": None if dynamo else 14}
        torch.onnx.export(self.module, arguments, folder / "model.onnx", verbose=False, **settings)


class Function(nn.Module):  # type: ignore[misc]
    """A module whose forward pass is `function(*parts, *inputs)`."""

    def __init__(self, function: Callable[..., Any], *parts: Any) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs: Any) -> Any:
        return self.function(*self.parts, *inputs)


def on_images(module: Any, batch: int, size: int = 224) -> Model:
    # Untrained batch norms don't normalise, so activations would vanish or outgrow f16. One batch calibrates them.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.uniform_(layer.weight, 0.2, 0.6)
            nn.init.uniform_(layer.bias, 0.0, 0.4)
        elif isinstance(layer, nn.Linear) and not layer.weight.any():
            layer.reset_parameters()
    with torch.no_grad():
        module.train()(torch.randn(4, 3, size, size))
    return Model(module.eval(), {"images": torch.randn(batch, 3, size, size)})


def on_tokens(module: Any, batch: int, tokens: int = 128) -> Model:
    mask = (torch.arange(tokens) < torch.randint(tokens * 90 // 128, tokens, (batch, 1))).long()
    states = Function(lambda model, ids, mask: model(input_ids=ids, attention_mask=mask).last_hidden_state, module)
    return Model(states.eval(), {"ids": torch.randint(30000, (batch, tokens)), "mask": mask})


def whisper_encoder(batch: int) -> Model:
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    states = Function(lambda model, mel: model(mel).last_hidden_state, encoder)
    return Model(states.eval(), {"mel": torch.randn(batch, 80, 3000)})


def block(channels: int, filters: int, size: int = 3, stride: int = 1) -> Any:
    return nn.Sequential(
        nn.Conv2d(channels, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters), nn.SiLU()
    )


def u_net() -> Any:
    def forward(first: Any, second: Any, bottom: Any, up: Any, middle: Any, last: Any, images: Any) -> Any:
        fine = first(images)
        coarse = second(nn.functional.max_pool2d(fine, 2))
        joined = middle(torch.cat([coarse, up(bottom(nn.functional.max_pool2d(coarse, 2)))], 1))
        smooth = nn.functional.interpolate(joined, scale_factor=2, mode="bilinear")
        return last(nn.functional.pad(torch.cat([fine, smooth], 1), (1, 1, 1, 1), "reflect"))

    bottom = nn.Sequential(nn.Conv2d(64, 128, 3, padding=1), nn.GroupNorm(8, 128), nn.LeakyReLU())
    up = nn.ConvTranspose2d(128, 64, 2, 2)
    return Function(forward, block(3, 32), block(32, 64), bottom, up, block(128, 32), nn.Conv2d(64, 2, 3))


def detector() -> Any:
    """In the style of YOLO: split blocks, a pyramid of pools, an upsampled neck, and boxes decoded in the model."""

    def forward(stem: Any, half: Any, down: Any, mix: Any, fine_head: Any, coarse_head: Any, images: Any) -> Any:
        left, right = stem(images).chunk(2, 1)
        fine = torch.cat([left, right + half(right)], 1)
        pools = [down(fine)]
        pools += [nn.functional.max_pool2d(pools[0], size, 1, size // 2) for size in (5, 9)]
        coarse = mix(torch.cat(pools, 1))
        neck = torch.cat([fine, nn.functional.interpolate(coarse, scale_factor=2)], 1)
        sides, classes = torch.cat([fine_head(neck).flatten(2), coarse_head(coarse).flatten(2)], 2).split([32, 8], 1)
        distances = (sides.unflatten(1, (4, 8)).softmax(2) * torch.arange(8.0)[:, None]).sum(2)
        return torch.cat([distances, classes.sigmoid()], 1)

    stem = nn.Sequential(block(3, 16, 3, 2), block(16, 64, 3, 2))
    heads = nn.Conv2d(128, 40, 1), nn.Conv2d(64, 40, 1)
    return Function(forward, stem, block(32, 32), block(64, 64, 3, 2), block(192, 64, 1), *heads)


def bert(batch: int, tokens: int = 128, **sizes: int) -> Model:
    return on_tokens(transformers.BertModel(transformers.BertConfig(**sizes), add_pooling_layer=False), batch, tokens)


def llama(batch: int) -> Model:
    """A prompt of 2,048 tokens through eight layers, with 16 heads of 64 in four groups."""
    heads = {"num_attention_heads": 16, "num_key_value_heads": 4}
    config = transformers.LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=8, use_cache=False, **heads
    )
    states = Function(lambda model, ids: model(input_ids=ids).last_hidden_state, transformers.LlamaModel(config))
    # Under torch.compile, transformers passes the causal mask as a tensor, which rules out PyTorch's fastest attention.
    # For an implementation with another name it makes no mask, and passes `is_causal`.
    transformers.AttentionInterface.register("causal_sdpa", transformers.AttentionInterface()["sdpa"])
    causal = copy.deepcopy(states.eval())
    causal.parts[0].config._attn_implementation = "causal_sdpa"
    return Model(states, {"ids": torch.randint(30000, (batch, 2048))}, causal)


OTHERS: dict[str, Callable[[int], Model]] = {
    "bert": bert,
    "bert512": lambda batch: bert(batch, 512),
    "llama": llama,
    "minilm": lambda batch: bert(batch, hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "gpt2": lambda batch: on_tokens(transformers.GPT2Model(transformers.GPT2Config(use_cache=False)), batch),
    "whisper": whisper_encoder,
    "unet": lambda batch: on_images(u_net(), batch, 128),
    "detector": lambda batch: on_images(detector(), batch, 160),
}


def make(spec: str) -> Model:
    """`spec` is NAME or NAME:BATCH, where the name is one of OTHERS, or of torchvision's classifiers."""
    name, _, batch = spec.partition(":")
    torch.manual_seed(0)
    if name in OTHERS:
        return OTHERS[name](int(batch or 1))
    return on_images(torchvision.models.get_model(name), int(batch or 1))
