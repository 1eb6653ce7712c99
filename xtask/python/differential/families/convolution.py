"""Stacks of convolutions and pools with random attributes, and what networks put between them."""

from typing import Any

import numpy as np

from differential.builder import Builder

FEEDS = 2


def sliding(graph: Builder, rank: int, may_dilate: bool) -> dict[str, Any]:
    """Attributes with which a window fits any input."""
    kernel = [graph.pick([1, 2, 3, 3, 4]) for _ in range(rank)]
    attributes: dict[str, Any] = {"kernel_shape": kernel}
    if graph.chance(0.4, "strides"):
        attributes["strides"] = [graph.pick([1, min(size, 2), min(size, 3)]) for size in kernel]
    if graph.chance(0.25, "same"):
        return attributes | {"auto_pad": graph.pick(["SAME_UPPER", "SAME_LOWER"])}
    dilations = [1] * rank
    if may_dilate and graph.chance(0.3, "dilations"):
        dilations = attributes["dilations"] = [graph.pick([1, 2, 3]) for _ in range(rank)]
    reaches = [(size - 1) * step for size, step in zip(kernel, dilations, strict=True)]
    before = [graph.pick([0, reach // 2, reach]) for reach in reaches]
    return attributes | {"pads": before + [r - b for r, b in zip(reaches, before, strict=True)]}


def convolution(graph: Builder, x: str, channels: int, rank: int) -> tuple[str, int]:
    groups = graph.pick([1, 1, 1, channels, 2 - channels % 2], "groups")
    outputs = groups * graph.pick([1, 1, 2, 3] if groups > 2 else [1, 5, 16, 24, 32])
    attributes = sliding(graph, rank, may_dilate=True)
    if rank == 2 and graph.chance(0.3, "3x3"):
        attributes = {"kernel_shape": [3, 3], "pads": [1] * 4}
    kind, shape = "Conv", [outputs, channels // groups, *attributes["kernel_shape"]]
    if graph.chance(0.25, "transposed"):
        kind, shape[:2] = "ConvTranspose", [channels, outputs // groups]
        if "strides" in attributes and "pads" in attributes:
            attributes["output_padding"] = [graph.pick([0, s - 1]) for s in attributes["strides"]]
    elif graph.chance(0.2, "padded"):
        pads = [0, 0, *graph.indices(0, 3, [rank]), 0, 0, *graph.indices(0, 3, [rank])]
        x = graph.op("Pad", x, graph.ints(pads), graph.scalar(graph.pick([0.0, 0.0, 0.5])))
    weights = graph.weight(shape, float(np.prod(shape) / outputs) ** -0.5)
    bias = [graph.weight([outputs], 0.3)] if graph.chance(0.7, "bias") else []
    return graph.op(kind, x, weights, *bias, group=groups, **attributes), outputs


def pool(graph: Builder, x: str, rank: int) -> str:
    kind = graph.pick(["MaxPool", "AveragePool", "LpPool"], "pool")
    attributes = sliding(graph, rank, may_dilate=False)
    if kind == "AveragePool":
        attributes["count_include_pad"] = graph.pick([0, 1])
    if kind == "MaxPool" and "pads" in attributes:
        attributes["ceil_mode"] = graph.pick([0, 1])
    return graph.op(kind, x, **attributes)


def finish(graph: Builder, x: str, channels: int) -> str:
    if graph.chance(0.25, "batch norm"):
        scale, bias, mean = (graph.weight([channels], 0.5) for _ in range(3))
        variance = graph.constant(np.abs(graph.normal([channels])) + 0.5)
        x = graph.op("BatchNormalization", x, scale, bias, mean, variance)
    kind = graph.pick(["Identity", "Relu", "Relu", "Clip", "SiLU"], "activation")
    if kind == "Clip":
        return graph.op(kind, x, graph.scalar(0.0), graph.scalar(1.5))
    return graph.op("Mul", x, graph.op("Sigmoid", x)) if kind == "SiLU" else graph.op(kind, x)


def build(graph: Builder) -> None:
    rank, channels = graph.pick([1, 2, 2, 2, 3], "rank"), graph.pick([1, 3, 16, 32])
    names: list[int | str] = ["batch", channels, *(f"side{dim}" for dim in range(rank))]
    x = graph.declare_input("x", graph.float_type, names)
    for _ in range(FEEDS):
        field = graph.indices(1, [90, 22, 7][rank - 1], [rank]).tolist()
        graph.feeds.append({"x": graph.normal([graph.pick([1, 1, 3]), channels, *field])})
    graph.feeds = graph.feeds[-FEEDS:]
    for _ in range(graph.pick([1, 2, 3])):
        x, channels = convolution(graph, x, channels, rank)
        x = graph.maybe_output(finish(graph, x, channels))
        if graph.chance(0.3, "branch"):
            weights = graph.weight([channels, channels, *[1] * rank], channels**-0.5)
            branch = graph.op("Conv", x, weights)
            if graph.chance(0.6, "residual"):
                x = finish(graph, graph.either_order("Add", x, branch), channels)
            else:
                x, channels = graph.op("Concat", x, branch, axis=1), 2 * channels
        if graph.chance(0.35):
            x = pool(graph, x, rank)
    if graph.chance(0.3, "global"):
        x = graph.op(graph.pick(["GlobalAveragePool", "GlobalMaxPool"]), x)
    graph.outputs.append(x)
