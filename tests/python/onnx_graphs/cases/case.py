"""A case, and what the cases share.

A case's keywords give its inputs. An input is a shape such as "b s 8", for normal f32 numbers, or a tuple of a shape, a
dtype and the bounds of uniform numbers. Extents and bounds may be expressions of the free axes.
"""

import dataclasses
import itertools
from collections.abc import Callable

import numpy as np

from onnx_graphs.builder import Builder, as_list

f32, i32, i64, i8, u8 = np.float32, np.int32, np.int64, np.int8, np.uint8
AXES = "bshw"


@dataclasses.dataclass(frozen=True)
class Case:
    write: Callable
    inputs: dict
    opset: int = 23
    # The error allowed, relative to the greatest element. For quantised results it is in steps.
    tolerance: float = 2e-5
    # Whether one compilation must serve all sizes.
    is_symbolic: bool = True
    compilations: int = 1  # One for each segment.
    # ONNX Runtime lacks the operator, so ONNX's own evaluator gives the expected values.
    uses_evaluator: bool = False

    def specifications(self):
        return {
            name: (given, f32, None, None) if isinstance(given, str) else given for name, given in self.inputs.items()
        }

    def model(self):
        def declared(extent):
            return int(extent) if extent.isdigit() else extent if extent in AXES else None

        g = Builder(self.opset)
        for name, (shape, dtype, *_) in self.specifications().items():
            g.input(name, [declared(extent) for extent in shape.split()], dtype)
        return g.model(*as_list(self.write(g, *self.inputs)))

    def feed(self, sizes):
        numbers = np.random.default_rng(list(sizes.values()))

        def array(shape, dtype, *bounds):
            extents = [eval(extent, {}, sizes) for extent in shape.split()]
            if bounds[0] is None:
                return numbers.standard_normal(extents).astype(dtype)
            draw = numbers.uniform if np.dtype(dtype).kind == "f" else numbers.integers
            return np.asarray(draw(*(eval(str(bound), {}, sizes) for bound in bounds), extents)).astype(dtype)

        return {name: array(*given) for name, given in self.specifications().items()}


CASES = {}


def case(name, write, **keywords):
    settings = {field.name: keywords.pop(field.name) for field in dataclasses.fields(Case) if field.name in keywords}
    assert name not in CASES
    CASES[name] = Case(write, keywords, **settings)


def node_case(op, *constants, domain=None, outputs=1, attributes=(), name="", **keywords):
    """One node. Its inputs are the case's, and then `constants`."""
    attributes = dict(attributes)

    def write(g, *inputs):
        return g.node(op, *inputs, *constants, domain=domain, outputs=outputs, **attributes)

    case(
        " ".join(filter(None, [op, name, *(f"{key}={value}" for key, value in attributes.items())])), write, **keywords
    )


def weights(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(f32) * f32(0.3)


def combinations(**options):
    return [dict(zip(options, values, strict=True)) for values in itertools.product(*options.values())]


IMAGE = "b 4 h w"
MS = "com.microsoft"
TOKENS = "b s 16"
IDS = {"ids": ("b s", i32, 0, 30), "segments": ("b s", i32, 0, 2), "mask": ("b s", i32, 0, 2)}
MASKS = {"ends": ("b", i32, 1, "s+1"), "keys": ("b s", i32, 0, 2), "pairs": ("b s s", i32, 0, 2)}
