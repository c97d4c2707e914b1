"""Layers over one and three axes, adaptive pools, group norms and grouped attention: at once, and in a graph."""

import itertools
import math

import baton as bt
import numpy as np
import pytest
from both_ways import agrees, sample

f32 = np.float32


def windows(x, size, stride, padding, dilation, filling=0):
    """[n, c, positions..., taps...]. `padding` has a pair for each axis."""
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=filling)
    spans = [(taps - 1) * dilation + 1 for taps in size]
    every = np.lib.stride_tricks.sliding_window_view(padded, spans, range(2, x.ndim))
    return every[:, :, *[np.s_[::stride]] * len(size), *[np.s_[::dilation]] * len(size)]


def convolved(x, w, stride=1, padding=0, dilation=1, groups=1):
    reach = [(taps - 1) * dilation for taps in w.shape[2:]]
    sides = [(r // 2, r - r // 2) if padding == "same" else (padding, padding) for r in reach]
    patches, axes = windows(x, w.shape[2:], stride, sides, dilation), x.ndim - 2
    parts = [
        np.tensordot(part, filters, ([1, *range(-axes, 0)], range(1, w.ndim)))
        for part, filters in zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
    ]
    return np.moveaxis(np.concatenate(parts, -1), -1, 1)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("options", [{"padding": "same", "dilation": 3}, {"stride": 2, "padding": 1, "groups": 2}])
def test_convolution(device, axes, options):
    w, bias = sample(6, 4 // options.get("groups", 1), *(2, 3, 4)[:axes]), sample(6)
    on_device = bt.asarray(w, device), bt.asarray(bias, device)
    agrees(
        device,
        lambda x: getattr(bt, f"conv{axes}d")(x, *on_device, **options),
        lambda x: convolved(x, w, **options) + bias.reshape(-1, *[1] * axes),
        [sample(2, 4, *(5, 6, 7)[:axes])],
        [sample(1, 4, *(3, 3, 4)[:axes])],
        fixed=[1],
    )


@pytest.mark.parametrize("axes", [1, 3])
def test_transposed_convolution(device, axes):
    w = sample(3, 2, *(3, 2, 4)[:axes])

    def expected(x):
        whole = np.zeros(
            (len(x), 2, *(2 * n + taps - 1 for n, taps in zip(x.shape[2:], w.shape[2:], strict=True))), f32
        )
        for tap in np.ndindex(w.shape[2:]):
            places = [np.s_[first : first + 2 * n : 2] for first, n in zip(tap, x.shape[2:], strict=True)]
            whole[:, :, *places] += np.einsum("nc...,co->no...", x, w[:, :, *tap])
        return whole[:, :, *[np.s_[1:-1]] * axes]

    def layer(x):
        return getattr(bt, f"conv_transpose{axes}d")(x, bt.asarray(w, device), stride=2, padding=1, output_padding=1)

    agrees(device, layer, expected, [sample(2, 3, *(4, 3, 2)[:axes])], [sample(1, 3, *(2, 5, 3)[:axes])], fixed=[1])
    agrees(device, layer, lambda x: expected(x[None])[0], [sample(3, *(4, 3, 2)[:axes])], fixed=[0])


@pytest.mark.parametrize("axes", [1, 3])
def test_pools(device, axes):
    size, taps = (3, 2, 4)[:axes], tuple(range(-axes, 0))

    def pools(x):
        most, mean = getattr(bt, f"max_pool{axes}d"), getattr(bt, f"avg_pool{axes}d")
        return most(x, size, 2, 1), mean(x, size, 2, 1), mean(x, size, 2, 1, count_include_pad=False)

    def expected(x):
        cells = windows(x, size, 2, [(1, 1)] * axes, 1, np.nan)
        return np.nanmax(cells, taps), np.nansum(cells, taps) / math.prod(size), np.nanmean(cells, taps)

    agrees(device, pools, expected, [sample(2, 3, *(7, 4, 6)[:axes])], [sample(1, 2, *(4, 5, 5)[:axes])])


@pytest.mark.parametrize("size", [(1,), (5,), (1, 1), (3, 2), (4, None), (2, 3, 9)])
@pytest.mark.parametrize(("kind", "reduce"), [("avg", np.mean), ("max", np.max)])
def test_adaptive_pools(device, size, kind, reduce):
    def expected(x):
        for axis, count in enumerate(size, 2):
            length = x.shape[axis]
            count = count or length
            cuts = [range(i * length // count, -(-(i + 1) * length // count)) for i in range(count)]
            x = np.stack([reduce(x.take(cut, axis), axis) for cut in cuts], axis)
        return x

    pool = getattr(bt, f"adaptive_{kind}_pool{len(size)}d")
    calls = [[sample(2, 3, *extents[: len(size)])] for extents in [(7, 5, 4), (12, 6, 9)]]
    agrees(device, lambda x: pool(x, size), expected, *calls)


@pytest.mark.parametrize(("groups", "is_affine"), [(2, True), (3, False), (None, True)])
def test_group_and_instance_norm(device, groups, is_affine):
    weight, bias = (sample(6) + 2, sample(6)) if is_affine else (f32(1), f32(0))
    affine = {"weight": bt.asarray(weight, device), "bias": bt.asarray(bias, device)} if is_affine else {}

    def expected(x):
        rows = x.reshape(len(x), groups or 6, -1)
        normal = (rows - rows.mean(-1, keepdims=True)) / np.sqrt(rows.var(-1, keepdims=True) + f32(1e-5))
        return normal.reshape(x.shape) * weight.reshape(-1, 1, 1) + bias.reshape(-1, 1, 1)

    def norm(x):
        return bt.group_norm(x, groups, **affine) if groups else bt.instance_norm(x, **affine)

    agrees(device, norm, expected, [sample(2, 6, 4, 5)], [sample(1, 6, 3, 3)], fixed=[1])


@pytest.mark.parametrize("mask_heads", [(), (1,), (6,)])
def test_attention_with_grouped_heads(device, mask_heads):
    def expected(query, key, value, mask):
        scores = np.exp(query @ key.repeat(3, -3).swapaxes(-1, -2) / f32(4) + mask)
        return scores / scores.sum(-1, keepdims=True) @ value.repeat(3, -3)

    calls = [
        [sample(n, 6, m, 16), sample(n, 2, 7, 16), sample(n, 2, 7, 8), sample(*mask_heads, m, 7)]
        for n, m in itertools.pairwise([2, 5, 1])
    ]
    agrees(device, lambda *xs: bt.attention(*xs, enable_gqa=True), expected, *calls, fixed=[-3, -1])


def test_keys_and_values_may_have_different_counts_of_heads(device):
    def repeated(*arrays):
        return bt.attention(*(x.repeat(4 // x.shape[1], 1) for x in arrays)).numpy()

    for heads in (4, 1, 2), (4, 2, 1):
        arrays = [sample(2, count, 3, 8) for count in heads]
        agrees(device, lambda *xs: bt.attention(*xs, enable_gqa=True), repeated, arrays, fixed=[-3, -1])


def test_an_axis_that_must_divide_into_groups_may_be_named(device):
    def layers(x):
        x = bt.asarray(x)
        return bt.group_norm(x, 5), bt.attention(x, x[:, :2], x[:, :2], enable_gqa=True)

    agrees(device, layers, lambda x: [y.numpy() for y in layers(x)], [sample(1, 10, 3, 8)], [sample(2, 20, 2, 8)])


def test_a_u_nets_skip_connection_fits_odd_sizes(device):
    def block(x):
        up = bt.resize(bt.max_pool2d(x, 2), scale_factor=2)
        return bt.concat([x, bt.pad(up, (0, x.shape[3] - up.shape[3], 0, x.shape[2] - up.shape[2]))], dim=1)

    def expected(x):
        up = windows(x, (2, 2), 2, [(0, 0)] * 2, 1).max((-1, -2)).repeat(2, 2).repeat(2, 3)
        return np.concatenate([x, np.pad(up, [(0, 0), (0, 0), (0, x.shape[2] % 2), (0, x.shape[3] % 2)])], 1)

    agrees(device, block, expected, [sample(1, 2, 7, 6)], [sample(2, 2, 4, 9)], fixed=[1])


IMAGE = sample(1, 4, 5, 5)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: bt.conv2d(IMAGE, sample(2, 4, 3, 3), stride=2, padding="same"), "stride of 1"),
        (lambda: bt.conv2d(IMAGE, sample(2, 4, 3, 3), padding="full"), '"same", "valid"'),
        (lambda: bt.conv3d(IMAGE[0], sample(2, 4, 1, 1, 1)), r"conv3d: input is \[4, 5, 5\]"),
        (lambda: bt.max_pool3d(IMAGE, (2, 2)), "one number or 3"),
        (lambda: bt.adaptive_avg_pool2d(IMAGE, 0), "positive sizes"),
        (lambda: bt.adaptive_max_pool2d(IMAGE[..., :0], 1), "no pixels"),
        (lambda: bt.group_norm(IMAGE, 3), "into 3 groups"),
        (lambda: bt.group_norm(IMAGE, 2, sample(2)), "has 4 channels"),
        (lambda: bt.instance_norm(IMAGE, sample(4), sample(4)), "by keyword"),
        (lambda: bt.attention(IMAGE, IMAGE[:, :3], IMAGE[:, :3], enable_gqa=True), "4 heads can't share 3"),
        (lambda: bt.attention(IMAGE, *[IMAGE[:, :2]] * 2, IMAGE[:, :2], enable_gqa=True), "the mask is"),
    ],
)
def test_bad_arguments_are_named(call, complaint):
    with pytest.raises(bt.InvalidArgument, match=complaint):
        call()
