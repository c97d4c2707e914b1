"""`x[...]` and `x[...] = values` against NumPy: at once, and in a graph with named axes."""

import baton as bt
import numpy as np
import pytest
from both_ways import agrees, sample
from numpy import s_
from numpy.testing import assert_array_equal

f32 = np.float32
VIEWS = [
    s_[...],
    s_[-1],
    s_[1:, ::-2],
    s_[:, -2, None, 1:4:2],
    s_[None],
    s_[..., 9:],
    s_[-9:2, -1, -1],
    s_[:: -(2**40)],
]
ARRAYS = [
    s_[[2, 0]],
    s_[:, [[-1, 0], [1, 2]]],
    s_[..., []],
    s_[[0, 1], [-1, 2]],
    s_[:, [[0], [2]], [1, 3, 0]],
    s_[[1, 0], :, [3, 1]],
    s_[1, :, [3, 1]],
    s_[:, 1, [3, 1]],
    s_[:, [1, 2], ..., [3, 1]],
    s_[None, ::-1, [1, 2], 1:],
    s_[np.array(1), 1:],
]
CALLS = [sample(3, 4, 5)], [sample(4, 3, 4)]


@pytest.mark.parametrize("subscript", VIEWS + ARRAYS, ids=str)
def test_reading(device, subscript):
    agrees(device, lambda x: x[subscript], lambda x: x[subscript], *CALLS)


@pytest.mark.parametrize("subscript", VIEWS + ARRAYS, ids=str)
def test_assigning(device, subscript):
    def assigned(x):
        filled, computed = x * 1, x * 1
        filled[subscript] = -7
        computed[subscript] += 2 * x[subscript]
        return filled, computed

    agrees(device, assigned, assigned, *CALLS)


def test_tensors_index_tensors(device):
    def picked(x, ids):
        y = x * 1
        y[ids[0], 1:] = x[0, :-1]
        return x[ids], x[:, ids[0], ids[1]], x[x.sum((1, 2)).argmax()], y

    agrees(device, picked, picked, [sample(3, 4, 5), np.int32([[2, -1, 0], [1, 0, -3]])])


def test_a_mask_assigns(device):
    def masked(x):
        everywhere, rows = x * 1, x * 1
        everywhere[x < 0] = 0
        rows[1:, x[0, :, 0] > 0] = x[0, 0]
        return everywhere, rows

    agrees(device, masked, masked, *CALLS)


def test_a_mask_picks_from_a_real_tensor_but_not_in_a_graph(device):
    array = sample(3, 4, 5)
    x = bt.asarray(array.copy(), device)
    assert_array_equal(x[x > 0].numpy(), array[array > 0])
    assert_array_equal(x[:, array[0] > 0].numpy(), array[:, array[0] > 0])
    x[x > 0] = -x[x > 0]
    assert_array_equal(x.numpy(), -abs(array))
    with pytest.raises(IndexError, match="the mask is"):
        x[[True, False]]
    y = (graph := bt.Graph("g", device)).input("x", (3,))
    with pytest.raises(bt.Unsupported, match="Use where"):
        y[y > 0]
    graph.close()


def test_values_may_overlap_are_cast_and_the_last_one_wins(device):
    def assigned(x, reals):
        x[1:] = x[:-1]
        x[::-1] = x
        x[[0, 1, 0]] = reals
        x[-2:] = np.array([[8, 9]])
        return x

    agrees(device, assigned, assigned, [np.arange(7, dtype=np.int16), f32([1.5, -2.7, 3.9])])


def test_a_size_is_a_position(device):
    def assigned(x):
        x[x.shape[0] // 2] = x.shape[0]
        x[x.shape[0] - 1 :] = 0
        return x

    agrees(device, assigned, assigned, [sample(5)], [sample(8)])


def test_assignment_writes_the_callers_memory_but_not_a_graphs_input():
    array, given = np.zeros(4, f32), np.ones(4, f32)
    bt.asarray(array)[1:3][0] = 5
    graph = bt.Graph("g", "cpu")
    x = graph.input("x", (4,))
    x[0] = 2
    graph.tensor(array)[[3, 2]] = x[:2]
    graph.build()
    graph.run({"x": given})
    assert (array.tolist(), given.tolist()) == ([0, 5, 1, 2], [1, 1, 1, 1])


def test_in_a_graph_an_alias_that_would_miss_an_assignment_is_refused():
    graph = bt.Graph("g", "cpu")
    x, y = graph.input("x", (2, 3)), graph.input("y", (2, 3))
    row, kept = x[0], x[0].copy()
    x[0, 0] = 1
    y[0][0] = 1
    for outdated in row, y:
        with pytest.raises(bt.InvalidArgument, match="assigned to"):
            outdated + kept
    with pytest.raises(bt.InvalidArgument, match=r"graph\.constant"):
        bt.zeros(3)[:] = kept


@pytest.mark.parametrize("subscript", [s_[3], s_[[0, -4]], s_[0, 0], s_[..., ...]], ids=str)
def test_a_subscript_out_of_range_raises_pythons_error_and_writes_nothing(device, subscript):
    x = bt.zeros(3, device=device)
    with pytest.raises(IndexError):
        x[subscript]
    with pytest.raises(IndexError):
        x[subscript] = 1
    assert x.tolist() == [0, 0, 0]


def test_bad_subscripts_and_values_are_named():
    x = bt.zeros((2, 3), "u8")
    for subscript in 1.0, [0.5], "a", bt.zeros(1):
        with pytest.raises(bt.InvalidType, match="indexed by"):
            x[subscript]
    with pytest.raises(bt.InvalidArgument, match="does not fit u8"):
        x[0] = 300
    with pytest.raises(bt.InvalidArgument, match="does not broadcast"):
        x[0] = [1, 2]
    with pytest.raises(bt.InvalidArgument, match="read-only"):
        bt.asarray(np.frombuffer(b"ab", np.uint8))[0] = 1
