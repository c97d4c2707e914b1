"""Baton as a plugin execution provider for ONNX Runtime 1.23 and later.

    session = onnxruntime.InferenceSession("model.onnx", providers=[onnxruntime_ep.register()])

ONNX Runtime keeps the nodes that Baton lacks. The provider's options are `device`, `precision`, `tuning`, `threads` and
`take_all`.
"""

import threading

from baton import _core
from baton.errors import Unsupported

__all__ = ["get_ep_name", "get_ep_names", "get_library_path", "register"]

_registering = threading.Lock()


def get_library_path() -> str:
    """The file for `onnxruntime.register_execution_provider_library`. It loads only into a Python process."""
    if not _core.has_provider:
        raise Unsupported("this build has no provider for ONNX Runtime, because it did not find ONNX Runtime's headers")
    return _core.__file__


def get_ep_name() -> str:
    """The provider's name in a list of providers."""
    return "BatonExecutionProvider"


def get_ep_names() -> list[str]:
    """The names of all providers in the library."""
    return [get_ep_name()]


def register() -> str:
    """Registers the provider with ONNX Runtime, unless that has been done, and returns its name.

    A list of providers takes that name from ONNX Runtime 1.25 on. Earlier ones need `add_provider_for_devices`.
    """
    import onnxruntime

    if not hasattr(onnxruntime, "register_execution_provider_library"):
        raise Unsupported(f"the provider needs ONNX Runtime 1.23 or later, and this is {onnxruntime.__version__}")
    with _registering:
        if all(device.ep_name != get_ep_name() for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(get_ep_name(), get_library_path())
    return get_ep_name()
