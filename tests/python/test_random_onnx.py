"""Seeded random ONNX graphs, each run at several sizes and held against ONNX Runtime without its optimisations.

BATON_TEST_ONNX_GRAPHS sets how many, and BATON_TEST_FIRST_GRAPH the first seed. A failure names its seed.
"""

import collections
import contextlib
import os

import numpy as np
import onnx
from numpy.testing import assert_allclose
from onnx_graphs import compositions, operators, patterns, shapes, size_arithmetic  # noqa: F401 (importing them fills the table of recipes)
from onnx_graphs.builder import RANDOM_OPERATORS, documented_operators, load, operators_in
from onnx_graphs.cases import CASES
from onnx_graphs.decoders import FORMS, decoder, static_cache
from onnx_graphs.generator import RECIPES, RandomGraph, size_of
from onnx_graphs.peer import Peer

FEEDS_PER_GRAPH = 5
DEFAULT_GRAPHS = 400
# Each new problem costs a GPU a compilation.
DEFAULT_GPU_GRAPHS = 12
TOLERANCE = 2e-4
# By the seed's last digit. These leave steps apart that would else always be fused.
OPTIONS = {3: {"fusion_depth": 3}, 7: {"passes": {"fuse": False}}}


def seeds(device):
    first = int(os.environ.get("BATON_TEST_FIRST_GRAPH", "0"))
    count = os.environ.get("BATON_TEST_ONNX_GRAPHS", DEFAULT_GRAPHS if str(device) == "cpu" else DEFAULT_GPU_GRAPHS)
    return range(first, first + int(count))


def results_of(model, outputs, feed):
    tensors = model.run(feed)
    return {name: tensors[name].numpy() for name in outputs}


def check_values(results, expected):
    for (name, actual), wanted in zip(results.items(), expected, strict=True):
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        assert_allclose(actual, wanted, rtol=0, atol=TOLERANCE * scale, err_msg=name, strict=True)


def check_graph(seed, device, peer, tally):
    graph = RandomGraph(seed)
    model = graph.model(*graph.outputs)
    cases = [graph.random_feed() for _ in range(FEEDS_PER_GRAPH)]
    sizes = None
    try:
        forward, backward = (load(model, device, tuning="off", **OPTIONS.get(seed % 10, {})) for _ in range(2))
        results = []
        for sizes, feed in cases:
            results.append(results_of(forward, graph.outputs, feed))
            for value in graph.outputs:
                assert results[-1][value].shape == tuple(size_of(extent, sizes) for extent in value.shape), value
            expected = peer.run(model, feed)
            tally["not compared" if expected is None else "compared"] += 1
            if expected is not None:
                check_values(results[-1], expected)
        tally.update(name for name, count in forward.statistics().passes.items() if count > 0)
        for (sizes, feed), first in reversed(list(zip(cases, results, strict=True))):  # noqa: B007 (it is reported below)
            for name, again in results_of(backward, graph.outputs, feed).items():
                assert bits_of(again) == bits_of(first[name]), f"{name} depends on the order of sizes"
    except Exception as error:
        text = onnx.printer.to_text(onnx.helper.make_graph(graph.nodes, "failed", graph.inputs, model.graph.output))
        raise AssertionError(f"seed {seed} at {sizes}, from {graph.recipes_used}: {error}\n{text}") from error


def bits_of(array):
    """Which NaN an operation gives is left open."""
    return array.shape, np.where(np.isnan(array), np.float32("nan"), array).tobytes()


REWRITES = [
    "fold_batch_norm",
    "fold_constants",
    "fuse_attention",
    "fuse_epilogues",
    "fuse_maps",
    "fuse_reductions",
    "hoist_constants",
    "lift_scales",
    "merge_duplicates",
    "fuse_horizontally",
    "read_through_copies",
    "shrink_broadcasts",
    "stabilise_norms",
    "write_outputs_directly",
]


def test_random_graphs_agree_with_onnx_runtime_and_give_the_same_bits_in_any_order_of_sizes(device):
    tally = collections.Counter()
    with contextlib.closing(Peer()) as peer:
        for seed in seeds(device):
            check_graph(seed, device, peer, tally)
    if len(seeds(device)) >= DEFAULT_GRAPHS:
        assert tally["compared"] > 10 * tally["not compared"]
        assert [name for name in REWRITES if tally[name] == 0] == []


def test_every_recipe_is_used_and_every_documented_operator_has_a_recipe_or_a_case():
    graphs = [RandomGraph(seed) for seed in range(DEFAULT_GRAPHS)]
    models = [graph.model(*graph.outputs) for graph in graphs] + [case.model() for case in CASES.values()]
    models += [decoder(attend) for attend in FORMS.values()] + [static_cache()]
    # Those whose shapes depend on data have tests of their own, as the random ones do, and one that no peer runs.
    elsewhere = RANDOM_OPERATORS | {"Compress", "NonMaxSuppression", "NonZero", "Unique", "QLinearReduceMean"}
    assert documented_operators() == elsewhere.union(*(operators_in(model.graph) for model in models))
    assert set(RECIPES) - {name for graph in graphs for name in graph.recipes_used} == set()
