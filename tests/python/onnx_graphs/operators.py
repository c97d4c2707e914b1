"""Recipes for single operators that compute. A new operator gets a recipe here, or a row in one of the tables."""

import numpy as np

from onnx_graphs.generator import Value, formula, is_fixed, recipe

f32 = np.float32


def positive(g, x):
    return g.Add(g.Abs(x), f32(0.5))


# With each, whether an exact input gives an exact result.
IEEE_FUNCTIONS = [
    (lambda g, x: g.Abs(x), True),
    (lambda g, x: g.Neg(x), True),
    (lambda g, x: g.Identity(x), True),
    (lambda g, x: g.Dropout(x), True),
    (lambda g, x: g.Sqrt(positive(g, x)), False),
    (lambda g, x: g.Reciprocal(positive(g, x)), False),
    (lambda g, x: g.Log(positive(g, x)), False),
    (lambda g, x: g.Exp(g.Neg(g.Abs(x))), False),
    (lambda g, x: g.LeakyRelu(x, alpha=0.25), True),
    (lambda g, x: g.Where(g.IsNaN(x), f32(1), x), True),
]
ACTIVATIONS = [
    (lambda g, x: g.Relu(x), True),
    (lambda g, x: g.Clip(x, f32(-1), g.choice([None, f32(1.5)])), True),
    (lambda g, x: g.PRelu(x, f32([0.25])), True),
    (lambda g, x: g.Gelu(x, approximate=g.choice(["none", "tanh"])), False),
    (lambda g, x: g.Pow(g.Tanh(x), f32(g.choice([2, 3, 4]))), False),
    (lambda g, x: g.Pow(positive(g, x), f32(-0.5)), False),
    (lambda g, x: g.Mul(x, g.Sigmoid(x)), False),
    *(
        (lambda g, x, op=op: g.node(op, x), False)
        for op in ["Cos", "Elu", "Erf", "HardSigmoid", "HardSwish", "Sin", "Softplus"]
    ),
]


def applied(g, table):
    x = g.pick(rank=range(6))
    write, exact = g.choice(table)
    return x.like(write(g, x), exact)


@recipe(2)
def function(g):
    return applied(g, IEEE_FUNCTIONS)


@recipe(4, special=False)
def activation(g):
    return applied(g, ACTIVATIONS)


@recipe(5)
def arithmetic(g):
    x = g.pick()
    y = g.partner(x)
    op = g.choice(["Add", "Add", "Sub", "Mul", "Div", "Sum"])
    if op == "Div":
        return x.like(g.Div(x, positive(g, y)))
    if op == "Mul":
        return x.like(g.Mul(x, g.Div(y, positive(g, y)) if g.chance(0.7) else y))
    return x.like(g.node(op, *g.random.sample([x, y], 2)), y.exact)


@recipe(special=False)
def extreme(g):
    x = g.pick()
    y = g.partner(x)
    return x.like(g.node(g.choice(["Max", "Min"]), x, y), y.exact)


@recipe(1.5)
def comparison(g):
    x = g.pick(exact=True)

    def test():
        y = g.partner(x)
        return g.node(
            g.choice(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"]), x, y if y.exact else f32(0)
        )

    condition = g.choice([test, lambda: g.Not(test()), lambda: g.And(test(), test()), lambda: g.Or(test(), test())])()
    other = g.partner(x)
    return (
        x.like(g.CastLike(condition, x), True) if g.chance(0.3) else x.like(g.Where(condition, x, other), other.exact)
    )


DISCONTINUOUS = [
    *(lambda g, x, op=op: g.node(op, x) for op in ["Ceil", "Floor", "Round", "Sign"]),
    lambda g, x: g.Mod(x, f32(0.75), fmod=1),
    lambda g, x: g.cast(g.node(g.choice(["Div", "Mod"]), g.cast(x, np.int32), np.int32(g.choice([-2, 3]))), f32),
    lambda g, x: g.cast(g.cast(g.Clip(x, f32(-4), f32(4)), np.float16), f32),
    lambda g, x: g.DequantizeLinear(g.QuantizeLinear(x, f32(0.125), np.int8(3)), f32(0.125), np.int8(3)),
]


@recipe(1.5, special=False)
def discontinuous(g):
    x = g.pick(exact=True)
    return x.like(g.choice(DISCONTINUOUS)(g, x), True)


def reduced(g, ops):
    x = g.pick()
    op = g.choice(ops)
    axes = g.random.sample(range(x.rank), g.between(1, min(x.rank, 2)))
    keeps = g.chance(0.6)
    shape = [1 if axis in axes else extent for axis, extent in enumerate(x.shape) if keeps or axis not in axes]
    # The mean and the maximum of no elements are not finite.
    padded = (
        x
        if op in ("ReduceSum", "ReduceL2")
        else g.Pad(x, [0] * x.rank + [int(axis in axes and can_be_empty(x, axis)) for axis in range(x.rank)])
    )
    return Value(g.node(op, padded, axes, keepdims=int(keeps)), shape, x.exact and op not in ("ReduceMean", "ReduceL2"))


def can_be_empty(value, axis):
    return value.shape[axis] not in ("h", "w") and not (is_fixed(value.shape[axis]) and value.shape[axis] > 0)


@recipe(2)
def summation(g):
    return reduced(g, ["ReduceSum", "ReduceMean", "ReduceL2"])


@recipe(special=False)
def extreme_of_rows(g):
    return reduced(g, ["ReduceMax", "ReduceMin"])


@recipe(0.7, special=False)
def argmax(g):
    x = g.pick(exact=True)
    axis = g.choice(axis for axis in range(x.rank) if not can_be_empty(x, axis))
    index = g.ArgMax(x, axis=axis, select_last_index=g.between(0, 1))
    return x.resized(g.GatherElements(x, index, axis=axis) if g.chance(0.5) else g.cast(index, f32), axis, 1)


@recipe(0.7)
def cumulative_sum(g):
    x = g.pick()
    return x.like(g.CumSum(x, g.axis_of(x), exclusive=g.between(0, 1), reverse=g.between(0, 1)), True)


@recipe(1.5, special=False)
def softmax(g):
    x = g.pick()
    return x.like(g.node(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis_of(x)))


@recipe(1.5, special=False)
def layer_norm(g):
    x = g.pick_rows()
    op, count = g.choice([("LayerNormalization", 1), ("LayerNormalization", 2), ("RMSNormalization", 1)])
    return x.like(g.node(op, x, *g.weights(count, x.shape[-1]), epsilon=0.01))


def pick_image(g, rank=(3, 4)):
    return g.pick(lambda x: is_fixed(x.shape[1]) and x.shape[1] > 0, rank=rank)


def batch_norm_of(g, x):
    scale, bias, mean, variance = g.weights(4, x.shape[1])
    return x.like(g.BatchNormalization(x, scale, bias, mean, np.abs(variance) + 1))


@recipe(1.5, special=False)
def channel_norm(g):
    x = pick_image(g)
    channels = x.shape[1]
    if g.chance(0.3):
        return batch_norm_of(g, x)
    if g.chance(0.5):
        return x.like(g.InstanceNormalization(x, *g.weights(2, channels), epsilon=0.01))
    return x.like(g.GroupNormalization(x, *g.weights(2, channels), num_groups=2 - channels % 2, epsilon=0.01))


def linear_of(g, x, width, bias=True):
    size = x.shape[-1]
    y = g.MatMul(x, g.weights(size, width, scale=size**-0.5))
    return x.resized(g.Add(y, g.weights(width)) if bias else y, -1, width, exact=False)


@recipe(3)
def linear(g):
    x = g.pick_rows()
    width = g.choice([1, 4, 8, 8, 19, x.shape[-1]])
    if x.rank == 2 and g.chance(0.5):
        weights = g.weights(width, x.shape[-1], scale=0.3)
        return x.resized(g.Gemm(x, weights, g.weights(width), transB=1, alpha=0.5, beta=2.0), -1, width, exact=False)
    return linear_of(g, x, width, g.chance(0.7))


def swapped(g, x):
    """With its last two axes swapped."""
    order = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    return Value(g.Transpose(x, perm=order), [x.shape[axis] for axis in order], x.exact)


@recipe(1.5)
def gram_matrix(g):
    x = g.pick(rank=(2, 3, 4))
    x = swapped(g, x) if g.chance(0.5) else x
    y = g.pick(lambda y: y.shape == x.shape) if x in g.values else x
    return x.resized(g.MatMul(g.Mul(x, f32(0.2)), swapped(g, y)), -1, x.shape[-2], exact=False)


@recipe(0.7, special=False)
def quantised_linear(g):
    x = g.pick_rows(rank=(2, 3), exact=True)
    codes, scale, zero_point = g.DynamicQuantizeLinear(g.Mul(g.Abs(g.Sign(x)), f32(3)), outputs=3)
    weights = g.numbers.integers(0, 60, (x.shape[-1], 8), np.uint8)
    sums = g.cast(g.MatMulInteger(codes, weights, zero_point, np.uint8(g.choice([0, 30]))), f32)
    return x.resized(g.Mul(sums, g.Mul(scale, f32(0.002))), -1, 8, exact=False)


def pick_pixels(g):
    """An image whose spatial axes are never empty, since no window fits those."""
    return g.pick(
        lambda x: is_fixed(x.shape[1]) and not any(can_be_empty(x, axis) for axis in range(1, x.rank)), rank=(3, 4)
    )


def window_over(g, x):
    """The attributes of a window that fits any size, and the spatial extents that it gives."""
    axes = x.rank - 2
    size, stride = g.choice([1, 2, 3, 3]), g.choice([1, 1, 2])
    padding = {"pads": [size // 2] * axes + [(size - 1) // 2] * axes}
    if size >= stride and g.chance(0.3):
        padding = {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])}
    extents = [extent if stride == 1 else formula("({}+1)//2", extent) for extent in x.shape[2:]]
    return {"kernel_shape": [size] * axes, "strides": [stride] * axes, **padding}, extents


def conv_of(g, x):
    window, extents = window_over(g, x)
    groups = g.choice([1, 1, x.shape[1], 2 - x.shape[1] % 2])
    filters = groups * g.choice([1, 2] if groups > 2 else [2, 4, 8])
    shape = filters, x.shape[1] // groups, *window["kernel_shape"]
    bias = g.weights(filters) if g.chance(0.5) else None
    y = g.Conv(x, g.weights(*shape, scale=np.prod(shape[1:]) ** -0.5), bias, group=groups, **window)
    return Value(y, [x.shape[0], filters, *extents])


@recipe(3, special=False)
def conv(g):
    return conv_of(g, pick_pixels(g))


@recipe(special=False)
def conv_transpose(g):
    x = pick_pixels(g)
    axes, size, stride = x.rank - 2, g.between(2, 4), g.between(1, 2)
    before, extra = g.between(0, 1), g.between(0, stride - 1)
    weights = g.weights(x.shape[1], 3, *[size] * axes, scale=0.3)
    y = g.ConvTranspose(
        x, weights, strides=[stride] * axes, pads=[before] * axes + [0] * axes, output_padding=[extra] * axes
    )
    growth = size - before + extra
    return Value(y, [x.shape[0], 3, *(formula("({}-1)*{}+{}", extent, stride, growth) for extent in x.shape[2:])])


def pool_of(g, x):
    if g.chance(0.3):
        return Value(g.node(g.choice(["GlobalAveragePool", "GlobalMaxPool"]), x), [*x.shape[:2], *[1] * (x.rank - 2)])
    window, extents = window_over(g, x)
    y = g.MaxPool(x, **window) if g.chance(0.5) else g.AveragePool(x, count_include_pad=g.between(0, 1), **window)
    return Value(y, [*x.shape[:2], *extents])


@recipe(1.5, special=False)
def pool(g):
    return pool_of(g, pick_pixels(g))


@recipe(special=False)
def resize(g):
    x = pick_pixels(g)
    mode = g.choice(["nearest", "linear"])
    coordinate_mode = g.choice(
        ["asymmetric", "half_pixel", *(["align_corners", "pytorch_half_pixel"] if mode == "linear" else [])]
    )
    attributes = {"mode": mode, "coordinate_transformation_mode": coordinate_mode, "nearest_mode": "floor"}
    if g.chance(0.5):
        y = g.Resize(x, None, f32([1, 1] + [2] * (x.rank - 2)), **attributes)
    else:
        y = g.Resize(x, None, None, g.Concat(g.Shape(x, end=2), g.Mul(g.Shape(x, start=2), 2), axis=0), **attributes)
    return Value(y, [*x.shape[:2], *(formula("{}*2", extent) for extent in x.shape[2:])])


@recipe(special=False)
def attention_operator(g):
    x = g.pick(lambda x: x.shape[-1] in (4, 8, 12, 16), rank=3)
    query = linear_of(g, x, 16)
    heads = g.choice([1, 2])
    key, value = (linear_of(g, x, 8 * heads) for _ in range(2))
    return query.like(g.Attention(query, key, value, q_num_heads=2, kv_num_heads=heads, is_causal=g.between(0, 1)))
