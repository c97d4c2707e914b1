"""Folding, fusion and autocast keep the answer where one rounding error would change it, on every device."""

import baton as bt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs.builder import Builder, load, run

f16, f32 = np.float16, np.float32
PRECISIONS = ["f32", "tf32", "f16", "bf16"]
FREQUENCIES = (10000 ** -(np.arange(16) / 16)).astype(f32).reshape(1, 16, 1)
POSITIONS = np.arange(3000, 3064).reshape(1, 1, 64)


def narrowed_products(plan):
    return plan.passes.get("autocast", 0)


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("dtype", [np.int64, f32])
def test_rotary_angles_are_not_narrowed(device, precision, dtype):
    def write(g, positions):
        angles = g.Transpose(g.MatMul(FREQUENCIES, g.cast(positions, f32)), perm=[0, 2, 1])
        both = g.Concat(angles, angles, axis=-1)
        return g.Cos(both), g.Sin(both)

    y, plan = run(write, {"positions": POSITIONS.astype(dtype)}, device, precision=precision)
    assert_allclose(y[0, :3, 0], [-0.9757, -0.7116, 0.2068], atol=1e-4)
    assert_allclose(y[0, :, :16], np.cos((FREQUENCIES * POSITIONS.astype(f32))[0].T), atol=1e-5)
    assert narrowed_products(plan) == 0


COUNTS = np.arange(70001, 70065).reshape(8, 8)
EYE = np.eye(8, dtype=f32)
# Each has one product or two. Its result is `COUNTS`, of which 16 bits hold none.
UNFIT_PRODUCTS = {
    "integers": (lambda g, x: g.MatMul(g.cast(x, f32), EYE), COUNTS),
    "shifted integers": (lambda g, x: g.MatMul(g.Add(g.cast(x, f32), f32(1)), EYE), COUNTS - 1),
    "integers, twice": (lambda g, x: g.MatMul(g.MatMul(g.cast(x, f32), EYE), EYE), COUNTS),
    "a table of integers": (lambda g, x: g.MatMul(x, COUNTS.astype(f32)), EYE),
    "a cast": (lambda g, x: g.cast(g.MatMul(x, EYE), np.int32), COUNTS.astype(f32)),
    "a floor, two products on": (lambda g, x: g.Floor(g.MatMul(g.MatMul(x, EYE / 2), EYE * 2)), COUNTS.astype(f32)),
    "indices": (lambda g, x: g.Gather(np.arange(70100), g.cast(g.MatMul(x, EYE), np.int64)), COUNTS.astype(f32)),
}


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("case", UNFIT_PRODUCTS)
def test_a_product_of_counts_is_not_narrowed(device, precision, case):
    write, x = UNFIT_PRODUCTS[case]
    y, plan = run(write, {"x": x}, device, precision=precision)
    assert_array_equal(y, COUNTS)
    assert narrowed_products(plan) == 0


def decomposed_norm(g, x, axes, dtype, centres=True, epsilon=1e-5):
    centred = g.Sub(x, g.ReduceMean(x, axes)) if centres else x
    variance = g.ReduceMean(g.Pow(centred, dtype(2)), axes)
    return g.Div(centred, g.Sqrt(g.Add(variance, dtype(epsilon))))


def transformer(g, ids, mask, activation):
    """Two layers with rotary angles and a padding mask: 6 narrowable steps each, or 5 once Q, K and V are merged."""
    random = np.random.default_rng(0)

    def linear(x, size, width):
        return g.MatMul(x, (random.standard_normal((size, width)) / np.sqrt(size)).astype(f32))

    positions = g.cast(g.Unsqueeze(g.CumSum(mask, 1), [2]), f32)
    angles = g.MatMul(positions, np.tile(FREQUENCIES.reshape(1, 16), 2))
    penalty = g.Mul(g.Sub(f32(1), g.cast(g.Unsqueeze(mask, [1]), f32)), f32(-3e38))
    x = g.Gather(random.standard_normal((50, 32), f32), ids)
    for _ in range(2):
        normed = decomposed_norm(g, x, [-1], f32)
        q, k, v = (linear(normed, 32, 32) for _ in range(3))
        q, k = (g.Mul(y, g.Cos(angles)) for y in (q, k))
        p = g.Softmax(g.Add(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), f32(0.2)), penalty))
        x = g.Add(x, linear(g.MatMul(g.Where(g.IsNaN(p), f32(0), p), v), 32, 32))
        x = g.Add(x, linear(activation(g, linear(decomposed_norm(g, x, [-1], f32, centres=False), 32, 64)), 64, 32))
        x = g.Mul(x, g.cast(g.Unsqueeze(mask, [2]), f32))
    return linear(g.LayerNormalization(x, np.ones(32, f32)), 32, 50)


ACTIVATIONS = {
    "gelu": lambda g, x: g.Gelu(x),
    "silu": lambda g, x: g.Mul(x, g.Sigmoid(x)),
    "leaky relu": lambda g, x: g.LeakyRelu(x),
    "prelu": lambda g, x: g.PRelu(x, np.full(64, 0.2, f32)),
    "elu": lambda g, x: g.Elu(x),
}
# With each, how many products it keeps in f32 beside the angles.
HEADS = {
    "logits": (lambda g, x: x, 0),
    "log-softmax": (lambda g, x: g.LogSoftmax(x), 0),
    "argmax": (lambda g, x: [x, g.ArgMax(x, axis=-1)], 1),
}


@pytest.mark.parametrize(
    ("activation", "head"), [*((name, "logits") for name in ACTIVATIONS), ("gelu", "log-softmax"), ("gelu", "argmax")]
)
def test_a_transformer_is_narrowed_but_for_its_angles(device, activation, head):
    finish, kept = HEADS[head]
    feed = {"ids": np.arange(24).reshape(2, 12), "mask": np.tri(2, 12, 8, np.int64)}

    def write(g, ids, mask):
        return finish(g, transformer(g, ids, mask, ACTIVATIONS[activation]))

    y, plan = run(write, feed, device, precision="f16")
    products = [step for step in plan.steps if "matmul" in step.ops]
    assert plan.passes["fuse_attention"] == 2
    assert narrowed_products(plan) == len(products) - 1 - kept
    assert_allclose(y, run(write, feed)[0], atol=0.03)


def test_a_classifier_that_ends_in_argmax_is_still_folded_and_narrowed(device):
    random = np.random.default_rng(0)

    def write(g, x):
        x = g.cast(x, f32)
        for _ in range(3):
            convolved = g.Conv(x, random.standard_normal((8, 8, 3, 3), f32) / 8, pads=[1] * 4)
            x = g.Relu(g.Add(x, g.BatchNormalization(convolved, *(random.random((4, 8), f32) + 1))))
        return g.ArgMax(g.Gemm(g.Flatten(g.GlobalAveragePool(x)), random.standard_normal((8, 5), f32)), axis=1)

    _, plan = run(write, {"pixels": np.ones((1, 8, 6, 6), np.uint8)}, device, precision="f16")
    assert plan.passes["fold_batch_norm"] == narrowed_products(plan) == 3


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 2, 2), [1]), ((2, 8), [-1]), ((2, 40000), [-1]), ((2, 4, 6, 3), [2, 3]), ((6, 5, 2), [0])]
)
def test_a_decomposed_norm_does_not_overflow_in_f16(device, shape, axes, centres, fuse):
    signs = (1 - 2 * (np.indices(shape)[axes[0]] % 2)).astype(f16)
    y, _ = run(
        lambda g, x: decomposed_norm(g, x, axes, f16, centres), {"x": 300 * signs}, device, passes={"fuse": fuse}
    )
    assert y.dtype == f16
    assert_array_equal(y, signs)


def test_the_mean_square_of_a_product_does_not_overflow_under_autocast(device):
    def write(g, x):
        return g.ReduceMean(g.Pow(g.MatMul(x, EYE * f32(1.5)), f32(2)), [0])

    y, plan = run(write, {"x": np.full((8, 8), 200, f32)}, device, precision="f16")
    assert narrowed_products(plan) == 1
    assert_array_equal(y, np.full((1, 8), 90000))


def norms(g, x, width):
    ones, zeros = np.ones(4, f32), np.zeros(4, f32)
    return {
        "layer": lambda: g.LayerNormalization(x, np.ones(width, f32), epsilon=1e-12),
        "instance": lambda: g.InstanceNormalization(x, ones, zeros, epsilon=1e-12),
        "group": lambda: g.GroupNormalization(x, ones, zeros, num_groups=2, epsilon=1e-12),
        "decomposed": lambda: decomposed_norm(g, x, [-1], f32, epsilon=1e-12),
        "decomposed over two axes": lambda: decomposed_norm(g, x, [0, 2], f32, epsilon=1e-12),
    }


@pytest.mark.parametrize("form", norms(None, None, 0))
@pytest.mark.parametrize(("width", "value"), [(768, 7.3), (1000, -0.1), (40001, 12345.678)])
def test_a_constant_row_is_normalised_to_zero(device, form, width, value):
    y, _ = run(lambda g, x: norms(g, x, width)[form](), {"x": np.full((2, 4, width), value, f32)}, device)
    assert_array_equal(y, 0)


CENTRINGS = {
    "a divided sum": lambda g, x: g.Sub(x, g.Div(g.ReduceSum(x, [-1]), f32(768))),
    "a multiplied sum": lambda g, x: g.Sub(x, g.Mul(f32(1 / 768), g.ReduceSum(x, [-1]))),
    "a negated mean": lambda g, x: g.Add(x, g.Neg(g.ReduceMean(x, [-1]))),
}


@pytest.mark.parametrize("form", CENTRINGS)
def test_other_spellings_of_a_mean_are_corrected_too(device, form):
    x = np.stack([np.full(768, 7.3, f32), np.arange(768, dtype=f32)])
    y, plan = run(CENTRINGS[form], {"x": x}, device)
    assert plan.passes["stabilise_norms"] == 1
    assert_array_equal(y, [np.zeros(768), np.arange(768) - 383.5])


def pooled_norm(g, x, dtype, **window):
    centred = g.Sub(x, g.AveragePool(x, **window))
    return g.Div(centred, g.Sqrt(g.Add(g.AveragePool(g.Mul(centred, centred), **window), dtype(1e-5))))


@pytest.mark.parametrize("axes", [(2, 3), (3,)])
@pytest.mark.parametrize("shape", [(2, 4, 30, 37), ("n", 4, "h", "w")])
@pytest.mark.parametrize(("dtype", "mean", "spread"), [(f32, 1000.1, 0), (f16, 100, 1), (f16, 0, 300)])
def test_a_norm_whose_means_are_pools_is_as_accurate(device, axes, shape, dtype, mean, spread):
    x = np.random.default_rng(0).normal(mean, spread, (2, 4, 30, 37)).astype(dtype)
    g = Builder()
    y = pooled_norm(g, g.input("x", shape, dtype), dtype, kernel_shape=[30 if 2 in axes else 1, 37])
    exact = x.astype(np.float64)
    expected = (exact - exact.mean(axes, keepdims=True)) / np.sqrt(exact.var(axes, keepdims=True) + 1e-5)
    assert_allclose(next(iter(load(g.model(y), device).run({"x": x}).values())).numpy(), expected, atol=2e-3)


def test_a_local_norm_does_not_overflow_in_f16(device):
    signs = (1 - 2 * (np.arange(16) % 2)).astype(f16).reshape(1, 1, 1, 16)
    y, _ = run(lambda g, x: pooled_norm(g, x, f16, kernel_shape=[1, 2], pads=[0, 0, 0, 1]), {"x": 300 * signs}, device)
    assert_array_equal(y[..., :14], signs[..., :14])


def test_a_sum_with_another_scale_is_no_mean(device):
    y, plan = run(lambda g, x: g.Sub(x, g.Div(g.ReduceSum(x, [-1]), f32(3))), {"x": f32([[1, 2, 4, 5]])}, device)
    assert "stabilise_norms" not in plan.passes
    assert_array_equal(y, [[-3, -2, 0, 1]])


def test_a_guarded_variance_does_not_overflow_in_f16(device):
    def write(g, x):
        variance = g.ReduceMean(g.Mul(x, x), [-1])
        return g.Div(x, g.Sqrt(g.Where(g.Greater(variance, f16(0)), variance, f16(1))))

    assert_array_equal(run(write, {"x": f16([[300, -300], [0, 0]])}, device)[0], [[1, -1], [0, 0]])


@pytest.mark.parametrize(("data", "weight", "scale"), [(2.0**-100, 2.0**100, 2.0**40), (2.0**100, 2.0**-100, 2.0**-60)])
def test_a_scale_is_not_folded_into_weights_that_would_leave_the_range_of_f32(device, data, weight, scale):
    def write(g, x):
        return g.Mul(g.MatMul(x, np.eye(4, dtype=f32) * f32(weight)), np.full(4, scale, f32))

    assert_array_equal(run(write, {"x": np.full((1, 4), data, f32)}, device)[0], scale)


def test_f16_is_rounded_all_along_a_chain_that_ends_in_floor(device):
    y, _ = run(lambda g, x: g.Floor(g.Sub(g.Mul(x, f16(0.1)), f16(1))), {"x": f16([10, 20])}, device)
    assert_array_equal(y, [0, 1])


def test_positions_that_are_summed_from_a_boolean_mask_are_not_narrowed(device):
    def write(g, mask):
        return g.MatMul(g.Unsqueeze(g.CumSum(g.cast(mask, f32), 0), [1]), f32([[1, 0.3]]))

    y, _ = run(write, {"mask": np.ones(300, bool)}, device, precision="bf16")
    assert_array_equal(y[:, 0], np.arange(1, 301))


def test_an_eager_layer_norm_of_a_constant_row_is_zero(device):
    x = bt.asarray(np.full((3, 768), 7.3, f32)).to(device)
    assert_array_equal(bt.layer_norm(x, (768,), eps=1e-12).numpy(), 0)


def test_a_corrected_mean_stays_infinite(device):
    y, _ = run(lambda g, x: g.Sub(f32(0), g.ReduceMean(x, [0])), {"x": f32([1, np.inf, 2])}, device)
    assert_array_equal(y, [-np.inf])


def jump_below_zero(g, x):
    """It has the form of a leaky ReLU, but its branches don't meet."""
    return g.Where(g.Less(x, f32(0)), g.Mul(g.Add(x, f32(1)), f32(5)), x)


MULTIPLES = 41 * np.arange(1, 5, dtype=f32).reshape(1, 4)
FORTY_ONES, IDENTITY = np.full(4, 41, f32), np.eye(4, dtype=f32)
# Each gives exactly 1 2 3 4 from `MULTIPLES`, but not if it multiplies by a rounded 1 / 41.
QUOTIENTS = {
    "by a number": lambda g, x: g.Div(g.MatMul(x, IDENTITY), f32(41)),
    "by channel": lambda g, x: g.Div(g.MatMul(x, IDENTITY), FORTY_ONES),
    "a convolution": lambda g, x: g.Flatten(
        g.Div(g.Conv(g.Reshape(x, [1, 4, 1, 1]), IDENTITY.reshape(4, 4, 1, 1)), FORTY_ONES.reshape(4, 1, 1))
    ),
    "an operand": lambda g, x: g.MatMul(g.Div(g.Abs(x), f32(41)), g.Min(g.Abs(x), IDENTITY)),
    "two shifts": lambda g, x: g.Sub(
        g.Sub(g.Add(g.MatMul(g.Div(x, f32(41)), IDENTITY), f32(2**20)), f32(0.01)), f32(2**20)
    ),
    "a sum": lambda g, x: g.ReduceSum(g.Div(g.MatMul(x, IDENTITY), FORTY_ONES), [0]),
    "a later product": lambda g, x: g.MatMul(g.Relu(g.Div(g.MatMul(x, IDENTITY), FORTY_ONES)), IDENTITY),
    "a length": lambda g, x: g.ReduceL2(g.Div(g.MatMul(x, IDENTITY), FORTY_ONES), [0]),
    "a later product of halves": lambda g, x: g.MatMul(
        g.Relu(g.Div(g.MatMul(g.Add(x, x), IDENTITY), FORTY_ONES)), IDENTITY / 2
    ),
    "a later product of data": lambda g, x: g.MatMul(
        g.Relu(g.Div(g.MatMul(x, IDENTITY), FORTY_ONES)), g.Min(g.Abs(x), IDENTITY)
    ),
    "a pool": lambda g, x: g.Flatten(
        g.AveragePool(g.Pad(g.Reshape(x, [1, 4, 1]), [0, 0, 0, 0, 0, 40]), kernel_shape=[41])
    ),
}
WHOLE = np.arange(1, 5, dtype=f32).reshape(1, 4)
DISCONTINUITIES = {
    "floor": (lambda g, x: g.Floor(x), WHOLE),
    "ceil": (lambda g, x: g.Ceil(g.Neg(x)), -WHOLE),
    "round": (lambda g, x: g.Round(g.Sub(x, f32(0.5))), [[0, 2, 2, 4]]),
    "cast": (lambda g, x: g.cast(x, np.int32), WHOLE),
    "equal": (lambda g, x: g.Equal(x, WHOLE), True),
    "less": (lambda g, x: g.Less(x, WHOLE), False),
    "mod": (lambda g, x: g.Mod(x, f32(1), fmod=1), 0),
    "sign": (lambda g, x: g.Sign(g.Sub(x, WHOLE)), 0),
    "where": (lambda g, x: jump_below_zero(g, g.Sub(x, WHOLE)), 0),
    "argmax": (lambda g, x: g.ArgMax(g.Concat(x, WHOLE, axis=0), axis=0), 0),
}


@pytest.mark.parametrize(
    ("quotient", "discontinuity"),
    [*((name, "floor") for name in QUOTIENTS), *(("by channel", name) for name in DISCONTINUITIES if name != "floor")],
)
def test_an_exact_quotient_stays_exact_before_a_discontinuous_function(device, quotient, discontinuity):
    finish, expected = DISCONTINUITIES[discontinuity]
    y, _ = run(lambda g, x: finish(g, QUOTIENTS[quotient](g, x)), {"x": MULTIPLES}, device)
    assert_array_equal(y, expected)


@pytest.mark.parametrize(("quotient", "rewrite"), [("by channel", "fold_batch_norm"), ("an operand", "lift_scales")])
def test_the_same_quotient_is_rewritten_before_a_continuous_function(device, quotient, rewrite):
    y, plan = run(lambda g, x: g.LeakyRelu(QUOTIENTS[quotient](g, x)), {"x": MULTIPLES}, device)
    assert plan.passes[rewrite] == 1
    assert_allclose(y, WHOLE, rtol=1e-6)


def test_fusion_keeps_the_rounding_to_f16_before_a_floor(device):
    y, plan = run(lambda g, x: g.Floor(g.Mul(x, f16(0.1))), {"x": f16([10, 20])}, device)
    assert len(plan.steps) == 1
    assert_array_equal(y, [1, 2])


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize("keys", [3, 200])
@pytest.mark.parametrize("guard", [True, False])
def test_fused_attention_keeps_what_the_graph_says_about_nan(device, dtype, keys, guard):
    def write(g, q, k, v, mask):
        p = g.Softmax(g.Add(g.MatMul(q, k), mask))
        return g.MatMul(g.Where(g.IsNaN(p), dtype(0), p) if guard else p, v)

    q, k, v = (np.ones(shape, dtype) for shape in [(1, 5, 16), (1, 16, keys), (1, keys, 16)])
    mask = np.zeros((5, keys), dtype)
    q[0, 1, 0], q[0, 2, 0], mask[3], mask[4, -1], v[0, 0, 1] = np.nan, np.inf, -np.inf, np.nan, np.nan
    y, plan = run(write, {"q": q, "k": k, "v": v, "mask": mask}, device)
    assert plan.passes["fuse_attention"] == 1
    assert_allclose(y[0, :, 0], [1] + [0 if guard else np.nan] * 4, rtol=2e-3)
    # A weight of 0 does not hide a NaN among the values.
    assert np.isnan(y[0, :, 1]).all()
