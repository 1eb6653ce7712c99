"""The attention of one layer, with its projections, masks and position encodings."""

import numpy as np

from differential.builder import Builder, SymbolicShape
from differential.families.scores import mask_scores, softmax
from differential.families.transformer.context import Context
from differential.families.transformer.within_tokens import within_tokens


def attention_masks(graph: Builder, context: Context) -> list[str]:
    """Bool tensors to apply to the scores in turn. The forms not picked stay as dead nodes."""
    batch, length, heads, distance = context.batch, context.length, context.heads, context.distance

    def queries() -> str:
        return graph.unsqueeze(context.is_real, 1, 3)

    keys = graph.unsqueeze(context.is_real, 1, 2)
    causal = graph.op("GreaterOrEqual", distance, graph.ints(0))
    window = graph.op("LessOrEqual", graph.op("Abs", distance), graph.ints(2))
    is_second_head = np.arange(heads).reshape(heads, 1, 1) == 1
    forms = {
        "keys": [keys],
        "none": [],
        "causal": [causal],
        "causal,keys": [causal, keys],
        "keys,causal": [keys, causal],
        "causal&keys": [graph.op("And", causal, keys)],
        "window&keys": [graph.op("And", window, keys)],
        "queries": [queries()],
        "both": [graph.op("And", keys, queries())],
        "strict&keys": [graph.op("And", graph.op("Greater", distance, graph.ints(0)), keys)],
    }
    full_shape = context.shape_tensor(batch, graph.pick([1, heads]), length, length)
    forms["expanded"] = [graph.op("Expand", keys, full_shape)]
    forms["one-head"] = [graph.op("Or", keys, graph.constant(is_second_head))]
    return forms[graph.pick([*forms, "keys", "keys", "keys"], "kept")]


def self_attention(graph: Builder, context: Context, x: str, usual_masks: list[str]) -> str:
    heads, width = context.heads, context.width
    key_heads = 1 if graph.chance(0.2, "one-key-head") else heads
    q, k, v = project(graph, context, x, key_heads)
    if graph.chance(0.15, "rotary"):
        positions = graph.unsqueeze(graph.to_float(context.positions), 1)
        angles = graph.op("Mul", positions, graph.weight([context.head_size], 0.1))
        q, k = rotate(graph, q, angles), rotate(graph, k, angles)
    if graph.chance(0.12, "operator"):
        y = attention_operator(graph, context, q, k, v)
    else:
        if key_heads < heads and graph.chance(0.8):
            shape = context.batch, heads, context.length, context.head_size
            k, v = (graph.op("Expand", part, context.shape_tensor(*shape)) for part in (k, v))
        scores = biased_scores(graph, context, q, k)
        for keep in usual_masks if graph.chance(0.8) else attention_masks(graph, context):
            scores = mask_scores(graph, graph.maybe_output(scores, 0.01), keep)
        y = graph.op("MatMul", softmax(graph, scores), v)
    return graph.linear(graph.reshape(graph.permute(y, 0, 2, 1, 3), [0, 0, width]), width, width)


def project(graph: Builder, context: Context, x: str, key_heads: int) -> list[str]:
    """Queries, keys and values, each `[batch, heads, length, head_size]`."""
    width, head_size = context.width, context.head_size
    head_counts = context.heads, key_heads, key_heads
    if key_heads == context.heads and graph.chance(0.3, "joint"):
        joint = graph.linear(x, width, 3 * width)
        parts = graph.op_with_outputs("Split", 3, joint, axis=2, num_outputs=3)
    else:
        parts = [graph.linear(x, width, heads * head_size) for heads in head_counts]
    parts = [graph.reshape(graph.maybe_output(part), [0, 0, -1, head_size]) for part in parts]
    parts = [
        within_tokens(graph, part, [heads, head_size]) if graph.chance(0.1) else part
        for part, heads in zip(parts, head_counts, strict=True)
    ]
    return [graph.permute(part, 0, 2, 1, 3) for part in parts]


def rotate(graph: Builder, x: str, angles: str) -> str:
    straight = graph.op("Mul", x, graph.op("Cos", angles))
    crossed = graph.op("Mul", graph.flip(x, 3), graph.op("Sin", angles))
    return graph.op("Add", straight, crossed)


def attention_operator(graph: Builder, context: Context, q: str, k: str, v: str) -> str:
    # The first key always counts, so that no query is left without one.
    is_first = graph.op("Equal", context.positions, graph.ints(0))
    keys = graph.unsqueeze(graph.op("Or", context.is_real, is_first), 1, 2)
    shape = context.shape_tensor(context.batch, 1, context.length, context.length)
    keep = graph.op("Expand", keys, shape)
    return graph.op("Attention", q, k, v, keep, is_causal=graph.pick([0, 1], "is_causal"))


def biased_scores(graph: Builder, context: Context, q: str, k: str) -> str:
    heads = context.heads
    scores = graph.op("MatMul", q, graph.permute(k, 0, 1, 3, 2))
    scores = graph.op("Div", scores, graph.scalar(context.head_size**0.5))
    if graph.chance(0.15, "alibi"):
        bias = graph.op("Mul", graph.to_float(context.distance), graph.weight([heads, 1, 1], 0.3))
        scores = graph.op("Add", scores, bias)
    if graph.chance(0.1, "fed-bias"):
        shapes: list[SymbolicShape] = [
            ["length"],
            ["length", 1],
            [heads, 1, 1],
            ["batch", 1, 1, "length"],
            [heads, "length", "length"],
        ]
        scores = graph.op("Add", scores, context.extra_input(*graph.pick(shapes, "shape")))
    return scores
