"""A small job, and the results that it must give."""

import os

import numpy as np

WEIGHTS = np.random.default_rng(0).normal(size=(32, 16)).astype(np.float32)
SCORE = ["--inputs", "in", "--output-dir", "out", "--device", "cpu"]


def fill(baton, count):
    (baton.folder / "in").mkdir()
    arrays = {f"item {i}.v1": np.random.default_rng(i).normal(size=(8, 32)).astype(np.float32) for i in range(count)}
    for stem, array in arrays.items():
        np.save(baton.folder / f"in/{stem}.npy", array)
    return arrays


def expect_results(baton, arrays):
    assert {path.name for path in (baton.folder / "out").iterdir() if path.is_dir()} == set(arrays)
    for stem, array in arrays.items():
        folder = baton.folder / "out" / stem
        assert sorted(os.listdir(folder)) == ["raw_scores.npy", "y.npy"]
        np.testing.assert_allclose(np.load(folder / "y.npy"), np.maximum(array @ WEIGHTS, 0), atol=1e-4)
