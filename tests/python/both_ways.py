"""Runs a function of tensors at once, and recorded in a graph whose axes are named."""

import baton as bt
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal


def sample(*shape, dtype=np.float32):
    """Seeded. Integers are small and of both signs, so that they repeat."""
    rng = np.random.default_rng(sum(shape) + len(shape))
    return (rng.standard_normal(shape) * (1 if np.dtype(dtype).kind == "f" else 4)).astype(np.float64).astype(dtype)


def _compare(results, expected):
    results, expected = (x if isinstance(x, tuple | list) else [x] for x in (results, expected))
    for result, wanted in zip(results, expected, strict=True):
        result, wanted = result.numpy(), np.asarray(wanted)
        if wanted.dtype.kind == "f":
            tolerance = 200 * np.finfo(wanted.dtype).eps if wanted.dtype != np.float16 else 4e-3
            assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, strict=True)
        else:
            assert_array_equal(result, wanted, strict=True)


def agrees(device, function, reference, *calls, fixed=()):
    """Each call is a list of arrays. In the graph every axis is named, but for those in `fixed` of every input."""
    for arrays in calls:
        _compare(function(*(bt.asarray(array.copy(), device) for array in arrays)), reference(*map(np.copy, arrays)))

    graph = bt.Graph("g", device)
    inputs = []
    for number, array in enumerate(calls[0]):
        is_fixed = [axis in fixed or axis - array.ndim in fixed for axis in range(array.ndim)]
        shape = [size if is_fixed[axis] else f"x{number}_{axis}" for axis, size in enumerate(array.shape)]
        inputs.append(graph.input(f"x{number}", shape, array.dtype))
    results = function(*inputs)
    results = results if isinstance(results, tuple | list) else [results]
    for number, result in enumerate(results):
        graph.output(f"y{number}", result)
    graph.build()
    for arrays in calls:
        outputs = graph.run({f"x{number}": array for number, array in enumerate(arrays)})
        _compare([outputs[f"y{number}"] for number in range(len(results))], reference(*map(np.copy, arrays)))
