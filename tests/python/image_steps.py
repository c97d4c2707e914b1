"""What the tests of image rewrites share."""

import numpy as np
from numpy.testing import assert_allclose
from onnx_graphs.builder import Builder, as_list, load

WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2]}
f32 = np.float32
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, f32)


def conv(g, x, channels, filters):
    return g.Conv(x, normal(filters, channels, 3, 3) / 8, normal(filters), pads=[1, 1, 1, 1])


def checked_steps(device, peer, is_free, write, shape, tolerance=2e-5):
    """Checks `write(g, x)` on an input of `shape`, and a larger one if its axes are free. Returns each step's ops."""
    g = Builder()
    names = ["n", shape[1], *"dhw"[5 - len(shape) :]]
    model = g.model(*as_list(write(g, g.input("x", names if is_free else shape))))
    loaded = load(model, device, tuning="off")
    larger = (shape[0] + 1, shape[1], *(extent + 3 for extent in shape[2:]))
    for sizes in [larger, shape] if is_free else [shape]:
        feed = {"x": normal(*sizes)}
        results = loaded.run(feed)
        for port, wanted in zip(loaded.outputs, peer.run(model, feed), strict=True):
            scale = np.abs(wanted[np.isfinite(wanted)]).max()
            assert_allclose(results[port.name].numpy(), wanted, rtol=0, atol=tolerance * scale, equal_nan=False)
    assert loaded.statistics().compilations == 1
    return ["+".join(step.ops) for step in loaded.explain(feed).steps]
