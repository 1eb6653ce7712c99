"""One product, convolution or table in few bits, for several sizes of input."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx import helper

from differential.builder import Array, Builder, Shape

MICROSOFT = "com.microsoft"


def varying(graph: Builder, make: Callable[[Shape], Array], width: int) -> str:
    """An input of [batch, length, width], with a feed for each of a few sizes."""
    graph.feeds = [{"x": make([n, k, width])} for n, k in [(2, 7), (1, 1), (3, 30), (2, 9)]]
    kind = helper.np_dtype_to_tensor_dtype(graph.feeds[0]["x"].dtype)
    return graph.declare_input("x", kind, ["batch", "length", width])


def integers(graph: Builder, dtype: Any, shape: Shape, reach: int = 128) -> Array:
    middle = 128 if dtype == np.uint8 else 0
    return graph.indices(middle - reach, middle + reach, shape).astype(dtype)


def scales(graph: Builder, shape: Shape, size: float = 0.02) -> str:
    return graph.constant(
        np.asarray(graph.random_arrays.uniform(0.5, 1, shape) * size, graph.dtype)
    )


def types(graph: Builder) -> tuple[Any, Any, int]:
    """Of activations and weights, and the reach of weights at which onnxruntime cannot saturate."""
    return graph.pick(
        [(np.uint8, np.int8, 64), (np.uint8, np.uint8, 128), (np.int8, np.int8, 64)], "types"
    )


def weights(graph: Builder, dtype: Any, shape: Shape, reach: int, outputs: int) -> list[str]:
    """The values, their scales and their zero points."""
    each = [outputs] if graph.chance(0.5, "by output") else []
    zeros = integers(graph, dtype, each, 5 if graph.chance(0.5, "zero points") else 1)
    values = integers(graph, dtype, shape, reach)
    stored = graph.constant(values)
    return [stored, scales(graph, each), graph.constant(np.full_like(zeros, zeros.flat[0]))]


def numbers(graph: Builder, dtype: Any, size: float = 0.02) -> list[str]:
    return [scales(graph, [], size), graph.constant(integers(graph, dtype, [], 100))]


def product(graph: Builder) -> str:
    (of_x, of_w, reach), inner, outputs = (
        types(graph),
        graph.pick([3, 40, 130]),
        graph.pick([1, 33, 80]),
    )
    w, w_scale, w_zero = weights(graph, of_w, [inner, outputs], reach, outputs)
    form = graph.pick(
        ["integer", "dynamic", "fused", "to float", "linear", "static", "weights"], "form"
    )
    if form in ("dynamic", "fused", "weights"):
        x = varying(graph, graph.normal, inner)
    else:
        x, (scale, zero) = (
            varying(graph, lambda shape: integers(graph, of_x, shape), inner),
            numbers(graph, of_x),
        )
    if form == "integer":
        return graph.op("MatMulInteger", x, w, zero, w_zero)
    if form == "dynamic":
        x, scale, zero = graph.op_with_outputs("DynamicQuantizeLinear", 3, x)
        sums = graph.to_float(graph.op("MatMulInteger", x, w, zero, w_zero))
        return graph.op("Mul", sums, graph.op("Mul", scale, w_scale))
    if form == "fused":
        return graph.op(
            "DynamicQuantizeMatMul",
            x,
            w,
            w_scale,
            w_zero,
            graph.weight([outputs]),
            domain=MICROSOFT,
        )
    if form == "to float":
        return graph.op(
            "MatMulIntegerToFloat", x, w, scale, w_scale, zero, w_zero, domain=MICROSOFT
        )
    if form == "linear":
        return graph.to_float(
            graph.op(
                "QLinearMatMul", x, scale, zero, w, w_scale, w_zero, *numbers(graph, of_x, 0.3)
            )
        )
    x = x if form == "weights" else graph.op("DequantizeLinear", x, scale, zero)
    return graph.op("MatMul", x, graph.op("DequantizeLinear", w, w_scale, w_zero, axis=1))


def convolution(graph: Builder) -> str:
    (of_x, of_w, reach), rank, groups = (
        types(graph),
        graph.pick([1, 2, 2, 3]),
        graph.pick([1, 1, 1, 3]),
    )
    inputs, outputs = graph.pick([1, 5, 24]), groups * graph.pick([1, 20])
    kernel, strides, dilations = (
        [graph.pick(it) for _ in range(rank)] for it in ([1, 2, 3], [1, 2], [1, 1, 2])
    )
    window = {
        "group": groups,
        "strides": strides,
        "dilations": dilations,
        "pads": [graph.pick([0, 1, 2]) for _ in range(2 * rank)],
    }
    graph.notes.append(f"{kernel} {window}")
    shape = [graph.pick([1, 2]), groups * inputs, *(graph.pick([5, 8, 13]) for _ in range(rank))]
    x, (scale, zero) = graph.input(integers(graph, of_x, shape)), numbers(graph, of_x)
    w, w_scale, w_zero = weights(graph, of_w, [outputs, inputs, *kernel], reach, outputs)
    form = graph.pick(["integer", "linear", "static"], "form")
    if form == "integer":
        return graph.op("ConvInteger", x, w, zero, w_zero, **window)
    if form == "linear":
        bias = graph.constant(graph.indices(-999, 999, [outputs]).astype(np.int32))
        y = graph.op(
            "QLinearConv",
            x,
            scale,
            zero,
            w,
            w_scale,
            w_zero,
            *numbers(graph, of_x, 0.3),
            bias,
            **window,
        )
        return graph.to_float(y)
    x, w = (
        graph.op("DequantizeLinear", x, scale, zero),
        graph.op("DequantizeLinear", w, w_scale, w_zero, axis=0),
    )
    return graph.op("Relu", graph.op("Conv", x, w, graph.weight([outputs]), **window))


def random_bytes(graph: Builder, shape: Shape) -> str:
    return graph.constant(integers(graph, np.uint8, shape))


def nibbles(graph: Builder, is_signed: bool, shape: Shape) -> str:
    kind = onnx.TensorProto.INT4 if is_signed else onnx.TensorProto.UINT4
    return graph.constant(
        (graph.indices(0, 16, shape) - 8 * is_signed).astype(helper.tensor_dtype_to_np_dtype(kind))
    )


def blocks(graph: Builder) -> str:
    bits, block = graph.pick([2, 4, 4, 8], "bits"), graph.pick([16, 32, 128], "block")
    inner, outputs = graph.pick([16, 64, 100, 257], "K"), graph.pick([1, 19, 64], "N")
    x, count = varying(graph, graph.normal, inner), -(-inner // block)
    if graph.chance(0.25, "dequantised"):
        is_signed, shape = graph.chance(0.5), [count, outputs]
        zeros = nibbles(graph, is_signed, shape) if graph.chance(0.5) else ""
        w = nibbles(graph, is_signed, [inner, outputs])
        return graph.op(
            "MatMul",
            x,
            graph.op("DequantizeLinear", w, scales(graph, shape), zeros, axis=0, block_size=block),
        )
    zeros = graph.pick(
        [
            "",
            random_bytes(graph, [outputs, -(-count * bits // 8)]),
            graph.weight([outputs, count], 4),
        ]
    )
    w, flat = random_bytes(graph, [outputs, count, block * bits // 8]), graph.chance(0.3, "flat")
    operands = [
        x,
        w,
        scales(graph, [outputs * count] if flat else [outputs, count]),
        zeros,
        "",
        graph.weight([outputs]),
    ]
    return graph.op(
        "MatMulNBits", *operands, K=inner, N=outputs, bits=bits, block_size=block, domain=MICROSOFT
    )


def table(graph: Builder) -> str:
    graph.feeds = [{"ids": graph.indices(-40, 40, shape)} for shape in [(2, 5), (1, 1), (3, 9)]]
    ids, width = (
        graph.declare_input("ids", onnx.TensorProto.INT64, ["batch", "length"]),
        graph.pick([32, 48]),
    )
    form, has_zeros = (
        graph.pick(["bytes", "nibbles", "rows", "blocks"], "form"),
        graph.chance(0.5, "zero points"),
    )
    shape = [40, -(-width // 32)]
    if form == "rows":
        return graph.op(
            "Gather",
            graph.op("DequantizeLinear", *weights(graph, np.int8, [40, width], 128, 40), axis=0),
            ids,
        )
    if form == "bytes":
        values, zeros = random_bytes(graph, [40, width // 2]), random_bytes(graph, [40, 1])
    else:
        is_signed = graph.chance(0.5)
        values, zeros = nibbles(graph, is_signed, [40, width]), nibbles(graph, is_signed, shape)
    rest = [scales(graph, shape), zeros if has_zeros else ""]
    if form == "blocks":
        return graph.op(
            "Gather", graph.op("DequantizeLinear", values, *rest, axis=1, block_size=32), ids
        )
    return graph.op("GatherBlockQuantized", values, ids, *rest, block_size=32, domain=MICROSOFT)


def on_bytes(graph: Builder) -> str:
    dtype = graph.pick([np.uint8, np.int8])
    x, y = (
        [graph.input(integers(graph, dtype, [2, 5, 6, 7])), *numbers(graph, dtype)]
        for _ in range(2)
    )
    result = numbers(graph, dtype, 0.04)
    w = weights(graph, np.int8, [9, 20], 64, 9)
    rows = [graph.input(integers(graph, dtype, [3, 20])), *numbers(graph, dtype)]
    options: list[tuple[str, list[str], dict[str, Any]]] = [
        ("QLinearAdd", x + y + result, {}),
        ("QLinearMul", x + y + result, {}),
        ("QLinearSigmoid", x + result, {}),
        ("QLinearLeakyRelu", x + result, {"alpha": 0.2}),
        ("QLinearConcat", result + x + y, {"axis": 1}),
        ("QLinearGlobalAveragePool", x + result, {"channels_last": graph.pick([0, 1])}),
        ("QLinearAveragePool", x + result, {"kernel_shape": [2, 3]}),
        (
            "QGemm",
            [*rows, *w, graph.constant(np.arange(9, dtype=np.int32)), *result],
            {"transB": 1},
        ),
    ]
    kind, operands, attributes = graph.pick(options)
    graph.notes.append(kind)
    return graph.to_float(graph.op(kind, *operands, domain=MICROSOFT, **attributes))


def build(graph: Builder) -> None:
    graph.opset = 21
    make = graph.pick([product, product, convolution, convolution, blocks, blocks, table, on_bytes])
    graph.notes.append(make.__name__)
    graph.outputs.append(make(graph))
