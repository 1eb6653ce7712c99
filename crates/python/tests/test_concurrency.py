"""Threads, signals, forks, pickles and a cluster."""

import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
import tilegraph
from distributed import Client, LocalCluster
from embed_on_dask import embed_corpus
from small_models import MINILM, expected, layer, model, numbers


def check(session: tilegraph.InferenceSession, seed: int) -> None:
    x = numbers(seed, 1 + seed * 37 % 300, 256)
    np.testing.assert_allclose(session.run(["y"], {"x": x})[0], expected(x), atol=2e-5)


def on_two_threads() -> tilegraph.InferenceSession:
    return tilegraph.InferenceSession(layer(), tilegraph.SessionOptions(intra_op_num_threads=2))


def test_eight_threads_share_a_session() -> None:
    session = on_two_threads()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda seed: check(session, seed), range(200)))


def test_another_thread_can_stop_an_endless_run_with_ctrl_c() -> None:
    loop = model(
        """g (int64 rounds, float x) => (float y) {
             y = Loop<body = b (int64 i, bool c, float v) => (bool d, float w)
                               { d = Identity(c) w = Neg(v) }>(rounds, "", x) }"""
    )
    session, x = tilegraph.InferenceSession(loop.SerializeToString()), np.float32(2)
    assert session.run(None, {"rounds": np.int64(3), "x": x})[0] == -2
    # A job in the background starts with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # That thread runs only if the GIL is released.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(None, {"rounds": np.int64(2**62), "x": x})
    assert session.run(None, {"rounds": np.int64(4), "x": x})[0] == 2


def test_a_session_works_after_a_fork_while_other_threads_run_it() -> None:
    session, done = on_two_threads(), threading.Event()
    check(session, 8)

    def keep_running() -> None:
        while not done.is_set():
            session.run(None, {"x": np.zeros((200, 256), np.float32)})

    def in_child() -> None:
        threads = len(os.listdir("/proc/self/task"))
        session.run(None, {"x": numbers(0, 200, 256)})
        assert len(os.listdir("/proc/self/task")) == threads + 1
        check(session, 8)
        check(on_two_threads(), 9)

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(keep_running) for _ in range(2)]
        try:
            for _ in range(10):
                child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
                child.start()
                child.join(60)
                assert child.exitcode == 0
        finally:
            done.set()
    assert [it.result() for it in running] == [None, None]


def test_a_pickle_holds_the_model_that_was_loaded(tmp_path: Path) -> None:
    path = tmp_path / "model.onnx"
    path.write_bytes(layer())
    session = tilegraph.InferenceSession(path, tilegraph.SessionOptions(intra_op_num_threads=3))
    pickled = pickle.dumps(session)
    path.unlink()
    copy = pickle.loads(pickled)
    check(copy, 1)
    assert copy.get_session_options().intra_op_num_threads == 3
    with pytest.raises(tilegraph.FileError, match="has changed"):
        pickle.dumps(session)

    onnx.save(onnx.load_from_string(layer()), path, save_as_external_data=True, location="data")
    pickled = pickle.dumps(tilegraph.InferenceSession(path))
    check(pickle.loads(pickled), 2)
    (tmp_path / "data").write_bytes((tmp_path / "data").read_bytes()[::-1])
    with pytest.raises(tilegraph.FileError, match="since it was pickled"):
        pickle.loads(pickled)


def test_two_workers_run_a_session_and_embed_a_corpus(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("embed_on_dask.TEXTS_PER_TASK", 3)
    texts = [f"The tide is {height} metres high." for height in range(10)]
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        session, x = on_two_threads(), numbers(1, 5, 256)
        for worker in client.nthreads():
            task = client.submit(
                tilegraph.InferenceSession.run, session, None, {"x": x}, workers=worker, pure=False
            )
            np.testing.assert_allclose(task.result()[0], expected(x), atol=2e-5)
        vectors = embed_corpus(client, MINILM, texts)
    np.testing.assert_allclose(vectors, tilegraph.Embedder(MINILM).embed(texts), atol=1e-5)
