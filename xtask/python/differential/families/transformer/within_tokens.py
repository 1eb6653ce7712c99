"""Random work that treats each token alone, so that packing may see through it."""

import math

from differential.builder import END, Builder, Shape

STEPS = [
    "regroup", "permute", "slice", "join", "repeat", "product", "rows", "reduce", "softmax",
    "norm", "gather", "add",
]  # fmt: skip


def within_tokens(graph: Builder, x: str, token_shape: Shape) -> str:
    """Keeps the shape `[batch, length, *token_shape]`."""
    shape = token_shape
    for _ in range(graph.random.randint(1, 4)):
        x, shape = random_step(graph, x, shape)
    if math.prod(shape) != math.prod(token_shape):
        x = graph.linear(graph.reshape(x, [0, 0, -1]), math.prod(shape), math.prod(token_shape))
    return graph.reshape(x, [0, 0, *token_shape])


def random_step(graph: Builder, x: str, shape: Shape) -> tuple[str, Shape]:
    """The shapes that it takes and gives are those of one token."""
    rank, count = len(shape), math.prod(shape)
    token_axis = graph.random.randrange(rank)
    axis, size = token_axis + 2, shape[token_axis]

    def resized(*sizes: int) -> Shape:
        return [*shape[:token_axis], *sizes, *shape[token_axis + 1 :]]

    match kind := graph.pick(STEPS, "within"):
        case "regroup":
            factor = graph.pick([n for n in range(1, count + 1) if count % n == 0])
            sizes = graph.pick([[count], [factor, count // factor], [factor, 1, count // factor]])
            return graph.reshape(x, [0, 0, *sizes]), sizes
        case "permute":
            order = graph.permutation(rank)
            return graph.permute(x, 0, 1, *(i + 2 for i in order)), [shape[i] for i in order]
        case "slice":
            start, step = graph.random.randrange(size), graph.pick([1, 1, 2, -1])
            y = graph.slice(x, axis, start, END if step > 0 else -END, step)
            return y, resized(len(range(size)[start::step]))
        case "join":
            other = graph.pick([x, graph.op("Neg", x)])
            return graph.op("Concat", x, other, axis=axis), resized(2 * size)
        case "repeat":
            repeats = [2] + [1] * (rank - token_axis)
            y = graph.op("Expand", graph.unsqueeze(x, axis), graph.ints(repeats))
            return y, resized(2, size)
        case "product":
            columns = graph.pick([1, 3, 16])
            return graph.linear(x, shape[-1], columns), [*shape[:-1], columns]
        case "rows":
            # The batch and the length move to just before the last axis, and back.
            moved = graph.permute(x, *range(2, rank + 1), 0, 1, rank + 1)
            y = graph.linear(moved, shape[-1], shape[-1])
            return graph.permute(y, rank - 1, rank, *range(rank - 1), rank + 1), shape
        case "reduce":
            reduced = graph.reduce(graph.pick(["Mean", "Sum", "L2"]), x, [axis])
            return graph.op("Add", x, reduced), shape
        case "softmax":
            return graph.op(graph.pick(["Softmax", "LogSoftmax"]), x, axis=axis), shape
        case "norm":
            scale = graph.weight(shape[token_axis:])
            return graph.op("LayerNormalization", x, scale, axis=axis, epsilon=0.1), shape
        case "gather":
            indices = graph.ints(graph.indices(0, size, [3]))
            return graph.op("Gather", x, indices, axis=axis), resized(3)
        case "add":
            return graph.either_order("Add", x, graph.weight(shape[token_axis:])), shape
    raise ValueError(f"unknown step {kind}")
