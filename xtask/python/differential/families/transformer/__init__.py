"""Small transformers with a dynamic batch and length, and a padding mask."""

from differential.builder import Builder
from differential.families.activations import spelled_activation
from differential.families.norms import spelled_norm
from differential.families.transformer.context import Context
from differential.families.transformer.detours import detour
from differential.families.transformer.feeds import random_feed
from differential.families.transformer.readouts import readout
from differential.families.transformer.self_attention import attention_masks, self_attention

FEED_COUNT = 5


def build(graph: Builder) -> None:
    graph.opset = 23  # The first with the Attention operator.
    context = Context(graph)
    x, width = context.embeddings, context.width
    masks = attention_masks(graph, context)
    for _ in range(graph.pick([1, 1, 2, 3], "layers")):
        if graph.chance(0.4):
            x = detour(graph, context, x)
        x = graph.op("Add", x, self_attention(graph, context, x, masks))
        x = graph.maybe_output(norm(graph, x, width))
        if graph.chance(0.5):
            x = graph.op("Add", x, feed_forward(graph, x, width))
        if graph.chance(0.3):
            x = detour(graph, context, x)
    for _ in range(graph.pick([1, 1, 2])):
        graph.outputs.append(readout(graph, context, x))
    graph.feeds = [random_feed(graph, context) for _ in range(FEED_COUNT)]


def norm(graph: Builder, x: str, width: int) -> str:
    # A norm of one or two numbers keeps next to nothing of them.
    if width < 3:
        return graph.op("Tanh", x)
    if graph.chance(0.5):
        scale, shift = graph.weight([width]), graph.weight([width])
        return graph.op("LayerNormalization", x, scale, shift, epsilon=1e-2)
    return graph.op("Tanh", spelled_norm(graph, x, [1, 1, width], near_miss=0))


def feed_forward(graph: Builder, x: str, width: int) -> str:
    hidden = graph.pick([2, 4, 2 * width])
    activated = spelled_activation(graph, graph.linear(x, width, hidden), near_miss=0)
    return graph.linear(activated, hidden, width)
