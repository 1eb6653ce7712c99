"""The session, beside onnxruntime's."""

import gc
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
import tilegraph
from small_models import expected, layer, model, numbers


def identity(element: str, shape: str = "a, b") -> tilegraph.InferenceSession:
    text = f"g ({element}[{shape}] x) => ({element}[{shape}] y) {{ y = Identity(x) }}"
    return tilegraph.InferenceSession(model(text).SerializeToString())


@pytest.mark.parametrize("is_described", [False, True])
def test_it_describes_a_model_as_onnxruntime_does(tmp_path: Path, is_described: bool) -> None:
    proto = model(
        """g (float[batch, 3] x, int64[?, 2] n, bool c, double[3] bias)
             => (double[batch, 3] y, int64[?, 2] m, bool d)
           { wide = Cast<to = 11>(x) y = Add(wide, bias) m = Neg(n) d = Not(c) }""",
        bias=np.ones(3),
    )
    if is_described:
        proto.producer_name, proto.domain, proto.model_version = "me", "org.example", 7
        proto.doc_string, proto.graph.doc_string = "für alle", "inner"
        onnx.helper.set_model_props(proto, {"licence": "MIT"})
    onnx.save(proto, tmp_path / "a model.onnx")
    ours, theirs = (
        it.InferenceSession(tmp_path / "a model.onnx", providers=["CPUExecutionProvider"])
        for it in (tilegraph, onnxruntime)
    )
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, wanted = (
            [(port.name, port.type, port.shape) for port in getattr(it, ports)()]
            for it in (ours, theirs)
        )
        assert found == wanted
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field), field

    assert ours.get_provider_options() == theirs.get_provider_options()
    feed = {"x": numbers(1, 2, 3), "n": np.array([[1, 2]]), "c": np.array(True)}
    for names, more in [(None, {}), (["d", "y"], {"bias": np.arange(3.0)}), ([], {})]:
        pairs = zip(ours.run(names, feed | more), theirs.run(names, feed | more), strict=True)
        for mine, other in pairs:
            np.testing.assert_array_equal(mine, other, strict=True)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        *[(name, name) for name in ("bool", "int8", "uint16", "int32", "uint64", "float16")],
        ("double", "float64"),
        ("int64", np.longlong),
        ("bfloat16", ml_dtypes.bfloat16),
        ("float8e4m3fn", ml_dtypes.float8_e4m3fn),
    ],
)
def test_types_pass_in_and_out(element: str, dtype: Any) -> None:
    x = np.arange(6).reshape(2, 3).astype(dtype)
    np.testing.assert_array_equal(identity(element).run(None, {"x": x})[0], x, strict=True)


def test_an_array_may_lie_in_any_way() -> None:
    session, x = identity("float"), numbers(2, 6, 8)
    unaligned = np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    broadcast = np.broadcast_to(x[0], (3, 8))
    for given in (x.T, x[::-2, 1::3], x.astype(">f4"), unaligned, broadcast, x[:0], x.tolist()):
        np.testing.assert_array_equal(session.run(None, {"x": given})[0], given)


def test_contiguous_arrays_are_not_copied_and_outputs_are_the_callers() -> None:
    session, x = identity("float"), numbers(3, 1000, 1000)
    tracemalloc.start()
    [y] = session.run(None, {"x": x})
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 10
    session.run(None, {"x": x.T})
    assert tracemalloc.get_traced_memory()[1] >= x.nbytes
    tracemalloc.stop()

    first, second = session.run(["y", "y"], {"x": -x})
    first[:] = 0
    row = y[5]
    del session, y
    gc.collect()
    np.testing.assert_array_equal(row, x[5])
    np.testing.assert_array_equal(second, -x)


def test_options_may_be_ours_or_onnxruntimes() -> None:
    x = numbers(4, 9, 256)
    for options in (tilegraph.SessionOptions(), onnxruntime.SessionOptions()):
        options.intra_op_num_threads = 3
        session = tilegraph.InferenceSession(layer(), options, [("CPUExecutionProvider", {})])
        assert session.get_session_options().intra_op_num_threads == 3
        np.testing.assert_allclose(session.run(["y"], {"x": x})[0], expected(x), atol=1e-5)
    for run_options in (tilegraph.RunOptions(), onnxruntime.RunOptions()):
        run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
        np.testing.assert_allclose(
            session.run(None, {"x": x}, run_options)[0], expected(x), atol=1e-5
        )


def test_a_list_takes_the_inputs_type_unless_that_would_change_it() -> None:
    for element, given in [("float", [1, 2]), ("int32", []), ("bool", [1, 0]), ("int8", [3.0])]:
        assert identity(element, "a").run(None, {"x": given})[0].tolist() == given
    with pytest.raises(tilegraph.InvalidArgument):
        identity("int32", "a").run(None, {"x": [1.5]})


def untyped(value: object) -> Any:
    return value


REFUSED: dict[str, Callable[[], object]] = {
    "CUDAExecutionProvider": lambda: tilegraph.InferenceSession(
        layer(), None, ["CUDAExecutionProvider"]
    ),
    "arena": lambda: tilegraph.InferenceSession(layer(), provider_options=[{"arena": 1}]),
    "disabled_optimizers": lambda: tilegraph.InferenceSession(layer(), disabled_optimizers=[]),
    "io_binding": lambda: untyped(identity("float")).io_binding(),
    "run_options": lambda: identity("float").run(None, {}, untyped(object())),
    "enable_profiling": lambda: setattr(tilegraph.SessionOptions(), "enable_profiling", True),
    "OrtValue": lambda: untyped(tilegraph).OrtValue,
    "StringNormalizer": lambda: tilegraph.InferenceSession(
        model("g (float[1] x) => (float[1] y) { y = StringNormalizer(x) }").SerializeToString()
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_is_refused_by_name(name: str) -> None:
    with pytest.raises(tilegraph.UnsupportedError, match=name):
        REFUSED[name]()


def test_bad_input_raises_our_errors(tmp_path: Path) -> None:
    session, x = tilegraph.InferenceSession(layer()), numbers(5, 2, 256)
    for names, feed, words in [
        (None, {}, "`x`"),
        (None, {"x": x, "z": x}, "`z`"),
        (None, {"x": x[:, :7]}, "256"),
        (None, {"x": np.array(["a"])}, "<U1"),
        (None, {"x": [[1.0], [1.0, 2.0]]}, "`x` must be an array"),
        (["z"], {"x": x}, "no output `z`"),
    ]:
        with pytest.raises(tilegraph.InvalidArgument, match=words):
            session.run(names, untyped(feed))
    with pytest.raises(tilegraph.FileError, match="absent.onnx"):
        tilegraph.InferenceSession(tmp_path / "absent.onnx")
    with pytest.raises(tilegraph.InvalidArgument):
        tilegraph.InferenceSession(layer()[:100])
    with pytest.raises(tilegraph.InvalidArgument, match="intra_op_num_threads"):
        tilegraph.InferenceSession(layer(), tilegraph.SessionOptions(intra_op_num_threads=-1))
    assert not hasattr(session, "io_binding")
