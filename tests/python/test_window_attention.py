"""The rolls, window partitions and masks of a shifted-window transformer fuse with their neighbours."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs.builder import Builder, load, run

f32 = np.float32
rng = np.random.default_rng(0)
SIDE, WINDOW, HEADS, CHANNELS = 8, 4, 2, 32
ACROSS, TOKENS = SIDE // WINDOW, WINDOW * WINDOW
END = 2**62


def normal(*shape):
    return rng.standard_normal(shape, f32)


def rolled(g, x, axis, start, stop=None):
    """`x[start:]`, and then `x[:stop]`."""
    head = g.Slice(x, [0], [start if stop is None else stop], [axis])
    return g.Concat(g.Slice(x, [start], [END], [axis]), head, axis=axis)


def ops_of(plan):
    return ["+".join(step.ops) for step in plan.steps]


@pytest.mark.parametrize("start", [1, 3, -1])
@pytest.mark.parametrize("shape", [(2, 5, 7, 8), (2, "h", "w", 8)])
def test_rolls_along_two_axes_are_one_step(device, shape, start):
    g = Builder()
    model = load(g.model(rolled(g, rolled(g, g.input("x", shape), 1, start), 2, start)), device)
    for feed in [{"x": normal(2, 5, 7, 8)}] + [{"x": normal(2, 9, 6, 8)}] * ("h" in shape):
        assert_array_equal(next(iter(model.run(feed).values())).numpy(), np.roll(feed["x"], -start, (1, 2)))
        assert len(model.explain(feed).steps) == 1


def test_slices_that_overlap_are_no_roll(device):
    x = normal(4, 6)
    y, plan = run(lambda g, x: rolled(g, x, 1, 2, 3), {"x": x}, device)
    assert "merge_rolls" not in plan.passes
    assert_array_equal(y, np.concatenate([x[:, 2:], x[:, :3]], 1))


def block(g, x, shift, weights):
    def regrouped(x, split, shape):
        return g.Reshape(g.Transpose(g.Reshape(x, split), perm=[0, 1, 3, 2, 4, 5]), shape)

    def shifted(x, start):
        return rolled(g, rolled(g, x, 1, start), 2, start) if shift else x

    qkv, projection, bias, mask = weights
    normed = shifted(g.LayerNormalization(x, np.ones(CHANNELS, f32)), shift)
    windows = regrouped(normed, [-1, ACROSS, WINDOW, ACROSS, WINDOW, CHANNELS], [-1, TOKENS, CHANNELS])
    heads = g.Reshape(g.MatMul(windows, qkv), [-1, TOKENS, 3, HEADS, CHANNELS // HEADS])
    q, k, v = (g.Gather(g.Transpose(heads, perm=[2, 0, 3, 1, 4]), np.int64(i)) for i in range(3))
    scores = g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), bias)
    if shift:
        by_window = g.Reshape(scores, [-1, ACROSS * ACROSS, HEADS, TOKENS, TOKENS])
        scores = g.Reshape(g.Add(by_window, mask), [-1, HEADS, TOKENS, TOKENS])
    mixed = g.Reshape(g.Transpose(g.MatMul(g.Softmax(scores), v), perm=[0, 2, 1, 3]), [-1, TOKENS, CHANNELS])
    split = [-1, ACROSS, ACROSS, WINDOW, WINDOW, CHANNELS]
    x = g.Add(x, shifted(regrouped(g.MatMul(mixed, projection), split, [-1, SIDE, SIDE, CHANNELS]), -shift))
    return g.Add(x, g.MatMul(g.LayerNormalization(x, np.ones(CHANNELS, f32)), projection))


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize("shift", [0, 2])
def test_a_block_takes_few_steps(device, batch, shift):
    mask = np.where(normal(ACROSS * ACROSS, 1, TOKENS, TOKENS) > 0, f32(-100), f32(0))
    weights = normal(CHANNELS, 3 * CHANNELS) / 8, normal(CHANNELS, CHANNELS) / 8, normal(HEADS, TOKENS, TOKENS), mask
    g = Builder()
    file = g.model(block(g, g.input("x", (batch, SIDE, SIDE, CHANNELS)), shift, weights))
    fused, apart = load(file, device, tuning="off"), load(file, passes={"fuse": False})
    for images in [3] if batch == 3 else [3, 2]:
        feed = {"x": normal(images, SIDE, SIDE, CHANNELS)}
        results = [next(iter(model.run(feed).values())).numpy() for model in (fused, apart)]
        assert_allclose(*results, atol=1e-4)
    plan = fused.explain(feed)
    assert plan.passes["fuse_attention"] == fused.statistics().compilations == 1
    assert len(plan.steps) <= (8 if shift else 7 if str(device) == "cpu" else 6), ops_of(plan)


@pytest.mark.parametrize("queries", [41, 42, 43, 128])
def test_a_masked_attention_is_right_in_the_last_row_of_each_tile(device, queries):
    draw = np.random.default_rng(0).standard_normal
    shapes = {"q": (2, queries, 64), "k": (2, 64, 128), "v": (2, 128, 64), "mask": (queries, 128)}
    feed = {name: draw(shape, np.float32) for name, shape in shapes.items()}

    def write(g, q, k, v, mask):
        return g.MatMul(g.Softmax(g.Add(g.Div(g.MatMul(q, k), np.float32(8)), mask)), v)

    weights = np.exp(feed["q"].astype(np.float64) @ feed["k"] / 8 + feed["mask"])
    expected = weights / weights.sum(-1, keepdims=True) @ feed["v"]
    assert_allclose(run(write, feed, device, tuning="off")[0], expected, atol=1e-5)
