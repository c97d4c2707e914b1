"""The rewrites that keep images channels-last and uncopied, against ONNX Runtime, with fixed and with free axes."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx_graphs.builder import Builder, as_list, load
from onnx_graphs.peer import Peer

f32 = np.float32
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, f32)


@pytest.fixture(scope="module")
def peer():
    with contextlib.closing(Peer()) as started:
        yield started


@pytest.fixture(params=["fixed", "free"])
def steps_of(request, device, peer):
    """Checks `write(g, x)` on an input of `shape`, and a larger one if its axes are free. Returns each step's ops."""

    def check(write, shape, tolerance=2e-5):
        is_free = request.param == "free"
        g = Builder()
        names = ["n", shape[1], *"dhw"[5 - len(shape) :]]
        model = g.model(*as_list(write(g, g.input("x", names if is_free else shape))))
        loaded = load(model, device, tuning="off")
        larger = (shape[0] + 1, shape[1], *(extent + 3 for extent in shape[2:]))
        for sizes in [larger, shape] if is_free else [shape]:
            feed = {"x": normal(*sizes)}
            results = loaded.run(feed)
            for port, wanted in zip(loaded.outputs, peer.run(model, feed), strict=True):
                scale = np.abs(wanted[np.isfinite(wanted)]).max()
                assert_allclose(results[port.name].numpy(), wanted, rtol=0, atol=tolerance * scale, equal_nan=False)
        assert loaded.statistics().compilations == 1
        return ["+".join(step.ops) for step in loaded.explain(feed).steps]

    return check


def conv(g, x, channels, filters):
    return g.Conv(x, normal(filters, channels, 3, 3) / 8, normal(filters), pads=[1, 1, 1, 1])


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


def test_an_exported_group_norm_between_convolutions_copies_nothing(steps_of):
    def write(g, x):
        image = conv(g, x, 8, 32)
        groups = g.InstanceNormalization(g.Reshape(image, np.array([0, 4, -1])), np.ones(4, f32), np.zeros(4, f32))
        y = g.Add(g.Mul(g.Reshape(groups, g.Shape(image)), normal(32, 1, 1)), normal(32, 1, 1))
        return conv(g, g.Mul(y, g.Sigmoid(y)), 32, 8)

    assert steps_of(write, (2, 8, 48, 50))[1:4] == [
        "line_statistics",
        "group_statistics",
        "group_norm+multiply+add+sigmoid+multiply",
    ]


def test_an_instance_norm_of_a_channels_last_image_takes_its_own_weight_and_bias(steps_of):
    steps = steps_of(lambda g, x: g.InstanceNormalization(conv(g, x, 8, 12), normal(12), normal(12)), (2, 8, 130, 131))
    assert "line_statistics" in steps


def test_a_group_norm_of_a_constant_channels_last_image_is_exactly_its_bias(device):
    g = Builder()
    image = g.Transpose(g.input("x", (1, 75, 77, 12)), perm=[0, 3, 1, 2])
    bias = normal(12)
    model = load(g.model(g.GroupNormalization(image, normal(12), bias, num_groups=2)), device)
    feed = {"x": np.full((1, 75, 77, 12), 1000.1, f32)}
    assert "line_statistics" in model.explain(feed).steps[0].ops
    assert (next(iter(model.run(feed).values())).numpy() == bias[:, None, None]).all()


def test_a_group_norm_is_accurate_with_a_large_mean_and_outliers(device):
    g = Builder()
    image = g.Transpose(g.input("x", (1, 64, 200, 8)), perm=[0, 3, 1, 2])
    model = load(g.model(g.GroupNormalization(image, np.ones(8, f32), np.zeros(8, f32), num_groups=2)), device)
    x = normal(1, 64, 200, 8) + 100
    x[0, 5, 100] = 1000
    groups = x.astype(np.float64).transpose(0, 3, 1, 2).reshape(2, -1)
    expected = (groups - groups.mean(1, keepdims=True)) / np.sqrt(groups.var(1, keepdims=True) + 1e-5)
    assert_allclose(next(iter(model.run({"x": x}).values())).numpy().reshape(2, -1), expected, rtol=2e-5, atol=1e-5)


def test_a_group_norm_of_a_tall_f16_image_is_accurate(device):
    g = Builder()
    image = g.Transpose(g.input("x", (2, 264, 9, 64), np.float16), perm=[0, 3, 1, 2])
    weight, bias = normal(2, 64).astype(np.float16)
    model = load(g.model(g.GroupNormalization(image, weight, bias, num_groups=4)), device)
    x = (normal(2, 264, 9, 64) + np.linspace(20, 30, 264)[:, None, None]).astype(np.float16)
    groups = x.astype(np.float64).transpose(0, 3, 1, 2).reshape(8, -1)
    normed = (groups - groups.mean(1, keepdims=True)) / np.sqrt(groups.var(1, keepdims=True) + 1e-5)
    expected = normed.reshape(2, 64, 264, 9) * weight[:, None, None] + bias[:, None, None]
    assert_allclose(next(iter(model.run({"x": x}).values())).numpy(), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "groups"),
    [((2, 8, 4800), 1), ((2, 8, 4801), 4), ((1, 8, 4800), 16), ((2, 8, 40, 50), 1), ((2, 8, 40, 50), 16)],
)
def test_a_group_norm_of_a_signal_or_with_one_group_or_with_one_channel_in_each_is_split(steps_of, shape, groups):
    def write(g, x):
        image = g.Conv(x, normal(16, 8, *[1] * (len(shape) - 2)))
        flat = g.Reshape(image, np.array([0, groups, -1]))
        return g.Reshape(g.InstanceNormalization(flat, normal(groups), normal(groups)), g.Shape(image))

    assert "line_statistics" in steps_of(write, shape)


def test_a_norm_of_a_signal_is_accurate_with_an_impulse_in_its_middle(device):
    g = Builder()
    signal = g.Transpose(g.input("x", (1, 20011, 8)), perm=[0, 2, 1])
    model = load(g.model(g.InstanceNormalization(signal, np.ones(8, f32), np.zeros(8, f32))), device)
    x = normal(1, 20011, 8)
    x[0, 10005] = 300
    rows = x[0].T.astype(np.float64)
    expected = (rows - rows.mean(1, keepdims=True)) / np.sqrt(rows.var(1, keepdims=True) + 1e-5)
    assert_allclose(next(iter(model.run({"x": x}).values())).numpy()[0], expected, rtol=2e-5, atol=1e-4)


def test_a_planar_group_norm_stays_one_step(steps_of):
    assert steps_of(lambda g, x: g.GroupNormalization(x, normal(8), normal(8), num_groups=2), (2, 8, 9, 7)) == [
        "group_norm"
    ]


@pytest.mark.parametrize("channels", [5, 16])
def test_a_large_bilinear_enlargement_goes_one_axis_at_a_time_on_the_cpu_alone(steps_of, device, channels):
    scales = np.array([1, 1, 8, 5], f32)
    steps = steps_of(lambda g, x: g.Resize(conv(g, x, 8, channels), None, scales, mode="linear"), (2, 8, 9, 7))
    assert sum("resize" in step for step in steps) == (2 if str(device) == "cpu" else 1)


@pytest.mark.parametrize(
    ("scales", "antialias", "merges"), [((2, 1.5), 0, True), ((0.5, 0.75), 0, True), ((0.5, 2), 1, False)]
)
def test_a_gpu_resizes_both_axes_of_a_short_cubic_filter_in_one_step(steps_of, device, scales, antialias, merges):
    scales = np.array([1, 1, *scales], f32)
    steps = steps_of(lambda g, x: g.Resize(x, None, scales, mode="cubic", antialias=antialias), (2, 3, 12, 16), 1e-4)
    assert any(step.split("+").count("resize") == 2 for step in steps) == (merges and str(device) != "cpu")


def test_a_cubic_resize_of_many_narrow_planes_takes_each_lines_own_taps(steps_of):
    steps_of(lambda g, x: g.Resize(x, None, np.array([1, 1, 2, 1], f32), mode="cubic"), (2, 64, 14, 9))


def test_a_resize_joins_a_reduction_only_if_that_takes_one_pass(steps_of):
    def resized(g, x):
        return g.Resize(x, None, np.array([1, 1, 2, 2], f32), mode="linear")

    assert steps_of(lambda g, x: g.ReduceMax(resized(g, x), np.array([1])), (2, 8, 9, 7)) == ["resize+max"]
    assert steps_of(lambda g, x: g.Softmax(resized(g, x), axis=1), (2, 8, 9, 7)) == ["resize", "softmax"]


def test_a_transposition_does_not_join_a_norm(steps_of):
    assert len(steps_of(lambda g, x: g.Transpose(g.Softmax(x), perm=[0, 3, 1, 2]), (2, 8, 9, 7))) == 2


def test_a_pool_takes_an_image_whose_height_lies_innermost(steps_of):
    window = {"kernel_shape": [2, 5], "strides": [1, 2], "pads": [1, 2, 0, 1], "dilations": [2, 1]}
    steps_of(lambda g, x: g.Add(g.MaxPool(g.Transpose(x, perm=[0, 1, 3, 2]), **window), normal(8, 1, 1)), (2, 8, 9, 7))


REGIONS = np.array([[1, 2, 6.5, 7], [-4, 3, 3, 14], [5.2, 0, 5.4, 20]], f32)
SAMPLERS = {
    **{
        f"regions by {samples}, {mode}": lambda g, x, samples=samples, mode=mode: g.RoiAlign(
            x, REGIONS, np.array([1, 0, 1]), output_height=3, output_width=4, sampling_ratio=samples, mode=mode
        )
        for samples, mode in [(1, "avg"), (2, "avg"), (3, "max"), (4, "avg")]
    },
    **{
        f"grid, {mode}, {outside}": lambda g, x, mode=mode, outside=outside: g.GridSample(
            g.Slice(x, [0], [2]), normal(2, 5, 6, 2), mode=mode, padding_mode=outside
        )
        for mode, outside in [("linear", "zeros"), ("linear", "border"), ("cubic", "zeros")]
    },
    "deformed": lambda g, x: g.DeformConv(
        x, normal(6, 10, 3, 3), conv(g, x, 20, 36), pads=[1] * 4, group=2, offset_group=2
    ),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_takes_runs_of_channels(steps_of, name):
    def write(g, x):
        g.opset = 21  # ONNX Runtime has no later RoiAlign.
        return SAMPLERS[name](g, conv(g, x, 8, 20))

    steps_of(write, (2, 8, 9, 7), tolerance=1e-4)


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


WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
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
    [((1, 1, 1), 1, 0), ((3, 1, 1), 16, 0), ((1, 3, 3), 1, 0), ((3, 3, 3), 1, 1), ((3, 3, 2), 4, 2)],
)
def test_a_convolution_of_a_volume_copies_only_the_planes_that_it_shifts(steps_of, window, group, copies):
    def write(g, x):
        volume = g.Conv(x, normal(16, 8, 1, 1, 1))
        pads = [size // 2 for size in window] * 2
        return g.Conv(volume, normal(16, 16 // group, *window), normal(16), pads=pads, group=group)

    assert steps_of(write, (1, 8, 4, 5, 6)).count("stack_planes") == copies


def enlarged(g, x, scales, **attributes):
    return g.Resize(x, None, np.array([1, 1, *scales], f32), mode="nearest", **attributes)


FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


@pytest.mark.parametrize(
    ("scales", "window", "pads", "attributes", "folds"),
    [
        ((2, 2), (3, 3), [1, 1, 1, 1], FLOOR, True),
        ((2, 2), (3, 3), [0, 2, 1, 0], {}, True),
        ((3, 1), (5, 3), [2, 1, 2, 1], FLOOR, True),
        ((4,), (7,), [3, 3], FLOOR, True),
        ((2, 2), (2, 2), [0, 0, 0, 0], FLOOR, False),
        ((2, 2), (3, 3), [1, 1, 1, 1], FLOOR | {"nearest_mode": "ceil"}, False),
    ],
)
def test_an_image_is_convolved_before_it_is_enlarged(steps_of, scales, window, pads, attributes, folds):
    weight, bias = normal(8, 64, *window), normal(8)
    steps = steps_of(
        lambda g, x: g.Relu(g.Conv(enlarged(g, x, scales, **attributes), weight, bias, pads=pads)),
        (2, 64, *[5, 6][: len(scales)]),
    )
    assert ("resize" not in steps) == folds


def pointwise(g, x, channels, filters):
    return g.Conv(x, normal(filters, channels, 1, 1) / 8, normal(filters))


@pytest.mark.parametrize(
    ("mode", "scales", "moves"),
    [
        ("nearest", (2, 2), True),
        ("linear", (2, 3), True),
        ("linear", (8, 8), True),
        ("cubic", (2, 2), True),
        ("linear", (1, 0.5), False),
    ],
)
def test_a_pointwise_convolution_runs_before_an_enlargement(steps_of, mode, scales, moves):
    scales = np.array([1, 1, *scales], f32)
    steps = steps_of(lambda g, x: pointwise(g, g.Resize(x, None, scales, mode=mode), 32, 24), (2, 32, 5, 6))
    assert ("resize" in steps[-1]) == moves


@pytest.mark.parametrize(
    ("pool", "attributes", "moves"),
    [
        ("AveragePool", {}, True),
        ("AveragePool", {"pads": [1] * 4, "count_include_pad": 1}, False),
        ("MaxPool", {}, False),
    ],
)
def test_a_pointwise_convolution_runs_after_an_average_pool(steps_of, pool, attributes, moves):
    steps = steps_of(lambda g, x: g.node(pool, pointwise(g, x, 16, 8), **WINDOW, **attributes), (2, 16, 9, 8))
    assert steps[0].startswith("conv2d") != moves


@pytest.mark.parametrize(("channels", "splits"), [(96, True), (32, False)])
def test_the_cpu_convolves_the_parts_of_a_concatenation_before_they_are_enlarged(steps_of, device, channels, splits):
    def write(g, x):
        parts = [
            g.Resize(conv(g, x, 8, channels), None, np.array([1, 1, 2, 2], f32), mode=mode)
            for mode in ("linear", "nearest")
        ]
        both = g.Concat(parts[0], conv(g, enlarged(g, x, (2, 2)), 8, 12), parts[1], axis=1)
        return g.Relu(pointwise(g, both, 2 * channels + 12, 16))

    steps = steps_of(write, (2, 8, 5, 6))
    assert (steps[-1] == "conv2d+add+relu") == (splits and str(device) == "cpu")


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


def test_weights_whose_sum_would_overflow_are_not_summed(device):
    g = Builder()
    image = enlarged(g, g.input("x", (1, 64, 4, 4), np.float16), (2, 2))
    model = load(g.model(g.Conv(image, np.full((8, 64, 3, 3), 2.0**15, np.float16))), device)
    assert (next(iter(model.run({"x": np.full((1, 64, 4, 4), 2.0**-14, np.float16)}).values())).numpy() == 1152).all()
