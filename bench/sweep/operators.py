"""Draws single operators and common pairs, over the sizes and attributes that real models have."""

import random
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from workload import Lambda, Shape, Workload, move_channels

# Channels, height and width of the feature maps in convolutional networks, channels and length of those in speech
# models, channels and extents of those in video and scan models, and tokens and features of those in transformers.
IMAGES = [(16, 160, 160), (24, 112, 112), (32, 128, 128), (48, 24, 160), (64, 80, 80), (96, 56, 56), (128, 64, 64)]
IMAGES += [(128, 32, 32), (160, 23, 40), (192, 28, 28), (256, 40, 40), (384, 14, 14), (512, 20, 20), (960, 7, 7)]
SIGNALS = [(32, 16000), (64, 8000), (128, 2048), (192, 301), (256, 800), (512, 250)]
VOLUMES = [(16, 24, 32, 32), (32, 16, 28, 28), (64, 8, 16, 16), (128, 4, 14, 14)]
TOKENS = [(64, 2048), (128, 384), (197, 768), (512, 1024), (1500, 384), (3136, 96)]

Drawn = tuple[str, Callable[[], Any], list[Shape]]


class Draws:
    """Each method whose name is in KINDS draws one workload."""

    def __init__(self, seed: str, batch: int) -> None:
        self.pick = random.Random(seed).choice
        self.image = (batch, *self.pick(IMAGES))
        self.channels = self.image[1]
        self.signal = (batch, *self.pick(SIGNALS))
        self.volume = (batch, *self.pick(VOLUMES))
        self.tokens = (batch, *self.pick(TOKENS))

    def layer(self, kind: Any, shape: Shape, *arguments: int, **options: Any) -> Drawn:
        words = [*map(str, arguments), *(f"{key[0]}={value}" for key, value in options.items())]
        return " ".join(words), lambda: kind(*arguments, **options), [shape]

    def function(self, label: str, function: Callable[..., Any], *shapes: Shape) -> Drawn:
        return label, lambda: Lambda(function), list(shapes)

    def with_indices(self, label: str, function: Callable[..., Any], shape: Shape, draw: Callable[[], Any]) -> Drawn:
        def make() -> Any:
            module = Lambda(lambda x: function(x, module.indices))
            module.register_buffer("indices", draw())
            return module

        return label, make, [shape]

    def convolve(self, filters: int, size: int, groups: int = 1, dilation: int = 1, stride: int = 1) -> Drawn:
        options = {"stride": stride, "dilation": dilation, "groups": groups, "padding": size // 2 * dilation}
        return self.layer(nn.Conv2d, self.image, self.channels, filters, size, **options)

    def conv(self) -> Drawn:
        return self.convolve(self.channels, self.pick([1, 3, 3]), stride=self.pick([1, 1, 2]))

    def odd_channels(self) -> Drawn:
        channels = self.channels + self.pick([1, 2, 3, 4])
        shape = (self.image[0], channels, *self.image[2:])
        return self.layer(nn.Conv2d, shape, channels, self.channels, 3, padding=1)

    def stem(self) -> Drawn:
        size, stride, padding = self.pick([(3, 1, 1), (3, 2, 1), (7, 2, 3), (4, 4, 0), (16, 16, 0)])
        shape = (self.image[0], self.pick([1, 3, 3]), *self.pick([(224, 224), (48, 320), (320, 320)]))
        return self.layer(nn.Conv2d, shape, shape[1], self.pick([16, 32, 64]), size, stride=stride, padding=padding)

    def pointwise(self) -> Drawn:
        return self.convolve(self.pick([8, 21, 255, self.channels // 4, 4 * self.channels]), 1)

    def few_filters(self) -> Drawn:
        return self.convolve(self.pick([1, 2, 3, 4]), self.pick([1, 3, 3, 7]))

    def narrow_groups(self) -> Drawn:
        return self.convolve(self.channels, 3, groups=self.channels // self.pick([2, 4, 4, 8]))

    def wide_groups(self) -> Drawn:
        return self.convolve(self.channels, self.pick([1, 3]), groups=self.pick([2, 4, 8]), stride=self.pick([1, 2]))

    def depthwise(self) -> Drawn:
        return self.convolve(self.channels, self.pick([3, 5]), groups=self.channels, stride=self.pick([1, 2]))

    def large_depthwise(self) -> Drawn:
        return self.convolve(self.channels, self.pick([7, 7, 13, 31]), groups=self.channels)

    def dilated(self) -> Drawn:
        return self.convolve(64, 3, dilation=self.pick([2, 12, self.image[-1] + 4]))

    def dilated_depthwise(self) -> Drawn:
        return self.convolve(self.channels, 3, groups=self.channels, dilation=self.pick([2, 6, 18]))

    def conv3d(self) -> Drawn:
        channels = self.volume[1]
        size, groups = self.pick([(3, 1), (1, 1), (3, channels)])
        options = {"stride": self.pick([1, 1, 2]), "padding": size // 2, "groups": groups}
        return self.layer(nn.Conv3d, self.volume, channels, channels, size, **options)

    def conv1d(self) -> Drawn:
        channels, size, dilation = self.signal[1], self.pick([3, 7, 11]), self.pick([1, 3, 5])
        return self.layer(nn.Conv1d, self.signal, channels, channels, size, dilation=dilation, padding=size // 2)

    def depthwise1d(self) -> Drawn:
        channels, size = self.signal[1], self.pick([9, 15, 31, 63])
        return self.layer(nn.Conv1d, self.signal, channels, channels, size, groups=channels, padding=size // 2)

    def long_filter(self) -> Drawn:
        """A waveform's first layer or its last, a resampler, or wav2vec's embedding of positions."""
        channels, filters, size, stride, groups, length = self.pick(
            [
                (1, 512, 10, 5, 1, 16000),
                (1, 80, 251, 10, 1, 16000),
                (1, 1, 127, 1, 1, 48000),
                (1, 1, 41, 3, 1, 48000),
                (32, 1, 7, 1, 1, 16000),
                (768, 768, 128, 1, 16, 50),
            ]
        )
        options = {"stride": stride, "groups": groups, "padding": size // 2}
        return self.layer(nn.Conv1d, (self.signal[0], channels, length), channels, filters, size, **options)

    def stft(self) -> Drawn:
        size = self.pick([256, 400, 512])
        return self.layer(nn.Conv1d, (self.signal[0], 1, 32000), 1, size + 2, size, stride=size // 4)

    def transposed(self) -> Drawn:
        size, padding, extra = self.pick([(2, 0, 0), (4, 1, 0), (3, 1, 1)])
        options = {"stride": 2, "padding": padding, "output_padding": extra}
        filters = self.pick([self.channels // 2, self.channels // 2, 3, 1])
        return self.layer(nn.ConvTranspose2d, self.image, self.channels, filters, size, **options)

    def transposed_grouped(self) -> Drawn:
        options = {"stride": 2, "padding": 1, "groups": self.pick([2, 4, self.channels // 4])}
        return self.layer(nn.ConvTranspose2d, self.image, self.channels, self.channels, self.pick([3, 4]), **options)

    def transposed_depthwise(self) -> Drawn:
        shape, kind = self.pick([(self.image, nn.ConvTranspose2d)] * 2 + [(self.signal, nn.ConvTranspose1d)])
        size, padding = self.pick([(2, 0), (3, 1), (4, 1), (12, 5) if len(shape) == 3 else (4, 1)])
        return self.layer(kind, shape, shape[1], shape[1], size, stride=2, padding=padding, groups=shape[1])

    def transposed1d(self) -> Drawn:
        channels, stride = self.signal[1], self.pick([2, 5, 8])
        options = {"stride": stride, "padding": stride // 2}
        return self.layer(nn.ConvTranspose1d, self.signal, channels, channels // 2, 2 * stride, **options)

    def inverse_stft(self) -> Drawn:
        size, frames = self.pick([(16, 8000), (20, 4800), (256, 100), (512, 200), (1024, 100)])
        return self.layer(nn.ConvTranspose1d, (self.signal[0], size + 2, frames), size + 2, 1, size, stride=size // 4)

    def transposed3d(self) -> Drawn:
        channels, size = self.volume[1], self.pick([2, 2, 3, 4])
        options = {"stride": 2, "padding": (size - 1) // 2}
        return self.layer(nn.ConvTranspose3d, self.volume, channels, channels // 2, size, **options)

    def pool(self) -> Drawn:
        kind = self.pick([nn.MaxPool2d, nn.AvgPool2d])
        size, stride, padding = self.pick([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2), (7, 7, 0)])
        label, make, shapes = self.layer(kind, self.image, size, stride=stride, padding=padding)
        return f"{kind.__name__} {label}", make, shapes

    def wide_pool(self) -> Drawn:
        kind, size = self.pick([nn.MaxPool2d, nn.AvgPool2d]), self.pick([9, 13, 31])
        shape = self.pick([self.image, self.image, (self.image[0], 1, 256, 256)])
        label, make, shapes = self.layer(kind, shape, size, stride=1, padding=size // 2)
        return f"{kind.__name__} {label}", make, shapes

    def pool1d(self) -> Drawn:
        kind = self.pick([nn.MaxPool1d, nn.AvgPool1d])
        size, stride, padding = self.pick([(2, 2, 0), (3, 3, 0), (3, 1, 1), (25, 1, 12), (100, 100, 0)])
        label, make, shapes = self.layer(kind, self.signal, size, stride=stride, padding=padding)
        return f"{kind.__name__} {label}", make, shapes

    def pool3d(self) -> Drawn:
        kind = self.pick([nn.MaxPool3d, nn.AvgPool3d])
        size, padding = self.pick([(2, 0), (3, 1)])
        label, make, shapes = self.layer(kind, self.volume, size, stride=2, padding=padding)
        return f"{kind.__name__} {label}", make, shapes

    def global_pool(self) -> Drawn:
        kind = self.pick([nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool2d, nn.AdaptiveMaxPool2d])
        return kind.__name__, lambda: kind(1), [self.image]

    def resize(self) -> Drawn:
        mode, scale = self.pick(["nearest", "bilinear"]), self.pick([2, 2, 3, 4, 1.5, 0.5])
        return self.layer(nn.Upsample, self.image, scale_factor=scale, mode=mode)

    def resize1d(self) -> Drawn:
        mode, scale = self.pick(["nearest", "linear"]), self.pick([2, 4, 8, 0.5])
        return self.layer(nn.Upsample, self.signal, scale_factor=scale, mode=mode)

    def resize3d(self) -> Drawn:
        return self.layer(nn.Upsample, self.volume, scale_factor=2, mode=self.pick(["nearest", "trilinear"]))

    def cubic_resize(self) -> Drawn:
        return self.layer(nn.Upsample, self.image, scale_factor=2, mode="bicubic")

    def pad(self) -> Drawn:
        mode = self.pick(["constant", "reflect", "replicate"])
        shape, pads = self.pick([(self.image, (1, 1, 1, 1)), (self.image, (3, 3, 3, 3)), (self.signal, (6, 0))])
        return self.function(f"{mode} {pads}", lambda x: functional.pad(x, pads, mode), shape)

    def concat(self) -> Drawn:
        axis, parts = self.pick([1, 1, 2, 3]), self.pick([2, 4])
        return self.function(f"{parts} on axis {axis}", lambda *xs: torch.cat(xs, axis), *[self.image] * parts)

    def slice(self) -> Drawn:
        functions: dict[str, Callable[..., Any]] = {
            "channels": lambda x: x[:, self.channels // 2 :],
            "crop": lambda x: x[:, :, 1:-1, 1:-1],
            "every other": lambda x: x[:, :, ::2, ::2],
            "flip": lambda x: x.flip(3),
        }
        name = self.pick(list(functions))
        return self.function(name, functions[name], self.image)

    def tile(self) -> Drawn:
        repeats = self.pick([(1, 2, 1, 1), (1, 1, 2, 2)])
        return self.function(str(repeats), lambda x: x.repeat(*repeats), self.image)

    def pixel_shuffle(self) -> Drawn:
        return self.layer(nn.PixelShuffle, self.image, 2)

    def transpose(self) -> Drawn:
        axes = self.pick([(0, 2, 3, 1), (0, 1, 3, 2), (0, 2, 1, 3)])
        return self.function(str(axes), lambda x: x.permute(axes), self.image)

    def colour_planes(self) -> Drawn:
        shape = (self.image[0], *self.pick([(224, 224), (480, 640)]), self.pick([2, 3, 3, 4]))
        if self.pick([True, False]):
            return self.function("HWC to CHW", lambda x: move_channels(x, -1), shape)
        return self.function("CHW to HWC", lambda x: move_channels(x, 1), (shape[0], shape[3], *shape[1:3]))

    def grid_sample(self) -> Drawn:
        def sample(x: Any, grid: Any) -> Any:
            # Nearly all of the grid then lies on the image. Halving is exact in f16, as in the reference.
            return functional.grid_sample(x, grid * 0.5, align_corners=False)

        return self.function("", sample, self.image, (self.image[0], *self.pick([self.image[2:], (300, 4)]), 2))

    def gather(self) -> Drawn:
        axis = self.pick([1, 2, 3])
        return self.with_indices(
            f"axis {axis}", lambda x, at: x.index_select(axis, at), self.image, lambda: torch.randperm(self.image[axis])
        )

    def gather_elements(self) -> Drawn:
        axis = self.pick([1, 2])
        extent = self.tokens[axis]
        return self.with_indices(
            f"axis {axis}", lambda x, at: x.gather(axis, at), self.tokens, lambda: torch.randint(extent, self.tokens)
        )

    def group_norm(self) -> Drawn:
        return "with SiLU", lambda: nn.Sequential(nn.GroupNorm(8, self.channels), nn.SiLU()), [self.image]

    def instance_norm(self) -> Drawn:
        return self.layer(nn.InstanceNorm2d, self.image, self.channels, affine=True)

    def batch_norm(self) -> Drawn:
        return "with ReLU", lambda: nn.Sequential(nn.BatchNorm2d(self.channels), nn.ReLU()), [self.image]

    def layer_norm(self) -> Drawn:
        return self.layer(nn.LayerNorm, self.tokens, self.tokens[-1])

    def softmax(self) -> Drawn:
        kind = self.pick([nn.Softmax, nn.Softmax, nn.LogSoftmax])
        classes = (self.image[0], self.pick([2, 4, 21]), 128, 128)
        shape, axis = self.pick([(self.image, 1), (self.image, 3), (self.image, 3), (classes, 1), (self.tokens, 2)])
        return f"{kind.__name__} axis {axis}", lambda: kind(axis), [shape]

    def reduction(self) -> Drawn:
        name, axis = self.pick(["mean", "mean", "amax"]), self.pick([1, 2, 3])
        return self.function(f"{name} axis {axis}", lambda x: getattr(x, name)(axis, keepdim=True), self.image)

    def ordering(self) -> Drawn:
        axis = self.pick([1, 2, 2])
        functions: dict[str, Callable[..., Any]] = {
            "cumsum": lambda x: x.cumsum(axis),
            "argmax": lambda x: x.argmax(axis).to(x.dtype),
            "top 1": lambda x: x.topk(1, axis).values,
            "top 16": lambda x: x.topk(16, axis).values,
        }
        name, shape = self.pick(list(functions)), self.pick([self.tokens, self.tokens, (self.tokens[0], 16, 20000)])
        return self.function(f"{name} axis {axis}", functions[name], shape)

    def broadcast(self) -> Drawn:
        batch, channels, height, width = self.image
        other = self.pick([self.image, (batch, channels, 1, 1), (batch, 1, height, width)])
        return self.function(f"times {other}", torch.mul, self.image, other)

    def linear(self) -> Drawn:
        features = self.tokens[-1]
        return self.layer(nn.Linear, self.tokens, features, self.pick([2, 10, 80, features]))

    def elementwise(self) -> Drawn:
        functions: dict[str, Callable[..., Any]] = {
            "gelu": functional.gelu,
            "mish": lambda x: x * functional.softplus(x).tanh(),
            "snake": lambda x: x + x.sin() ** 2,
            "pow": lambda x: x.abs() ** 0.3,
            "hardswish": functional.hardswish,
        }
        name = self.pick(list(functions))
        return self.function(name, functions[name], self.image)


HELPERS = ("layer", "function", "with_indices", "convolve")
KINDS = [name for name in vars(Draws) if name not in HELPERS and not name.startswith("_")]
# These have one layout, as they are drawn.
AS_DRAWN = ("colour_planes", "grid_sample", "gather_elements", "layer_norm", "ordering", "linear")


def draw(count: int, seed: int, batch: int) -> Iterator[Workload]:
    """`count` workloads of each kind. Every other one has its channels last."""
    for kind in KINDS:
        for number in range(count):
            label, make, shapes = getattr(Draws(f"{seed} {kind} {number}", batch), kind)()
            channels_last = number % 2 == 0 and kind not in AS_DRAWN
            words = [kind, label, "x".join(map(str, shapes[0])), "last" if channels_last else "first"]
            yield Workload(" ".join(filter(None, words)), make, shapes, channels_last)
