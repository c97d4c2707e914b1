import contextlib
import functools
import os
import sys
import tempfile
import warnings

import pytest
from packaging.version import Version

STORE = tempfile.TemporaryDirectory(prefix="baton-test-store-")
os.environ["BATON_CACHE_DIR"] = STORE.name
os.environ.pop("BATON_TUNING", None)

# A device that is named here must exist. scripts/check_macos names the Metal double's.
NAMED_DEVICES = os.environ.get("BATON_TEST_DEVICES", "").split()


@pytest.fixture(scope="session", params=NAMED_DEVICES or ["cpu", "metal" if sys.platform == "darwin" else "cuda"])
def device(request):
    import baton

    try:
        return baton.Device(request.param)
    except baton.DeviceError as error:
        (pytest.fail if NAMED_DEVICES else pytest.skip)(str(error))


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def node_cases():
    """ONNX's own cases for single nodes."""
    import onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from onnx.backend.test.case.node import collect_testcases

        cases = collect_testcases(None)
    if Version(onnx.__version__) < Version("1.24"):
        # ONNX has since corrected what this case expects.
        cases = [case for case in cases if case.name != "test_resize_downsample_scales_linear_align_corners"]
    return cases


@pytest.fixture(scope="module")
def peer():
    from onnx_graphs.peer import Peer

    with contextlib.closing(Peer()) as started:
        yield started


@pytest.fixture(params=["fixed", "free"])
def steps_of(request, device, peer):
    from image_steps import checked_steps

    return functools.partial(checked_steps, device, peer, request.param == "free")
