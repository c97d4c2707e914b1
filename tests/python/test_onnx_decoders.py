"""Decoders in each form that files have, against ONNX Runtime: with a state, and with outputs fed back by hand."""

import functools

import baton as bt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx_graphs import decoders
from onnx_graphs.builder import Builder, load, run
from onnx_graphs.decoders import FORMS, PAST, PRESENT, decoder, empty_caches, feed_of, with_outputs
from onnx_graphs.peer import session_of

f32 = np.float32
RANDOM = np.random.default_rng(1)


def tokens(batch, length):
    return RANDOM.integers(0, decoders.VOCABULARY, (batch, length))


def check_steps(model, loaded, feeds, past, compared=np.s_[:]):
    """Runs the steps in ONNX Runtime, with a state and by hand. Returns the state."""
    peer, state, by_hand = session_of(model.SerializeToString()), loaded.state(), dict(past)
    for feed in feeds:
        expected, *caches = peer.run(None, feed | past)
        past = dict(zip(PAST, caches, strict=True))
        results = loaded.run(feed | by_hand)
        by_hand = {name: results[output] for name, output in zip(PAST, PRESENT, strict=True)}
        with_state = loaded.run(feed, state=state)
        assert list(with_state) == ["logits"]
        for logits in (results["logits"], with_state["logits"]):
            assert_allclose(logits.numpy()[compared], expected[compared], atol=2e-4)
    for name in PAST:
        assert state[name].shape == past[name].shape
        assert_allclose(state[name].numpy(), by_hand[name].numpy(), atol=2e-4)
    return state


def steps_of(batch, lengths):
    return [feed_of(tokens(batch, length), sum(lengths[:i])) for i, length in enumerate(lengths)]


def ops_of(explanation):
    return [step.ops for step in explanation.steps]


def assert_updates_in_place(explanation, caches):
    ops = ops_of(explanation)
    assert ops.count(["append"]) == caches
    assert not any({"cache_update", "copy", "output"} & set(step) for step in ops)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("batch", "lengths"), [(1, [5, 1, 1, 3, 1, 1, 1, 1]), (3, [1, 1, 1, 1, 1, 1])])
def test_each_form_appends_in_place_and_agrees_with_onnx_runtime(form, batch, lengths, device):
    model = decoder(FORMS[form])
    loaded = load(model, device)
    past = empty_caches(batch, decoders.HEADS if form == "multi_head" else decoders.GROUPS)
    state = check_steps(model, loaded, steps_of(batch, lengths), past)
    ops = ops_of(loaded.explain(feed_of(tokens(batch, 1), state.length), state=state))
    assert sum(step.count("append") for step in ops) == len(PAST)
    assert not any("output" in step for step in ops)


@pytest.mark.parametrize("form", ["plain", "standard"])
def test_the_rotary_embedding_joins_the_append_and_grouped_keys_are_not_repeated(form):
    loaded = load(decoder(FORMS[form]))
    state = loaded.state()
    loaded.run(feed_of(tokens(1, 4), 0), state=state)
    ops = ops_of(loaded.explain(feed_of(tokens(1, 1), 4), state=state))
    assert (
        sum("append" in step and bool({"negative", "rotary_embedding"} & set(step)) for step in ops) == decoders.LAYERS
    )
    assert [step.count("append") for step in ops if "append" in step] == [2] * decoders.LAYERS
    assert not any(set(step) <= {"copy", "concat", "negative"} for step in ops)


@pytest.mark.parametrize(
    "form", [decoders.plain, decoders.standard, functools.partial(decoders.grouped, is_packed=False)]
)
def test_the_attention_rotates_its_queries(form, device):
    loaded = load(decoder(form), device)
    state = loaded.state()
    loaded.run(feed_of(tokens(1, 4), 0), state=state)
    steps = loaded.explain(feed_of(tokens(1, 1), 4), state=state).steps
    rotations = [
        step for step in steps if {"negative", "rotary_embedding"} & set(step.ops) and "append" not in step.ops
    ]
    assert [step.route.problem.startswith("map, then attention") for step in rotations] == [True] * decoders.LAYERS
    assert not any(step.route.chosen.endswith("+apart") for step in rotations)


def test_a_growing_cache_compiles_twice_and_outgrows_its_capacity(device):
    model = decoder(decoders.plain)
    loaded, ids = load(model, device), tokens(1, 270)
    expected = session_of(model.SerializeToString()).run(["logits"], feed_of(ids, 0) | empty_caches(1))[0]
    state = loaded.state()
    loaded.run(feed_of(ids[:, :230], 0), state=state)
    for past in range(230, 270):
        logits = loaded.run(feed_of(ids[:, past : past + 1], past), state=state)["logits"].numpy()
        assert_allclose(logits[:, 0], expected[:, past], atol=2e-4)
    assert loaded.statistics().compilations == 2


@pytest.mark.parametrize(
    "attributes",
    [
        {"is_packed": False, "rotary_interleaved": 1, "scale": 0.1},
        {"local_window_size": 3},
        {"softcap": 0.5, "do_rotary": 0},
    ],
    ids=str,
)
def test_group_query_attention_follows_its_attributes(attributes, device):
    model = decoder(functools.partial(decoders.grouped, **attributes))
    check_steps(model, load(model, device), steps_of(1, [6, 1, 2, 1]), empty_caches(1))


def test_group_query_attention_rotates_by_the_given_positions():
    model = decoder(functools.partial(decoders.grouped, positions=["position_ids"]))
    feeds = [feed | {"position_ids": feed["position_ids"] + 50} for feed in steps_of(2, [4, 1, 1])]
    check_steps(model, load(model), feeds, empty_caches(2))


@pytest.mark.parametrize("lengths", [[5, 2, 4], [3]])
def test_group_query_attention_writes_behind_each_padded_row(lengths, device):
    model, batch = decoder(decoders.grouped), len(lengths)
    feeds = steps_of(batch, [5, 1, 1, 1, 1])
    for step, feed in enumerate(feeds):
        feed["attention_mask"] = np.int64(np.arange(5 + step) < np.c_[lengths] + step)
    loaded = load(model, device)
    state = check_steps(model, loaded, feeds[:-1], empty_caches(batch), np.s_[:, :2])
    assert_updates_in_place(loaded.explain(feeds[-1], state=state), len(PAST))


def test_group_query_attention_refuses_a_step_whose_row_has_a_negative_length():
    model = load(decoder(decoders.grouped))
    state = model.state()
    model.run(feed_of(tokens(1, 3), 0), state=state)
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        model.run(feed_of(tokens(1, 1), 3) | {"attention_mask": np.zeros((1, 4), np.int64)}, state=state)
    assert state.length == 3


def test_a_cache_whose_head_size_is_free_starts_empty_along_its_length():
    model = decoder(decoders.grouped, ["batch", decoders.GROUPS, "past", "head_size"])
    state = check_steps(model, load(model), steps_of(2, [3, 1, 1]), empty_caches(2))
    assert state.length == 5


def test_group_query_attention_keeps_the_size_of_a_preallocated_cache(device):
    model = decoder(decoders.grouped, ["batch", decoders.GROUPS, 12, decoders.SIZE])
    past = {name: np.zeros((1, decoders.GROUPS, 12, decoders.SIZE), f32) for name in PAST}
    loaded = load(model, device)
    state = check_steps(model, loaded, steps_of(1, [4, 1, 1, 1, 1, 1, 1]), past)
    assert_updates_in_place(loaded.explain(feed_of(tokens(1, 1), 10), state=state), len(PAST))


def windowed(window):
    return decoder(functools.partial(decoders.grouped, local_window_size=window, sliding_window_cache=1))


@pytest.mark.parametrize("capacity", [4, 7])
@pytest.mark.parametrize(("pasts", "lengths"), [([0], [2, 1, 1, 1, 3, 1, 9]), ([0], [9, 1]), ([9, 2, 6], [1] * 5)])
def test_a_windowed_cache_drops_what_onnx_runtime_drops(capacity, pasts, lengths, device):
    window, model = 4, windowed(4)
    peer, loaded = session_of(model.SerializeToString()), load(model, device)
    theirs = {
        name: RANDOM.standard_normal((len(pasts), decoders.GROUPS, capacity, decoders.SIZE), f32) for name in PAST
    }
    ours, totals = dict(theirs), np.array(pasts)
    for length in lengths:
        feed = feed_of(tokens(len(pasts), length), totals.max())
        totals += length
        feed["attention_mask"] = np.int64(np.arange(totals.max()) < totals[:, None])
        expected, *caches = peer.run(None, feed | theirs)
        results = loaded.run(feed | ours)
        theirs = dict(zip(PAST, caches, strict=True))
        ours = {name: results[output].numpy() for name, output in zip(PAST, PRESENT, strict=True)}
        assert_allclose(results["logits"].numpy(), expected, atol=2e-4)
        kept = np.where(totals > capacity, window + (totals - window) % (capacity - window + 1), totals)
        is_kept = (np.arange(capacity) < kept[:, None])[:, None, :, None]
        for name in PAST:
            assert_allclose(ours[name] * is_kept, np.where(is_kept, theirs[name], 0), atol=2e-4)


def test_a_windowed_cache_grows_in_a_state_and_so_can_be_truncated(device):
    whole = decoder(functools.partial(decoders.grouped, local_window_size=4))
    peer, past, loaded = session_of(whole.SerializeToString()), empty_caches(1), load(windowed(4), device)
    state = loaded.state()
    for feed in steps_of(1, [3, 1, 1, 5, 1]):
        expected, *caches = peer.run(None, feed | past)
        past = dict(zip(PAST, caches, strict=True))
        assert_allclose(loaded.run(feed, state=state)["logits"].numpy(), expected, atol=2e-4)
    state.truncate(10)
    assert_allclose(loaded.run(feed, state=state)["logits"].numpy(), expected, atol=2e-4)


def test_group_query_attention_normalises_its_queries_and_keys(device):
    gains = RANDOM.random((2, decoders.SIZE), f32) + 0.5

    def inside(g, *operands):
        return decoders.grouped(g, *operands, positions=[None] * 5 + list(gains), qk_norm_epsilon=0.1)

    # ONNX Runtime's CPU kernel has no such inputs.
    def before(g, q, k, *others):
        def normalised(x, gain):
            heads = g.SimplifiedLayerNormalization(g.Reshape(x, [0, 0, -1, decoders.SIZE]), gain, epsilon=0.1)
            return g.Reshape(heads, [0, 0, -1])

        return decoders.grouped(g, *map(normalised, (q, k), gains), *others)

    check_steps(decoder(before), load(decoder(inside), device), steps_of(1, [4, 1, 1]), empty_caches(1))


def test_a_causal_convolution_carries_its_last_samples(device):
    g = Builder()
    inputs = g.input("x", ["batch", 4, "length"]), RANDOM.random((4, 1, 3), f32), None, g.input("past", ["batch", 4, 2])
    y, present = g.contrib("CausalConvWithState", *inputs, ndim=1, state_window=0, activation="silu", outputs=2)
    model, x = with_outputs(g, {"y": (y, None), "present": (present, None)}), RANDOM.random((2, 4, 6), f32)
    expected = session_of(model.SerializeToString()).run(["y"], {"x": x, "past": np.zeros((2, 4, 2), f32)})[0]
    loaded = load(model, device)
    state = loaded.state()
    parts = [loaded.run({"x": part}, state=state)["y"].numpy() for part in np.split(x, [4, 5], axis=2)]
    assert_allclose(np.concatenate(parts, axis=2), expected, atol=1e-5)


def test_a_tied_embedding_is_held_once(device):
    table = RANDOM.standard_normal((4096, 64), f32)

    def write(g, ids):
        shared = g.constant(table)
        return g.MatMul(g.Gather(shared, ids), g.Transpose(shared))

    logits, plan = run(write, {"ids": np.int64([3, 7])}, device)
    assert_allclose(logits, table[[3, 7]] @ table.T, atol=1e-3)
    assert plan.constant_bytes == table.nbytes


def scatter_feed(starts, factor=1):
    return {"update": f32([[[1], [2]], [[3], [4]]]) * factor, "starts": np.int64(starts)}


def scatter(starts, device="cpu", **attributes):
    model = load(decoders.static_cache(**attributes), device)
    state = model.state()
    model.run(scatter_feed(starts), state=state)
    assert_updates_in_place(model.explain(scatter_feed(starts), state=state), 1)
    by_hand = model.run(scatter_feed(starts) | {"past": np.zeros((2, 4, 1), f32)})["present"]
    assert_array_equal(by_hand.numpy(), state["past"].numpy())
    return state["past"].numpy()[..., 0]


def test_tensor_scatter_writes_each_row_at_its_own_index(device):
    assert_array_equal(scatter([0, 2], device), [[1, 2, 0, 0], [0, 0, 3, 4]])
    assert_array_equal(scatter([3, 5], device, mode="circular"), [[2, 0, 0, 1], [0, 3, 4, 0]])


def test_what_a_failed_run_or_a_profile_overwrote_is_put_back(device):
    model = load(decoders.static_cache(), device)
    state = model.state()
    model.run(scatter_feed([0, 2]), state=state)
    before = state.copy()
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        model.run(scatter_feed([1, 3], 10), state=state)
    model.profile(scatter_feed([1, 1], 10), state=state)
    assert_array_equal(state["past"].numpy()[..., 0], [[1, 2, 0, 0], [0, 0, 3, 4]])
    model.run(scatter_feed([1, 1], 10), state=state)
    assert_array_equal(state["past"].numpy()[..., 0], [[1, 10, 20, 0], [0, 30, 40, 4]])
    assert_array_equal(before["past"].numpy()[..., 0], [[1, 2, 0, 0], [0, 0, 3, 4]])


def test_a_cache_whose_old_value_is_read_too_is_not_overwritten():
    g = Builder(24)
    past = g.input("past", [2, 4, 1])
    present = g.TensorScatter(past, g.input("update", [2, 2, 1]), g.input("starts", [2], np.int64))
    model = load(with_outputs(g, {"present": (present, [2, 4, 1]), "change": (g.Sub(present, past), [2, 4, 1])}))
    change = model.run(scatter_feed([0, 2]), state=model.state())["change"]
    assert_array_equal(change.numpy()[..., 0], [[1, 2, 0, 0], [0, 0, 3, 4]])


@pytest.mark.parametrize("start", [3, -1])
def test_tensor_scatter_refuses_to_write_outside_the_cache(start):
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        scatter([0, start])


@pytest.mark.parametrize("frames", ["frames_out", "frames_in", "frames"])
def test_a_merged_decoder_keeps_its_cross_attention_cache(frames, device):
    """As Optimum writes it: the branch with a cache gives an empty tensor for the cache that it does not change."""
    g = Builder()
    x, encoded = g.input("x", ["batch", "length", 2]), g.input("encoded", ["batch", "frames", 2])
    own = g.input("past_key_values.0.decoder.key", ["batch", "past", 2])
    cross = g.input("past_key_values.0.encoder.key", ["batch", frames, 2])

    def total(own, cross):
        return g.Add(g.ReduceSum(own, [1]), g.ReduceSum(cross, [1]))

    def later():
        longer = g.Concat(own, x, axis=1)
        return total(longer, cross), longer, g.Constant(value=decoders.helper.make_tensor("", 1, [0, 1, 2], []))

    def first():
        doubled = g.Add(encoded, encoded)
        return total(x, doubled), x, doubled

    y, own_out, cross_out = g.branch(g.input("use_cache_branch", [1], bool), later, first, 3)
    outputs = {
        "y": (y, None),
        "present.0.decoder.key": (own_out, ["batch", "past + 1", 2]),
        "present.0.encoder.key": (cross_out, ["batch", "frames_out", 2]),
    }
    loaded = load(with_outputs(g, outputs), device)
    state = loaded.state()

    def step(is_later):
        feed = {
            "x": np.ones((1, 1, 2), f32),
            "encoded": np.ones((1, 10, 2), f32),
            "use_cache_branch": np.array([is_later]),
        }
        return loaded.run(feed, state=state)["y"].numpy()[0, 0, 0]

    assert [step(False), step(True), step(True)] == [21, 22, 23]
    state.truncate(1)
    assert (step(True), state.length) == (22, 2)
    state.truncate(0)
    assert step(True) == 21


def test_a_padding_mask_that_is_gathered_by_ranges_takes_one_step(device):
    g = Builder()
    mask = g.input("mask", ["batch", "length"], np.int64)
    shape = g.Shape(mask)
    rows, columns = (g.Range(np.int64(0), g.Gather(shape, np.int64(axis)), np.int64(1)) for axis in (0, 1))
    indices = (g.Unsqueeze(g.Expand(x, shape), [2]) for x in (g.Unsqueeze(rows, [1]), columns))
    model = load(g.model(g.GatherND(g.cast(mask, bool), g.Concat(*indices, axis=2))), device)
    for feed in ({"mask": RANDOM.integers(0, 3, shape)} for shape in [(3, 7), (1, 40)]):
        (result,) = model.run(feed).values()
        assert_array_equal(result.numpy(), feed["mask"] != 0)
    assert len(model.explain(feed).steps) == 1
