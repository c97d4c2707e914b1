"""Activations that exporters decompose get the code of the op, and near misses keep their own."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx.reference import ReferenceEvaluator
from onnx_graphs.builder import build, load

f32 = np.float32
SLOPE = f32(np.sqrt(2 / np.pi))


def one_plus_erf(g, x, divisor=2**0.5):
    return g.Add(g.Erf(g.Div(x, f32(divisor))), f32(1))


def cubed_gate(g, x, weight=0.044715):
    return g.Add(f32(1), g.Tanh(g.Mul(SLOPE, g.Add(x, g.Mul(f32(weight), g.Pow(x, f32(3)))))))


def factored_gate(g, x):
    return g.Add(f32(1), g.Tanh(g.Mul(g.Mul(x, SLOPE), g.Add(f32(1), g.Mul(g.Mul(f32(0.044715), x), x)))))


def relu6_of(g, x, shift=3):
    return g.Clip(g.Add(x, f32(shift)), f32(0), f32(6))


FORMS = {
    "gelu, halved last": (True, lambda g, x: g.Mul(g.Mul(x, one_plus_erf(g, x)), f32(0.5))),
    "gelu, halved first": (True, lambda g, x: g.Mul(g.Mul(f32(0.5), x), one_plus_erf(g, x))),
    "gelu, with a halved gate": (True, lambda g, x: g.Mul(x, g.Div(one_plus_erf(g, x), f32(2)))),
    "tanh gelu, cubed": (True, lambda g, x: g.Mul(g.Mul(x, f32(0.5)), cubed_gate(g, x))),
    "tanh gelu, factored": (True, lambda g, x: g.Mul(g.Mul(x, f32(0.5)), factored_gate(g, x))),
    "hard swish, of relu6": (True, lambda g, x: g.Div(g.Mul(x, relu6_of(g, x)), f32(6))),
    "hard swish, of hard sigmoid": (True, lambda g, x: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6))),
    "another divisor": (False, lambda g, x: g.Mul(g.Mul(x, one_plus_erf(g, x, 1.414)), f32(0.5))),
    "another value in the gate": (False, lambda g, x: g.Mul(g.Mul(x, one_plus_erf(g, g.Abs(x))), f32(0.5))),
    "another weight": (False, lambda g, x: g.Mul(g.Mul(x, f32(0.5)), cubed_gate(g, x, 0.0447))),
    "another shift": (False, lambda g, x: g.Div(g.Mul(x, relu6_of(g, x, 2)), f32(6))),
    "another slope": (False, lambda g, x: g.Mul(x, g.HardSigmoid(x))),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_decomposed_activation_is_recognised_only_with_the_right_constants(device, name):
    is_recognised, write = FORMS[name]
    feed = {"x": np.concatenate([np.linspace(-9, 9, 361), [1e12, -1e12, np.inf, np.nan]]).astype(f32)}
    model = build(write, feed)
    loaded = load(model, device)
    result = loaded.run(feed)[loaded.outputs[0].name].numpy()
    assert loaded.statistics().passes.get("recognise_activations", 0) == is_recognised
    with np.errstate(all="ignore"):
        assert_allclose(result, ReferenceEvaluator(model).run(None, feed)[0], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("exponent", [0.5, -0.5, 0.75])
def test_a_power_that_takes_square_roots_keeps_its_special_values(device, exponent):
    x = np.array([-np.inf, -2, -0.0, 0, 1e-30, 0.3, 7, 3e38, np.inf, np.nan], f32)
    loaded = load(build(lambda g, x: g.Pow(x, f32(exponent)), {"x": x}), device)
    result = loaded.run({"x": x})[loaded.outputs[0].name].numpy()
    expected = np.array([math.pow(abs(one), exponent) if one else 0 if exponent > 0 else np.inf for one in x.tolist()])
    expected[1] = np.nan
    assert_allclose(result, expected, rtol=3e-7)
    assert not np.signbit(result[2])
