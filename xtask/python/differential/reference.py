"""Gets the expected results from onnxruntime."""

from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime as ort

from differential.builder import Array, Builder, Feed


class DataSet(NamedTuple):
    feed: Feed
    expected: list[Array]


def comparable_data_sets(graph: Builder, model: onnx.ModelProto, tolerance: float) -> list[DataSet]:
    """The feeds on which any correct program must agree with onnxruntime, with their results."""
    try:
        session = unoptimized_session(model)
        data_sets = [DataSet(feed, session.run(None, feed)) for feed in graph.feeds]
        if graph.will_be_packed:
            # A NaN in the padding reaches the real tokens only if the padding runs.
            data_sets = [it for it in data_sets if not any(np.isnan(y).any() for y in it.expected)]
        return [it for it in data_sets if is_stable(graph, session, it, tolerance)]
    except Exception:  # onnxruntime's errors have no narrower base class.
        return []


def unoptimized_session(model: onnx.ModelProto) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4  # Fatal errors only: it is expected to refuse some graphs.
    ort.set_default_logger_severity(4)  # Some operators write their warnings there instead.
    return ort.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def is_stable(
    graph: Builder, session: ort.InferenceSession, data_set: DataSet, tolerance: float
) -> bool:
    """Whether a change of the inputs as small as rounding stays well within the tolerance."""
    noise = 4 * float(np.finfo(graph.dtype).eps)

    def nudged(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        return np.asarray(x * (1 + graph.normal(x.shape, noise)), x.dtype)

    results = session.run(None, {name: nudged(x) for name, x in data_set.feed.items()})
    for before, after in zip(data_set.expected, results, strict=True):
        finite = np.isfinite(before) & np.isfinite(after)
        before, after = before[finite].astype(float), after[finite].astype(float)
        if np.linalg.norm(before - after) > tolerance / 4 * np.linalg.norm(before):
            return False
    return True
