"""Recipes that move data and compute with sizes, written as exporters write them for free axes."""

import numpy as np
from onnx import numpy_helper

from onnx_graphs.generator import Unfit, Value, formula, is_fixed, recipe
from onnx_graphs.operators import can_be_empty

f32 = np.float32
END = 2**63 - 1


def shape_list(g, *parts):
    """A 1-D tensor of sizes, each of which is a number or a list of one."""
    return g.Concat(*(part if isinstance(part, str) else [part] for part in parts), axis=0)


def extents_of(g, x, axes):
    return [x.shape[axis] if is_fixed(x.shape[axis]) and g.chance(0.7) else g.extent(x, axis) for axis in axes]


@recipe(3)
def transpose(g):
    x = g.pick(rank=range(2, 6))
    order = g.random.sample(range(x.rank), x.rank)
    return Value(g.Transpose(x, perm=order), [x.shape[axis] for axis in order], x.exact)


@recipe(2)
def merge_axes(g):
    x = g.pick(rank=range(2, 6))
    axis = g.between(0, x.rank - 2)
    shape = [*x.shape[:axis], formula("{}*{}", *x.shape[axis : axis + 2]), *x.shape[axis + 2 :]]
    if x.rank == 3 and g.chance(0.3):
        return Value(g.Flatten(x, axis=2 - axis), shape, x.exact)
    if g.chance(0.4):
        target = shape_list(g, *[0] * axis, -1, *extents_of(g, x, range(axis + 2, x.rank)))
        if not any(can_be_empty(x, later) for later in range(axis + 2, x.rank)):
            return Value(g.Reshape(x, target), shape, x.exact)
    merged = g.Mul(g.extent(x, axis), g.extent(x, axis + 1))
    target = shape_list(g, *extents_of(g, x, range(axis)), merged, *extents_of(g, x, range(axis + 2, x.rank)))
    return Value(g.Reshape(x, target, allowzero=1), shape, x.exact)


@recipe(1.5)
def split_axis(g):
    x = g.pick(rank=range(1, 5))
    axis = g.choice(axis for axis, extent in enumerate(x.shape) if is_fixed(extent) and extent % 2 == 0)
    half = g.Div(g.extent(x, axis), 2)
    target = shape_list(g, *extents_of(g, x, range(axis)), 2, half, *extents_of(g, x, range(axis + 1, x.rank)))
    return Value(
        g.Reshape(x, target, allowzero=1), [*x.shape[:axis], 2, x.shape[axis] // 2, *x.shape[axis + 1 :]], x.exact
    )


@recipe()
def reshape_like(g):
    """Flattens, computes and restores the shape, as around a Gemm."""
    x = g.pick(rank=range(2, 6))
    flat = g.Reshape(x, g.Unsqueeze(g.Size(x), [0]), allowzero=1)
    return x.like(g.Reshape(g.Abs(flat), g.Shape(x), allowzero=1), True)


@recipe(1.5)
def unit_axis(g):
    x = g.pick(rank=range(5))
    if 1 in x.shape and g.chance(0.6):
        axis = x.shape.index(1)
        return Value(g.Squeeze(x, [axis]), x.shape[:axis] + x.shape[axis + 1 :], x.exact)
    axis = g.between(0, x.rank)
    return Value(g.Unsqueeze(x, [axis]), [*x.shape[:axis], 1, *x.shape[axis:]], x.exact)


SLICES = [
    (1, END, 1),
    (0, -1, 1),
    (0, 3, 1),
    (-2, END, 1),
    (0, END, 2),
    (1, END, 2),
    (-1, -END, -1),
    (2, 5, 1),
    (-1, END, 1),
]


@recipe(3)
def slice_(g):
    x = g.pick()
    axis = g.axis_of(x)
    if g.chance(0.25):
        half = g.Div(g.extent(x, axis), 2)
        return x.resized(g.Slice(x, half, [END], [axis]), axis, formula("{0}-{0}//2", x.shape[axis]))
    start, stop, step = g.choice(SLICES)
    y = g.Slice(x, [start], [stop], [axis], [step])
    return x.resized(y, axis, formula(f"len(range({{}})[{start}:{stop}:{step}])", x.shape[axis]))


@recipe()
def gated_halves(g):
    x = g.pick()
    axis = g.choice(axis for axis, extent in enumerate(x.shape) if is_fixed(extent) and extent > 0 and extent % 2 == 0)
    first, second = g.Split(x, axis=axis, num_outputs=2, outputs=2)
    if g.chance(0.5):
        return x.like(g.Concat(g.Neg(second), first, axis=axis), True)
    return x.resized(g.Sub(first, second), axis, x.shape[axis] // 2)


@recipe(2)
def concat(g):
    x = g.pick()
    axis = g.between(0, x.rank - 1)
    y = g.pick(lambda y: y.shape[:axis] + y.shape[axis + 1 :] == x.shape[:axis] + x.shape[axis + 1 :], rank=x.rank)
    if g.chance(0.3):
        # Such as a class token.
        sizes = shape_list(g, *extents_of(g, x, range(axis)), 1, *extents_of(g, x, range(axis + 1, x.rank)))
        y = x.resized(g.ConstantOfShape(sizes, value=numpy_helper.from_array(f32([0.5]))), axis, 1)
    return x.resized(g.Concat(y, x, axis=axis), axis, formula("{}+{}", y.shape[axis], x.shape[axis]), y.exact)


@recipe(1.5)
def expand(g):
    x = g.pick(lambda x: 1 in x.shape)
    other = g.pick()
    axis, source = x.shape.index(1), g.axis_of(other)
    sizes = shape_list(g, *[-1] * axis, g.extent(other, source), *[-1] * (x.rank - axis - 1))
    # PyTorch's exporter replaces each -1 in this way.
    sizes = g.Where(
        g.Equal(sizes, -1), g.ConstantOfShape(g.Shape(sizes), value=numpy_helper.from_array(np.int64([1]))), sizes
    )
    return x.resized(g.Expand(x, sizes), axis, other.shape[source])


@recipe(0.7)
def tile(g):
    x, other = g.pick(), g.pick()
    axis = g.between(0, x.rank - 1)
    count, extent = (2, 2) if g.chance(0.6) else (g.extent(other, 0), other.shape[0])
    repeats = shape_list(g, *[1] * axis, count, *[1] * (x.rank - axis - 1))
    return x.resized(g.Tile(x, repeats), axis, formula("{}*{}", x.shape[axis], extent))


@recipe(1.5)
def pad(g):
    x = g.pick()
    axis = g.axis_of(x)
    if g.chance(0.3):
        # Up to a multiple of a window's size.
        missing = g.Mod(g.Sub(4, g.Mod(g.extent(x, axis), 4)), 4)
        return x.resized(g.Pad(x, shape_list(g, 0, missing), None, [axis]), axis, formula("({}+3)//4*4", x.shape[axis]))
    before, after = g.between(0, 2), g.between(0, 2)
    can_reflect = is_fixed(x.shape[axis]) and x.shape[axis] > 2
    mode = g.choice(
        ["constant", *([] if can_be_empty(x, axis) else ["edge"]), *(["reflect", "wrap"] if can_reflect else [])]
    )
    y = g.Pad(x, [before, after], f32(0.5), [axis], mode=mode)
    return x.resized(y, axis, formula("{}+{}", x.shape[axis], before + after))


@recipe(1.5)
def gather(g):
    x = g.pick()
    axis = g.between(0, x.rank - 1)
    if g.chance(0.4):
        return x.like(g.Gather(x, g.Sub(g.Sub(g.extent(x, axis), 1), g.positions(x, axis)), axis=axis), True)
    if can_be_empty(x, axis):
        raise Unfit
    if g.chance(0.5):
        return Value(g.Gather(x, g.choice([0, -1]), axis=axis), x.shape[:axis] + x.shape[axis + 1 :], x.exact)
    indices = [-1, 0, -1]
    return x.resized(
        g.GatherND(x, np.array(indices)[:, None]) if axis == 0 else g.Gather(x, indices, axis=axis), axis, 3
    )


@recipe(special=False)
def embedding(g):
    x = g.pick(rank=(1, 2, 3), exact=True)
    ids = g.Mod(g.cast(g.Mul(x, f32(16)), np.int64), 11)
    return Value(g.Gather(g.Constant(value=numpy_helper.from_array(g.exact_data((11, 4)))), ids), [*x.shape, 4], True)


@recipe(1.5)
def position_table(g):
    x = g.pick_rows(rank=(2, 3, 4))
    if x.shape[-2] not in ("s", "h", "w", "b"):
        raise Unfit
    table = g.exact_data((70, x.shape[-1]))
    rows = g.Gather(table, g.positions(x, -2)) if g.chance(0.5) else g.Slice(table, [0], g.extent(x, -2), [0])
    return x.like(g.Add(x, rows), True)


@recipe()
def scale_by_size(g):
    x, other = g.pick(), g.pick()
    size = g.cast(g.Add(g.extent(other, g.axis_of(other)), 1), f32)
    return x.like(g.Div(x, g.Sqrt(size)) if g.chance(0.5) else g.Mul(x, g.Reciprocal(size)))


@recipe(0.7)
def range_with_step(g):
    x = g.pick()
    axis = g.axis_of(x)
    size = g.Squeeze(g.extent(x, axis), [0])
    if g.chance(0.5):
        return Value(g.cast(g.Range(size, 0, -2), f32), [formula("({}+1)//2", x.shape[axis])], True)
    return Value(g.Range(f32(0), g.cast(size, f32), f32(0.5)), [formula("{}*2", x.shape[axis])], True)


@recipe(0.7)
def triangle(g):
    x = g.pick(rank=range(2, 6))
    return x.like(g.Trilu(x, g.between(-1, 1), upper=g.between(0, 1)), True)
