"""Builds one ONNX graph from random choices.

All choices come from one seeded stream, so adding, removing or reordering a draw changes which
graph a case's number stands for.
"""

import random
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt
import onnx
from onnx import helper, numpy_helper

T = TypeVar("T")
Array = npt.NDArray[Any]
Shape = list[int]
SymbolicShape = Sequence[int | str]
Feed = dict[str, Array]

FLOAT: int = onnx.TensorProto.FLOAT
HALF: int = onnx.TensorProto.FLOAT16
INT64: int = onnx.TensorProto.INT64
BOOL: int = onnx.TensorProto.BOOL
LOWEST_FLOAT = float(np.finfo(np.float32).min)
# Slice clamps its bounds, so this is the end of any axis.
END = 2**62


class Builder:
    """A graph under construction, with its feeds and notes of the choices that made it.

    A value of the graph is passed around as its name.
    """

    def __init__(self, seed: str) -> None:
        self.random = random.Random(seed)
        self.random_arrays = np.random.default_rng(self.random.getrandbits(64))
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: list[onnx.TensorProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[str] = []
        self.feeds: list[Feed] = [{}]
        self.notes: list[str] = []
        self.dtype: Any = np.float32
        self.opset = 20
        self.will_be_packed = False

    @property
    def float_type(self) -> int:
        return HALF if self.dtype == np.float16 else FLOAT

    def chance(self, probability: float, note: str = "") -> bool:
        hit = self.random.random() < probability
        if hit and note:
            self.notes.append(note)
        return hit

    def pick(self, options: Sequence[T], note: str = "") -> T:
        chosen = self.random.choice(options)
        if note:
            self.notes.append(f"{note}={chosen}")
        return chosen

    def permutation(self, rank: int) -> list[int]:
        return self.random.sample(range(rank), rank)

    def normal(self, shape: Sequence[int], scale: float = 1.0) -> Array:
        return np.asarray(self.random_arrays.standard_normal(tuple(shape)) * scale, self.dtype)

    def bools(self, shape: Sequence[int], probability: float) -> Array:
        return np.asarray(self.random_arrays.random(shape) < probability)

    def indices(self, low: int, high: int, shape: Sequence[int]) -> Array:
        return np.asarray(self.random_arrays.integers(low, high, shape))

    def constant(self, array: Array) -> str:
        name = f"c{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def scalar(self, value: float) -> str:
        with np.errstate(over="ignore"):
            return self.constant(np.array(value, self.dtype))

    def ints(self, values: npt.ArrayLike) -> str:
        return self.constant(np.array(values, np.int64))

    def weight(self, shape: Sequence[int], scale: float = 1.0) -> str:
        return self.constant(self.normal(shape, scale))

    def declare_input(self, name: str, element_type: int, shape: SymbolicShape) -> str:
        """An input that the caller must add to the feeds."""
        self.inputs.append(helper.make_tensor_value_info(name, element_type, list(shape)))
        return name

    def input(self, array: Array) -> str:
        """An input of fixed shape, which is fed `array`."""
        name = f"i{len(self.inputs)}"
        self.feeds[0][name] = array
        return self.declare_input(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)

    def normal_input(self, shape: Sequence[int], scale: float = 1.0) -> str:
        return self.input(self.normal(shape, scale))

    def op_with_outputs(self, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def either_order(self, kind: str, x: str, y: str) -> str:
        return self.op(kind, x, y) if self.chance(0.5) else self.op(kind, y, x)

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.op("Reshape", x, self.ints(shape))

    def permute(self, x: str, *order: int) -> str:
        return self.op("Transpose", x, perm=order)

    def unsqueeze(self, x: str, *axes: int) -> str:
        return self.op("Unsqueeze", x, self.ints(axes))

    def slice(self, x: str, axis: int, start: int, end: int, step: int = 1) -> str:
        return self.op("Slice", x, *(self.ints([n]) for n in (start, end, axis, step)))

    def flip(self, x: str, axis: int) -> str:
        return self.slice(x, axis, -1, -END, -1)

    def reduce(self, kind: str, x: str, axes: Sequence[int], keepdims: int = 1) -> str:
        return self.op("Reduce" + kind, x, self.ints(axes), keepdims=keepdims)

    def to_float(self, x: str) -> str:
        return self.op("Cast", x, to=self.float_type)

    def nan_to_zero(self, x: str) -> str:
        return self.op("Where", self.op("IsNaN", x), self.scalar(0), x)

    def linear(self, x: str, rows: int, columns: int) -> str:
        y = self.op("MatMul", x, self.weight([rows, columns], rows**-0.5))
        return self.either_order("Add", y, self.weight([columns], 0.3)) if self.chance(0.7) else y

    def maybe_output(self, x: str, probability: float = 0.04) -> str:
        """Sometimes makes an inner value an output too, which a fusion must then not remove."""
        if not self.will_be_packed and self.chance(probability, f"shared:{x}"):
            self.outputs.append(x)
        return x

    def model(self) -> onnx.ModelProto:
        outputs = [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(self.outputs)]
        graph = helper.make_graph(self.nodes, "case", self.inputs, outputs, self.initializers)
        opsets = {"": self.opset} | {node.domain: 1 for node in self.nodes if node.domain}
        imports = [helper.make_opsetid(domain, opset) for domain, opset in opsets.items()]
        model = helper.make_model(graph, opset_imports=imports)
        model.ir_version = 10
        return onnx.shape_inference.infer_shapes(model)
