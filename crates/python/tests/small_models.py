"""Small ONNX models for the tests."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def model(text: str, **weights: NDArray[Any]) -> onnx.ModelProto:
    """From a graph in ONNX's own syntax."""
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    for name, array in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return proto


def numbers(seed: int, *shape: int) -> NDArray[np.float32]:
    """Normal ones."""
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


WEIGHT = numbers(0, 256, 256) / 16


def layer() -> bytes:
    """Gives ``y = relu(p)`` and ``p = x @ WEIGHT``."""
    text = "layer (float[batch, 256] x) => (float[batch, 256] y, float[batch, 256] p)"
    return model(text + "{ p = MatMul(x, w) y = Relu(p) }", w=WEIGHT).SerializeToString()


def expected(x: NDArray[np.float32]) -> NDArray[np.float64]:
    """That layer's first output, in ``float64``."""
    return np.maximum(x.astype(np.float64) @ WEIGHT, 0)
