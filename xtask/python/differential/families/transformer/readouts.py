"""The ways to make an output of the last layer's tokens."""

from differential.builder import END, Builder
from differential.families.transformer.context import Context

READOUTS = ["tokens", "tokens", "first", "last", "sum", "mean", "max", "product", "logits", "count"]


def readout(graph: Builder, context: Context, x: str) -> str:
    float_mask = context.float_mask
    match kind := graph.pick(READOUTS, "head"):
        case "tokens":
            if not graph.will_be_packed:
                return x
            # Packing does not compute the padding, so it cannot be compared.
            return graph.op("Where", graph.unsqueeze(context.is_real, 2), x, graph.scalar(0))
        case "first":
            return graph.linear(graph.op("Gather", x, graph.ints(0), axis=1), context.width, 3)
        case "last":
            return graph.slice(x, 1, -1, END)
        case "sum":
            return graph.reduce("Sum", graph.either_order("Mul", x, float_mask), [1], keepdims=0)
        case "mean":
            return graph.reduce("Mean", x, [1], keepdims=0)
        case "max":
            is_real = graph.unsqueeze(context.is_real, 2)
            is_candidate = graph.op("And", is_real, graph.op("Not", graph.op("IsNaN", x)))
            candidates = graph.op("Where", is_candidate, x, graph.scalar(-100))
            return graph.reduce("Max", candidates, [1], keepdims=0)
        case "product":
            return graph.op("MatMul", graph.permute(float_mask, 0, 2, 1), x)
        case "logits":
            logits = graph.op("Mul", graph.linear(x, context.width, 2), float_mask)
            return graph.nan_to_zero(graph.permute(logits, *graph.pick([(2, 0, 1), (1, 2, 0)])))
        case "count":
            # Each token of padding adds exp(0), so the sum depends on how many there are.
            terms = graph.op("Exp", graph.op("Tanh", graph.op("Mul", x, float_mask)))
            return graph.reduce("Sum", terms, [1], keepdims=0)
    raise ValueError(f"unknown readout {kind}")
