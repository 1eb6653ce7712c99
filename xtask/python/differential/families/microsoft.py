"""One of the operators on floats that onnxruntime's optimisers write."""

from typing import Any

import numpy as np

from differential.builder import Builder


def apply(graph: Builder, kind: str, count: int, *inputs: str, **attributes: Any) -> list[str]:
    graph.notes.append(f"{kind} {attributes}")
    return graph.op_with_outputs(kind, count, *inputs, domain="com.microsoft", **attributes)


def maybe(graph: Builder, name: str, note: str) -> str:
    return name if graph.chance(0.5, note) else ""


def int32(graph: Builder, values: Any) -> str:
    return graph.input(np.asarray(values, np.int32))


def padding(graph: Builder, batch: int, queries: int, keys: int) -> str:
    lengths = graph.indices(1, keys + 1, [batch])
    seen = np.arange(keys) < lengths[:, None]
    forms = {"lengths": lengths, "keys": seen, "pairs": seen[:, None].repeat(queries, 1)}
    form = graph.pick(["", *forms], "mask")
    return form and int32(graph, forms[form])


def attention(graph: Builder) -> list[str]:
    batch, length, cached = graph.pick([1, 2]), graph.pick([1, 5]), graph.pick([0, 0, 3], "past")
    heads, size, keys = graph.pick([1, 3]), 8, length + cached
    options = {
        "num_heads": heads,
        "unidirectional": graph.pick([0, 1]),
        "scale": graph.pick([0.0, 0.2]),
    }
    mask, width = padding(graph, batch, length, keys), heads * size
    scores = graph.normal_input([batch, heads, length, keys]) if graph.chance(0.3, "bias") else ""
    if graph.chance(0.5):
        past = graph.normal_input([2, batch, heads, cached, size]) if cached else ""
        operands = [
            graph.normal_input([batch, length, 10]),
            graph.weight([10, 3 * width], 0.3),
            graph.weight([3 * width]),
        ]
        return apply(graph, "Attention", 1 + bool(cached), *operands, mask, past, scores, **options)
    operands = [graph.normal_input([batch, length, width]) for _ in range(3)]
    pasts = [graph.normal_input([batch, heads, cached, size]) if cached else "" for _ in range(2)]
    bias = maybe(graph, graph.weight([3 * width]), "bias")
    return apply(
        graph,
        "MultiHeadAttention",
        3 if cached else 1,
        *operands,
        bias,
        mask,
        scores,
        *pasts,
        **options,
    )


def grouped_queries(graph: Builder) -> list[str]:
    length, cached = graph.pick([(6, 0), (1, 5), (1, 5), (3, 4)], "length and past")
    batch = 1 if length > 1 and cached else graph.pick([1, 2])
    shared, size, total = graph.pick([1, 2]), 16, length + cached
    heads, room = shared * graph.pick([1, 3]), cached + graph.pick([0, 0, 9], "spare")
    widths = [heads * size, shared * size, shared * size]
    if graph.chance(0.3, "joined"):
        operands = [graph.normal_input([batch, length, sum(widths)]), "", ""]
    else:
        operands = [graph.normal_input([batch, length, width]) for width in widths]
    operands += [graph.normal_input([batch, shared, room, size]) if room else "" for _ in range(2)]
    last_keys = [total - 1, total - 1 - (2 if cached else 0)][:batch]
    operands += [int32(graph, last_keys), graph.constant(np.array(total, np.int32))]
    options = {"local_window_size": graph.pick([-1, 3]), "softcap": graph.pick([0.0, 2.0])}
    if graph.chance(0.5):
        operands += [graph.weight([20, size // 2]) for _ in range(2)]
        options |= {"do_rotary": 1, "rotary_interleaved": graph.pick([0, 1])}
    return apply(
        graph, "GroupQueryAttention", 3, *operands, num_heads=heads, kv_num_heads=shared, **options
    )


def rotary(graph: Builder) -> list[str]:
    x = graph.normal_input(graph.pick([[2, 5, 24], [2, 3, 5, 8]]))
    positions = graph.input(graph.indices(0, 9, graph.pick([[1], [2, 5]])))
    options = graph.pick([{}, {"num_heads": 3, "rotary_embedding_dim": 4}])
    tables = [graph.weight([20, 2 if options else 4]) for _ in range(2)]
    return apply(
        graph,
        "RotaryEmbedding",
        1,
        x,
        positions,
        *tables,
        interleaved=graph.pick([0, 1]),
        **options,
    )


def norm(graph: Builder) -> list[str]:
    x, skip = (graph.normal_input([2, 5, 12]) for _ in range(2))
    scale, shift, bias = (graph.weight([12]) for _ in range(3))
    kind = graph.pick(
        ["SkipLayerNormalization", "SkipSimplifiedLayerNormalization", "Simplified", "Embed"]
    )
    if kind == "Simplified":
        return [graph.op("SimplifiedLayerNormalization", x, scale, epsilon=1e-3)]
    if kind == "Embed":
        ids, segments = (int32(graph, graph.indices(0, 2, [2, 5])) for _ in range(2))
        tables, mask = (
            [graph.weight([7, 12]) for _ in range(3)],
            int32(graph, np.arange(5) < [[5], [3]]),
        )
        return apply(
            graph, "EmbedLayerNormalization", 3, ids, segments, *tables, scale, shift, mask
        )
    shifts = [maybe(graph, shift, "shift")] if kind == "SkipLayerNormalization" else []
    y, _, _, total = apply(graph, kind, 4, x, skip, scale, *shifts, maybe(graph, bias, "bias"))
    return [y, total]


def fused(graph: Builder) -> list[str]:
    x, y = (graph.normal_input([4, 4, 4, 4]) for _ in range(2))
    matrix, vector = graph.normal_input([4, 4]), graph.weight([4])
    turns = {
        name: graph.pick([0, 1]) for name in ["transA", "transB", "transBatchA", "transBatchB"]
    }
    functions = [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.1]),
        ("Clip", [-1.0, 2.0]),
        ("HardSigmoid", [0.3, 0.4]),
    ]
    function, parameters = graph.pick(functions)
    listed = {"activation_params": parameters} if parameters else {}
    named = dict(zip(["activation_alpha", "activation_beta"], parameters, strict=False))
    options: list[tuple[str, list[str], dict[str, Any]]] = [
        ("Gelu", [x], {}),
        ("BiasGelu", [x, vector], {}),
        ("FastGelu", [x, maybe(graph, vector, "bias")], {}),
        ("QuickGelu", [x], graph.pick([{}, {"alpha": 1.0}])),
        ("FusedMatMul", [x, y], {"alpha": 0.5, **turns}),
        ("FusedGemm", [matrix, graph.weight([4, 4]), vector], {"activation": function, **named}),
        (
            "FusedConv",
            [x, graph.weight([4, 4, 1, 1]), vector, maybe(graph, y, "sum")],
            {"activation": function, **listed},
        ),
    ]
    kind, operands, attributes = graph.pick(options)
    return apply(graph, kind, 1, *operands, **attributes)


def build(graph: Builder) -> None:
    graph.outputs += graph.pick(
        [attention, attention, grouped_queries, grouped_queries, rotary, norm, fused]
    )(graph)
