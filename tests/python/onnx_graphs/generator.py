"""Grows a random ONNX graph from a seed, by applying recipes to the values that it has so far.

Two runtimes round differently, so a comparison is only fair if the graph does not amplify rounding errors. Recipes
therefore keep values near 1 and inside each function's domain, and discontinuous operators only take exact values.
"""

import dataclasses
import random
from collections.abc import Callable

import numpy as np

from onnx_graphs.builder import Builder

# Free axes often meet each other's sizes and those of fixed axes, which finds code that takes equal sizes for one axis.
SIZES = {
    "b": [0, 1, 1, 2, 2, 3, 4, 8],
    "s": [0, 1, 2, 3, 4, 7, 8, 16, 33, 70],
    "h": [1, 2, 4, 5, 8, 11],
    "w": [1, 3, 4, 8, 17],
}
MOST_ELEMENTS = 200_000


class Unfit(Exception):
    """A recipe found no value that it can take."""


@dataclasses.dataclass(frozen=True)
class Recipe:
    write: Callable
    weight: float
    # Whether ONNX Runtime treats NaN and infinities in it as IEEE 754 does.
    takes_special_values: bool


RECIPES = {}


def recipe(weight=1.0, *, special=True):
    """Adds `write(g)` to the table. It picks its inputs with `g.pick`, and returns a new `Value`."""

    def add(write):
        RECIPES[write.__name__] = Recipe(write, weight, special)
        return write

    return add


class Value(str):
    """The name of an f32 tensor. An extent is a number, or a Python expression of the free axes such as "s*2".

    An exact value is a small multiple of a power of two, which any order of additions computes alike.
    """

    def __new__(cls, name, shape, exact=False):
        value = super().__new__(cls, name)
        value.shape, value.rank, value.exact = tuple(shape), len(shape), exact
        return value

    def like(self, name, exact=False):
        """A value of the same shape, which can only be exact if this one is."""
        return Value(name, self.shape, exact and self.exact)

    def resized(self, name, axis, extent, exact=True):
        shape = list(self.shape)
        shape[axis] = extent
        return Value(name, shape, exact and self.exact)


def is_fixed(extent):
    return isinstance(extent, int)


def size_of(extent, sizes):
    return extent if is_fixed(extent) else eval(extent, {}, dict(sizes))


def formula(template, *extents):
    """Such as `formula("{}+{}", "s", 3)`. It is a number if all the extents are."""
    text = template.format(*(f"({extent})" for extent in extents))
    return size_of(text, {}) if all(map(is_fixed, extents)) else text


class RandomGraph(Builder):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)
        self.numbers = np.random.default_rng(seed)
        self.has_special_values = self.chance(0.15)
        self.values, self.feeds, self.recipes_used = [], {}, []
        self.fixed_sizes = {axis: self.choice(SIZES[axis][1:]) for axis in SIZES if self.chance(0.15)}
        width = self.choice([4, 8, 8, 12, 16])
        layouts = [("b", "s", width), ("b", "s", width), ("b", self.choice([3, 4, 8]), "h", "w"), ("s", width)]
        for shape in self.random.sample(layouts, self.choice([1, 1, 2])):
            self.values.append(self.new_input([self.fixed_sizes.get(extent, extent) for extent in shape]))
        recipes = {
            name: one for name, one in RECIPES.items() if one.takes_special_values or not self.has_special_values
        }
        for name in self.random.choices(list(recipes), [one.weight for one in recipes.values()], k=self.between(2, 16)):
            self.try_to_apply(name)
        read = {name for node in self.nodes for name in node.input}
        # An intermediate that is also an output makes a pattern just miss its fusion.
        self.outputs = [value for value in self.values if value not in read or self.chance(0.1)]

    def try_to_apply(self, name):
        node_count, value_count = len(self.nodes), len(self.values)
        largest = {axis: max(sizes) for axis, sizes in SIZES.items()}
        try:
            value = RECIPES[name].write(self)
            if value.rank > 5 or np.prod([size_of(extent, largest) for extent in value.shape]) > MOST_ELEMENTS:
                raise Unfit
        except Unfit:
            del self.nodes[node_count:], self.values[value_count:]
            return
        self.values.append(value)
        self.recipes_used.append(name)

    def chance(self, probability):
        return self.random.random() < probability

    def choice(self, options):
        options = list(options)
        if not options:
            raise Unfit
        return self.random.choice(options)

    def between(self, low, high):
        return self.random.randint(low, high)

    def pick(self, fits=lambda value: True, *, rank=range(1, 6), exact=False):
        """A value, most often the latest that fits, so that chains form."""
        ranks = [rank] if isinstance(rank, int) else rank
        options = [value for value in self.values if value.rank in ranks and value.exact >= exact and fits(value)]
        return self.choice(options[-1:] if self.chance(0.6) else options)

    def pick_rows(self, **conditions):
        """A value whose last axis is fixed and not empty, so that it can meet weights."""
        return self.pick(lambda value: is_fixed(value.shape[-1]) and value.shape[-1] > 0, **conditions)

    def axis_of(self, value):
        return self.between(-value.rank, value.rank - 1)

    def weights(self, *shape, scale=1.0):
        return np.asarray(self.numbers.standard_normal(shape) * scale, np.float32)

    def small_integers(self, *shape):
        return np.asarray(self.numbers.integers(-1, 2, shape), np.float32)

    def partner(self, value):
        """An exact or inexact value that broadcasts to `value`: an earlier one, a new input or a constant."""

        def broadcasts(other):
            return other.rank <= value.rank and all(
                a in (1, b) for a, b in zip(other.shape[::-1], value.shape[::-1], strict=False)
            )

        if self.chance(0.5):
            return self.choice(filter(broadcasts, self.values))
        shape = [extent if is_fixed(extent) and self.chance(0.7) else 1 for extent in value.shape]
        shape = shape[self.between(0, value.rank) :]
        return self.new_input(shape) if self.chance(0.2) else Value(self.constant(self.exact_data(shape)), shape, True)

    def extent(self, value, axis):
        """A list of one size, read from the tensor as exporters write it."""
        axis %= value.rank
        if self.chance(0.3):
            return self.Shape(value, start=axis, end=axis + 1)
        if self.chance(0.3):
            return self.Slice(self.Shape(value), [axis], [axis + 1])
        return self.Unsqueeze(self.Gather(self.Shape(value), axis), [0])

    def positions(self, value, axis):
        """0, 1, 2 and so on along an axis, as i64."""
        return self.Range(0, self.Squeeze(self.extent(value, axis), [0]), 1)

    def new_input(self, shape, is_named=True):
        declared = [extent if is_named or is_fixed(extent) else None for extent in shape]
        name = self.input(f"x{len(self.feeds)}", declared)
        self.feeds[name] = shape
        return Value(name, shape, exact=True)

    def exact_data(self, shape):
        return np.asarray(self.numbers.integers(-32, 33, shape) / 16, np.float32)

    def random_feed(self):
        """The sizes of the free axes, and inputs of those sizes."""
        sizes = {axis: self.choice(options) for axis, options in SIZES.items()}
        feed = {}
        for name, shape in self.feeds.items():
            data = self.exact_data([size_of(extent, sizes) for extent in shape])
            if self.has_special_values and data.size > 0:
                data.flat[self.numbers.integers(data.size, size=2)] = self.random.choices(
                    [np.nan, np.inf, -np.inf, -0.0], k=2
                )
            feed[name] = np.asfortranarray(data) if data.ndim > 1 and self.chance(0.1) else data
        return sizes, feed
