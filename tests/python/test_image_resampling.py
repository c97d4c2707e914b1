"""Resize and the operators that sample an image, and the convolutions that move past them."""

import numpy as np
import pytest
from image_steps import WINDOW, conv, f32, normal
from onnx_graphs.builder import Builder, load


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


def test_weights_whose_sum_would_overflow_are_not_summed(device):
    g = Builder()
    image = enlarged(g, g.input("x", (1, 64, 4, 4), np.float16), (2, 2))
    model = load(g.model(g.Conv(image, np.full((8, 64, 3, 3), 2.0**15, np.float16))), device)
    assert (next(iter(model.run({"x": np.full((1, 64, 4, 4), 2.0**-14, np.float16)}).values())).numpy() == 1152).all()
