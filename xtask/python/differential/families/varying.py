"""Random operators on inputs whose dimensions have names, each run at several sizes."""

from collections.abc import Callable
from typing import NamedTuple

from differential.builder import END, Builder

FEEDS = 5
MOST_ELEMENTS = 200_000
MOST_RANK = 5
# A dimension's size in each feed.
Size = tuple[int, ...]


class Tensor(NamedTuple):
    name: str
    sizes: list[Size]


def fixed(size: int) -> Size:
    return (size,) * FEEDS


def each(function: Callable[..., int], *sizes: Size) -> Size:
    return tuple(function(*numbers) for numbers in zip(*sizes, strict=True))


def elements(sizes: list[Size]) -> Size:
    total = fixed(1)
    for size in sizes:
        total = each(lambda a, b: a * b, total, size)
    return total


def replaced(x: Tensor, axis: int, *sizes: Size) -> list[Size]:
    return [*x.sizes[:axis], *sizes, *x.sizes[axis + 1 :]]


def size_of(graph: Builder, x: Tensor, axis: int) -> str:
    """One size as a vector, in either of the ways that exporters write it."""
    if graph.chance(0.5):
        return graph.op("Shape", x.name, start=axis, end=axis + 1)
    return graph.unsqueeze(graph.op("Gather", graph.op("Shape", x.name), graph.ints(axis)), 0)


def positions(graph: Builder, x: Tensor, axis: int) -> str:
    limit = graph.op("Squeeze", size_of(graph, x, axis))
    return graph.op("Range", graph.ints(0), limit, graph.ints(1))


def permute(graph: Builder, x: Tensor, _: int) -> Tensor:
    order = graph.permutation(len(x.sizes))
    return Tensor(graph.permute(x.name, *order), [x.sizes[axis] for axis in order])


def merge(graph: Builder, x: Tensor, axis: int) -> Tensor:
    """Joins two dimensions, and sometimes parts them again the other way round."""
    if axis + 1 == len(x.sizes):
        return Tensor(graph.unsqueeze(x.name, axis + 1), [*x.sizes, fixed(1)])
    sizes = [size_of(graph, x, other) for other in range(len(x.sizes))]
    product = graph.op("Mul", *sizes[axis : axis + 2]) if graph.chance(0.5) else graph.ints([-1])
    shape = graph.op("Concat", *sizes[:axis], product, *sizes[axis + 2 :], axis=0)
    before, pair, after = x.sizes[:axis], x.sizes[axis : axis + 2], x.sizes[axis + 2 :]
    y = graph.op("Tanh", graph.op("Reshape", x.name, shape))
    if graph.chance(0.6):
        return Tensor(y, [*before, elements(pair), *after])
    sizes[axis], sizes[axis + 1] = sizes[axis + 1], sizes[axis]
    y = graph.op("Reshape", y, graph.op("Concat", *sizes, axis=0))
    return Tensor(y, [*before, *reversed(pair), *after])


def cut(graph: Builder, x: Tensor, axis: int) -> Tensor:
    if graph.chance(0.25):
        half = graph.op("Div", size_of(graph, x, axis), graph.ints([2]))
        y = graph.op("Slice", x.name, half, graph.ints([END]), graph.ints([axis]))
        return Tensor(y, replaced(x, axis, each(lambda n: n - n // 2, x.sizes[axis])))
    start, end, step = graph.pick(
        [(0, 1, 1), (-1, END, 1), (0, 4, 1), (-3, END, 1), (0, END, 2), (-1, -END, -1), (1, END, 1)]
    )
    size = each(lambda n: len(range(n)[start:end:step]), x.sizes[axis])
    return Tensor(graph.slice(x.name, axis, start, end, step), replaced(x, axis, size))


def join(graph: Builder, x: Tensor, axis: int) -> Tensor:
    parts = [x, cut(graph, x, axis), Tensor(graph.op("Neg", x.name), x.sizes)]
    parts = graph.random.sample(parts, graph.pick([2, 3]))
    size = each(lambda *all_sizes: sum(all_sizes), *(part.sizes[axis] for part in parts))
    y = graph.op("Concat", *(part.name for part in parts), axis=axis)
    return Tensor(y, replaced(x, axis, size))


def pad(graph: Builder, x: Tensor, axis: int) -> Tensor:
    y = graph.op("Pad", x.name, graph.ints([2, 1]), graph.scalar(0.5), graph.ints([axis]))
    return Tensor(y, replaced(x, axis, each(lambda n: n + 3, x.sizes[axis])))


def expand(graph: Builder, x: Tensor, axis: int) -> Tensor:
    other = graph.random.randrange(len(x.sizes))
    ones = graph.ints([1] * (len(x.sizes) - axis))
    shape = graph.op("Concat", size_of(graph, x, other), ones, axis=0)
    y = graph.op("Expand", graph.unsqueeze(x.name, axis), shape)
    return Tensor(y, replaced(x, axis, x.sizes[other], x.sizes[axis]))


def reduce(graph: Builder, x: Tensor, axis: int) -> Tensor:
    kind, keeps = graph.pick(["Sum", "Mean", "Max", "Min"]), len(x.sizes) == 1 or graph.chance(0.5)
    y = graph.reduce(kind, x.name, [axis], int(keeps))
    if keeps and graph.chance(0.7):
        return Tensor(graph.either_order("Add", x.name, y), x.sizes)
    return Tensor(y, replaced(x, axis, *[fixed(1)] * keeps))


def along(graph: Builder, x: Tensor, axis: int) -> Tensor:
    if graph.chance(0.5):
        return Tensor(graph.op(graph.pick(["Softmax", "LogSoftmax"]), x.name, axis=axis), x.sizes)
    flags = {"reverse": graph.pick([0, 1]), "exclusive": graph.pick([0, 1])}
    return Tensor(graph.op("CumSum", x.name, graph.ints(axis), **flags), x.sizes)


def multiply(graph: Builder, x: Tensor, _: int) -> Tensor:
    rank, last = len(x.sizes), x.sizes[-1]
    if last == fixed(last[0]) and graph.chance(0.6):
        return Tensor(graph.linear(x.name, last[0], 4), [*x.sizes[:-1], fixed(4)])
    if rank < 2:
        return x
    y = graph.op("Tanh", x.name)
    y = graph.op("MatMul", y, graph.permute(y, *range(rank - 2), rank - 1, rank - 2))
    y = graph.op("Trilu", y, upper=0) if graph.chance(0.3) else y
    return Tensor(y, [*x.sizes[:-1], x.sizes[-2]])


def look_up(graph: Builder, x: Tensor, axis: int) -> Tensor:
    kind = graph.pick(["constant", "backwards", "best", "write"])
    if kind == "constant":
        y = graph.op("Gather", x.name, graph.ints([-1, 0]), axis=axis)
        return Tensor(y, replaced(x, axis, fixed(2)))
    if kind == "best":
        # Rounding must not decide which is best, so positions are compared.
        ranks = graph.op("Expand", numbered(graph, x, axis), graph.op("Shape", x.name))
        y = graph.op("GatherElements", x.name, graph.op("ArgMax", ranks, axis=axis), axis=axis)
        return Tensor(y, replaced(x, axis, fixed(1)))
    axis = 0 if kind == "write" else axis
    backwards = graph.op("Sub", graph.ints(-1), positions(graph, x, axis))
    if kind == "write":
        rows = graph.op("Neg", x.name)
        return Tensor(graph.op("ScatterND", x.name, graph.unsqueeze(backwards, 1), rows), x.sizes)
    return Tensor(graph.op("Gather", x.name, backwards, axis=axis), x.sizes)


def numbered(graph: Builder, x: Tensor, axis: int) -> str:
    """The position along `axis`, as floats that broadcast to `x`."""
    numbers = graph.to_float(positions(graph, x, axis))
    later = range(1, len(x.sizes) - axis)
    return graph.unsqueeze(numbers, *later) if later else numbers


def add_positions(graph: Builder, x: Tensor, axis: int) -> Tensor:
    share = graph.op("Div", numbered(graph, x, axis), graph.to_float(size_of(graph, x, axis)))
    return Tensor(graph.either_order("Add", x.name, share), x.sizes)


STEPS = [permute, merge, cut, join, pad, expand, reduce, along, multiply, look_up, add_positions]


def select(graph: Builder, x: Tensor, keys: str) -> list[str]:
    """Keeps the rows that the data choose, and goes on with those."""
    chosen = graph.op("Greater", keys, graph.scalar(graph.pick([0.0, 1.5])))
    if graph.chance(0.5):
        rows = graph.op("Compress", x.name, chosen, axis=0)
    else:
        rows = graph.op("GatherND", x.name, graph.permute(graph.op("NonZero", chosen), 1, 0))
    count = graph.op("Shape", rows, end=1)
    both = graph.op("Concat", rows, graph.op("Exp", graph.op("Tanh", rows)), axis=0)
    return [both, graph.reduce("Sum", rows, [0], 0), count]


def build(graph: Builder) -> None:
    choices = [1, 2, 2, 3, 3, 4, 5, 7, 12] + [33, 70] * graph.chance(0.4)
    named = {name: tuple(graph.pick(choices) for _ in range(FEEDS)) for name in "abc"}
    dims: list[int | str] = ["a", "b", "c", 3, 4]
    declared = [graph.pick(dims) for _ in range(graph.pick([1, 2, 2, 3, 3]))]
    sizes = [named[dim] if isinstance(dim, str) else fixed(dim) for dim in declared]
    x = first = Tensor(graph.declare_input("x", graph.float_type, declared), sizes)
    keys = graph.declare_input("keys", graph.float_type, declared[:1])
    graph.feeds = [
        {"x": graph.normal([size[feed] for size in sizes]), "keys": graph.normal([sizes[0][feed]])}
        for feed in range(FEEDS)
    ]
    for _ in range(graph.random.randint(1, 7)):
        step, built = graph.pick(STEPS), len(graph.nodes)
        y = step(graph, x, graph.random.randrange(len(x.sizes)))
        count = elements(y.sizes)
        if min(count) > 0 and max(count) <= MOST_ELEMENTS and len(y.sizes) <= MOST_RANK:
            graph.notes.append(step.__name__)
            x = Tensor(graph.maybe_output(y.name, 0.1), y.sizes)
        else:
            del graph.nodes[built:]
    graph.outputs.append(graph.op("Identity", x.name))
    if graph.chance(0.25, "select"):
        graph.outputs += select(graph, x if x.sizes[0] == sizes[0] else first, keys)
