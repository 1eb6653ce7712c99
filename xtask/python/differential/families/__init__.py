"""The kinds of graph, each in a module with a `build` function."""

from collections.abc import Callable
from typing import NamedTuple

from differential.builder import Builder
from differential.families import (
    activations,
    attention,
    convolution,
    integers,
    large,
    microsoft,
    norms,
    projections,
    quantised,
    recurrent,
    sampling,
    soup,
    transformer,
    varying,
)


class Family(NamedTuple):
    build: Callable[[Builder], None]
    frequency: int


FAMILIES = {
    "transformer": Family(transformer.build, frequency=6),
    "attention": Family(attention.build, frequency=5),
    "norms": Family(norms.build, frequency=2),
    "activations": Family(activations.build, frequency=1),
    "projections": Family(projections.build, frequency=2),
    "recurrent": Family(recurrent.build, frequency=1),
    "convolution": Family(convolution.build, frequency=4),
    "soup": Family(soup.build, frequency=5),
    "integers": Family(integers.build, frequency=2),
    "large": Family(large.build, frequency=1),
    "varying": Family(varying.build, frequency=6),
    "sampling": Family(sampling.build, frequency=3),
    "quantised": Family(quantised.build, frequency=4),
    "microsoft": Family(microsoft.build, frequency=3),
}
