"""Inputs for a transformer."""

import numpy as np

from differential.builder import Array, Builder, Feed
from differential.families.transformer.context import VOCABULARY, Context


def random_feed(graph: Builder, context: Context) -> Feed:
    # The batch and the length often equal a fixed size, so that axes are easy to confuse.
    heads, head_size, width = context.heads, context.head_size, context.width
    batch = graph.pick([1, 2, 3, 4, heads, min(head_size, 8), min(width, 8)])
    long = graph.pick([31, 32, 33, 65])
    length = graph.pick([1, 2, 3, 4, 5, 8, heads, head_size, width, width, long])
    if graph.will_be_packed:
        length = max(length, 2)
    graph.notes.append(f"{batch}x{length}")

    named_sizes = {"batch": batch, "length": length}
    feed = {
        name: graph.normal([named_sizes[it] if isinstance(it, str) else it for it in shape])
        for name, shape in context.extra_inputs.items()
    }
    feed["mask"] = padding_mask(graph, batch, length)
    if context.takes_ids:
        feed["ids"] = graph.indices(-VOCABULARY, VOCABULARY, [batch, length])
    else:
        feed["x"] = graph.normal([batch, length, width])
    return feed


def padding_mask(graph: Builder, batch: int, length: int) -> Array:
    kinds = ["full", "right", "right", "right", "left", "both"]
    if graph.chance(0.2 if graph.will_be_packed else 1):
        kinds += ["holes", "empty-row"]
    kind = graph.pick(kinds, "mask")
    mask = np.zeros((batch, length), np.int64)
    for row in mask:
        count = length if kind == "full" else graph.random.randint(1, length)
        starts = {"left": length - count, "both": graph.random.randint(0, length - count)}
        start = starts.get(kind, 0)
        row[start : start + count] = graph.indices(0, 2, [count]) if kind == "holes" else 1
    if kind == "empty-row":
        mask[graph.random.randrange(batch)] = 0
    return mask
