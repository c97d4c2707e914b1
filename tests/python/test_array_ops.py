"""The ops that make, join, order, reduce and index tensors, against NumPy: at once, and in a graph with named axes."""

import itertools

import baton as bt
import numpy as np
import pytest
from both_ways import agrees, sample
from numpy.testing import assert_array_equal

f32, i64 = np.float32, np.int64


def ranked(x, descending=False):
    order = np.argsort(-x if descending else x, kind="stable")
    return np.take_along_axis(x, order, -1), order


# Of a matrix with 6 columns and any count of rows.
OF_A_MATRIX = {
    "stack": (lambda x: bt.stack([x, -x], dim=-1), lambda x: np.stack([x, -x], -1)),
    "stack many": (
        lambda x: bt.stack([x * i for i in range(11)], 1),
        lambda x: np.stack([x * i for i in range(11)], 1),
    ),
    "concat promotes": (lambda x: bt.concat([x > 0, x], dim=1), lambda x: np.concatenate([x > 0, x], 1)),
    "split by size": (lambda x: bt.split(x, 4, dim=1), lambda x: np.split(x, [4], 1)),
    "split by list": (lambda x: x.split([1, 0, 5], -1), lambda x: np.split(x, [1, 1], 1)),
    "split by sizes": (
        lambda x: bt.split(x, [x.shape[0] // 2, x.shape[0] - x.shape[0] // 2]),
        lambda x: np.split(x, [len(x) // 2]),
    ),
    "chunk": (lambda x: bt.chunk(x, 4, 1), lambda x: np.split(x, 3, 1)),
    "pad": (lambda x: bt.pad(x, (1, 2), value=7), lambda x: np.pad(x, [(0, 0), (1, 2)], constant_values=7)),
    "pad as NumPy": (lambda x: bt.pad(x, [(2, 0), (0, 1)]), lambda x: np.pad(x, [(2, 0), (0, 1)])),
    "pad crops": (lambda x: bt.pad(x, (-2, 1), "replicate"), lambda x: np.pad(x[:, 2:], [(0, 0), (0, 1)], "edge")),
    "pad reflects": (lambda x: bt.pad(x, (5, 2), "reflect"), lambda x: np.pad(x, [(0, 0), (5, 2)], "reflect")),
    "pad reflects what it crops": (
        lambda x: bt.pad(x, (-3, 4), "reflect"),
        lambda x: np.pad(x, [(0, 0), (0, 4)], "reflect")[:, 3:],
    ),
    "pad wraps": (lambda x: bt.pad(x, (1, 2), "circular"), lambda x: np.pad(x, [(0, 0), (1, 2)], "wrap")),
    "pad to a multiple": (
        lambda x: bt.pad(x, (0, 0, 0, -x.shape[0] % 4)),
        lambda x: np.pad(x, [(0, -len(x) % 4), (0, 0)]),
    ),
    "tril": (lambda x: (bt.tril(x), bt.triu(x, -1)), lambda x: (np.tril(x), np.triu(x, -1))),
    "tril by a size": (lambda x: bt.tril(x > 0, 6 - x.shape[0]), lambda x: np.tril(x > 0, 6 - len(x))),
    "cumsum": (lambda x: (bt.cumsum(x, dim=0), x.cumsum()), lambda x: (x.cumsum(0), x.cumsum())),
    "cumsum of flags": (lambda x: bt.cumsum(x > 0, -1), lambda x: (x > 0).cumsum(-1)),
    "sort": (lambda x: bt.sort(bt.round(x)), lambda x: ranked(np.round(x))),
    "argsort": (lambda x: bt.argsort(x, 0, descending=True), lambda x: np.argsort(-x, 0)),
    "topk": (lambda x: bt.topk(bt.round(x), 2), lambda x: [y[:, :2] for y in ranked(np.round(x), True)]),
    "topk of none": (lambda x: bt.topk(x, 0, largest=False), lambda x: [y[:, :0] for y in ranked(x)]),
    "argmin": (lambda x: bt.round(x).argmin(dim=1, keepdim=True), lambda x: np.round(x).argmin(1, keepdims=True)),
    "var": (lambda x: (x.var(1), bt.std(x + 1000, -1, ddof=0)), lambda x: (x.var(1, ddof=1), (x + 1000).std(-1))),
    "rsqrt": (lambda x: bt.rsqrt(x * x + 1), lambda x: 1 / np.sqrt(x * x + 1)),
    "methods": (
        lambda x: (x.sum(dim=0), x.mean(1), x.argmax(-1), x.max(1), x.astype(np.int8), x.flatten(), x.unsqueeze(dim=1)),
        lambda x: (x.sum(0), x.mean(1), x.argmax(-1), x.max(1), x.astype(np.int8), x.flatten(), x[:, None]),
    ),
    "squeeze": (lambda x: x[:, None, :1].squeeze((1, -1)), lambda x: x[:, 0]),
    "like": (lambda x: (bt.zeros_like(x), bt.full_like(x, 3, "i64")), lambda x: (x * 0, np.full(x.shape, 3))),
}


@pytest.mark.parametrize("name", OF_A_MATRIX)
def test_an_op_on_a_matrix(device, name):
    agrees(device, *OF_A_MATRIX[name], [sample(5, 6)], [sample(1, 6)], [sample(0, 6)], fixed=[1])


def test_a_rotary_embedding_makes_its_tables_from_the_length(device):
    def rotated(x):
        angles = bt.arange(x.shape[0], device=device)[:, None] * bt.ones((x.shape[0], 3), device=device) / 8
        first, second = x.chunk(2, dim=-1)
        cos, sin = bt.cos(angles), bt.sin(angles)
        return bt.concat([first * cos - second * sin, second * cos + first * sin], dim=-1)

    def expected(x):
        turned = (x[:, :3] + 1j * x[:, 3:]) * np.exp(1j * np.arange(len(x))[:, None] / 8)
        return f32(np.concatenate([turned.real, turned.imag], -1))

    agrees(device, rotated, expected, [sample(7, 6)], [sample(2, 6)], fixed=[1])


@pytest.mark.parametrize(
    "arguments", [(5,), (0,), (-3,), (2, 11, 3), (4, -5, -2), (0, 1, 0.25), (2.5,), (2**40, 2**40 + 3)]
)
def test_arange(device, arguments):
    expected = np.arange(*arguments)
    assert_array_equal(
        bt.arange(*arguments, device=device).numpy(),
        f32(expected) if expected.dtype.kind == "f" else expected,
        strict=True,
    )


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.int64, np.uint64, np.float32, np.float64])
def test_floor_division_rounds_down(device, dtype):
    is_real, is_signed = np.dtype(dtype).kind == "f", np.dtype(dtype).kind != "u"
    edges = [0.1, 1e-30, np.inf, -np.inf, np.nan, -7.5] if is_real else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    values = np.array([0, 1, 2, 7, *([-1, -2, -7] if is_signed else []), *edges], dtype)
    with np.errstate(all="ignore"):
        agrees(device, lambda x, y: (x // y, x // 2), lambda x, y: (x // y, x // 2), [values[:, None], values[None]])


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8, np.uint32, np.int64])
def test_bitwise_operators(device, dtype):
    def all_of_them(x, y):
        return x & y, x | y, x ^ y, ~x, (~x & True) | y, ~x > 0

    x = sample(9, dtype=i64).astype(dtype)
    agrees(device, all_of_them, all_of_them, [x[:, None], x[None]])
    assert_array_equal(bt.map(lambda a: ~a ^ a, bt.asarray(x, device)).numpy(), ~x ^ x, strict=True)


@pytest.mark.parametrize("dtype", [bool, np.int8, np.int64, np.uint64, np.float16])
def test_argmin_and_sort_take_the_ends_of_each_dtype(device, dtype):
    ends = {"b": [0, 1], "f": [-np.inf, np.inf]}.get(np.dtype(dtype).kind) or [np.iinfo(dtype).min, np.iinfo(dtype).max]
    x = np.array([1, ends[1], ends[0], 1, ends[0]], dtype)
    agrees(device, lambda x: (x.argmin(), *bt.sort(x)), lambda x: (x.argmin(), *ranked(x)), [x])


def test_nan_comes_first_in_argmin_and_last_in_sort(device):
    agrees(device, lambda x: (x.argmin(), *bt.sort(x)), lambda x: (1, *ranked(x)), [f32([2, np.nan, -1, np.nan])])


def test_narrow_integers_sum_without_wrapping(device):
    agrees(device, lambda x: x.cumsum(0), lambda x: x.cumsum(0, dtype=i64), [np.full(300, 127, np.int8)])


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ij,jk", [(2, 3, 4), (4, 5)]),
        ("i,j->ij", [(3,), (4,)]),
        ("ii", [(4, 4)]),
        ("ij->ji", [(2, 3)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("ij,jk->ik", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(device, equation, shapes):
    agrees(
        device,
        lambda *xs: bt.einsum(equation, *xs),
        lambda *xs: np.einsum(equation, *xs),
        [sample(*shape) for shape in shapes],
    )


def test_embedding_and_take_along_axis(device):
    def taken(module, table, ids):
        return module.take_along_axis(table, ids, 0), module.take_along_axis(table, ids[:1] % 2, 1)

    calls = [[sample(5, 2), i64([[0, 4], [-1, 2], [3, 3]])], [sample(3, 2), i64([[1, 0]])]]
    agrees(device, lambda t, i: (bt.embedding(i, t), *taken(bt, t, i)), lambda t, i: (t[i], *taken(np, t, i)), *calls)


@pytest.mark.parametrize(
    ("reduce", "combine"),
    [
        (None, lambda *terms: terms[-1]),
        ("add", lambda *terms: sum(terms)),
        ("prod", lambda *terms: np.prod(terms)),
        ("amax", lambda *terms: max(terms)),
        ("mean", lambda *terms: np.mean(terms)),
    ],
)
def test_scatter(device, reduce, combine):
    def expected(x, index, source):
        for row, column in itertools.product(range(len(index)), range(x.shape[1])):
            x[row, column] = combine(x[row, column], *source[row, : index.shape[1]][index[row] % x.shape[1] == column])
        return x

    arrays = [sample(3, 4), i64([[0, 2, 0], [-1, 3, 1]]), sample(3, 5)]
    agrees(device, lambda x, index, source: bt.scatter(x, 1, index, source, reduce), expected, arrays)


def test_scatter_of_a_number_makes_one_hot_rows(device):
    agrees(
        device,
        lambda x, labels: bt.scatter(x, -1, labels[:, None], 1),
        lambda x, labels: np.eye(4, dtype=f32)[labels],
        [np.zeros((3, 4), f32), i64([2, 0, 3])],
    )


@pytest.mark.parametrize(
    "op",
    [lambda x: bt.einsum("ij->ij", x), lambda x: bt.pad(x, 0), lambda x: bt.stack([x])[0], lambda x: x.astype("f32")],
)
def test_a_result_never_shares_memory_with_an_input(op):
    x = sample(2, 3)
    assert not np.shares_memory(op(bt.asarray(x)).numpy(), x)


def test_an_op_of_several_steps_takes_every_option(device):
    x, out = bt.asarray(sample(4, 4), device), bt.zeros((4, 4), device=device)
    expected = np.tril(x.numpy())
    assert "matmul" in bt.explain(bt.einsum, "ij,kj->i", x, x).problem.lower()
    bt.explain(bt.tril, x, out=out)
    assert not out.numpy().any()
    bt.tril(x, out=x, stream=bt.Stream(device), tuning="off")
    assert_array_equal(x.numpy(), expected)
    with pytest.raises(bt.Unsupported, match="no route"):
        bt.einsum("ij,jk", x, x, route="nowhere")
    graph = bt.Graph("g", device)
    bt.triu(graph.input("x", (4, 4)), out=graph.tensor(out))
    graph.build()
    graph.run({"x": expected})
    assert_array_equal(out.numpy(), np.triu(expected))


X = sample(2, 6)


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda: bt.stack([X, X[:1]]), r"stack: the parts are \[2, 6\] and \[1, 6\]"),
        (lambda: bt.split(X, [2, 3], 1), "add up to 5"),
        (lambda: bt.split(X, [7, -1], 1), "a size is -1"),
        (lambda: bt.pad(X, (1, 2, 3)), "there are 3 amounts"),
        (lambda: bt.pad(X, (-4, -3)), "cut more"),
        (lambda: bt.pad(np.uint8([1]), 1, value=256), "does not fit u8"),
        (lambda: bt.pad(X, 1, "mirror"), "must be one of"),
        (lambda: bt.topk(X, 7), "topk: .*can't take 7"),
        (lambda: bt.sort(X, out=X), "takes no out"),
        (lambda: bt.arange(0, 5, 0), "no end"),
        (lambda: bt.arange(0.5, 5, dtype="i64"), "can't be i64"),
        (lambda: bt.var(np.arange(3)), "floating"),
        (lambda: bt.asarray(X) & 1, "integers and bool"),
        (lambda: bt.embedding([2], X), "index 2 is out of range"),
        (lambda: bt.embedding(X, X), "must be integers"),
        (lambda: bt.scatter(X, 0, [[0]], np.float64([[1]])), "input is f32, but source is f64"),
        (lambda: bt.scatter(X, 0, [[-3]], 1), "index -3 is out of range"),
        (lambda: bt.einsum("ij,jk", X, X), "einsum: .* differ"),
        (lambda: bt.sum(X, 0, dim=1), "give only one"),
        (lambda: bt.max(X, dim=1)[0], "PyTorch's give a pair"),
        (lambda: bt.max(X, -1, keepdim=True)[0], "PyTorch's give a pair"),
        (lambda: bt.asarray(X).min(1)[0], "PyTorch's give a pair"),
        (lambda: bt.max([5], bt.asarray([0])), "use maximum"),
        (lambda: bt.var(X, False), "the axis is False"),
        (lambda: bt.pad(np.int32([1]), 1, value=-np.inf), "does not fit i32"),
        (lambda: bt.full(1, np.nan, "i64"), "does not fit i64"),
        (lambda: bt.scatter(np.uint8([1]), 0, [0], -1.0), "does not fit u8"),
        (lambda: bt.embedding(np.uint64([0, 2**64 - 1]), X), "out of range"),
        (lambda: bt.asarray(X).item(), "must have one element"),
    ],
)
def test_bad_arguments_are_named(call, complaint):
    with pytest.raises(bt.InvalidArgument, match=complaint):
        call()


def test_numpys_calls_of_max_give_a_plain_tensor():
    x = bt.asarray(X)
    assert x.max(axis=1)[0].item() == bt.max(x, 1)[0].item() == x.max(1).values[0].item() == X[0].max()


def test_pytorchs_positional_unbiased_is_not_taken_for_keepdims():
    for spread in bt.var, bt.std, bt.Tensor.var, bt.Tensor.std:
        with pytest.raises(TypeError, match="positional"):
            spread(bt.asarray(X), 1, False)


def test_a_real_number_within_an_integer_dtypes_range_loses_its_fraction():
    assert [bt.full((), value, "i8").item() for value in (-128.9, 127.9)] == [-128, 127]
    assert bt.full((), 2.0**63, "u64").item() == 2**63


def test_a_split_of_a_named_axis_is_checked_at_each_run():
    graph = bt.Graph("g", "cpu")
    x = graph.input("x", ("n",))
    with pytest.raises(bt.InvalidArgument, match="list of sizes"):
        bt.split(x, 2)
    graph.output("y", bt.split(x, [2, 1])[0])
    graph.build()
    assert graph.run({"x": f32([1, 2, 3])})["y"].tolist() == [1, 2]
    with pytest.raises(bt.InvalidArgument, match="4 elements"):
        graph.run({"x": f32([1, 2, 3, 4])})
