"""tilegraph as a backend for ``onnx.backend``, and so for ONNX's own tests. It needs ``onnx``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx.backend.base import namedtupledict

from . import InferenceSession, InvalidArgument, UnsupportedError

Inputs = Mapping[str, Any] | Sequence[Any] | NDArray[Any]


class PreparedModel:
    """What :func:`prepare` gives."""

    def __init__(self, session: InferenceSession) -> None:
        self._session = session

    def run(self, inputs: Inputs, **_: object) -> tuple[NDArray[Any], ...]:
        """The outputs, which also answer to their names. Inputs come by name or in order."""
        if not isinstance(inputs, Mapping):
            arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
            names = [port.name for port in self._session.get_inputs()]
            if len(arrays) != len(names):
                raise InvalidArgument(f"there are {len(arrays)} inputs, but it takes {names}")
            inputs = dict(zip(names, arrays, strict=True))
        outputs = namedtupledict("Outputs", [port.name for port in self._session.get_outputs()])
        return outputs(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    """Whether ``device`` is the CPU."""
    return device == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **_: object) -> PreparedModel:
    """Loads a model."""
    if not supports_device(device):
        raise UnsupportedError(f"the device `{device}` is not supported; use CPU")
    return PreparedModel(InferenceSession(model.SerializeToString()))


def run_model(
    model: onnx.ModelProto, inputs: Inputs, device: str = "CPU", **_: object
) -> tuple[NDArray[Any], ...]:
    """Loads a model, and runs it once."""
    return prepare(model, device).run(inputs)
