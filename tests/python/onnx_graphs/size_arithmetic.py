"""Recipes whose meaning changes with the sizes, so that a graph compiled for one size would be wrong at another."""

import numpy as np

from onnx_graphs.generator import Value, formula, is_fixed, recipe
from onnx_graphs.operators import pick_pixels
from onnx_graphs.shapes import END, shape_list

f32 = np.float32


def rounded(g, op, size, factor):
    return g.cast(g.node(op, g.Mul(g.cast(size, f32), f32(factor))), np.int64)


# Each computes a size that is never negative from two others, in ONNX and in Python.
SIZE_FUNCTIONS = [
    (lambda g, a, b: g.Min(a, b), "min({0},{1})"),
    (lambda g, a, b: g.Max(a, [3]), "max({0},3)"),
    (lambda g, a, b: g.Abs(g.Sub(a, b)), "abs({0}-{1})"),
    (lambda g, a, b: g.Clip(g.Sub(a, b), 0, 5), "min(max({0}-{1},0),5)"),
    (lambda g, a, b: g.Div(a, g.Add(b, 1)), "{0}//({1}+1)"),
    (lambda g, a, b: g.Mod(g.Neg(a), 3), "-{0}%3"),
    (lambda g, a, b: g.Add(g.Div(g.Sub(a, 3), 2), 1), "int(({0}-3)/2)+1"),
    (lambda g, a, b: g.Neg(g.Mod(g.Neg(a), 3, fmod=1)), "{0}%3"),
    (lambda g, a, b: g.Where(g.Greater(a, b), a, [2]), "{0} if {0}>{1} else 2"),
    (lambda g, a, b: g.cast(g.Equal(a, b), np.int64), "int({0}=={1})"),
    (lambda g, a, b: g.cast(g.Add(g.cast(a, np.int32), np.int32(1)), np.int64), "{0}+1"),
    (lambda g, a, b: g.ReduceMax(g.Concat(a, b, axis=0)), "max({0},{1})"),
    (lambda g, a, b: g.ReduceSum(g.Concat(a, b, axis=0)), "{0}+{1}"),
    (lambda g, a, b: rounded(g, "Floor", a, 0.75), "{0}*3//4"),
    (lambda g, a, b: rounded(g, "Ceil", a, 0.25), "({0}+3)//4"),
    (lambda g, a, b: g.cast(g.Sqrt(g.cast(a, f32)), np.int64), "int({0}**0.5)"),
]


def computed_size(g):
    """A list of one size, and its formula."""
    (x, i), (y, j) = ((value, g.axis_of(value)) for value in (g.pick(), g.pick()))
    write, template = g.choice(SIZE_FUNCTIONS)
    return write(g, g.extent(x, i), g.extent(y, j)), formula(template, x.shape[i], y.shape[j])


@recipe(2.5)
def slice_to_computed_size(g):
    x = g.pick()
    axis = g.axis_of(x)
    size, extent = computed_size(g)
    start, stop, template = g.choice(
        [([0], size, ":{1}"), (size, [END], "{1}:"), (g.Neg(size), [END], "-{1}:"), ([1], g.Neg(size), "1:-{1}")]
    )
    return x.resized(
        g.Slice(x, start, stop, [axis]), axis, formula(f"len(range({{0}})[{template}])", x.shape[axis], extent)
    )


@recipe()
def pad_by_computed_size(g):
    x = g.pick()
    axis = g.axis_of(x)
    size, extent = computed_size(g)
    pads = shape_list(g, *g.random.sample([size, 1], 2))
    return x.resized(g.Pad(x, pads, None, [axis]), axis, formula("{}+{}+1", x.shape[axis], extent))


@recipe()
def split_at_a_third(g):
    x = g.pick()
    axis = g.axis_of(x)
    third = g.Div(g.extent(x, axis), 3)
    first, rest = g.Split(x, shape_list(g, third, g.Sub(g.extent(x, axis), third)), axis=axis, outputs=2)
    return x.like(g.Concat(rest, g.Neg(first), axis=axis), True)


@recipe()
def size_as_data(g):
    x = g.pick()
    size, _ = computed_size(g)
    if g.chance(0.3):
        return Value(g.cast(g.Concat(g.Shape(x), size, axis=0), f32), [x.rank + 1])
    is_kept = g.Less(g.positions(x, -1), size)
    return x.like(g.Where(is_kept, x, f32(0)) if g.chance(0.5) else g.Mul(x, g.cast(is_kept, f32)), True)


@recipe(1.5)
def broadcast_at_some_sizes(g):
    """Adds a tensor that has a free axis whole at some sizes, and only its first element at others."""
    x = g.pick()
    axis = g.choice(axis for axis, extent in enumerate(x.shape) if not is_fixed(extent))
    other = g.pick()
    is_even = g.Equal(g.Mod(g.extent(other, g.axis_of(other)), 2), 0)
    part = g.Slice(x, [0], g.Where(is_even, g.extent(x, axis), [1]), [axis])
    return x.like(g.Sub(*g.random.sample([g.Abs(part), x], 2)), True)


@recipe()
def input_with_other_names(g):
    """Axes whose names differ, but which must have one size."""
    x = g.pick(lambda x: all(is_fixed(extent) or extent.isalpha() for extent in x.shape))
    return x.like(g.Add(x, g.new_input(x.shape, is_named=False)), True)


@recipe(0.5)
def squeeze_every_unit_axis(g):
    """The rank then depends on the sizes."""
    x = g.pick()
    return x.like(g.Reshape(g.Neg(g.Squeeze(x)), g.Shape(x), allowzero=1), True)


@recipe(special=False)
def pool_in_ceil_mode(g):
    x = pick_pixels(g)
    axes = x.rank - 2
    padded = g.Pad(x, [0] * x.rank + [0, 0] + [2] * axes)
    y = g.node(g.choice(["MaxPool", "AveragePool"]), padded, kernel_shape=[3] * axes, strides=[2] * axes, ceil_mode=1)
    return Value(y, [*x.shape[:2], *(formula("{}//2+1", extent) for extent in x.shape[2:])])


@recipe(special=False)
def resize_to_another_size(g):
    x, other = pick_pixels(g), pick_pixels(g)
    if g.chance(0.4):
        y = g.Resize(
            x, None, f32([1] * (x.rank - 1) + [1.5]), mode="linear", coordinate_transformation_mode="asymmetric"
        )
        return x.resized(y, -1, formula("{}*3//2", x.shape[-1]), exact=False)
    sizes = g.Concat(g.Shape(x, end=-1), g.extent(other, -1), axis=0)
    return x.resized(g.Resize(x, None, None, sizes, mode="linear"), -1, other.shape[-1], exact=False)
