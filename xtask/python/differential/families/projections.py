"""Several products of one input, whose weights may be shared, transposed or mostly zeros."""

from differential.builder import Builder, Shape


def build(graph: Builder) -> None:
    pruned = graph.chance(0.4, "pruned")
    inner = graph.pick([128, 131, 200] if pruned else [1, 4, 16, 33, 70])
    batch = [graph.pick([1, 2, 4, 7, 19]) for _ in range(graph.random.randint(0, 2))]
    x = graph.normal_input([*batch, inner])
    earlier_weights: list[tuple[str, int]] = []
    for _ in range(graph.random.randint(1, 5)):
        columns = graph.pick([128, 150, inner] if pruned else [1, 4, 16, 17, 48, 65, inner])
        if earlier_weights and graph.chance(0.25, "reused"):
            weight, columns = graph.pick(earlier_weights)
        else:
            weight = graph.maybe_output(new_weight(graph, inner, columns, pruned))
            earlier_weights.append((weight, columns))
        y = graph.maybe_output(graph.op("MatMul", x, weight), 0.1)
        if graph.chance(0.7):
            y = with_bias(graph, y, batch, columns)
        graph.outputs.append(graph.op("Relu", y) if graph.chance(0.15) else y)
        if columns == inner and graph.chance(0.3, "reversed"):
            graph.outputs.append(graph.op("MatMul", y, graph.permute(weight, 1, 0)))


def new_weight(graph: Builder, rows: int, columns: int, pruned: bool) -> str:
    values = graph.normal([rows, columns], rows**-0.5)
    if pruned:
        values *= graph.bools(values.shape, graph.pick([0.001, 0.02, 0.1, 1]))
    if graph.chance(0.3, "transposed"):
        return graph.permute(graph.constant(values.T.copy()), 1, 0)
    return graph.constant(values)


def with_bias(graph: Builder, y: str, batch: Shape, columns: int) -> str:
    shapes = [
        [columns], [columns], [1], [], [1, columns], [*batch, columns], [*batch, 1],
        [1, 1, 1, columns],
    ]  # fmt: skip
    shape = graph.pick(shapes)
    kind = graph.pick(["Add", "Add", "Add", "Sub"])
    bias = graph.weight(shape) if graph.chance(0.8) else graph.normal_input(shape)
    return graph.either_order(kind, y, bias)
