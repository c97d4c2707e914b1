"""Quantised models: their results against ONNX Runtime, and that they run on their codes."""

import baton as bt
import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs.builder import Builder, build, load
from onnx_graphs.peer import evaluate

f32, i8, u8 = np.float32, np.int8, np.uint8


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(f32)


def codes(low, high, *shape, dtype=u8):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return (0.002 + 0.004 * np.abs(normal(*shape, seed=1))).astype(f32)


def both(write, feed, device, opset=21):
    """Baton's first output, ONNX Runtime's, and the steps' problems."""
    model = build(write, feed, opset)
    loaded = load(model, device, tuning="off")
    actual = loaded.run(feed)[loaded.outputs[0].name].numpy()
    return (
        actual,
        evaluate(model.SerializeToString(), feed)[0],
        [step.route.problem for step in loaded.explain(feed).steps],
    )


def products(problems):
    return [problem for problem in problems if problem.startswith(("matmul", "conv", "attention"))]


def assert_close(actual, expected, share=1e-5):
    assert actual.dtype == expected.dtype
    assert_allclose(actual, expected, rtol=0, atol=share * np.abs(expected).max())


def assert_same_codes(actual, expected):
    """A value that is within rounding of a tie may go either way."""
    assert actual.dtype == expected.dtype
    assert len(np.unique(expected)) > 30
    assert np.abs(actual.astype(int) - expected).max() <= 1
    assert np.mean(actual != expected) < 0.005


def n_bits(g, a, k, n, bits=4, block=32, zero_points=None, **attributes):
    blocks = -(-k // block)
    zeros = {
        None: None,
        "packed": codes(0, 256, n, -(-blocks * bits // 8)),
        "real": normal(n, blocks) + 2 ** (bits - 1),
    }[zero_points]
    inputs = codes(0, 256, n, blocks, block * bits // 8), scales(n, blocks), zeros, None, normal(n)
    return g.contrib("MatMulNBits", a, *inputs, K=k, N=n, bits=bits, block_size=block, **attributes)


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize(
    ("bits", "block", "zero_points"),
    [(4, 32, None), (4, 16, "packed"), (4, 64, "real"), (8, 32, None), (8, 128, "packed"), (2, 32, "packed")],
)
def test_matmul_n_bits_multiplies_by_packed_weights(bits, block, zero_points, rows, device):
    feed = {"a": normal(2, rows, 200)}
    actual, expected, problems = both(lambda g, a: n_bits(g, a, 200, 50, bits, block, zero_points), feed, device)
    assert_close(actual, expected)
    assert problems == [f"matmul f32 {2 * rows}x50x200 by {max(bits, 4)}-bit weights"]


@pytest.mark.parametrize("rows", [1, 3, 70])
def test_a_gated_layer_in_f16_follows_its_norm(rows, device):
    k, n = 1056, 200
    steps, gain = scales(n, k // 32).astype(np.float16), normal(k).astype(np.float16)

    def write(g, x, dtype=np.float16):
        def product(normed, low):
            weights = codes(low, 256, n, k // 32, 16)
            return g.contrib("MatMulNBits", normed, weights, steps.astype(dtype), K=k, N=n, bits=4, block_size=32)

        normed = g.SimplifiedLayerNormalization(x, gain.astype(dtype))
        return g.Mul(g.Sigmoid(product(normed, 0)), product(normed, 1))

    x = normal(rows, k).astype(np.float16)
    wide = {"x": f32(x)}
    expected = evaluate(build(lambda g, x: write(g, x, f32), wide).SerializeToString(), wide)[0]
    model = load(build(write, {"x": x}), device, tuning="off")
    assert_close(f32(model.run({"x": x})[model.outputs[0].name].numpy()), expected, 3e-3)
    if str(device).startswith("cuda") and rows == 1 and model.device.capabilities.tensor_cores.generation > 2:
        assert [step.route.chosen.split("/")[0] for step in model.explain().steps] == ["cuda.matvec"] * 2


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("rows", [1, 3, 70])
def test_a_decoders_gated_layer_is_two_kernels_on_cuda(rows, is_packed, device):
    width, hidden = 288, 4400

    def write(g, past, dtype=np.float16):
        def product(a, k, n, seed):
            random = np.random.default_rng(seed)
            if not is_packed:
                return g.MatMul(a, (random.standard_normal((k, n)) / k**0.5).astype(np.float16).astype(dtype))
            weights = random.integers(0, 256, (n, -(-k // 32), 16), np.uint8)
            steps = (random.random(weights.shape[:2]) / (3 * k**0.5)).astype(np.float16).astype(dtype)
            return g.contrib("MatMulNBits", a, weights, steps, K=k, N=n, bits=4, block_size=32)

        normed = g.SimplifiedLayerNormalization(past, np.full(width, 0.5, dtype))
        gated = g.Mul(g.Sigmoid(product(normed, width, hidden, 0)), product(normed, width, hidden, 1))
        return g.Add(product(gated, hidden, width, 2), past)

    feed = {"past": normal(rows, width).astype(np.float16)}
    wide = {"past": f32(feed["past"])}
    expected = evaluate(build(lambda g, x: write(g, x, f32), wide).SerializeToString(), wide)[0]
    model = load(build(write, feed), device, tuning="off")
    assert_close(f32(model.run(feed)[model.outputs[0].name].numpy()), expected, 3e-3)
    if str(device).startswith("cuda") and rows == 1 and model.device.capabilities.tensor_cores.generation > 2:
        assert [step.route.chosen.split(",")[0] for step in model.explain().steps] == ["cuda.matvec/1"] * 2


@pytest.mark.parametrize(("widths", "products"), [((48, 16, 16), 1), ((48, 24, 16), 2)])
def test_products_of_one_input_merge_where_their_panels_are_whole(widths, products, device):
    def write(g, x):
        def product(n):
            operands = codes(0, 256, n, 3, 16), scales(n, 3), codes(0, 256, n, 2), None, normal(n)
            return g.contrib("MatMulNBits", x, *operands, K=96, N=n, bits=4, block_size=32)

        return g.Concat(*map(product, widths), axis=1)

    feed = {"x": normal(3, 96)}
    written = build(write, feed)
    model = load(written, device)
    assert_close(model.run(feed)[model.outputs[0].name].numpy(), evaluate(written.SerializeToString(), feed)[0], 1e-5)
    assert sum("4-bit" in step.route.problem for step in model.explain().steps) == products


@pytest.mark.parametrize("level", range(5))
def test_only_accuracy_level_4_quantises_the_activations(level):
    feed = {"a": normal(5, 256)}
    exact = evaluate(build(lambda g, a: n_bits(g, a, 256, 64), feed).SerializeToString(), feed)[0]
    actual, expected, _ = both(lambda g, a: n_bits(g, a, 256, 64, accuracy_level=level), feed, "cpu")
    if level == 4:
        assert 1e-4 < np.abs(actual - exact).max() < 1.5 * np.abs(expected - exact).max()
    else:
        assert_close(actual, exact)


@pytest.mark.parametrize("has_zero_points", [False, True])
def test_a_tied_embedding_is_held_once(has_zero_points, device):
    words, width = 2001, 256
    g = Builder(21)
    table, steps = g.constant(codes(0, 256, words, 8, 16)), g.constant(scales(words, 8))
    zeros = g.constant(codes(0, 256, words, 4)) if has_zero_points else None
    rows = g.Reshape(table, [words, width // 2])
    ids = g.input("ids", [1, "tokens"], np.int64)
    embedded = g.contrib("GatherBlockQuantized", rows, ids, steps, zeros, bits=4, block_size=32)
    model = g.model(g.contrib("MatMulNBits", embedded, table, steps, zeros, K=width, N=words, bits=4, block_size=32))
    loaded = load(model, device, tuning="off")
    for tokens in ([0], [5, -1, 2000, -2001, 77] * 9):
        feed = {"ids": np.array([tokens])}
        assert_close(loaded.run(feed)[loaded.outputs[0].name].numpy(), evaluate(model.SerializeToString(), feed)[0])
    stored = words * (width // 2 + 8 * 4)
    assert stored <= loaded.explain(feed).constant_bytes < 1.1 * stored


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (1, 1), (0, 0)])
@pytest.mark.parametrize(("dtype", "low"), [(ml_dtypes.int4, -8), (ml_dtypes.uint4, 0)])
def test_gather_block_quantized_takes_4_bit_tensors(dtype, low, gather_axis, quantize_axis, device):
    blocks = (45, 3) if quantize_axis == 1 else (3, 41)
    data, zeros = codes(low, low + 16, 45, 41, dtype=dtype), codes(low, low + 16, *blocks, dtype=dtype)
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}

    def write(g, ids):
        return g.contrib("GatherBlockQuantized", data, ids, scales(*blocks), zeros, block_size=16, **axes)

    actual, expected, _ = both(write, {"ids": np.array([[3, -2], [40, 0]])}, device)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("has_zero_points", [False, True])
@pytest.mark.parametrize("form", ["blocks", "transposed", "columns"])
@pytest.mark.parametrize(("dtype", "low", "bits"), [(ml_dtypes.int4, -8, 4), (ml_dtypes.uint4, 0, 4), (i8, -128, 8)])
def test_dequantised_weights_stay_packed(dtype, low, bits, form, has_zero_points, device):
    shape, parameters, attributes = {
        "blocks": ((75, 21), (3, 21), {"axis": 0, "block_size": 32}),
        "transposed": ((21, 75), (21, 5), {"axis": 1, "block_size": 16}),
        "columns": ((75, 21), (21,), {"axis": 1}),
    }[form]
    zeros = codes(low, low + 2**bits, *parameters, dtype=dtype) if has_zero_points else None

    def write(g, a):
        stored = codes(low, low + 2**bits, *shape, dtype=dtype)
        return g.Gemm(a, g.DequantizeLinear(stored, scales(*parameters), zeros, **attributes), transB=shape[0] == 21)

    actual, expected, problems = both(write, {"a": normal(9, 75)}, device)
    assert_close(actual, expected)
    assert problems == [f"matmul f32 9x21x75 by {bits}-bit weights"]


def test_a_4_bit_zero_point_saturates_to_4_bits_until_it_is_cast():
    zero = np.array(1, ml_dtypes.int4)
    feed = {"x": 9 * normal(300)}
    for cast, highest in [(lambda g: zero, 6), (lambda g: g.cast(zero, i8), np.round(feed["x"].max()))]:

        def write(g, x, cast=cast):
            return g.DequantizeLinear(g.QuantizeLinear(x, f32(1), cast(g)), f32(1), cast(g))

        actual, expected, _ = both(write, feed, "cpu")
        assert_array_equal(actual, expected)
        assert actual.max() == highest


@pytest.mark.parametrize(
    ("change", "message"),
    [({"K": 96}, "needs 48 bytes"), ({"block_size": 24}, "power of two"), ({"bits": 3}, "bits = 3")],
)
def test_matmul_n_bits_refuses_sizes_that_disagree(change, message):
    def write(g, a):
        attributes = {"K": 64, "N": 8, "bits": 4, "block_size": 32} | change
        return g.contrib("MatMulNBits", a, codes(0, 256, 8, 2, 16), scales(8, 2), **attributes)

    feed = {"a": normal(1, 64)}
    with pytest.raises(bt.Error, match=message):
        load(build(write, feed)).run(feed)


def qdq(g, x, scale, zero):
    return g.DequantizeLinear(g.QuantizeLinear(x, f32(scale), zero), f32(scale), zero)


def weights(g, *shape, axis=0, has_zero_points=False):
    zeros = codes(-9, 9, shape[axis], dtype=i8) if has_zero_points else np.zeros(shape[axis], i8)
    return g.DequantizeLinear(codes(-127, 128, *shape, dtype=i8), scales(shape[axis]) / 8, zeros, axis=axis)


ZERO_POINTS = [u8(0), u8(117), i8(0), i8(-128), i8(-9)]
LAYERS = {
    "padded": lambda g, x: g.Conv(x, weights(g, 40, 24, 3, 3), normal(40), pads=[1, 2, 1, 0], strides=[1, 2]),
    "asymmetric": lambda g, x: g.Conv(x, weights(g, 8, 12, 3, 3, has_zero_points=True), pads=[1] * 4, group=2),
    "depthwise": lambda g, x: g.Clip(
        g.Conv(x, weights(g, 24, 1, 3, 3), normal(24), pads=[1] * 4, group=24), f32(0), f32(2)
    ),
    "transposed": lambda g, x: g.ConvTranspose(x, weights(g, 24, 10, 3, 3, axis=1), normal(10), strides=[2, 2]),
    "linear": lambda g, x: g.Relu(g.Gemm(g.Flatten(x, axis=3), weights(g, 33, 11), normal(33), transB=1)),
    "scores": lambda g, x: g.Mul(g.MatMul(x, g.Transpose(x, perm=[0, 1, 3, 2])), f32(0.2)),
}


@pytest.mark.parametrize("zero", ZERO_POINTS, ids=repr)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_qdq_layer_multiplies_integers(layer, zero, device):
    def write(g, x):
        return g.QuantizeLinear(LAYERS[layer](g, qdq(g, x, 0.03, zero)), f32(0.021), zero)

    actual, expected, problems = both(write, {"x": normal(2, 24, 9, 11)}, device)
    assert_same_codes(actual, expected)
    assert {problem.split()[1] for problem in products(problems)} in ({"u8"}, {"i8"})


@pytest.mark.parametrize("zero", ZERO_POINTS, ids=repr)
def test_a_residual_block_holds_only_bytes_between_its_steps(zero, device):
    def write(g, x):
        x = qdq(g, g.MaxPool(qdq(g, x, 0.03, zero), kernel_shape=[2, 2]), 0.03, zero)
        branch = qdq(g, g.Conv(x, weights(g, 32, 32, 1, 1), normal(32)), 0.02, zero)
        total = qdq(g, g.Relu(g.Add(branch, x)), 0.041, zero)
        return g.QuantizeLinear(g.Concat(total, x, axis=1), f32(0.041), zero)

    actual, expected, problems = both(write, {"x": normal(1, 32, 12, 12)}, device)
    assert_same_codes(actual, expected)
    assert not [problem for problem in problems if "f32" in problem]


@pytest.mark.parametrize("zero", [u8(117), i8(0)], ids=repr)
@pytest.mark.parametrize(("channels", "size", "stride"), [(3, 7, 2), (1, 3, 1), (8, 4, 4)])
def test_a_qdq_stem_multiplies_integers(channels, size, stride, zero, device):
    def write(g, x):
        filters = weights(g, 64, channels, size, size)
        y = g.Conv(qdq(g, x, 0.03, zero), filters, normal(64), pads=[2, 1, 0, 3], strides=[stride] * 2)
        return g.QuantizeLinear(y, f32(0.021), zero)

    actual, expected, problems = both(write, {"x": normal(2, channels, 29, 34)}, device)
    assert_same_codes(actual, expected)
    assert {problem.split()[1] for problem in products(problems)} in ({"u8"}, {"i8"})


@pytest.mark.parametrize("zero", ZERO_POINTS, ids=repr)
def test_a_layer_rounds_its_ties_to_even_before_it_adds_the_zero_point(zero, device):
    a, b = codes(0, 4, 200, 32), codes(-3, 4, 32, 128, dtype=i8)

    def write(g, a):
        product = g.MatMul(g.DequantizeLinear(a, f32(1), u8(0)), g.DequantizeLinear(b, f32(4), i8(0)))
        return g.QuantizeLinear(g.Relu(product), f32(8), zero)

    expected = np.round(np.maximum(a.astype(int) @ b, 0) / 2) + zero
    assert_array_equal(both(write, {"a": a}, device)[0], np.minimum(expected, np.iinfo(zero.dtype).max))


def encoder_layer(g, x, real):
    """Its linear layers are in QDQ, and the rest is in `real`."""

    def linear(x, k, n):
        a = g.DequantizeLinear(g.QuantizeLinear(x, real(1 / 32), u8(121)), real(1 / 32), u8(121))
        return g.MatMul(a, g.DequantizeLinear(codes(-127, 128, k, n, dtype=i8), np.full(n, 2**-10, real), axis=1))

    def norm(x):
        return g.LayerNormalization(x, np.ones(128, real), np.zeros(128, real))

    x = norm(g.cast(x, real))
    q, k, v = g.Split(g.Reshape(linear(x, 128, 384), [2, 40, 384]), num_outputs=3, axis=2, outputs=3)
    weighted = g.MatMul(g.Softmax(g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), real(0.125))), v)
    x = norm(g.Add(x, linear(g.Reshape(weighted, [80, 128]), 128, 128)))
    return g.cast(g.Add(x, linear(g.Gelu(linear(x, 128, 256)), 256, 128)), f32)


@pytest.mark.parametrize(("real", "precision"), [(f32, "f32"), (f32, "f16"), (np.float16, "f32")])
def test_a_quantised_encoder_layer_quantises_inside_its_other_steps(real, precision, device):
    feed = {"x": normal(80, 128)}
    expected = evaluate(build(lambda g, x: encoder_layer(g, x, f32), feed, 21).SerializeToString(), feed)[0]
    model = load(build(lambda g, x: encoder_layer(g, x, real), feed, 21), device, tuning="off", precision=precision)
    actual = model.run(feed)[model.outputs[0].name].numpy()
    assert np.linalg.norm(actual - expected) < (0.002 if precision == "f32" and real == f32 else 0.02) * np.linalg.norm(
        expected
    )
    problems = [step.route.problem for step in model.explain(feed).steps]
    assert [problem.split()[1] for problem in problems if problem.startswith("matmul")] in (["u8"] * 4, ["i8"] * 4)
    if str(device).startswith("cuda"):
        assert not [problem for problem in problems if problem.startswith("map")]
        assert ("attention f16" in " ".join(problems)) == (real != f32 or precision == "f16")


@pytest.mark.parametrize("zero", [np.int16(-7), np.uint16(30000)], ids=repr)
def test_max_pool_takes_dequantised_16_bit_codes(zero, device):
    def write(g, x):
        return g.MaxPool(qdq(g, x, 0.001, zero), kernel_shape=[3, 3], pads=[1] * 4)

    actual, expected, _ = both(write, {"x": normal(2, 5, 6, 7)}, device)
    assert_array_equal(actual, expected)


def test_a_scale_that_varies_along_the_sum_is_multiplied_in_floats(device):
    def write(g, x):
        return g.MatMul(qdq(g, x, 0.03, u8(100)), weights(g, 20, 12, axis=0))

    actual, expected, problems = both(write, {"x": normal(7, 20)}, device)
    assert_close(actual, expected)
    assert products(problems) == ["matmul f32 7x12x20"]


@pytest.mark.parametrize("dtype", [u8, i8])
def test_quantising_rounds_ties_to_even_and_saturates(dtype, device):
    x = np.concatenate([np.arange(-900, 900, dtype=f32), [np.inf, -np.inf, 1e30]]).astype(f32)

    def write(g, x):
        return g.QuantizeLinear(x, f32(6), dtype(3))

    limits = np.iinfo(dtype)
    assert_array_equal(both(write, {"x": x}, device)[0], np.clip(np.round(x / f32(6)) + 3, limits.min, limits.max))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_quantising_to_fp8_rounds_ties_to_even_and_saturates(dtype, device):
    x = np.concatenate([np.arange(-4000, 4000, dtype=f32) * 3 / 8, [np.inf, -np.inf, 1e30, np.nan]]).astype(f32)
    model = load(build(lambda g, x: qdq(g, x, 3, np.array(0, dtype)), {"x": x}, 21), device)
    largest = float(ml_dtypes.finfo(dtype).max)
    expected = np.clip(x / f32(3), -largest, largest).astype(dtype).astype(f32) * 3
    assert_array_equal(model.run({"x": x})[model.outputs[0].name].numpy(), expected)


def test_fp8_codes_are_multiplied_as_fp8(device):
    zero = np.array(0, ml_dtypes.float8_e4m3fn)

    def write(g, x):
        return g.MatMul(qdq(g, x, 0.01, zero), g.DequantizeLinear(normal(64, 32).astype(zero.dtype), f32(0.1), zero))

    actual, expected, problems = both(write, {"x": normal(16, 64)}, device)
    assert_close(actual, expected, 2e-3)
    assert products(problems) == ["matmul f8e4m3 16x32x64"]


def test_a_chain_of_fp8_convolutions_stays_in_fp8(device):
    zero = np.array(0, ml_dtypes.float8_e4m3fn)

    def write(g, x):
        for channels, size in (3, 5), (64, 3), (64, 1):
            filters = g.DequantizeLinear(normal(64, channels, size, size).astype(zero.dtype), f32(0.1), zero)
            x = g.Relu(g.Conv(qdq(g, x, 0.01, zero), filters, normal(64), pads=[size // 2] * 4))
            x = g.MaxPool(qdq(g, x, 0.01, zero), kernel_shape=[2, 2], pads=[1, 1, 0, 0]) if size == 5 else x
        return x

    feed = {"x": normal(2, 3, 20, 20)}
    actual, expected, problems = both(write, feed, device)
    # Many sums are beyond 448 steps, and saturate. One that lies near a tie moves by an eighth.
    assert np.linalg.norm(actual - expected) < 0.01 * np.linalg.norm(expected)
    assert [problem.split()[1] for problem in products(problems)] == ["f8e4m3"] * 3


def test_layers_that_are_quantised_as_they_run_share_a_few_steps(device):
    def write(g, x):
        quantised, scale, zero = g.DynamicQuantizeLinear(x, outputs=3)

        def layer(width):
            sums = g.MatMulInteger(quantised, codes(-127, 128, 48, width, dtype=i8), zero, np.zeros(width, i8))
            return g.Add(g.Mul(g.cast(sums, f32), g.Mul(scale, scales(width))), normal(width))

        return g.MatMul(layer(32), g.Transpose(g.Slice(layer(40), [0], [32], [1])))

    actual, expected, problems = both(write, {"x": normal(9, 48)}, device)
    assert_close(actual, expected)
    assert [problem.split()[0] for problem in problems] == ["reduce", "map", "matmul", "matmul"]
