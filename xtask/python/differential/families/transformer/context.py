"""The sizes, inputs and values that all parts of one transformer use."""

from differential.builder import BOOL, INT64, Builder, SymbolicShape

VOCABULARY = 11
MOST_POSITIONS = 70


class Context:
    def __init__(self, graph: Builder) -> None:
        self._graph = graph
        self.heads = graph.pick([1, 2, 3, 4], "heads")
        self.head_size = graph.pick([1, 2, 3, 4, 8, 16, 17], "size")
        self.width = self.heads * self.head_size
        self.extra_inputs: dict[str, SymbolicShape] = {}

        self.mask = graph.declare_input("mask", INT64, ["batch", "length"])
        self.takes_ids = graph.chance(0.4, "ids")
        if self.takes_ids:
            ids = graph.declare_input("ids", INT64, ["batch", "length"])
            self.embeddings = graph.op("Gather", graph.weight([VOCABULARY, self.width]), ids)
        else:
            shape: SymbolicShape = ["batch", "length", self.width]
            self.embeddings = graph.declare_input("x", graph.float_type, shape)

        self.batch = graph.op("Shape", self.mask, end=1)
        self.length = graph.op("Shape", self.mask, start=1)
        self.positions = graph.op(
            "Range", graph.ints(0), graph.op("Squeeze", self.length), graph.ints(1)
        )
        # [batch, length]: false for padding.
        self.is_real = graph.op("Cast", self.mask, to=BOOL)
        # [length, length]: the query's position less the key's.
        self.distance = graph.op("Sub", graph.unsqueeze(self.positions, 1), self.positions)
        # [batch, length, 1]: zero for padding.
        self.float_mask = graph.unsqueeze(graph.to_float(self.mask), 2)

    def extra_input(self, *shape: int | str) -> str:
        """A new input, whose sizes are numbers, "batch" or "length"."""
        name = f"e{len(self.extra_inputs)}"
        self.extra_inputs[name] = shape
        return self._graph.declare_input(name, self._graph.float_type, shape)

    def shape_tensor(self, *sizes: int | str) -> str:
        """A shape that the graph computes from numbers, `self.batch` and `self.length`."""
        parts = [size if isinstance(size, str) else self._graph.ints([size]) for size in sizes]
        return self._graph.op("Concat", *parts, axis=0)
