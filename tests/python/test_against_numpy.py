"""The ops against NumPy, over shapes, strides and dtypes."""

import os

import baton as bt
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

settings.register_profile(
    "baton",
    deadline=None,
    derandomize=True,
    database=None,
    max_examples=int(os.environ.get("BATON_TEST_EXAMPLES", 200)),
)
settings.load_profile("baton")

FLOATS = st.sampled_from([np.float64, np.float32, np.float16])
NUMBERS = FLOATS | st.sampled_from([np.int64, np.int32])
SIZES = st.sampled_from([1, 2, 3, 5, 8, 17, 33])


def draw_array(data, shape, dtype):
    """Its axes lie in memory in any order, with gaps or backward."""
    order = data.draw(st.permutations(range(len(shape))))
    steps = [data.draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    random = np.random.default_rng(data.draw(st.integers(0, 9)))
    whole = np.asarray(random.uniform(-3, 3, [shape[axis] * abs(steps[axis]) for axis in order])).astype(dtype)
    return whole.transpose(np.argsort(order).astype(int))[(*(slice(None, None, step) for step in steps), ...)]


def check(result, expected, dtype, scale=1):
    result = result.numpy()
    assert (result.shape, result.dtype) == (np.shape(expected), dtype)
    error = 0 if np.dtype(dtype).kind != "f" else 8 * np.finfo(dtype).eps
    assert_allclose(result.astype(np.float64), expected, rtol=error, atol=error * scale)


def wide(array):
    return array.astype(np.float64)


@given(st.data(), st.sampled_from(["add", "subtract", "multiply", "minimum", "maximum", "less", "not_equal"]), NUMBERS)
def test_binary_functions_broadcast(device, data, name, dtype):
    shapes = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=4, min_side=0, max_side=9))
    x, y = (draw_array(data, shape, dtype) for shape in shapes.input_shapes)
    expected = getattr(np, name)(x, y)
    check(getattr(bt, name)(x, y, device=device), expected, expected.dtype)


@given(st.data(), st.sampled_from(["exp", "sin", "cos", "tanh", "abs", "floor", "round", "sign"]), FLOATS)
def test_unary_functions_write_into_any_strides(device, data, name, dtype):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=20))
    x, out = draw_array(data, shape, dtype), draw_array(data, shape, dtype)
    getattr(bt, name)(x, out=out, device=device)
    check(bt.asarray(out), getattr(np, name)(wide(x)), dtype)


@given(st.data(), st.sampled_from(["sum", "mean", "max", "min"]), FLOATS, st.booleans())
def test_reductions(device, data, name, dtype, keepdims):
    x = draw_array(data, data.draw(arrays.array_shapes(max_dims=4, max_side=12)), dtype)
    axes = data.draw(st.none() | arrays.valid_tuple_axes(x.ndim))
    expected = getattr(np, name)(wide(x), axes, keepdims=keepdims)
    check(getattr(bt, name)(x, axes, keepdims, device=device), expected, dtype, scale=x.size / np.size(expected))


@given(st.data(), NUMBERS, SIZES, SIZES, SIZES)
def test_matmul(device, data, dtype, m, n, k):
    batches = data.draw(arrays.mutually_broadcastable_shapes(num_shapes=2, max_dims=2, max_side=3)).input_shapes
    a = draw_array(data, data.draw(st.sampled_from([(*batches[0], m, k), (k,)])), dtype)
    b = draw_array(data, data.draw(st.sampled_from([(*batches[1], k, n), (k,)])), dtype)
    check(bt.matmul(a, b, device=device), wide(a) @ wide(b), dtype, scale=k)


@given(st.data(), FLOATS, st.integers(1, 3), st.integers(1, 3), st.integers(0, 2), st.integers(1, 2))
def test_convolution_and_pooling(device, data, dtype, size, stride, padding, groups):
    channels, filters = data.draw(SIZES), data.draw(SIZES)
    x = draw_array(data, (2, groups * channels, size + data.draw(SIZES), size + 3), dtype)
    w = draw_array(data, (groups * filters, channels, size, size), dtype)
    padded = np.pad(wide(x), [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
    parts = zip(np.split(windows, groups, 1), np.split(wide(w), groups), strict=True)
    expected = np.concatenate([np.einsum("nchwrs,ocrs->nohw", *part) for part in parts], 1)
    check(bt.conv2d(x, w, None, stride, padding, groups=groups, device=device), expected, dtype, scale=w[0].size)
    if padding < size:
        check(bt.avg_pool2d(x, size, stride, padding, device=device), windows.mean((4, 5)), dtype)


@given(st.data(), FLOATS, st.integers(1, 3), st.integers(1, 3), st.integers(0, 3), st.integers(1, 2))
def test_transposed_convolution(device, data, dtype, size, stride, padding, groups):
    x, w = draw_array(data, (1, groups * 2, 7, 8), dtype), draw_array(data, (groups * 2, 3, size, size), dtype)
    spread = np.zeros((1, groups, 3, 6 * stride + size, 7 * stride + size))
    for r, s in np.ndindex(size, size):
        taps = np.einsum(
            "ngchw,gco->ngohw", wide(x).reshape(1, groups, 2, 7, 8), wide(w[..., r, s]).reshape(groups, 2, 3)
        )
        spread[..., r : r + 6 * stride + 1 : stride, s : s + 7 * stride + 1 : stride] += taps
    expected = spread.reshape(1, -1, *spread.shape[3:])[..., padding : -padding or None, padding : -padding or None]
    check(bt.conv_transpose2d(x, w, None, stride, padding, groups=groups, device=device), expected, dtype, scale=w.size)


@given(st.data(), FLOATS, SIZES, SIZES, SIZES, st.booleans())
def test_attention(device, data, dtype, m, n, d, is_causal):
    query, key, value = (draw_array(data, shape, dtype) for shape in [(2, m, d), (1, n, d), (2, n, 4)])
    bias = draw_array(data, (2, 1, n), dtype)
    scores = wide(query) @ wide(key).mT / np.sqrt(d) + bias
    weights = np.exp(scores - scores.max()) * (np.tri(m, n) if is_causal else 1)
    expected = weights / weights.sum(-1, keepdims=True) @ wide(value)
    check(bt.attention(query, key, value, bias, is_causal=is_causal, device=device), expected, dtype, scale=10)


def test_unfused_attention_of_a_long_sequence_runs_in_blocks_of_queries(device):
    # It has just over 2^25 scores, and an odd length, so the two blocks overlap.
    length = 5801
    random = np.random.default_rng(0)
    query, key, value = random.standard_normal((3, length, 4), np.float32)
    is_visible = random.random((length, 1)) < 0.9
    result = bt.attention(query, key, value, is_visible, is_causal=True, route="pieces", tuning="off", device=device)
    rows = np.r_[0:length:97, 2899:2903, length - 1]
    weights = np.exp(wide(query[rows]) @ wide(key).T / 2) * (np.arange(length) <= rows[:, None])
    expected = weights / weights.sum(-1, keepdims=True) @ wide(value) * is_visible[rows]
    assert_allclose(result.numpy()[rows], expected, atol=1e-5)


@given(st.data(), NUMBERS)
def test_gather(device, data, dtype):
    x = draw_array(data, data.draw(arrays.array_shapes(max_dims=3)), dtype)
    axis = data.draw(st.integers(-x.ndim, x.ndim - 1))
    elements = st.integers(-x.shape[axis], x.shape[axis] - 1)
    indices = data.draw(
        arrays.arrays(np.int64, arrays.array_shapes(min_dims=0, max_dims=2, min_side=0), elements=elements)
    )
    check(bt.gather(x, indices, axis, device=device), np.take(x, indices, axis), dtype)
