import os
import tempfile

import pytest

STORE = tempfile.TemporaryDirectory(prefix="baton-test-store-")
os.environ["BATON_CACHE_DIR"] = STORE.name
os.environ.pop("BATON_TUNING", None)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    import baton

    try:
        return baton.Device(request.param)
    except baton.DeviceError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")
