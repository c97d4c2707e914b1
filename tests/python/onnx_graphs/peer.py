"""ONNX Runtime without its optimisations, in a process of its own: some of its kernels crash on an empty tensor."""

import faulthandler
import functools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import onnxruntime


@functools.lru_cache(maxsize=1)
def session_of(model_bytes):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model_bytes, options, ["CPUExecutionProvider"])


def evaluate(model_bytes, feed):
    session = session_of(model_bytes)
    try:
        return session.run(None, feed)
    except Exception:  # Its errors share no other base class.
        return None


class Peer:
    def __init__(self):
        self.pool = None

    def run(self, model, feed):
        """The outputs in order, or None if it fails at these sizes. A model that it can't load is an error."""
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), faulthandler.disable)
        try:
            return self.pool.submit(evaluate, model.SerializeToString(), feed).result()
        except BrokenProcessPool:
            self.close()
            return None

    def close(self):
        if self.pool:
            self.pool.shutdown()
        self.pool = None
