"""One kernel on sizes that need several blocks, threads and ragged edges."""

from differential.builder import Builder

KERNELS = ["gemm", "gemm", "sparse", "reduce", "softmax", "norm", "transpose", "top"]
SIZE_RANGES = [(1, 40), (1, 300), (250, 700)]


def build(graph: Builder) -> None:
    m, k, n = (graph.pick([graph.random.randint(*it) for it in SIZE_RANGES]) for _ in range(3))
    graph.notes.append(f"{m}x{k}x{n}")
    x = graph.normal_input([m, k])
    match graph.pick(KERNELS, "kernel"):
        case "gemm":
            y = gemm(graph, x, m, k, n)
        case "sparse":
            y = sparse_product(graph, x, k, n)
        case "reduce":
            kind = graph.pick(["Sum", "Mean", "Max", "Min", "L2", "LogSumExp"])
            y = graph.reduce(kind, x, graph.pick([[0], [1], [0, 1]]))
        case "softmax":
            y = graph.op(graph.pick(["Softmax", "LogSoftmax"]), x, axis=graph.pick([0, 1]))
        case "norm":
            y = graph.op("LayerNormalization", x, graph.weight([k]), graph.weight([k]), epsilon=0.1)
        case "transpose":
            y = graph.op("Add", graph.permute(x, 1, 0), graph.normal_input([k, m]))
        case "top":
            count = graph.ints([graph.random.randint(1, k)])
            y, _ = graph.op_with_outputs("TopK", 2, x, count, largest=graph.pick([0, 1]))
    graph.outputs.append(graph.op(graph.pick(["Identity", "Relu", "Tanh"]), y))


def gemm(graph: Builder, x: str, m: int, k: int, n: int) -> str:
    transpose_a, transpose_b = graph.pick([0, 1]), graph.pick([0, 1])
    weights = graph.normal([n, k] if transpose_b else [k, n], k**-0.5)
    a = graph.normal_input([k, m]) if transpose_a else x
    b = graph.input(weights) if graph.chance(0.5) else graph.constant(weights)
    bias = graph.weight(graph.pick([[n], [m, 1], [m, n]]))
    alpha = graph.pick([1.0, 0.5])
    return graph.op("Gemm", a, b, bias, transA=transpose_a, transB=transpose_b, alpha=alpha)


def sparse_product(graph: Builder, x: str, k: int, n: int) -> str:
    weights = graph.normal([k, n]) * graph.bools([k, n], graph.pick([0.01, 0.05, 0.15]))
    if graph.chance(0.6):
        return graph.op("MatMul", x, graph.constant(weights))
    return graph.op("MatMul", graph.constant(weights.T.copy()), graph.permute(x, 1, 0))
