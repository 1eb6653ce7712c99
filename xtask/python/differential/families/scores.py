"""The ways to spell the mask and the softmax of attention scores, which two families share."""

import math

import numpy as np

from differential.builder import FLOAT, LOWEST_FLOAT, Builder

FILLS = [-1e4, -1e4, -1e9, -5000, -9500, -30, LOWEST_FLOAT, LOWEST_FLOAT, -math.inf]


def mask_scores(graph: Builder, scores: str, keep: str) -> str:
    """Masks the scores where the bool tensor `keep` is false."""
    # onnxruntime keeps 16-bit sums in 32 bits, so it is no reference for a finite 16-bit fill.
    fill = graph.pick(FILLS if graph.dtype == np.float32 else [-math.inf], "fill")
    form = graph.pick(["add", "sub", "add-where", "where", "where-not"], "form")
    if form == "where":
        return graph.op("Where", keep, scores, graph.scalar(fill))
    if form == "where-not":
        return graph.op("Where", graph.op("Not", keep), graph.scalar(fill), scores)
    # The other forms multiply the fill by zero, which makes a NaN of an infinity.
    if form == "add-where" or fill == -math.inf:
        bias = graph.op("Where", keep, graph.scalar(0), graph.scalar(fill))
        return graph.either_order("Add", scores, bias)
    hidden = graph.op("Sub", graph.scalar(1), graph.to_float(keep))
    if form == "sub":
        return graph.op("Sub", scores, graph.op("Mul", hidden, graph.scalar(-fill)))
    return graph.either_order("Add", scores, graph.op("Mul", hidden, graph.scalar(fill)))


def softmax(graph: Builder, scores: str, axis: int = -1) -> str:
    if graph.dtype == np.float16 and graph.chance(0.5, "wide-softmax"):
        weights = graph.to_float(graph.op("Softmax", graph.op("Cast", scores, to=FLOAT), axis=axis))
    else:
        weights = graph.op("Softmax", scores, axis=axis)
    if graph.chance(0.25, "guard"):
        weights = graph.nan_to_zero(weights)
    return graph.maybe_output(weights)
