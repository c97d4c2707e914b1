"""Single operators with free axes against ONNX Runtime, their edge values, and the forms that are refused."""

import baton as bt
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import AttributeProto, helper
from onnx.reference import ReferenceEvaluator
from onnx_graphs.builder import build, load, run
from onnx_graphs.cases import CASES

f32 = np.float32
SIZES = [{"b": 2, "s": 5, "h": 8, "w": 10}, {"b": 3, "s": 17, "h": 4, "w": 6}, {"b": 4, "s": 2, "h": 12, "w": 4}]
# A size of 1 can change an operator's meaning, as by broadcasting, so it may take a compilation of its own.
UNIT_BATCH = {"b": 1, "s": 3, "h": 6, "w": 8}


def check_case(case, model, loaded, feed, peer):
    expected = ReferenceEvaluator(model).run(None, feed) if case.uses_evaluator else peer.run(model, feed)
    results = loaded.run(feed)
    for port, wanted in zip(loaded.outputs, expected, strict=True):
        actual = results[port.name].numpy()
        assert (actual.dtype, actual.shape, port.dtype) == (wanted.dtype, wanted.shape, results[port.name].dtype)
        if wanted.dtype.kind == "f":
            assert_allclose(actual, wanted, rtol=0, atol=case.tolerance * np.abs(wanted).max(), equal_nan=False)
        elif case.tolerance == 1:
            assert_allclose(actual.astype(int), wanted.astype(int), rtol=0, atol=1)
            assert np.sum(actual != wanted) <= 1 + wanted.size // 10
        else:
            assert_array_equal(actual, wanted)


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_its_peer_at_several_sizes(name, device, peer):
    case = CASES[name]
    model = case.model()
    loaded = load(model, device, tuning="off")
    for sizes in SIZES:
        check_case(case, model, loaded, case.feed(sizes), peer)
    assert (loaded.statistics().compilations == case.compilations) == case.is_symbolic
    check_case(case, model, loaded, case.feed(UNIT_BATCH), peer)


FUNCTIONS = {
    "Acos": np.arccos,
    "Acosh": np.arccosh,
    "Asin": np.arcsin,
    "Asinh": np.arcsinh,
    "Atan": np.arctan,
    "Atanh": np.arctanh,
    "Cosh": np.cosh,
    "Sinh": np.sinh,
    "Tan": np.tan,
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", FUNCTIONS)
def test_a_composed_function_keeps_its_relative_accuracy_over_its_whole_range(op, dtype, device):
    info = np.finfo(dtype)
    near_one = 1 + np.outer([-1, 1], np.geomspace(info.eps, 0.9, 200)).ravel()
    overflow = np.log(info.max) + np.array([0.3, 0.6, 0.8])
    sizes = [np.geomspace(1e-30, 1e38, 2000), np.linspace(0, 4, 2000), near_one, overflow, [1, np.inf, np.nan]]
    x = np.outer([1, -1], np.concatenate(sizes)).astype(dtype)
    actual = run(lambda g, x: g.node(op, x), {"x": x}, device)[0]
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op](x.astype(np.longdouble)).astype(dtype)
    assert_allclose(actual, expected, rtol=8 * info.eps)
    assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_a_remainder_is_exact_for_small_and_large_operands(dtype, device):
    numbers = np.random.default_rng(0)
    is_real = dtype == np.float32
    # Rows of one magnitude, so that a vector's lanes take the same path. Some are next to a multiple of the divisor.
    bits = np.arange(1, 60 if dtype != np.int32 else 31)[:, None, None]
    y = (numbers.uniform(1, 2, (len(bits), 4, 32)) * np.array([1, -3, 100, -30000])[:, None]).astype(dtype)
    x = (numbers.uniform(-1, 1, y.shape) * 2.0**bits).astype(dtype)
    x[..., ::2] -= np.fmod(x, y)[..., ::2]
    if is_real:
        x[0, 0, :6], y[0, 0, :6] = [np.inf, 1, 1, np.nan, 1e-45, -0.0], [1, np.inf, 0, 1, 3, 3]
    actual = run(lambda g, x, y: g.Mod(x, y, fmod=1), {"x": x, "y": y}, device)[0]
    with np.errstate(invalid="ignore"):
        expected = np.fmod(x, y)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))
    if not is_real:
        assert_array_equal(run(lambda g, x, y: g.Div(x, y), {"x": x, "y": y}, device)[0], (x - expected) // y)


@pytest.mark.parametrize("width", [16, 37, 96])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_a_running_sum_down_columns_takes_any_width(width, exclusive, reverse, device):
    x = np.random.default_rng(0).integers(-9, 9, (2, 45, width)).astype(f32)
    actual = run(lambda g, x: g.CumSum(x, np.int64(1), exclusive=exclusive, reverse=reverse), {"x": x}, device)[0]
    step = -1 if reverse else 1
    assert_array_equal(actual, x[:, ::step].cumsum(1)[:, ::step] - exclusive * x)


def test_the_top_one_is_the_first_of_equals_and_nan_is_the_greatest(device):
    x = f32([[1, 3, 3, 0], [np.inf, np.nan, np.nan, 0], [-0.0, 0, -1, -2]])
    positions = run(lambda g, x: g.TopK(x, [1], outputs=2)[1], {"x": x}, device)[0]
    assert_array_equal(positions, [[1], [1], [0]])


def test_log_sum_exp_neither_overflows_nor_turns_infinities_into_nan(device):
    x = f32([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]])
    actual = run(lambda g, x: g.ReduceLogSumExp(x, [1], keepdims=0), {"x": x}, device)[0]
    assert_allclose(actual, [1000 + np.log(2), -np.inf, np.inf, np.nan], rtol=1e-6)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 13, 21])
def test_a_product_of_integers_is_exact_at_any_length(length, device):
    x = np.full((2, length), -7)
    assert_array_equal(run(lambda g, x: g.ReduceProd(x, [1]), {"x": x}, device)[0], [[(-7) ** length]] * 2)


@pytest.mark.parametrize("mode", ["half_pixel", "output_half_pixel"])
def test_roi_align_takes_as_many_samples_as_a_bin_has_pixels(mode, device, peer):
    numbers = np.random.default_rng(0)
    corners = numbers.uniform(-8, 30, (60, 2))
    regions = np.c_[corners, corners + numbers.uniform(0, 1, (60, 2)) ** 3 * 70]
    feed = {"x": numbers.standard_normal((2, 11, 13, 17), f32), "regions": f32(regions), "n": np.arange(60) % 2}
    attributes = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "coordinate_transformation_mode": mode}
    model = build(lambda g, *inputs: g.RoiAlign(*inputs, **attributes), feed, 21)
    (actual,) = load(model, device).run(feed).values()
    assert_allclose(actual.numpy(), peer.run(model, feed)[0], atol=2e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_adaptive_roi_align_gives_the_same_within_a_larger_graph(dtype, device):
    numbers = np.random.default_rng(0)
    feed = {"x": numbers.standard_normal((1, 9, 13, 17), dtype)}
    feed["x"][0, :3, 1, 1] = np.inf, -np.inf, np.nan
    regions = dtype([[0, 0, 3, 3], [2.5, 4.2, 19, 11], [5, 5, 4, 9]])
    model = load(build(lambda g, x: g.RoiAlign(x, regions, [0] * 3, output_height=2, output_width=3), feed, 21), device)
    graph = bt.Graph("outer", device)
    (result,) = graph.add_graph(model, {"x": graph.input("x", feed["x"].shape, dtype)}).values()
    graph.output("y", result)
    graph.build()
    (alone,) = model.run(feed).values()
    assert_allclose(graph.run(feed)["y"].numpy(), alone.numpy(), rtol=0, atol=200 * np.finfo(dtype).eps)


def test_roi_align_keeps_a_pixel_that_is_not_finite_in_the_regions_that_sample_it(device):
    x = np.ones((1, 3, 8, 8), f32)
    x[0, :, 1, 1] = np.inf, -np.inf, np.nan
    regions = f32([[0, 0, 3, 3], [5, 5, 8, 8]])
    means = run(lambda g, x: g.RoiAlign(x, regions, [0, 0]), {"x": x}, device)[0]
    assert_allclose(means[..., 0, 0], [[np.inf, -np.inf, np.nan], [1, 1, 1]], rtol=1e-6)


def test_a_4_bit_zero_point_is_refused_where_it_would_cross_a_cut():
    def write(g, x):
        zeros = (g.constant(np.array(zero, ml_dtypes.int4)) for zero in (1, 2))
        zero = g.branch(g.Greater(g.ReduceSum(x, keepdims=0), f32(0)), zeros.__next__, zeros.__next__)
        return g.DequantizeLinear(g.QuantizeLinear(x, f32(1), zero), f32(1), zero)

    with pytest.raises(bt.Unsupported, match="4-bit tensor"):
        run(write, {"x": np.full(5000, 100, f32)})


def test_the_exported_angle_of_a_purely_real_bin_is_finite_and_pytorchs(device):
    def angles(g, x):
        real, imaginary = g.Split(g.STFT(x, np.int64(4), None, np.int64(4)), axis=3, num_outputs=2, outputs=2)
        angle, zero = g.Atan(g.Div(imaginary, real)), f32(0)
        turned = g.Where(g.Greater(imaginary, zero), g.Add(angle, f32(np.pi)), g.Sub(angle, f32(np.pi)))
        return g.Where(g.Less(real, zero), turned, angle)

    # The bins are -10, 2 - 2i and 2, and then 6, -1 - 2i and 0.
    actual = run(angles, {"x": f32([[-1, -2, -3, -4, 1, 2.5, 2, 0.5]])[..., None]}, device)[0].reshape(2, 3)
    assert_allclose(actual[0], [np.pi, -np.pi / 4, 0], atol=1e-6)
    assert np.isfinite(actual[1]).all()


def test_argmin_orders_all_of_u64(device):
    x = np.uint64([[2**63, 2, 7], [2**64 - 1, 2**63, 2**63 + 1]])
    assert run(lambda g, x: g.ArgMin(x, axis=1, keepdims=0), {"x": x}, device)[0].tolist() == [1, 1]


IMAGE = np.zeros((1, 4, 4, 4), f32)
REGION = f32([[0, 0, 2, 2]])
PROJECTION = np.zeros((4, 12), f32), np.zeros(12, f32)
REFUSED = {
    "LpPool's ceil_mode = 1": lambda g, x: g.LpPool(x, kernel_shape=[3, 3], ceil_mode=1),
    "cubic mode for dtype u8": lambda g, x: g.Resize(g.cast(x, "u1"), None, f32([1, 1, 2, 2]), mode="cubic"),
    "do_rotary = 1": lambda g, x: g.contrib("Attention", g.Squeeze(x), *PROJECTION, num_heads=1, do_rotary=1),
    "a mask of": lambda g, x: g.contrib("Attention", g.Squeeze(x), *PROJECTION, np.zeros(14, "i4"), num_heads=1),
    "packed queries": lambda g, x: g.contrib("MultiHeadAttention", g.Unsqueeze(x, [0]), num_heads=4),
    'activation = "Exp"': lambda g, x: g.contrib("FusedConv", x, IMAGE, activation="Exp"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_form_that_baton_lacks_is_refused_by_name(words):
    with pytest.raises(bt.Unsupported, match=words):
        run(REFUSED[words], {"x": IMAGE})


def test_refused_values_join_the_one_error_at_load_in_a_model_with_cuts():
    def write(g, x):
        pooled = g.LpPool(g.cast(g.NonZero(x), f32), kernel_shape=[3], ceil_mode=1)
        return g.StringSplit(g.BatchNormalization(g.Pad(pooled, [0] * 4, mode="mirror"), *f32([[1]] * 4), spatial=0))

    with pytest.raises(bt.Unsupported) as error:
        load(build(write, {"x": IMAGE}))
    for words in "StringSplit", "ceil_mode = 1 (it takes 0)", 'mode = "mirror"', "spatial = 0":
        assert words in str(error.value)


def test_a_refused_value_that_a_function_is_given_is_an_error_at_load():
    pad = helper.make_node("Pad", ["x", "pads"], ["y"])
    pad.attribute.append(helper.make_attribute_ref("mode", AttributeProto.STRING))
    pad.attribute[0].ref_attr_name = "mode"
    function = helper.make_function("local", "F", pad.input, pad.output, [pad], [helper.make_opsetid("", 23)], ["mode"])

    def write(g, x):
        g.functions.append(function)
        return g.F(g.NonZero(x), [0] * 4, mode="mirror", domain="local")

    with pytest.raises(bt.Unsupported, match='mode = "mirror"'):
        load(build(write, {"x": IMAGE}))


def test_each_attribute_that_names_a_mode_is_checked_at_load():
    checked = set()
    for case in CASES.values():
        model = case.model()
        for node, attribute in ((owner, one) for owner in model.graph.node for one in owner.attribute if one.s):
            if attribute.name not in ("equation", "auto_pad") and (node.op_type, attribute.name) not in checked:
                checked.add((node.op_type, attribute.name))
                attribute.s = b"other"
                with pytest.raises(bt.Unsupported, match=f'lacks: .*{attribute.name} = "other"'):
                    load(model)
    assert len(checked) > 15


def test_a_quantised_mean_is_rounded_once(device):
    """ONNX Runtime defines this operator, but has no kernel for it."""
    x = np.random.default_rng(0).integers(0, 256, (3, 7, 5), np.uint8)
    scales = f32(0.5), np.uint8(100), f32(0.25), np.uint8(128)
    actual = run(lambda g, x: g.contrib("QLinearReduceMean", x, *scales, axes=[1], keepdims=0), {"x": x}, device)[0]
    assert_array_equal(actual, np.clip(np.round((x - 100.0).mean(1) * 2) + 128, 0, 255))


INVALID = {
    "2 terms for 1 inputs": lambda g, x: g.Einsum(x, equation="abcd,d"),
    "does not fit an input": lambda g, x: g.Einsum(x, equation="abc"),
    "has the term": lambda g, x: g.Einsum(x, equation="a..bc"),
    "no input has it": lambda g, x: g.Einsum(x, equation="abcd->e"),
    "must have one size": lambda g, x: g.Einsum(x, equation="aabc"),
    "index 1 is out of range": lambda g, x: g.RoiAlign(x, REGION, [1], sampling_ratio=1),
    "don't divide into blocks": lambda g, x: g.DepthToSpace(x, blocksize=3),
    "index 4 is out of range": lambda g, x: g.SoftmaxCrossEntropyLoss(x, np.full((1, 4, 4), 4)),
}


@pytest.mark.parametrize("words", INVALID)
def test_a_node_that_makes_no_sense_is_an_error(words):
    with pytest.raises(ValueError, match=words):
        run(INVALID[words], {"x": IMAGE})
