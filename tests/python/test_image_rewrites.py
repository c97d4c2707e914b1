"""The rewrites that keep images channels-last and uncopied, against ONNX Runtime, with fixed and with free axes."""

import numpy as np
import pytest
from image_steps import WINDOW, conv, f32, normal
from numpy.testing import assert_allclose
from onnx_graphs.builder import Builder, load


@pytest.mark.parametrize(
    ("window", "attributes"),
    [
        ((2, 2), {"strides": [2, 2]}),
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1]}),
        ((3, 5), {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 2], "group": 2}),
        ((3, 2), {"strides": [2, 4], "dilations": [2, 3]}),
        ((4, 4), {"strides": [2, 2], "pads": [1, 1, 1, 1], "group": 16}),
        ((16,), {"strides": [8], "pads": [4, 4]}),
        ((2, 2, 2), {"strides": [2, 2, 2]}),
        ((3, 4, 3), {"strides": [2, 2, 1], "pads": [1, 1, 0, 2, 1, 1], "output_padding": [1, 0, 0], "group": 2}),
        ((3, 1, 2), {"strides": [4, 1, 2], "dilations": [2, 1, 1]}),
    ],
)
def test_a_transposed_convolution_agrees_with_its_peer(steps_of, window, attributes):
    weight, bias = normal(16, 3, *window), normal(3 * attributes.get("group", 1))
    steps_of(lambda g, x: g.Relu(g.ConvTranspose(x, weight, bias, **attributes)), (2, 16, *[5, 4, 6][: len(window)]))


@pytest.mark.parametrize(("group", "pads"), [(1, [1, 1, 1, 1]), (16, [1, 1, 1, 1]), (1, [4, 1, 1, 6])])
def test_an_infinite_weight_of_a_transposed_convolution_reaches_only_its_own_outputs(steps_of, group, pads):
    weight = normal(16, 4, 4, 4)
    weight[3, 1, 2, 0] = np.inf
    steps_of(lambda g, x: g.ConvTranspose(x, weight, strides=[2, 2], pads=pads, group=group), (1, 16, 5, 6))


def test_a_transposition_does_not_join_a_norm(steps_of):
    assert len(steps_of(lambda g, x: g.Transpose(g.Softmax(x), perm=[0, 3, 1, 2]), (2, 8, 9, 7))) == 2


def test_a_pool_takes_an_image_whose_height_lies_innermost(steps_of):
    window = {"kernel_shape": [2, 5], "strides": [1, 2], "pads": [1, 2, 0, 1], "dilations": [2, 1]}
    steps_of(lambda g, x: g.Add(g.MaxPool(g.Transpose(x, perm=[0, 1, 3, 2]), **window), normal(8, 1, 1)), (2, 8, 9, 7))


def test_producers_write_into_nested_concatenations(steps_of):
    def write(g, x):
        left, right = g.Split(conv(g, x, 8, 32), num_outputs=2, axis=1, outputs=2)
        inner = g.Concat(left, right, g.Add(right, conv(g, right, 16, 16)), axis=1)
        pooled = g.MaxPool(left, kernel_shape=[3, 3], pads=[1, 1, 1, 1])
        return conv(g, g.Concat(inner, pooled, axis=1), 64, 8)

    assert not any("concat" in step for step in steps_of(write, (2, 8, 9, 7)))


def test_a_part_of_two_concatenations_is_copied_into_one(steps_of):
    def write(g, x):
        shared = conv(g, x, 8, 16)
        first = conv(g, g.Concat(shared, conv(g, x, 8, 16), axis=1), 32, 16)
        return conv(g, g.Concat(first, shared, x, axis=1), 40, 8)

    assert steps_of(write, (2, 8, 9, 7)).count("concat") == 2


def test_parts_that_would_be_misaligned_stay_in_a_concatenation(steps_of):
    steps = steps_of(lambda g, x: conv(g, g.Concat(conv(g, x, 8, 5), conv(g, x, 8, 6), axis=1), 11, 8), (2, 8, 9, 7))
    assert "concat" in steps


@pytest.mark.parametrize("weight", [1, np.inf])
def test_taps_on_the_padding_are_dropped_only_if_they_are_finite(device, weight):
    filters = normal(4, 8, 3, 3)
    filters[0, 0, 0, 0] = weight
    g = Builder()
    model = load(g.model(g.Conv(g.input("x", (1, 8, 6, 20)), filters, dilations=[7, 7], pads=[7, 7, 7, 7])), device)
    x = normal(1, 8, 6, 20)
    result = next(iter(model.run({"x": x}).values())).numpy()
    assert model.statistics().passes["trim_filters"] == np.isfinite(weight)
    padded = np.pad(x, [(0, 0), (0, 0), (0, 0), (7, 7)])
    expected = sum(np.einsum("oc,nchw->nohw", filters[:, :, 1, s], padded[..., 7 * s : 7 * s + 20]) for s in range(3))
    assert_allclose(result[:, 1:], expected[:, 1:], atol=1e-4)


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda g, x: g.DepthToSpace(x, blocksize=2, mode="CRD"),
        lambda g, x: g.DepthToSpace(x, blocksize=2, mode="DCR"),
        lambda g, x: g.Tile(g.Slice(x, np.array([0]), np.array([8]), np.array([1])), np.array([1, 1, 2, 3])),
    ],
)
def test_a_rearrangement_between_convolutions_is_one_copy_that_stays_channels_last(device, peer, rearrange):
    g = Builder()
    model = g.model(conv(g, rearrange(g, conv(g, g.input("x", (2, 8, 10, 12)), 8, 32)), 8, 8))
    loaded, feed = load(model, device, tuning="off"), {"x": normal(2, 8, 10, 12)}
    assert_allclose(next(iter(loaded.run(feed).values())).numpy(), peer.run(model, feed)[0], atol=1e-4)
    steps = loaded.explain(feed).steps
    assert len(steps) == 3
    assert not any(one.name.endswith("+stage") for one in steps[-1].route.candidates if "conv/" in one.name)


READERS = {
    "conv": lambda g, x: g.Conv(x, normal(8, 8, 3, 3), strides=[2, 2]),
    "max": lambda g, x: g.MaxPool(x, **WINDOW),
    "mean": lambda g, x: g.AveragePool(x, **WINDOW),
    "padded mean": lambda g, x: g.AveragePool(x, pads=[1, 0, 0, 0], **WINDOW),
}


@pytest.mark.parametrize(
    ("reader", "pads", "filling", "folds"),
    [
        ("conv", [0, 0, 0, 1, 0, 0, 2, 1], 0, True),
        ("conv", [0, 0, 0, 1, 0, 0, 2, 1], 1, False),
        ("conv", [0, 0, -1, 1, 0, 0, 2, 1], 0, False),
        ("conv", [1, 0, 0, 1, 0, 0, 2, 1], 0, False),
        ("max", [0, 0, 1, 1, 0, 0, 0, 1], -np.inf, True),
        ("max", [0, 0, 1, 1, 0, 0, 0, 1], 0, False),
        ("mean", [0, 0, 1, 1, 0, 0, 0, 1], 0, True),
        ("padded mean", [0, 0, 1, 1, 0, 0, 0, 1], 0, False),
    ],
)
def test_a_pad_joins_a_window_whose_own_padding_is_the_same(steps_of, reader, pads, filling, folds):
    steps = steps_of(lambda g, x: READERS[reader](g, g.Pad(x, np.array(pads), f32(filling))), (2, 8, 9, 7))
    assert ("pad" not in steps) == folds


def test_patches_are_unfolded_and_folded_without_a_transposition(device, peer):
    def rearranged(x, shape, order):
        return g.Transpose(g.Reshape(x, np.array(shape)), perm=order)

    g = Builder()
    image = conv(g, g.input("x", (1, 8, 12, 8)), 8, 16)
    patches = rearranged(rearranged(image, [96, 2, 4, 2], [0, 2, 1, 3]), [1, 16, 24, 4], [0, 3, 2, 1])
    tokens = g.MatMul(g.Reshape(patches, np.array([4, 24, 16])), normal(16, 16))
    planes = rearranged(rearranged(tokens, [1, 4, 24, 16], [0, 3, 2, 1]), [96, 4, 2, 2], [0, 2, 1, 3])
    model = g.model(conv(g, g.Reshape(planes, np.array([1, 16, 12, 8])), 16, 8))
    loaded, feed = load(model, device, tuning="off"), {"x": normal(1, 8, 12, 8)}
    assert_allclose(next(iter(loaded.run(feed).values())).numpy(), peer.run(model, feed)[0], atol=1e-3)
    assert loaded.statistics().passes["store_channels_last"] == 1
    assert len(loaded.explain(feed).steps) <= 5


@pytest.mark.parametrize("groups", [2, 3])
def test_a_channel_shuffle_of_a_concatenation_is_one_step(steps_of, groups):
    def write(g, x):
        both = g.Concat(conv(g, x, 8, 27), conv(g, x, 8, 27), axis=1)
        split = g.Reshape(both, g.Concat(np.array([0, groups, -1]), g.Shape(x, start=2), axis=0))
        return conv(g, g.Reshape(g.Transpose(split, perm=[0, 2, 1, 3, 4]), g.Shape(both)), 54, 8)

    assert steps_of(write, (2, 8, 9, 7))[2] == "concat+copy"


@pytest.mark.parametrize(
    ("window", "group", "copies"),
    [((1, 1, 1), 1, 0), ((3, 1, 1), 16, 0), ((1, 3, 3), 1, 0), ((3, 3, 3), 1, 1), ((3, 3, 2), 4, 1)],
)
def test_a_convolution_of_a_volume_copies_only_the_planes_that_it_shifts(steps_of, window, group, copies):
    def write(g, x):
        volume = g.Conv(x, normal(16, 8, 1, 1, 1))
        pads = [size // 2 for size in window] * 2
        return g.Conv(volume, normal(16, 16 // group, *window), normal(16), pads=pads, group=group)

    assert steps_of(write, (1, 8, 4, 5, 6)).count("stack_planes") == copies


@pytest.mark.parametrize(("filters", "group", "dilation"), [(8, 8, 1), (16, 8, 1), (8, 8, 2), (6, 2, 2)])
def test_a_grouped_convolution_of_a_planar_volume_is_one_convolution(steps_of, filters, group, dilation):
    def write(g, x):
        window = {"pads": [1, 2, 1, 0, 1, 1], "strides": [2, 2, 1], "dilations": [dilation] * 3}
        return g.Conv(x, normal(filters, 8 // group, 3, 3, 2), normal(filters), group=group, **window)

    assert sum("conv2d" in step for step in steps_of(write, (2, 8, 7, 6, 5))) == 1


@pytest.mark.parametrize(("slope", "inverts"), [(0.1, True), (0.01, False), (-0.5, False)])
def test_a_gpu_recovers_a_residual_from_its_leaky_relu(steps_of, device, slope, inverts):
    def write(g, x):
        x = conv(g, x, 8, 16)
        for _ in range(2):
            x = g.Add(x, conv(g, g.LeakyRelu(x, alpha=slope), 16, 16))
        return conv(g, x, 16, 8)

    assert ("leaky_relu" not in steps_of(write, (2, 8, 9, 7))) == (inverts and str(device) != "cpu")


def test_winograd_backs_off_after_tiles_that_fail_and_then_resumes():
    g = Builder()
    model = g.model(conv(g, g.input("x", (1, 64, 160, 32)), 64, 16))
    loaded = load(model, route="cpu.winograd", threads=1)
    clean = normal(1, 64, 160, 32)
    spoilt = clean.copy()
    spoilt[0, 0, :8] = np.nan
    usual, result = (next(iter(loaded.run({"x": x}).values())).numpy()[0, :, 10:] for x in (clean, spoilt))
    assert_allclose(result, usual, atol=1e-4)
    has_same_bits = (result == usual).all(axis=(0, 2))
    assert not has_same_bits[2]
    assert has_same_bits[-1]
