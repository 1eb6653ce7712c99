"""RNN, GRU and LSTM nodes with random attributes and inputs, each run at several sizes."""

from typing import Any

import numpy as np
import onnx

from differential.builder import Builder

FEEDS = 3
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FUNCTIONS = {"RNN": 1, "GRU": 2, "LSTM": 3}
# Each activation, with how many of alpha and beta it takes.
ACTIVATIONS = {
    "Sigmoid": 0,
    "Tanh": 0,
    "Relu": 0,
    "Softsign": 0,
    "Softplus": 0,
    "LeakyRelu": 1,
    "ThresholdedRelu": 1,
    "Elu": 1,
    "Affine": 2,
    "ScaledTanh": 2,
    "HardSigmoid": 2,
}
BOUNDED = ["Sigmoid", "Tanh", "Softsign", "ScaledTanh", "HardSigmoid"]


def activations(graph: Builder, kind: str, directions: int) -> dict[str, Any]:
    names = [graph.pick(list(ACTIVATIONS)) for _ in range(FUNCTIONS[kind] * directions)]
    if kind == "RNN":
        # onnxruntime takes a number for each direction, whether or not its function has one.
        names.sort(key=lambda name: -ACTIVATIONS[name])
    else:
        # Unbounded gates multiply the state until it overflows.
        names[:: FUNCTIONS[kind]] = [graph.pick(BOUNDED) for _ in range(directions)]
    graph.notes.append("/".join(names))
    attributes: dict[str, Any] = {"activations": names}
    for place, attribute in enumerate(["activation_alpha", "activation_beta"]):
        count = len(names) if kind == "RNN" else sum(ACTIVATIONS[name] > place for name in names)
        if count > 0:
            attributes[attribute] = [graph.pick([0.25, 0.5, 0.75]) for _ in range(count)]
    return attributes


def choose_attributes(graph: Builder, kind: str, hidden: int) -> tuple[dict[str, Any], int]:
    """A node's attributes, and its number of directions."""
    direction = graph.pick(["forward", "reverse", "bidirectional"], "direction")
    directions = 2 if direction == "bidirectional" else 1
    attributes: dict[str, Any] = {"hidden_size": hidden, "direction": direction}
    if graph.chance(0.3):
        attributes |= activations(graph, kind, directions)
    if graph.chance(0.25, "clip"):
        attributes["clip"] = graph.pick([0.5, 2.0])
    if kind == "GRU" and graph.chance(0.5, "linear_before_reset"):
        attributes["linear_before_reset"] = 1
    if kind == "LSTM" and graph.chance(0.25, "input_forget"):
        attributes["input_forget"] = 1
    return attributes, directions


def layer(graph: Builder, x: str, width: int, lengths: str) -> tuple[str, int]:
    """Adds a layer whose last states are outputs. Gives the next layer's input, and its width."""
    kind, hidden = graph.pick(list(GATES), "kind"), graph.pick([1, 3, 8, 17, 32], "hidden")
    attributes, directions = choose_attributes(graph, kind, hidden)
    rows = GATES[kind] * hidden

    def optional_weight(size: int, note: str) -> str:
        return graph.weight([directions, size], 0.3) if graph.chance(0.6, note) else ""

    def optional_state(note: str) -> str:
        if not graph.chance(0.5, note):
            return ""
        name = f"state{len(graph.inputs)}"
        for feed in graph.feeds:
            feed[name] = graph.normal([directions, feed["x"].shape[1], hidden], 0.5)
        return graph.declare_input(name, graph.float_type, [directions, "batch", hidden])

    inputs = [x, *(graph.weight([directions, rows, n], 0.7 * n**-0.5) for n in (width, hidden))]
    inputs += [optional_weight(2 * rows, "bias"), lengths, optional_state("initial_h")]
    if kind == "LSTM":
        inputs += [optional_state("initial_c"), optional_weight(3 * hidden, "peepholes")]
    y, *states = graph.op_with_outputs(kind, 3 if kind == "LSTM" else 2, *inputs, **attributes)
    graph.outputs += [state for state in states if graph.chance(0.7)]
    return graph.reshape(graph.permute(y, 0, 2, 1, 3), [0, 0, -1]), directions * hidden


def build(graph: Builder) -> None:
    width, lengths = graph.pick([1, 4, 19]), ""
    x = graph.declare_input("x", graph.float_type, ["steps", "batch", width])
    sizes = [(graph.pick([1, 2, 5, 12]), graph.pick([1, 2, 3, 9])) for _ in range(FEEDS)]
    graph.feeds = [{"x": graph.normal([steps, batch, width])} for steps, batch in sizes]
    if graph.chance(0.5, "lengths"):
        lengths = graph.declare_input("lengths", onnx.TensorProto.INT32, ["batch"])
        for feed, (steps, batch) in zip(graph.feeds, sizes, strict=True):
            feed[lengths] = graph.indices(0, steps + 1, [batch]).astype(np.int32)
    for _ in range(graph.pick([1, 1, 2])):
        x, width = layer(graph, x, width, lengths)
    graph.outputs.append(x)
