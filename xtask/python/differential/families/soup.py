"""Any operators, with views of views, values that are read twice and empty tensors."""

import math

import numpy as np
from onnx import helper

from differential.builder import END, Builder, Shape

Value = tuple[str, Shape]

STEPS_FOR_ANY_RANK = ["unary", "binary", "binary", "where", "expand", "reshape", "reshape"]
STEPS_WITH_AN_AXIS = [
    "permute", "permute", "slice", "slice", "slice", "concat", "concat", "tile", "pad", "gather",
    "split", "reduce", "softmax", "cumsum", "product", "product", "scatter", "elements", "norm",
    "triangle", "if",
]  # fmt: skip
UNARY_OPERATORS = [
    "Tanh", "Relu", "Neg", "Abs", "Sigmoid", "Identity", "Sin", "Erf", "Softsign", "Gelu", "Elu",
]  # fmt: skip
REDUCTIONS = ["Sum", "Mean", "Max", "Min", "L1", "SumSquare", "LogSumExp"]


def build(graph: Builder) -> None:
    shape = [graph.pick([1, 2, 2, 3, 4, 4, 6, 17, 32]) for _ in range(graph.random.randint(1, 4))]
    while math.prod(shape) > 5000:
        shape.pop()
    if graph.chance(0.04, "empty"):
        shape[graph.random.randrange(len(shape))] = 0
    pool = [(graph.normal_input(shape), shape)]
    for _ in range(graph.random.randint(2, 18)):
        x, shape = pool[-1] if graph.chance(0.8) else graph.pick(pool)
        if result := random_step(graph, x, shape, pool):
            y, shape = result
            if math.prod(shape) <= 20000 and len(shape) <= 6:
                pool.append((graph.maybe_output(y, 0.15), shape))
    graph.outputs.append(graph.op("Identity", pool[-1][0]))


def random_step(graph: Builder, x: str, shape: Shape, pool: list[Value]) -> Value | None:
    """One operator on `x`, or nothing if the one that is drawn does not suit its shape."""
    rank, count = len(shape), math.prod(shape)
    axis = graph.random.randrange(rank) if rank else 0
    length = shape[axis] if rank else 1

    def resized(*sizes: int) -> Shape:
        return [*shape[:axis], *sizes, *shape[axis + 1 :]]

    def operand(wanted: Shape) -> str:
        known = [name for name, sizes in pool if sizes == wanted]
        if known and graph.chance(0.7):
            return graph.pick(known)
        return graph.weight(wanted) if graph.chance(0.6) else graph.normal_input(wanted)

    match graph.pick(STEPS_FOR_ANY_RANK + (STEPS_WITH_AN_AXIS if rank else [])):
        case "unary":
            return graph.op(graph.pick(UNARY_OPERATORS), x), shape
        case "binary":
            other = operand(graph.pick([shape, [graph.pick([1, size]) for size in shape][axis:]]))
            if graph.chance(0.2):
                other = graph.scalar(graph.pick([0, 1, -1, 2]))
            kind = graph.pick(["Add", "Sub", "Mul", "Max", "Min"])
            return graph.either_order(kind, x, other), shape
        case "where":
            condition = graph.input(graph.bools([graph.pick([1, size]) for size in shape], 0.5))
            return graph.op("Where", condition, x, operand(shape)), shape
        case "expand":
            expanded = [*shape[:axis], graph.pick([1, 2, 3]), *shape[axis:]]
            return graph.op("Expand", graph.unsqueeze(x, axis), graph.ints(expanded)), expanded
        case "reshape":
            factors = random_factors(graph, count)
            return graph.op("Reshape", x, graph.ints(factors), allowzero=1), factors
        case "permute":
            order = graph.permutation(rank)
            return graph.permute(x, *order), [shape[i] for i in order]
        case "slice":
            start, end, step = random_slice(graph, length)
            kept = len(range(length)[start:end:step])
            return graph.slice(x, axis, start, end, step), resized(kept)
        case "concat":
            others = graph.random.randint(1, 2)
            sizes = [graph.pick([length, length, 1, 2, 0]) for _ in range(others)]
            parts = [x, *(operand(resized(size)) for size in sizes)]
            graph.random.shuffle(parts)
            return graph.op("Concat", *parts, axis=axis), resized(length + sum(sizes))
        case "tile":
            repeats = graph.ints([2 if i == axis else 1 for i in range(rank)])
            return graph.op("Tile", x, repeats), resized(2 * length)
        case "pad" if count:
            mode = graph.pick(["constant", "edge", "reflect", "wrap"])
            pads = [graph.random.randint(0, min(3, length - 1)) for _ in range(2)]
            y = graph.op("Pad", x, graph.ints(pads), "", graph.ints([axis]), mode=mode)
            return y, resized(length + sum(pads))
        case "gather" if count:
            sizes = graph.pick([[], [1], [3], [2, 2], [length]])
            values = graph.indices(-length, length, sizes)
            indices = graph.ints(values) if graph.chance(0.5) else graph.input(values)
            return graph.op("Gather", x, indices, axis=axis), resized(*sizes)
        case "split" if count:
            cut = graph.random.randint(0, length)
            lengths = graph.ints([cut, length - cut])
            first, second = graph.op_with_outputs("Split", 2, x, lengths, axis=axis)
            pool.append((first, resized(cut)))
            return second, resized(length - cut)
        case "reduce":
            return random_reduction(graph, x, shape)
        case "softmax":
            return graph.op(graph.pick(["Softmax", "LogSoftmax"]), x, axis=axis), shape
        case "cumsum":
            reverse, exclusive = graph.pick([0, 1]), graph.pick([0, 1])
            y = graph.op("CumSum", x, graph.ints(axis), reverse=reverse, exclusive=exclusive)
            return y, shape
        case "product" if count:
            size = graph.pick([1, 3, 17, shape[-1]])
            if rank > 1 and graph.chance(0.4):
                left = operand([size, shape[-2]])
                return graph.op("MatMul", left, x), [*shape[:-2], size, shape[-1]]
            right = operand([*graph.pick([[], shape[:-2]]), shape[-1], size])
            return graph.op("MatMul", x, right), [*shape[:-1], size]
        case "scatter" if count:
            indices = graph.input(graph.indices(0, length, resized(1)))
            updates, reduction = operand(resized(1)), graph.pick(["none", "add"])
            y = graph.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)
            return y, shape
        case "elements" if count:
            indices = graph.input(graph.indices(0, length, resized(3)))
            return graph.op("GatherElements", x, indices, axis=axis), resized(3)
        case "norm" if count:
            scale, shift = operand(shape[axis:]), operand(shape[axis:])
            return graph.op("LayerNormalization", x, scale, shift, axis=axis, epsilon=0.1), shape
        case "triangle" if rank > 1:
            diagonal = graph.ints(graph.random.randint(-2, 2))
            return graph.op("Trilu", x, diagonal, upper=graph.pick([0, 1])), shape
        case "if":
            branches = {}
            for branch, kind in (("then_branch", "Add"), ("else_branch", "Mul")):
                name = f"{branch}{len(graph.nodes)}"
                node = helper.make_node(kind, [x, operand(shape)], [name])
                output = helper.make_tensor_value_info(name, graph.float_type, shape)
                branches[branch] = helper.make_graph([node], name, [], [output])
            return graph.op("If", graph.input(np.array(graph.chance(0.5))), **branches), shape
    return None


def random_factors(graph: Builder, count: int) -> Shape:
    factors: Shape = []
    for _ in range(graph.random.randint(0, 3)):
        factors.append(graph.pick([divisor for divisor in range(1, 20) if count % divisor == 0]))
        count //= factors[-1]
    factors.insert(graph.random.randint(0, len(factors)), count)
    return factors


def random_slice(graph: Builder, length: int) -> tuple[int, int, int]:
    """A start, an end and a step."""
    step = graph.pick([1, 1, 1, 2, 3, -1, -2])
    low, high = sorted(graph.random.randint(0, length) for _ in range(2))
    high += graph.chance(0.9)  # So that few slices are empty.
    return (low, high, step) if step > 0 else (high, graph.pick([low, -END]), step)


def random_reduction(graph: Builder, x: str, shape: Shape) -> Value:
    rank = len(shape)
    axes = sorted(graph.random.sample(range(rank), graph.random.randint(1, rank)))
    keepdims = graph.pick([0, 1])
    kind = graph.pick(REDUCTIONS if math.prod(shape) else ["Sum"])
    sizes = [1 if i in axes else size for i, size in enumerate(shape) if keepdims or i not in axes]
    return graph.reduce(kind, x, axes, keepdims), sizes
