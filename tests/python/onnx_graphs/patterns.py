"""Recipes for what each pass looks for, with variants that just miss its rewrite. A new pass gets one here."""

import numpy as np

from onnx_graphs.generator import Value, is_fixed, recipe
from onnx_graphs.operators import batch_norm_of, can_be_empty, conv_of, linear_of, pick_pixels, pool_of, swapped
from onnx_graphs.shapes import shape_list

f32 = np.float32


def sometimes_shared(g, value):
    """A second reader, or being an output, keeps a value from being fused away."""
    if g.chance(0.12):
        g.values.append(value)
        g.values.append(value.like(g.Neg(value)))
    return value


def causal_mask(g, x):
    positions = g.positions(x, 1)
    return g.LessOrEqual(g.Unsqueeze(positions, [0]), g.Unsqueeze(positions, [1]))


def padding_mask(g, x):
    """0 or a huge negative number for each key, expanded over the queries."""
    is_padding = g.cast(g.Greater(g.Mod(g.positions(x, 1), 3), 1), f32)
    by_batch = g.Add(is_padding, g.Mul(g.Unsqueeze(g.ReduceMean(x, [2], keepdims=0), [1, 2]), f32(0)))
    return g.Mul(g.Expand(by_batch, shape_list(g, 1, 1, g.extent(x, 1), 1)), f32(-1e4))


MASKS = [
    lambda g, x, scores: scores,
    lambda g, x, scores: g.Where(causal_mask(g, x), scores, f32(-np.inf)),
    lambda g, x, scores: g.Add(scores, g.Where(causal_mask(g, x), f32(0), f32(-3e38))),
    lambda g, x, scores: g.Add(scores, padding_mask(g, x)),
]


@recipe(5, special=False)
def attention(g):
    x = g.pick_rows(rank=3)
    batch, length, _ = x.shape
    heads, size = g.choice([1, 2, 2, 3]), 8
    batch_list, length_list = g.extent(x, 0), g.extent(x, 1)

    def split(order):
        y = g.Reshape(linear_of(g, x, heads * size), shape_list(g, batch_list, length_list, heads, size), allowzero=1)
        return g.Transpose(y, perm=order)

    query, key, value = split([0, 2, 1, 3]), split([0, 2, 3, 1]), split([0, 2, 1, 3])
    folds_heads = g.chance(0.4)
    if folds_heads:
        folded = g.Reshape(
            g.Transpose(key, perm=[0, 1, 3, 2]), shape_list(g, g.Mul(batch_list, heads), length_list, size), allowzero=1
        )
        key = g.Reshape(
            g.Transpose(folded, perm=[0, 2, 1]), shape_list(g, batch_list, heads, size, length_list), allowzero=1
        )
    if not folds_heads and g.chance(0.7):
        scores = g.MatMul(g.Mul(query, f32(0.5)), g.Mul(key, f32(0.5)))
    else:
        scores = g.Div(g.MatMul(query, key), f32(4))
    scores = sometimes_shared(g, Value(scores, [batch, heads, length, length]))
    if g.chance(0.3):
        # The first query sees no key, so its weights are NaN.
        hidden = g.Not(causal_mask(g, x))
        weights = g.Softmax(g.Where(g.Transpose(hidden), scores, f32(-np.inf)))
        weights = g.Where(g.IsNaN(weights), f32(g.choice([0, 0, 0, 0.5])), weights)
    else:
        weights = g.Softmax(g.choice(MASKS)(g, x, scores), axis=-1) if g.chance(0.85) else g.Softmax(scores, axis=-2)
    mixed = g.Transpose(g.MatMul(sometimes_shared(g, scores.like(weights)), value), perm=[0, 2, 1, 3])
    return Value(
        g.Reshape(mixed, shape_list(g, batch_list, length_list, heads * size), allowzero=1),
        [batch, length, heads * size],
    )


@recipe(2)
def decomposed_norm(g):
    x = g.pick()
    axis = g.choice(axis for axis in [-1, -1, *range(x.rank)] if not can_be_empty(x, axis)) % x.rank
    other = axis if g.chance(0.85) else g.choice(axis for axis in range(x.rank) if not can_be_empty(x, axis))
    centred = sometimes_shared(g, x.like(g.Sub(x, g.ReduceMean(x, [axis])))) if g.chance(0.7) else x
    squares = g.Pow(centred, f32(2)) if g.chance(0.5) else g.Mul(centred, centred)
    return x.like(g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(squares, [other]), f32(0.01)))))


@recipe(special=False)
def decomposed_softmax(g):
    x = g.pick_rows()
    terms = sometimes_shared(g, x.like(g.Exp(g.Sub(x, g.ReduceMax(x, [x.rank - 1])))))
    return x.like(g.Div(terms, g.ReduceSum(terms, [x.rank - 1])))


@recipe(3, special=False)
def conv_block(g):
    x = pick_pixels(g)
    y = sometimes_shared(g, conv_of(g, x))
    y = y.like(g.Relu(y)) if g.chance(0.15) else y
    y = sometimes_shared(g, batch_norm_of(g, y))
    y = y.like(g.Relu(g.Add(y, x) if y.shape == x.shape else y))
    return pool_of(g, y) if g.chance(0.4) else y


@recipe(2)
def affine_epilogue(g):
    """Scales and shifts after a product. Those that vary along rows can't go into the weights."""
    y = sometimes_shared(g, linear_of(g, g.pick_rows(rank=(2, 3)), 8))
    for _ in range(g.between(1, 3)):
        shape = (y.shape[-2], 1) if is_fixed(y.shape[-2]) and g.chance(0.3) else g.choice([(8,), ()])
        y = y.like(g.node(g.choice(["Add", "Sub", "Mul", "Div"]), y, np.abs(g.weights(*shape)) + f32(0.5)))
    return y


@recipe(1.5, special=False)
def exact_quotient(g):
    """Multiples of a divisor whose reciprocal rounds down, so that folding it into the weights would show."""
    x = g.pick_rows(exact=True)
    divisor = f32(g.choice([41, 47, 55, 61]))
    quotient = g.Div(g.MatMul(g.Mul(x, divisor), g.small_integers(x.shape[-1], 8)), np.full(8, divisor))
    return x.resized(g.node(g.choice(["Floor", "Ceil", "Sign"]), g.Mul(quotient, f32(4))), -1, 8)


@recipe(1.5)
def sibling_products(g):
    x = g.pick_rows(rank=(2, 3))
    width = g.choice([8, 16, 5])
    first, second = linear_of(g, x, width), linear_of(g, x, width, bias=g.chance(0.8))
    return first.resized(g.MatMul(g.Mul(first, f32(0.1)), swapped(g, sometimes_shared(g, second))), -1, x.shape[-2])


@recipe(1.5)
def duplicate_steps(g):
    """Two steps that are equal, or that would be if the sizes of two free axes were."""
    x = g.pick(rank=(2, 3, 4))
    first, second = (g.cast(g.positions(x, g.choice([-1, -2])), f32) for _ in range(2))
    grid = g.Add(g.Unsqueeze(g.Mul(first, f32(0.25)), [1]), g.Mul(second, f32(0.25)))
    total = g.Mul(g.ReduceSum(grid, keepdims=0), f32(2**-10))
    return x.like(g.Add(g.Add(g.Abs(x), g.Abs(x)), g.Min(total, f32(2))))


@recipe(special=False)
def rotary_embedding(g):
    x = g.pick_rows(rank=(2, 3, 4))
    frequencies = np.abs(g.weights(1, x.shape[-1], scale=0.1))
    angles = g.MatMul(g.Unsqueeze(g.cast(g.positions(x, -2), f32), [1]), frequencies)
    return x.like(g.Add(g.Mul(x, g.Cos(angles)), g.Mul(g.Neg(x), g.Sin(angles))))
