"""Recipes for control flow, and for operators that the importer composes of several steps."""

import numpy as np

from onnx_graphs.generator import Value, formula, is_fixed, recipe
from onnx_graphs.operators import applied, can_be_empty, linear_of, pick_pixels, positive

f32 = np.float32

SMOOTH_FUNCTIONS = [
    *((lambda g, x, op=op: g.node(op, x), False) for op in ["Asinh", "Atan", "Celu", "Mish", "Selu", "Softsign"]),
    *(
        (lambda g, x, op=op: g.node(op, g.Mul(g.Tanh(x), f32(0.8))), False)
        for op in ["Acos", "Asin", "Atanh", "Cosh", "Sinh", "Tan"]
    ),
    (lambda g, x: g.Acosh(g.Add(positive(g, x), f32(1))), False),
    (lambda g, x: g.contrib("QuickGelu", x, alpha=1.5), False),
    (lambda g, x: g.Mean(x, g.Abs(x)), False),
]


@recipe(2, special=False)
def smooth_function(g):
    return applied(g, SMOOTH_FUNCTIONS)


@recipe(0.7)
def branch_on_a_size(g):
    x = g.pick()
    y = g.partner(x)
    is_long = g.Greater(g.extent(x, g.axis_of(x)), g.choice([1, 3, 8]))
    return x.like(g.branch(is_long, lambda: g.Add(x, y), lambda: g.Neg(x)), y.exact)


@recipe(0.4)
def short_loop(g):
    x = g.pick()

    def step(iteration, goes_on, total):
        return goes_on, g.Add(g.Mul(total, f32(0.5)), g.Mul(x, g.cast(iteration, f32)))

    return x.like(g.Loop(np.int64(g.between(0, 3)), np.bool_(True), x, body=g.loop_body(step, f32)), True)


@recipe(0.5)
def einsum(g):
    x = g.pick_rows(rank=(2, 3, 4))
    if g.chance(0.5):
        y = linear_of(g, x, x.shape[-1])
        return x.resized(g.Einsum(g.Mul(x, f32(0.2)), y, equation="...id,...jd->...ij"), -1, x.shape[-2], exact=False)
    return x.resized(g.Einsum(x, g.weights(6, x.shape[-1], scale=0.3), equation="...i,oi"), -1, 6, exact=False)


@recipe(0.5, special=False)
def composed_reduction(g):
    x = g.pick()
    axis = g.choice(axis for axis in range(x.rank) if not can_be_empty(x, axis))
    op = g.choice(["ReduceL1", "ReduceLogSumExp", "ReduceProd", "ReduceSumSquare"])
    return x.resized(g.node(op, g.Tanh(x), [axis]), axis, 1, exact=False)


@recipe(0.5)
def pixel_shuffle(g):
    x = g.pick(lambda x: is_fixed(x.shape[1]) and x.shape[1] % 4 == 0, rank=4)
    shape = [x.shape[0], x.shape[1] // 4, *(formula("{}*2", extent) for extent in x.shape[2:])]
    return Value(g.DepthToSpace(x, blocksize=2, mode=g.choice(["DCR", "CRD"])), shape, x.exact)


@recipe(0.5, special=False)
def cubic_resize(g):
    x = pick_pixels(g)
    image = x if x.rank == 4 else g.Unsqueeze(x, [2])
    y = g.Resize(image, None, f32([1, 1, 1, 2]), mode="cubic", exclude_outside=g.between(0, 1))
    return x.resized(y if x.rank == 4 else g.Squeeze(y, [2]), -1, formula("{}*2", x.shape[-1]), exact=False)
