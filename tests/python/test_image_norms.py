"""Group and instance norms stay accurate, in the layout that their neighbours use."""

import numpy as np
import pytest
from image_steps import conv, f32, normal
from numpy.testing import assert_allclose
from onnx_graphs.builder import Builder, load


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
