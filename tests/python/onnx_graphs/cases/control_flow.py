"""Control flow, sequences and optionals."""

import numpy as np
from onnx import helper

from onnx_graphs.builder import tensor_type
from onnx_graphs.cases.case import (
    case,
    f32,
    i64,
)


def scan(g, x):
    def step(total, row):
        return g.Add(total, row), g.Mul(total, row)

    directions = {"scan_input_directions": [1], "scan_output_directions": [1]}
    axes = {"scan_input_axes": [1], "scan_output_axes": [-1]}
    start = g.ReduceMax(x, [1], keepdims=0)
    return g.Scan(start, x, body=g.subgraph(step, f32, f32), num_scan_inputs=1, outputs=2, **directions, **axes)


def while_loop(g, x):
    def step(iteration, _, value):
        return g.Less(g.Mul(iteration, iteration), g.Size(x)), g.Sin(g.Add(value, x)), value

    return g.Loop(None, np.bool_(True), x, body=g.loop_body(step, f32), outputs=2)


def loop_that_fills_a_sequence(g, x):
    def step(iteration, goes_on, rows):
        return goes_on, g.SequenceInsert(rows, g.Gather(x, iteration), i64(0))

    sequence = helper.make_sequence_type_proto(tensor_type(f32))
    body = g.loop_body(step, sequence)
    return g.ConcatFromSequence(g.Loop(g.Gather(g.Shape(x), 0), None, g.SequenceEmpty(), body=body), axis=1, new_axis=1)


def sequence_edits(g, x):
    parts = g.SequenceErase(g.SplitToSequence(x, i64(3), axis=1), i64(1))
    body = g.subgraph(lambda part: g.Add(part, part), f32)
    body.output[0].type.CopyFrom(tensor_type(f32))
    doubled = g.SequenceMap(parts, body=body)
    columns = g.SplitToSequence(x, axis=-1, keepdims=0)
    pair = g.SequenceConstruct(g.SequenceAt(columns, i64(-2)), g.SequenceAt(columns, i64(0)))
    return g.ConcatFromSequence(doubled, axis=1), g.ConcatFromSequence(pair, axis=0), g.SequenceLength(parts)


def optionals(g, x):
    full, empty = g.Optional(x), g.Optional(type=tensor_type(f32))
    return g.OptionalGetElement(full), g.OptionalHasElement(full), g.OptionalHasElement(empty)


case("Scan", scan, x="b 4 s", compilations=2)
case("Loop until a condition fails", while_loop, x="b s")
case("Loop that fills a sequence", loop_that_fills_a_sequence, x="b s", compilations=2)
case("sequences", sequence_edits, x="3 8")
case("sequences with a free axis", sequence_edits, x="b 8", compilations=2)
case("optionals", optionals, x="b s", opset=18)


def parts_of_a_free_axis(g, x):
    pairs, columns = g.SplitToSequence(x, i64(2), axis=1), g.SplitToSequence(x, axis=1, keepdims=0)
    return g.SequenceAt(pairs, i64(-1)), g.SequenceAt(columns, i64(1)), g.SequenceLength(pairs)


def edited_parts_of_a_free_axis(g, x):
    return g.Neg(g.ConcatFromSequence(g.SequenceErase(g.SplitToSequence(x, axis=1, keepdims=0)), axis=0))


case("parts of a free axis", parts_of_a_free_axis, x="b s")
case("edited parts of a free axis", edited_parts_of_a_free_axis, x="b s")
