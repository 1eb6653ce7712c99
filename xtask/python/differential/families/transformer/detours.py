"""Odd work between the layers, some of which mixes tokens and so must prevent packing."""

from differential.builder import END, Builder
from differential.families.transformer.context import MOST_POSITIONS, Context
from differential.families.transformer.within_tokens import within_tokens

DETOURS = [
    "positions", "counted", "by-sequence", "by-place", "shared", "length", "batch", "mask", "flat",
    "time-first", "channels", "features", "mean", "cumsum", "flip", "first", "batch-mean", "pick",
    "halves", "gate", "square", "matrix", "regroup", "einsum", "sort",
]  # fmt: skip


def detour(graph: Builder, context: Context, x: str) -> str:
    """Keeps the shape `[batch, length, width]`."""
    batch, length, width = context.batch, context.length, context.width
    if graph.chance(0.35):
        return within_tokens(graph, x, [width])

    def any_axis() -> int:
        return graph.pick([0, 1, 2], "axis")

    match kind := graph.pick(DETOURS, "detour"):
        case "positions":
            table = graph.weight([MOST_POSITIONS, width])
            return graph.either_order("Add", x, graph.op("Gather", table, context.positions))
        case "counted":
            table = graph.weight([MOST_POSITIONS + 1, width])
            counts = graph.op("CumSum", context.mask, graph.ints(1))
            return graph.op("Add", x, graph.op("Gather", table, counts))
        case "by-sequence":
            bias = graph.unsqueeze(context.extra_input("batch", width), 1)
            return graph.either_order("Add", x, bias)
        case "by-place":
            scale = context.extra_input("length", graph.pick([1, width]))
            return graph.either_order("Mul", x, scale)
        case "shared":
            table = context.extra_input(context.heads, context.head_size, width)
            bias = graph.reduce("Mean", table, [0, 1], graph.pick([0, 1]))
            return graph.either_order("Add", x, bias)
        case "length" | "batch":
            size = graph.to_float(length if kind == "length" else batch)
            return graph.op("Div", x, graph.op("Sqrt", size))
        case "mask":
            return graph.either_order("Mul", x, context.float_mask)
        case "flat":
            rows = graph.reshape(x, [-1, width])
            weight, bias = graph.weight([width, width], 0.4), graph.weight([width])
            rows = graph.op("Gemm", rows, weight, bias, transB=1)
            return graph.op("Reshape", rows, context.shape_tensor(batch, length, width))
        case "time-first":
            return graph.permute(graph.linear(graph.permute(x, 1, 0, 2), width, width), 1, 0, 2)
        case "channels":
            scaled = graph.op("Mul", graph.permute(x, 0, 2, 1), graph.weight([width, 1]))
            return graph.permute(scaled, 0, 2, 1)
        case "features":
            return graph.op("Softmax", x, axis=any_axis())
        case "mean" | "batch-mean":
            return graph.op("Add", x, graph.reduce("Mean", x, [1 if kind == "mean" else 0]))
        case "cumsum":
            return graph.op("Tanh", graph.op("CumSum", x, graph.ints(any_axis())))
        case "flip":
            return graph.flip(x, any_axis())
        case "first":
            return graph.op("Add", x, graph.slice(x, any_axis(), 0, 1))
        case "pick":
            return graph.op("Gather", x, graph.ints(graph.indices(-width, width, [width])), axis=2)
        case "halves":
            second, first = graph.slice(x, 2, width // 2, END), graph.slice(x, 2, 0, width // 2)
            return graph.op("Concat", second, first, axis=-1)
        case "gate":
            total = graph.reduce(graph.pick(["Sum", "L2"]), x, [2])
            return graph.op("Mul", x, graph.op("Sigmoid", total))
        case "square":
            weight = graph.op("Mul", context.extra_input(width, width), graph.scalar(width**-0.5))
            return graph.op("MatMul", x, weight)
        case "matrix":
            mixing = graph.op("Softmax", context.extra_input("length", "length"))
            return graph.op("MatMul", mixing, x)
        case "regroup":
            permuted = graph.permute(x, *graph.pick([(1, 0, 2), (0, 2, 1)], "order"))
            return graph.op("Reshape", permuted, context.shape_tensor(batch, length, width))
        case "einsum":
            return graph.op("Einsum", x, graph.weight([width, width], 0.4), equation="bld,ed->ble")
        case "sort":
            return graph.op_with_outputs("TopK", 2, x, graph.ints([width]))[0]
    raise ValueError(f"unknown detour {kind}")
