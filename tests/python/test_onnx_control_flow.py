"""Model-local functions, branches and loops, where they are resolved while a model is traced."""

import baton as bt
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import parser
from onnx_graphs.builder import Builder, build, load, run

f32 = np.float32
HEADER = '<ir_version: 10, opset_import: ["": 18, "local": 1]>'
FUNCTION = '<domain: "local", opset_import: ["": 18, "local": 1]>'


def parsed(main, *functions):
    """A function may have a header of its own."""
    bodies = (text if text.startswith("<") else FUNCTION + text for text in functions)
    return parser.parse_model("\n".join([HEADER, main, *bodies]))


def only_output(model, **feed):
    (output,) = model.run(feed).values()
    return output.numpy()


def test_a_function_gets_its_attributes_from_the_caller_its_defaults_or_the_operator(device):
    model = parsed(
        """main (float[n] x) => (float[m] y) {
            a = local.Outer <slope = 0.25> (x)
            b = local.Outer (x)
            c = local.Leaky (x)
            y = Concat <axis = 0> (a, b, c)
        }""",
        "Outer <slope: float = 0.5> (x) => (y) { y = local.Leaky <leak: float = @slope> (x) }",
        "Leaky <leak> (x) => (y) { y = LeakyRelu <alpha: float = @leak> (x) }",
    )
    assert_array_equal(only_output(load(model, device), x=f32([-1])), f32([-0.25, -0.5, -0.01]))


def test_a_function_passes_on_an_input_that_is_left_out_and_its_branches_see_its_attributes():
    model = parsed(
        "main (float[n] x) => (float[n] y) { y = local.Bounded <floor = 2.0> (x) }",
        """Bounded <floor> (x, ceiling) => (y) {
            yes = Constant <value = bool {1}> ()
            y = If (yes) <
                then_branch = a () => (z) {
                    low = Constant <value_float: float = @floor> ()
                    z = Clip (x, low, ceiling)
                },
                else_branch = b () => (z) { z = Neg (x) }>
        }""",
    )
    assert_array_equal(only_output(load(model), x=f32([1, 9])), [2, 9])


def test_a_function_has_its_own_opset_and_overloads_are_told_apart():
    model = parsed(
        "main (float[1, 2, 2] x) => (y) { a = local.Soft:old (x) b = local.Soft (x) y = Concat <axis = 0> (a, b) }",
        '<domain: "local", overload: "old", opset_import: ["": 11]> Soft (x) => (y) { y = Softmax (x) }',
        "Soft (x) => (y) { y = Softmax (x) }",
    )
    assert_array_equal(only_output(load(model), x=np.zeros((1, 2, 2), f32))[:, 0, 0], [0.25, 0.5])


def test_a_function_does_not_see_its_callers_values():
    model = parsed("main (float[1] x) => (float[1] y) { y = local.Peek (x) }", "Peek (a) => (b) { b = Add (a, x) }")
    with pytest.raises(ValueError, match='Peek node "y": Add node "b": "x" is used, but nothing defines it'):
        load(model)


def test_an_untyped_output_gets_its_dtype_through_functions_and_subgraphs():
    model = parsed(
        """main (float[1] x, bool c) => (y) {
            y = If (c) <then_branch = a () => (z) { z = local.To <type = 6> (x) },
                        else_branch = b () => (z) { z = Cast <to = 6> (x) }>
        }""",
        "To <type> (x) => (y) { y = Cast <to: int = @type> (x) }",
    )
    assert str(load(model).outputs[0].dtype) == "i32"


def test_one_error_lists_what_is_missing_in_subgraphs_and_in_the_functions_that_are_called():
    model = parsed(
        """main (float[1] x, bool c) => (float[1] y) {
            y = If (c) <then_branch = a () => (z) { z = local.Used (x) },
                        else_branch = b () => (z) { t = Strange (x) z = Cast <to = 14> (t) }>
        }""",
        "Used (x) => (y) { t = other.Odd (x) y = Strange (t) }",
        "Unused (x) => (y) { y = Irrelevant (x) }",
    )
    missing = r"lacks: operator Strange \(2 nodes\), operator other.Odd \(1 node\), dtype COMPLEX64 in Cast$"
    with pytest.raises(bt.Unsupported, match=missing):
        load(model)


def chain_of_functions(length, body):
    functions = (f"F{i} (x) => (y) {{ {body.format(f'local.F{i + 1}')} }}" for i in range(length))
    last = f"F{length} (x) => (y) {{ y = Identity (x) }}"
    return parsed("main (float[1] x) => (float[1] y) { y = local.F0 (x) }", *functions, last)


def test_functions_may_nest_up_to_the_limit():
    assert only_output(load(chain_of_functions(63, "t = {} (x) y = Neg (t)")), x=f32([3])) == -3
    with pytest.raises(ValueError, match="nested too deeply: the limit is 64"):
        load(chain_of_functions(64, "y = {} (x)"))


def test_a_function_that_calls_itself_is_refused():
    model = parsed(
        "main (float[1] x) => (float[1] y) { y = local.A (x) }",
        "A (x) => (y) { y = local.B (x) }",
        "B (x) => (y) { y = local.A (x) }",
    )
    with pytest.raises(ValueError, match=r'function "local\.A" calls itself'):
        load(model)


def test_functions_that_expand_exponentially_are_stopped():
    with pytest.raises(ValueError, match="inlining this model's functions and loops"):
        load(chain_of_functions(60, "t = {0} (x) y = {0} (t)"))


def test_loops_that_would_expand_exponentially_are_not_unrolled():
    def nest(g, x, depth=6):
        body = g.loop_body(lambda _, goes_on, y: (goes_on, nest(g, y, depth - 1) if depth else y), f32)
        return g.Loop(np.int64(200), None, x, body=body)

    with pytest.raises(bt.TimedOut):
        run(nest, {"x": f32([1])}, timeout=0.2)


def test_a_branch_on_a_size_is_compiled_once_for_each_way_that_it_goes(device):
    g = Builder()
    x = g.input("x", ["n"])

    def long_rows():
        return g.branch(g.Greater(g.Size(x), 100), lambda: g.Slice(x, [0], [2]), lambda: g.Neg(x))

    model = load(g.model(g.branch(g.Greater(g.Size(x), 10), long_rows, lambda: g.Add(x, x))), device)
    for length in 5, 11, 200, 10, 100, 101, 3:
        row = np.arange(length, dtype=f32)
        assert_array_equal(only_output(model, x=row), row[:2] if length > 100 else -row if length > 10 else 2 * row)
    assert model.statistics().compilations == 3


def test_a_branch_follows_the_value_of_a_small_input_at_each_run(device):
    def write(g, x, rate):
        return g.branch(g.Equal(rate, 16000), lambda: g.Neg(x), lambda: g.Concat(x, x, axis=0))

    model = load(build(write, {"x": f32([1]), "rate": np.array(0)}), device)
    for rate, expected in (16000, [-1]), (8000, [1, 1]), (16000, [-1]):
        assert_array_equal(only_output(model, x=f32([1]), rate=np.array(rate)), expected, strict=False)


def test_the_branch_that_is_not_taken_may_be_invalid_at_these_sizes():
    def write(g, x):
        return g.branch(g.Equal(g.Size(x), 1), lambda: g.Squeeze(x, [0]), lambda: x)

    assert_array_equal(run(write, {"x": f32([1, 2])})[0], [1, 2])


def test_a_node_comes_after_what_its_subgraphs_capture_and_an_inner_name_hides_an_outer_one():
    model = parsed(
        """main (float[1] x) => (float[1] y) <bool yes = {1}, float k = {2}> {
            y = If (yes) <then_branch = a () => (z) <float k = {5}> { z = Mul (late, k) },
                          else_branch = b () => (x) {}>
            late = Add (x, k)
        }"""
    )
    assert only_output(load(model), x=f32([1])) == 15


def counting_loop(trips):
    return parsed(
        f"""main (float[2] x) => (float[n, 2] y) <int64 trips = {{{trips}}}> {{
            last, y = Loop (trips, "", x) <body = step (int64 i, bool c, float[2] a) => (bool c, b, float[2] a) {{
                b = Add (a, x)
            }}>
        }}"""
    )


@pytest.mark.parametrize("trips", [0, 1, 256, 257])
def test_a_short_loop_is_unrolled_and_a_long_one_is_interpreted(trips):
    expected = np.outer(np.arange(1, trips + 1), [1, 2]).astype(f32)
    model = load(counting_loop(trips))
    assert model.statistics().compilations == (trips <= 256)
    assert_array_equal(only_output(model, x=f32([1, 2])), expected, strict=True)


def test_a_long_loop_is_refused_as_a_part_of_another_graph():
    graph = bt.Graph("larger", "cpu")
    with pytest.raises(bt.Unsupported, match="a loop of more than 256 iterations"):
        graph.add_graph(load(counting_loop(257)), {"x": graph.input("x", [2])})


SEQUENCE_MISTAKES = {
    "position 1 is out of range for a sequence of 1 tensor": lambda g, x: g.SequenceAt(g.SequenceConstruct(x), 1),
    "is a sequence, but must be a tensor": lambda g, x: g.Neg(g.SequenceConstruct(x)),
    "input 0 must be a sequence": lambda g, x: g.SequenceLength(x),
    "nothing to concatenate": lambda g, x: g.ConcatFromSequence(g.SequenceEmpty(), axis=0),
    "the optional is empty": lambda g, x: g.OptionalGetElement(g.Optional()),
    "is not a tensor": lambda g, x: g.SequenceConstruct(x),
    "The limit is 4096": lambda g, x: g.ConcatFromSequence(g.SplitToSequence(g.Expand(x, [2**30])), axis=0),
}


@pytest.mark.parametrize("words", SEQUENCE_MISTAKES)
def test_a_misused_sequence_or_optional_is_an_error(words):
    with pytest.raises(bt.Error, match=words):
        run(SEQUENCE_MISTAKES[words], {"x": f32([1])})
