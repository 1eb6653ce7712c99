"""Exact arithmetic, casts and choices, with constants of any size that are often all one number."""

from typing import Any

import numpy as np
from onnx import helper

from differential.builder import BOOL, FLOAT, HALF, Array, Builder, Shape

DTYPES: list[Any] = [
    np.int64, np.int64, np.int32, np.int16, np.int8, np.uint8, np.uint32, np.uint64,
]  # fmt: skip
STEPS = [
    "Add", "Sub", "Mul", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Div", "Mod", "Cast", "Cast",
    "compare", "float",
]  # fmt: skip


def build(graph: Builder) -> None:
    shape = [graph.pick([1, 2, 5]), graph.pick([1, 3, 17, 70])]
    dtype = graph.pick(DTYPES)
    x = graph.input(random_values(graph, shape, dtype))
    for _ in range(graph.random.randint(1, 5)):
        match step := graph.pick(STEPS, np.dtype(dtype).name):
            case "Div" | "Mod":
                x = graph.op(step, x, operand(graph, shape, dtype, positive=True))
            case "Cast":
                dtype = graph.pick(DTYPES)
                x = graph.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))
            case "compare":
                kind = graph.pick(["Equal", "Less", "GreaterOrEqual"])
                truth = graph.either_order(kind, x, operand(graph, shape, dtype))
                x = graph.op("Mul", x, graph.op("CastLike", truth, x))
            case "float":
                # A cast of a float that is out of range is undefined.
                small = graph.op("BitwiseAnd", x, graph.constant(np.array(127, dtype)))
                converted = graph.op("Cast", small, to=graph.pick([FLOAT, HALF, BOOL]))
                x = graph.op("CastLike", converted, x)
            case _:
                x = graph.either_order(step, x, operand(graph, shape, dtype))
        graph.maybe_output(x, 0.3)
    graph.outputs.append(x)


def random_values(graph: Builder, shape: Shape, dtype: Any) -> Array:
    limits = np.iinfo(dtype)
    low, high = graph.pick([(limits.min, limits.max), (max(limits.min, -5), 5)])
    values = np.asarray(graph.random_arrays.integers(low, high, shape, dtype, endpoint=True))
    return np.full(shape, values.flat[0], dtype) if graph.chance(0.5) else values


def operand(graph: Builder, shape: Shape, dtype: Any, positive: bool = False) -> str:
    """A constant or an input that broadcasts to `shape`."""
    values = random_values(graph, graph.pick([shape, shape[1:], [shape[0], 1], [1], []]), dtype)
    if positive:
        values = np.asarray(np.maximum(values, dtype(1)))
    name = graph.constant(values) if graph.chance(0.7) else graph.input(values)
    return graph.op("Expand", name, graph.ints(shape)) if graph.chance(0.2) else name
