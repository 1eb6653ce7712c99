"""GELU and SiLU spelled out in small operators, and graphs that only look like them."""

import math

from differential.builder import Builder


def build(graph: Builder) -> None:
    rows, columns = graph.pick([1, 3, 20]), graph.pick([1, 15, 16, 17, 50])
    x = graph.normal_input([rows, columns], graph.pick([1, 3, 30]))
    if graph.chance(0.4):
        x = graph.linear(x, columns, 37)
    graph.outputs.append(spelled_activation(graph, x, near_miss=0.12))


def spelled_activation(graph: Builder, x: str, near_miss: float) -> str:
    """Each step is, with chance `near_miss`, something a little different that must not fuse."""

    def usually(value: float) -> str:
        if graph.chance(near_miss, "off"):
            value *= graph.pick([1.02, -1, 2, 0.5])
        return graph.scalar(value)

    def usually_x() -> str:
        if graph.chance(near_miss / 2, "other-x"):
            return graph.op(graph.pick(["Neg", "Abs"]), x)
        return x

    form = graph.pick(["erf", "tanh", "quick", "silu"])
    if form in ("quick", "silu"):
        inner = graph.either_order("Mul", usually_x(), usually(1.702 if form == "quick" else 1))
        factor = usually_x()
        return graph.either_order("Mul", factor, graph.maybe_output(graph.op("Sigmoid", inner)))

    if form == "erf":
        if graph.chance(0.5):
            inner = graph.op("Div", usually_x(), usually(2**0.5))
        else:
            inner = graph.either_order("Mul", x, usually(0.5**0.5))
        curve = graph.op("Erf", graph.maybe_output(inner))
    else:
        if graph.chance(0.5):
            cube = graph.op("Pow", x, graph.scalar(3))
        else:
            cube = graph.op("Mul", graph.op("Mul", x, usually_x()), x)
        linear_term = usually_x()
        cubic_term = graph.either_order("Mul", graph.maybe_output(cube), usually(0.044715))
        inner = graph.either_order("Add", linear_term, cubic_term)
        curve = graph.op("Tanh", graph.either_order("Mul", inner, usually((2 / math.pi) ** 0.5)))

    kind = "Sub" if graph.chance(near_miss, "sub") else "Add"
    gate = graph.either_order(kind, graph.maybe_output(curve), usually(1))
    factors = [usually_x(), usually(0.5), graph.maybe_output(gate)]
    graph.random.shuffle(factors)
    return graph.op("Mul", graph.maybe_output(graph.op("Mul", *factors[:2])), factors[2])
