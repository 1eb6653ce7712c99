"""Two products around a softmax, of fixed shapes, with anything in between."""

import math

import numpy as np

from differential.builder import LOWEST_FLOAT, Builder, Shape
from differential.families.scores import mask_scores, softmax

STEPS = [
    "scale", "bias", "bias", "mask", "mask", "mask", "triangle", "triangle", "floor", "cap",
    "fold", "from",
]  # fmt: skip


def build(graph: Builder) -> None:
    # Axes of one size let a fusion confuse them without a shape error.
    common = graph.pick([2, 4, 5])
    batch = [graph.pick([1, 2, 3, common]) for _ in range(graph.pick([0, 1, 2, 2, 2, 3]))]
    queries = graph.pick([1, common, common, common, 7, 17, 33, 70])
    keys = queries if graph.chance(0.7) else graph.pick([1, common, 9, 40, 130])
    key_size = graph.pick([1, common, common, 16, 19, 64])
    value_size = graph.pick([common, common, 1, 16, 33])
    graph.notes.append(f"{batch} q{queries} k{keys} d{key_size} v{value_size}")

    q, k = operand(graph, batch, queries, key_size), operand(graph, batch, key_size, keys)
    scores = graph.op("Mul", graph.op("MatMul", q, k), graph.scalar(key_size**-0.5))
    shape = [*batch, queries, keys]
    for _ in range(graph.random.randint(0, 3)):
        step = graph.pick(STEPS, "step")
        if step == "fold":
            shape = [*graph.pick([[math.prod(batch)], batch[::-1], [1, *batch]]), queries, keys]
            scores = graph.reshape(scores, shape)
        else:
            scores = elementwise_step(graph, step, scores, shape)
        graph.maybe_output(scores, 0.02)
    axis = graph.pick([0, -2]) if graph.chance(0.05, "softmax-axis") else -1
    weights = softmax(graph, scores, axis)
    if shape[:-2] != batch:
        weights = graph.reshape(weights, [*batch, queries, keys])
    graph.outputs.append(graph.op("MatMul", weights, operand(graph, batch, keys, value_size)))


def operand(graph: Builder, batch: Shape, rows: int, columns: int) -> str:
    """Queries, keys or values, as a transposed input."""
    if graph.chance(0.08, "broadcast-operand"):
        narrowed = [graph.pick([1, size]) for size in batch]
        batch = graph.pick([narrowed, batch[::-1], batch[1:], [*batch, 1]], "lead")
    shape = [*batch, rows, columns]
    order = graph.permutation(len(shape))
    x = graph.normal_input([shape[order.index(axis)] for axis in range(len(shape))])
    if graph.chance(0.2):
        x = graph.op("Mul", x, graph.scalar(graph.pick([0.5, -0.5, 2, 1e-4])))
    return graph.maybe_output(graph.permute(x, *order))


def broadcastable_to(graph: Builder, shape: Shape) -> Shape:
    sizes = [graph.pick([1, size, size]) for size in shape]
    return sizes[graph.random.randint(0, len(shape) - 1) :]


def elementwise_step(graph: Builder, step: str, scores: str, shape: Shape) -> str:
    match step:
        case "scale":
            kind = graph.pick(["Mul", "Div"])
            return graph.op(kind, scores, graph.scalar(graph.pick([0.5, 2, -1, 0.01], "by")))
        case "bias":
            values = graph.normal(broadcastable_to(graph, shape))
            kind = graph.pick(["Add", "Sub"])
            bias = graph.input(values) if graph.chance(0.6) else graph.constant(values)
            return graph.op(kind, scores, bias)
        case "from":
            return graph.op("Sub", graph.normal_input(broadcastable_to(graph, shape)), scores)
        case "mask":
            values = graph.bools(broadcastable_to(graph, shape), graph.pick([0.3, 0.8, 1]))
            keep = graph.input(values) if graph.chance(0.7) else graph.constant(values)
            return mask_scores(graph, scores, keep)
        case "triangle":
            return mask_scores(graph, scores, nearly_causal_mask(graph, shape))
        case "floor":
            floor = graph.scalar(graph.pick([LOWEST_FLOAT, -1e4, -1], "floor"))
            return graph.either_order("Max", scores, floor)
        case "cap":
            return graph.op("Tanh", scores)
    raise ValueError(f"unknown step {step}")


def nearly_causal_mask(graph: Builder, shape: Shape) -> str:
    queries, keys = shape[-2:]
    diagonal = graph.pick([0, 0, 0, 1, -1, keys - queries], "diagonal")
    values = np.tri(queries, keys, diagonal, dtype=bool)
    if graph.chance(0.15, "flaw"):
        values[graph.random.randrange(queries), graph.random.randrange(keys)] ^= True
    keep = graph.constant(values)
    if graph.chance(0.3, "and"):
        other = graph.input(graph.bools(broadcastable_to(graph, shape), 0.7))
        keep = graph.either_order("And", keep, other)
    return keep
