"""Layer and RMS norms spelled out in small operators, and graphs that only look like them."""

import math

from differential.builder import Builder, Shape


def build(graph: Builder) -> None:
    common = graph.pick([3, 4, 17])
    shape = [graph.pick([1, 2, common, common]) for _ in range(graph.random.randint(0, 3))]
    shape.append(graph.pick([common, common, common, 1, 33, 100]))
    graph.notes.append(str(shape))
    x = graph.input(graph.normal(shape) + graph.pick([0, 0, 3]))
    y = spelled_norm(graph, x, shape, near_miss=0.1)
    if graph.chance(0.3):
        y = graph.slice(y, graph.random.randrange(len(shape)), 0, 1)
    graph.outputs.append(y)


def spelled_norm(graph: Builder, x: str, shape: Shape, near_miss: float) -> str:
    """Each step is, with chance `near_miss`, something a little different that must not fuse."""
    rank = len(shape)
    axis_count = graph.random.randint(1, rank) if graph.chance(near_miss) else 1
    axes = list(range(rank - axis_count, rank))

    def mean(value: str) -> str:
        over = [graph.random.randrange(rank)] if graph.chance(near_miss, "other-axis") else axes
        keepdims = 0 if graph.chance(near_miss / 2, "no-keepdims") else 1
        if graph.chance(0.7):
            return graph.maybe_output(graph.reduce("Mean", value, over, keepdims))
        count = math.prod(shape[axis] for axis in over) + graph.chance(near_miss, "count+1")
        return graph.op("Div", graph.reduce("Sum", value, over, keepdims), graph.scalar(count))

    centred = x
    if graph.chance(0.7):
        centre = mean(x)
        operands = (centre, x) if graph.chance(near_miss, "mean-x") else (x, centre)
        centred = graph.maybe_output(graph.op("Sub", *operands))

    base = x if graph.chance(near_miss, "uncentred-variance") else centred
    power = 4 if graph.chance(near_miss, "power4") else 2
    if graph.chance(0.5):
        square = graph.op("Pow", base, graph.scalar(power))
    else:
        square = graph.op("Mul", base, base)

    epsilon = graph.scalar(graph.pick([1e-5, 1e-3, 0.5]))
    if graph.chance(near_miss, "epsilon-outside"):
        root = square_root(graph, mean(graph.maybe_output(square)))
        deviation = graph.either_order("Add", root, epsilon)
    else:
        variance = graph.either_order("Add", mean(graph.maybe_output(square)), epsilon)
        deviation = graph.maybe_output(square_root(graph, graph.maybe_output(variance)))

    numerator = x if graph.chance(near_miss, "uncentred-top") else centred
    if graph.chance(0.5):
        y = graph.op("Div", numerator, deviation)
    else:
        y = graph.either_order("Mul", numerator, graph.op("Reciprocal", deviation))
    return scale_and_shift(graph, y, shape, axes[0], near_miss)


def square_root(graph: Builder, x: str) -> str:
    return graph.op("Sqrt", x) if graph.chance(0.7) else graph.op("Pow", x, graph.scalar(0.5))


def scale_and_shift(graph: Builder, y: str, shape: Shape, first_axis: int, near_miss: float) -> str:
    sequences = [["Mul", "Add"], ["Mul"], ["Add", "Mul"], ["Mul", "Mul", "Add", "Add"], []]
    for kind in graph.pick(sequences):
        sizes = shape[first_axis:]
        if graph.chance(near_miss * 2, "odd-affine"):
            sizes = [graph.pick([1, size]) for size in shape][graph.random.randint(0, len(shape)) :]
        is_fed = graph.chance(near_miss, "fed-affine")
        operand = graph.normal_input(sizes) if is_fed else graph.weight(sizes)
        y = graph.either_order(kind, graph.maybe_output(y), operand)
    return y
