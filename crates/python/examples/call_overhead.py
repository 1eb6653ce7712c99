"""Times a call on a model of one node, in turn with onnxruntime, and prints the medians."""

import functools
import statistics
import timeit

import numpy as np
import onnx
import onnxruntime
import tilegraph

CALLS = 5000
ROUNDS = 21


def main() -> None:
    """Does it for a fixed shape and for a free one."""
    feed = {"x": np.ones((1, 16), np.float32)}
    for shape in ("1, 16", "batch, 16"):
        graph = f"g (float[{shape}] x) => (float[{shape}] y) {{ y = Relu(x) }}"
        model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
        sessions = [
            it.InferenceSession(model.SerializeToString()) for it in (tilegraph, onnxruntime)
        ]
        calls = [functools.partial(session.run, None, feed) for session in sessions]
        rounds = [[timeit.timeit(it, number=CALLS) for it in calls] for _ in range(ROUNDS)]
        ours, theirs = (1e6 * statistics.median(it) / CALLS for it in zip(*rounds, strict=True))
        print(f"[{shape}]: tilegraph {ours:.2f} µs, onnxruntime {theirs:.2f} µs")


if __name__ == "__main__":
    main()
