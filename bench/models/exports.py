"""The zoo's ordinary exports. Each function writes one file, with seeded weights unless it names a repository."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import decoder_exports
import networks
import numpy as np
import samples
import torch
import torchvision
import transformers
from networks import Function
from torch import nn

Axes = dict[int, str]
BATCH: Axes = {0: "batch"}
PLANE: Axes = {2: "height", 3: "width"}


def script(module: Any, example: Any, axes: Axes, path: Path) -> None:
    """By the TorchScript exporter. The one input is called x."""
    names = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
    torch.onnx.export(module.eval(), (example,), path, dynamo=False, opset_version=17, **names)


def dynamo(module: Any, example: Any, path: Path, opset: int | None = None) -> None:
    """By the default exporter, at the example's sizes."""
    torch.onnx.export(module.eval(), (example,), path, input_names=["x"], opset_version=opset, verbose=False)


def on_images(module: Any, axes: Axes, path: Path, size: int = 224) -> None:
    networks.on_images(module, 1, min(size, 96))
    script(module, torch.randn(1, 3, size, size), axes, path)


def classifier(name: str) -> Callable[[Path], None]:
    return lambda path: on_images(torchvision.models.get_model(name), BATCH, path)


def resnet18(path: Path) -> None:
    import timm

    script(timm.create_model("resnet18.a1_in1k", pretrained=True), torch.randn(1, 3, 224, 224), BATCH | PLANE, path)


def swin_from_timm(path: Path) -> None:
    import timm

    dynamo(timm.create_model("swin_tiny_patch4_window7_224"), torch.randn(1, 3, 224, 224), path)


def lraspp(path: Path) -> None:
    module = torchvision.models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None)
    on_images(Function(lambda net, x: net(x)["out"], module), PLANE, path, 512)


def fpn(path: Path) -> None:
    module = torchvision.models.detection.backbone_utils.resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d
    )
    on_images(Function(lambda net, x: tuple(net(x).values()), module), PLANE, path, 256)


def ssdlite(path: Path) -> None:
    """With its resizing and its post-processing."""
    module = torchvision.models.detection.ssdlite320_mobilenet_v3_large(weights_backbone=None)
    networks.on_images(Function(lambda body, head, x: head([*body(x).values()]), module.backbone, module.head), 1, 320)
    image = torch.from_numpy(samples.photographs(1, 320, 320)[0] / np.float32(255))
    script(module, [image], {1: "height", 2: "width"}, path)


def dinov2(path: Path) -> None:
    module = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    script(Function(lambda net, x: net(x).last_hidden_state, module), torch.randn(1, 3, 224, 224), PLANE, path)


def super_resolution(path: Path) -> None:
    layers = [nn.Conv2d(3, 64, 5, padding=2), nn.ReLU(), nn.Conv2d(64, 32, 3, padding=1), nn.ReLU()]
    on_images(nn.Sequential(*layers, nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3)), PLANE, path)


def tagger(path: Path) -> None:
    parts = nn.Embedding(30522, 128), nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True), nn.Linear(512, 17)
    module = Function(lambda embed, lstm, head, x: head(lstm(embed(x))[0]), *parts)
    script(module, torch.zeros(1, 16, dtype=torch.long), {0: "batch", 1: "tokens"}, path)


def whisper_encoder(path: Path) -> None:
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    script(Function(lambda net, x: net(x).last_hidden_state, encoder), torch.randn(1, 80, 3000), BATCH, path)


def llama(path: Path) -> None:
    sizes = {"hidden_size": 256, "intermediate_size": 688, "num_attention_heads": 8, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=30522, num_hidden_layers=2, use_cache=False, **sizes)
    module = Function(lambda net, x: net(x).logits, transformers.LlamaForCausalLM(config))
    dynamo(module, torch.zeros(1, 32, dtype=torch.long), path, 23)


def whisper_decoder(path: Path) -> None:
    decoder_exports.export_whisper(path.parent)
    (path.parent / "whisper_decoder.onnx").rename(path)


def smollm(path: Path) -> None:
    decoder_exports.export_smollm(path.parent)
    (path.parent / "smollm.onnx").rename(path)


def scaler_and_mlp(path: Path) -> None:
    from skl2onnx import to_onnx
    from sklearn import datasets, neural_network, pipeline, preprocessing

    digits, labels = datasets.load_digits(return_X_y=True)
    mlp = neural_network.MLPClassifier(random_state=0, early_stopping=True)
    model = pipeline.make_pipeline(preprocessing.StandardScaler(), mlp).fit(digits, labels)
    path.write_bytes(to_onnx(model, digits[:1].astype(np.float32), options={"zipmap": False}).SerializeToString())


EXPORTS: dict[str, Callable[[Path], None]] = {
    "resnet18": resnet18,
    **{name: classifier(name) for name in ("mobilenet_v2", "resnet50", "shufflenet_v2_x1_0")},
    **{name: classifier(name) for name in ("convnext_tiny", "densenet121", "efficientnet_b0", "resnext50_32x4d")},
    "lraspp": lraspp,
    "fpn": fpn,
    "unet": lambda path: on_images(networks.u_net(), PLANE, path, 128),
    "swin_timm": swin_from_timm,
    "swin": lambda path: script(torchvision.models.swin_t(), torch.randn(1, 3, 224, 224), BATCH, path),
    "ssdlite": ssdlite,
    "dinov2": dinov2,
    "super_resolution": super_resolution,
    "r3d_18": lambda path: script(
        torchvision.models.video.r3d_18(), torch.randn(1, 3, 4, 112, 112), {2: "frames"}, path
    ),
    "tagger": tagger,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
    "smollm": smollm,
    "llama": llama,
    "mlp": scaler_and_mlp,
}


def export(name: str, path: Path) -> None:
    torch.manual_seed(0)
    with torch.no_grad():
        EXPORTS[name](path)
