"""Baton as an ONNX back end, for `onnx.backend.test` and whatever else speaks that interface. It needs `onnx`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from baton._core import Device
from baton.errors import DeviceError, InvalidArgument
from baton.model import Model


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self.model = model

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes arrays by name, or in the order of the inputs that have no default."""
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, Sequence) else [inputs]
            names = [port.name for port in self.model.inputs if not port.is_optional]
            if len(arrays) != len(names):
                raise InvalidArgument(f"the model takes {names}, but got {len(arrays)} arrays")
            inputs = dict(zip(names, arrays, strict=True))
        plain = {
            name: onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
            for name, x in inputs.items()
        }
        outputs = self.model.run(plain, **kwargs)
        return tuple(outputs[port.name].numpy() for port in self.model.outputs)


class Backend(base.Backend):
    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
        """The keywords are those of `baton.load`."""
        return Prepared(Model(model, device.lower(), **kwargs))

    @classmethod
    def supports_device(cls, device: str) -> bool:
        try:
            Device(device.lower())
        except (DeviceError, InvalidArgument):
            return False
        return True


prepare = Backend.prepare
run_model = Backend.run_model
supports_device = Backend.supports_device
