"""What a State promises, on a graph whose cache is the list of the tokens so far."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import baton as bt
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx_graphs.builder import Builder, load
from onnx_graphs.decoders import with_outputs

f32 = np.float32


def history_model(past=("batch", "past"), ids=("batch", "length"), present=("batch", "total")):
    g = Builder()
    longer = g.Concat(g.input("past", past), g.Gather(np.arange(100, dtype=f32), g.input("ids", ids, np.int64)), axis=1)
    return with_outputs(g, {"sum": (g.ReduceSum(longer, [1], keepdims=0), None), "present": (longer, present)})


@pytest.fixture(scope="module")
def model(device):
    return load(history_model(), device)


def step(model, state, *rows):
    return model.run({"ids": np.int64(rows)}, state=state)["sum"].numpy().tolist()


def held(state):
    return state["past"].numpy().tolist()


def test_it_starts_empty_grows_and_is_reset(model):
    state = model.state()
    assert (list(state), state.length) == ([], 0)
    assert [step(model, state, [1, 2]), step(model, state, [3])] == [[3], [6]]
    assert (held(state), state.length, state["past"].device) == ([[1, 2, 3]], 3, model.device)
    state.reset()
    assert step(model, state, [5], [6]) == [5, 6]


def test_what_is_read_set_or_copied_is_not_changed_by_later_appends(model):
    state, given = model.state(), f32([[1, 2]])
    state["past"] = given
    given[:] = 0
    step(model, state, [3])
    seen, other, deep = state["past"], state.copy(), copy.deepcopy(state)
    state.truncate(1)
    assert (step(model, state, [10, 20]), step(model, other, [4])) == ([31], [10])
    assert seen.numpy().tolist() == held(deep) == [[1, 2, 3]]


def test_a_run_without_tokens_leaves_it_growing(model):
    state = model.state()
    assert [step(model, state, row) for row in ([1, 2], [])] == [[3], [3]]
    state.truncate(1)
    assert (step(model, state, [4]), state.length) == ([5], 2)


def test_rows_are_selected_and_then_grow_apart(model):
    state = model.state()
    step(model, state, [1, 2], [3, 4])
    state.select([1, 1, 0])
    step(model, state, [5], [6], [7])
    assert held(state) == [[3, 4, 5], [3, 4, 6], [1, 2, 7]]
    with pytest.raises(bt.InvalidArgument, match="row 3 is out of range"):
        state.select([0, 3])
    assert len(held(state)) == 3


def test_a_run_that_fails_or_is_cancelled_leaves_it_as_it_was(model):
    state = model.state()
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        step(model, state, [100])
    assert list(state) == []
    step(model, state, [1, 2])
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        step(model, state, [3, 100])
    with pytest.raises(bt.InvalidArgument, match="out of range"):
        model.run_async({"ids": np.int64([[100]])}, state=state).wait()
    token = bt.CancelToken()
    token.cancel()
    assert model.run_async({"ids": np.int64([[9]])}, state=state, cancel=token).wait().cancelled
    model.profile({"ids": np.int64([[9]])}, state=state)
    assert step(model, state, [4]) == [7]


def test_tasks_advance_it_in_their_order(model):
    state = model.state()
    tasks = [model.run_async({"ids": np.int64([[token]])}, state=state) for token in range(20)]
    assert [task.wait().outputs["sum"].numpy()[0] for task in tasks] == np.arange(20).cumsum().tolist()


def test_no_call_overtakes_a_task(model):
    state = model.state()
    for token in range(20):
        model.run_async({"ids": np.int64([[token]])}, state=state)
    step(model, state, [20])
    assert held(state) == [list(range(21))]


def test_many_states_share_a_model_from_many_threads(model):
    def converse(token):
        state = model.state()
        return [step(model, state, [token])[0] for _ in range(40)]

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(converse, range(8))), np.outer(range(8), range(1, 41)))


@pytest.mark.parametrize(
    "names",
    [
        {"past": (None, None), "ids": (None, None), "present": None},
        {"past": ("batch", "length"), "present": ("batch", "length")},
        {"past": (1, None), "ids": (1, None), "present": None},
    ],
    ids=["unnamed", "misleading", "fixed batch"],
)
def test_the_growing_axis_is_found_whatever_its_name(names):
    model = load(history_model(**names))
    state = model.state()
    step(model, state, [1, 2])
    state.truncate(1)
    step(model, state, [3])
    assert held(state) == [[1, 3]]


@pytest.mark.parametrize("batch", ["batch", None])
@pytest.mark.parametrize("rows", [1, 3])
def test_a_hidden_state_starts_as_zeros(batch, rows, device):
    g = Builder()
    total = g.Add(g.input("h", [2, batch, 4]), g.input("x", [batch, 4]))
    model = load(with_outputs(g, {"y": (g.Neg(total), None), "next": (total, None)}), device)
    state = model.state({"next": "h"})
    for _ in range(3):
        y = model.run({"x": np.ones((rows, 4), f32)}, state=state)["y"].numpy()
    assert_array_equal(y, np.full((2, rows, 4), -3, f32), strict=True)
    with pytest.raises(bt.InvalidArgument, match="no tensor of this state grows"):
        state.truncate(0)
    state.select([0, 0])
    assert state["h"].shape == (2, 2, 4)


def test_a_hidden_state_takes_the_batch_of_a_time_major_input_and_not_an_empty_one():
    g = Builder()
    total = g.Add(g.input("h", [None, 2]), g.ReduceSum(g.input("x", [None, None, 2]), [0], keepdims=0))
    model = load(with_outputs(g, {"y": (g.Neg(total), None), "next": (total, None)}))
    for batch in (1, 3):
        state = model.state({"next": "h"})
        model.run({"x": np.ones((0, 1, 2), f32)}, state=state)
        model.run({"x": np.ones((5, batch, 2), f32)}, state=state)
        assert_array_equal(state["h"].numpy(), np.full((batch, 2), 5, f32), strict=True)


def framer(left_over):
    """It gives whole frames of four samples, and keeps the rest."""
    g = Builder()
    samples = g.Concat(g.input("past", ["past"]), g.input("x", ["length"]), axis=0)
    whole = g.Sub(g.Shape(samples), g.Mod(g.Shape(samples), [4]))
    return load(
        with_outputs(
            g, {"y": (g.Slice(samples, [0], whole), None), "present": (g.Slice(samples, whole, [1 << 40]), left_over)}
        )
    )


def test_a_result_that_is_empty_replaces_what_was_held():
    model = framer(["left_over"])
    state = model.state()
    chunks = np.split(np.arange(16, dtype=f32), [4, 10, 12])
    assert_array_equal(np.concatenate([model.run({"x": x}, state=state)["y"].numpy() for x in chunks]), range(16))


def test_a_start_that_two_shapes_would_explain_is_refused():
    model = framer(None)
    with pytest.raises(bt.InvalidArgument, match="no telling whether"):
        model.run({"x": np.ones(4, f32)}, state=model.state())


def test_select_finds_the_batch_by_name_and_leaves_what_has_none():
    graph = bt.Graph("beams", "cpu")
    h = graph.input("h", ["batch", 3]) + graph.input("x", ["batch", 3])
    graph.output("next", h + bt.sum(graph.input("memory", ["frames", "batch", 3]), axis=0))
    graph.output("y", graph.input("shared", ["n"]) + graph.input("counter", []))
    graph.build()
    state, memory = graph.state({"next": "h"}), np.arange(12, dtype=f32).reshape(2, 2, 3)
    for name, value in {
        "h": memory[0],
        "memory": memory,
        "shared": f32([1, 2, 3]),
        "counter": np.array(7, f32),
    }.items():
        state[name] = value
    state.select([1, 1, 0])
    assert_array_equal(state["memory"].numpy(), memory[:, [1, 1, 0]])
    assert (state["shared"].numpy().tolist(), state["counter"].numpy()) == ([1, 2, 3], 7)


def test_a_recorded_graph_has_states_and_they_hold_inputs_that_are_not_linked(device):
    graph = bt.Graph("decay", device)
    h = graph.input("h", ["n"]) * graph.input("rate", ["n"]) + graph.input("x", ["n"])
    graph.output("next", h)
    graph.output("y", h)
    graph.build()
    state = graph.state({"next": "h"})
    state["rate"] = f32([0.5, 2])
    results = [graph.run({"x": f32([4, 4])}, state=state)["y"] for _ in range(2)]
    assert (results[1].device, results[1].numpy().tolist()) == (bt.Device("cpu"), [6, 12])


@pytest.mark.parametrize("count", [1, 3, 20])
def test_concat_joins_any_number_of_parts(count):
    parts = [np.full((2, number % 3), number, f32) for number in range(1, count + 1)]
    assert_array_equal(bt.concat(parts, axis=-1).numpy(), np.concatenate(parts, -1), strict=True)


IDS = {"ids": np.int64([[1]])}
MISTAKES = {
    "there is no output": lambda model, state: model.state({"past": "present"}),
    "can't feed": lambda model, state: model.state({"present": "ids"}),
    "two outputs feed": lambda model, state: model.state({"present": "past", "sum": "past"}),
    "holds the input": lambda model, state: model.run(IDS | {"past": f32([[1]])}, state=state),
    "stays in the state": lambda model, state: model.run(IDS, state=state, out={"present": f32([[1]])}),
    "another graph": lambda model, state: load(history_model()).run(IDS, state=state),
    "has no value until": lambda model, state: state["past"],
    "but got f64": lambda model, state: state.__setitem__("past", np.ones((1, 1))),
    "holds 0": lambda model, state: state.truncate(1),
    "must come from": lambda model, state: model.run(IDS, state={}),
    "can't be pickled": lambda model, state: pickle.dumps(state),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(words, model):
    with pytest.raises(bt.InvalidArgument, match=words):
        MISTAKES[words](model, model.state())


def beside_a_cache(shape, result_shape, compute, has_data_dependent_shapes=False):
    """A cache of the tokens, and one more linked tensor, whose next value is `compute(g, past, x)`."""
    g = Builder(24)
    x = g.input("x", ["batch", "length"])
    g.input("encoded", ["batch", "frames"])
    longer = g.Concat(g.input("past.all", ["batch", "past"]), x, axis=1)
    other = compute(g, g.input("past.other", shape), x)
    y = g.Compress(x, g.cast(g.ReduceMax(x, [0], keepdims=0), bool), axis=1) if has_data_dependent_shapes else g.Neg(x)
    outputs = {"y": (y, None), "present.all": (longer, ["batch", "total"]), "present.other": (other, result_shape)}
    return load(with_outputs(g, outputs))


def feed(model, state, *lengths):
    for length in lengths:
        model.run({"x": np.ones((1, length), f32), "encoded": np.ones((1, 10), f32)}, state=state)
    return state


def recurrence(g, past, x):
    return g.Add(past, g.ReduceSum(x, [1]))


def window(g, past, x):
    return g.Slice(g.Concat(past, x, axis=1), [-4], [1 << 40], [1])


def ring(g, past, x):
    return g.TensorScatter(past, x, [3], axis=1, mode="circular")


@pytest.mark.parametrize(
    ("shape", "result_shape", "compute", "lengths"),
    [
        (["batch", 4], ["batch", 4], recurrence, [1, 1]),
        (["batch", "hidden"], ["batch", "hidden"], recurrence, [3]),
        (["batch", 4], ["batch", 4], ring, [3, 3]),
        (["batch", "window"], None, window, [1] * 6),
        (["batch", "window"], ["batch", "window"], window, [6]),
    ],
)
def test_truncate_is_refused_beside_a_tensor_that_runs_overwrite(shape, result_shape, compute, lengths):
    model = beside_a_cache(shape, result_shape, compute)
    state = model.state()
    if "hidden" in shape:
        state["past.other"] = np.zeros((1, 4), f32)
    feed(model, state, *lengths).truncate(sum(lengths))
    with pytest.raises(bt.InvalidArgument, match=r"overwrites .past\.other"):
        state.truncate(sum(lengths) - 1)
    assert state.length == sum(lengths)


@pytest.mark.parametrize("lengths", [[6], [3, 3]])
def test_a_window_can_be_truncated_only_until_it_drops_a_position(lengths):
    g = Builder()
    last = window(g, g.input("past", ["batch", "past"]), g.input("x", ["batch", "length"]))
    g.input("encoded", ["batch", "frames"])
    model = load(with_outputs(g, {"present": (last, None)}))
    state = feed(model, model.state(), *lengths)
    with pytest.raises(bt.InvalidArgument, match="overwrites"):
        state.truncate(3)
    feed(model, state, 1).reset()
    feed(model, state, 3).truncate(2)
    assert state["past"].shape == (1, 2)


@pytest.mark.parametrize("has_data_dependent_shapes", [False, True])
@pytest.mark.parametrize("names", [(10, 10), ("frames", "frames"), ("frames_in", "frames_out")])
def test_truncate_leaves_a_cross_attention_cache_that_runs_pass_through(names, has_data_dependent_shapes):
    model = beside_a_cache(["batch", names[0]], ["batch", names[1]], lambda g, past, x: past, has_data_dependent_shapes)
    state, cross = model.state(), np.arange(10, dtype=f32)[None]
    state["past.other"] = cross
    feed(model, state, 3, 1).truncate(2)
    assert feed(model, state, 1).length == 3
    assert_array_equal(state["past.other"].numpy(), cross)


def test_a_cache_that_steps_copy_can_be_truncated():
    model = beside_a_cache(["batch", "past"], ["batch", "total"], lambda g, past, x: g.Abs(g.Concat(past, x, axis=1)))
    state = model.state()
    feed(model, state, 3, 2, 1).truncate(2)
    assert state["past.other"].shape == (1, 2)


def test_select_takes_a_fixed_batch_and_not_the_free_length_of_a_preallocated_cache():
    g = Builder(24)
    updated = g.TensorScatter(g.input("past", [2, 2, "most", 1]), g.input("x", [2, 2, "length", 1]))
    model = load(with_outputs(g, {"present": (updated, [2, 2, "most", 1])}))
    state, cache = model.state(), np.arange(20, dtype=f32).reshape(2, 2, 5, 1)
    state["past"] = cache
    state.select([1, 0])
    assert_array_equal(state["past"].numpy(), cache[::-1], strict=True)


def test_a_full_window_as_long_as_the_features_is_not_taken_for_an_append():
    graph = bt.Graph("window")
    both = bt.concat([graph.input("past", (1, "past", 4)), graph.input("x", (1, "length", 4))], axis=1)
    graph.output("present", both[:, -4:])
    graph.build()
    state = graph.state()
    graph.run({"x": np.ones((1, 6, 4), np.float32)}, state=state)
    with pytest.raises(bt.InvalidArgument, match="overwrites"):
        state.truncate(3)
