"""Profiles, the trainer, sparse products and text models."""

import html
import json
import pickle
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import scipy.sparse
import tilegraph
import tokenizers
from small_models import MINILM, WEIGHT, layer, model, numbers


def test_a_profile_has_figures_and_a_page(tmp_path: Path) -> None:
    (tmp_path / "model.onnx").write_bytes(layer())
    (tmp_path / "small.toml").write_text("version = 1\nbase = 'mk2'\ntiles_per_chip = 2")
    paths = tmp_path / "model.onnx", tmp_path / "small.toml"
    fitting = tilegraph.profile(*paths, dims={"batch": 8}, replicas=2)
    tiles = json.loads(fitting.to_json())["tiles"]
    assert fitting.fits and fitting.max_tile_memory == max(
        sum(it["memory"].values()) for it in tiles
    )
    assert fitting.samples_per_second == pytest.approx(16 * 1.33e9 / fitting.cycles)
    assert html.escape(fitting.to_html()) in fitting._repr_html_() and "MatMul" in str(fitting)

    assert not tilegraph.profile(*paths, shapes={"x": [4000, 256]}).fits
    training = tilegraph.profile(*paths, dims={"batch": 8}, optimizer="adam", accumulate=4)
    assert "AdamUpdate" in str(training) and training.cycles > 4 * fitting.cycles
    with pytest.raises(tilegraph.InvalidArgument, match="mk9"):
        tilegraph.profile(paths[0], "mk9", dims={"batch": 1})
    with pytest.raises(tilegraph.InvalidArgument, match="accumulate"):
        tilegraph.profile(*paths, dims={"batch": 8}, accumulate=4)

    unlike = "g (float[3] b, float[8, 3] x) => (float[8, 3] y) { y = Add(x, b) }"
    paths[0].write_bytes(model(unlike).SerializeToString())
    assert tilegraph.profile(*paths).samples_per_second is None


def test_the_trainer_follows_numpy_and_resumes(tmp_path: Path) -> None:
    text = "g (float[n, 256] x) => (float[n, 256] y) { y = MatMul(x, w) }"
    source, x, y = model(text, w=WEIGHT).SerializeToString(), numbers(1, 8, 256), numbers(2, 8, 256)
    trainer, resumed = (
        tilegraph.Trainer(source, {"x": x}, loss="squared-error", optimizer="sgd", learning_rate=1)
        for _ in range(2)
    )
    w = WEIGHT.astype(np.float64)
    for samples in (8, 8, 5):
        error = x[:samples] @ w - y[:samples]
        assert trainer.step({"x": x[:samples]}, y[:samples]) == pytest.approx(
            np.mean(error**2), 1e-5
        )
        w -= 2 * x[:samples].T @ error / error.size
    with pytest.raises(tilegraph.InvalidArgument, match="NaN"):
        trainer.step({"x": x * np.nan}, y)
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(tilegraph.InvalidArgument, match="not a checkpoint"):
        trainer.save_checkpoint(tmp_path / "notes")
    trainer.save_checkpoint(tmp_path / "state")
    resumed.restore_checkpoint(tmp_path / "state")
    assert resumed.steps == 3
    np.testing.assert_allclose(resumed.weights()["w"], w, atol=1e-6)
    assert resumed.step({"x": x}, y) == trainer.step({"x": x}, y)
    w = trainer.weights()["w"]
    resumed.save(tmp_path / "trained.onnx")
    saved = onnx.load(tmp_path / "trained.onnx").graph.initializer[0]
    np.testing.assert_allclose(onnx.numpy_helper.to_array(saved), w, atol=1e-6)


@pytest.mark.parametrize("example", [1, 8, 16, 20])
def test_a_batch_norm_sees_the_whole_batch_whatever_the_example(example: int) -> None:
    text = """g (float[n, 3] x) => (float[n, 3] y) {
        y, m2, v2 = BatchNormalization<training_mode = 1>(x, s, b, m, v) }"""
    ones, x, y = np.ones(3, np.float32), numbers(1, 20, 3) + 3, numbers(2, 16, 3)
    source = model(text, s=ones, b=0 * ones, m=0 * ones, v=ones).SerializeToString()
    trainer = tilegraph.Trainer(
        source, {"x": x[:example]}, loss="squared-error", optimizer="sgd", learning_rate=1
    )
    batch = x[:16].astype(np.float64)
    normal = (batch - batch.mean(0)) / np.sqrt(batch.var(0) + 1e-5)
    assert trainer.step({"x": x[:16]}, y) == pytest.approx(np.mean((normal - y) ** 2), 1e-5)
    gradient = 2 * ((normal - y) * normal).sum(0) / y.size
    np.testing.assert_allclose(trainer.weights()["s"], 1 - gradient, atol=1e-5)


def test_a_gradient_that_is_not_finite_changes_no_weight() -> None:
    text = "g (float[n, 4] x) => (float[n, 4] y) { p = Mul(x, w) y = Sqrt(p) }"
    source, x = model(text, w=np.ones(4, np.float32)).SerializeToString(), np.zeros((2, 4))
    trainer = tilegraph.Trainer(source, {"x": x}, loss="squared-error", learning_rate=0.1)
    with pytest.raises(tilegraph.InvalidArgument, match="gradients"):
        trainer.step({"x": x}, x + 1)
    assert trainer.weights()["w"].tolist() == [1] * 4
    assert trainer.step({"x": x + 4}, x + 1) == 1
    assert trainer.weights()["w"] == pytest.approx(0.899, abs=1e-3)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_sparse_products_are_scipys(form: str) -> None:
    matrix = scipy.sparse.random_array((30, 20), density=0.2, format=form, rng=0)
    ours = tilegraph.SparseMatrix(matrix)
    for x in (numbers(1, 20, 7), numbers(2, 7, 20).T, numbers(4, 20, 0), numbers(3, 20)):
        np.testing.assert_allclose(
            ours @ x, (matrix @ x).astype(np.float32), atol=1e-5, strict=True
        )
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(ours)) @ x, ours @ x)
    with pytest.raises(tilegraph.InvalidArgument, match="20 rows"):
        ours @ numbers(1, 19, 7)


def test_a_sparse_matrix_may_repeat_an_entry_or_have_none() -> None:
    twice = scipy.sparse.coo_array(([1, 2], ([0, 0], [1, 1])), shape=(2, 2))
    assert (tilegraph.SparseMatrix(twice) @ [1, 10]).tolist() == [30, 0]
    assert (tilegraph.SparseMatrix(scipy.sparse.csr_array((2, 2))) @ [1, 10]).tolist() == [0, 0]


def test_minilm_is_onnxruntimes_as_a_session_and_as_an_embedder() -> None:
    texts = ["How do tides work?", "The moon pulls on the oceans, twice a day."]
    tokenizer = tokenizers.Tokenizer.from_file(
        huggingface_hub.hf_hub_download(MINILM, "tokenizer.json")
    )
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(texts)
    ids, mask = (
        np.array([it.ids for it in encoded]),
        np.array([it.attention_mask for it in encoded]),
    )
    feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
    path = huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    [states] = onnxruntime.InferenceSession(path).run(None, feed)
    np.testing.assert_allclose(
        tilegraph.InferenceSession(path).run(None, feed)[0], states, atol=1e-4
    )

    pooled, embedder = (states * mask[..., None]).sum(1), tilegraph.Embedder(MINILM)
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
    np.testing.assert_allclose(embedder.embed(iter(texts)), pooled, atol=1e-5)
    assert (embedder.embed(texts[0]).shape, embedder.embed([]).shape) == ((384,), (0, 384))


def test_a_reranker_prefers_the_answer() -> None:
    reranker = tilegraph.Classifier("cross-encoder/ms-marco-MiniLM-L6-v2")
    passages = ["Bread needs yeast.", "Tides are caused by the moon's gravity."]
    wrong, right = reranker.classify("What causes tides?", passages)
    assert wrong.probabilities[0] < 0.1 < 0.9 < right.probabilities[0]
    with pytest.raises(tilegraph.InvalidArgument, match="1 texts, but 2 pairs"):
        reranker.classify(["one"], passages)


def test_iterators_generate_together_what_they_do_alone() -> None:
    generator = tilegraph.Generator("HuggingFaceTB/SmolLM2-135M-Instruct", context=128)
    prompts = ["The capital of France is", "One, two, three,"]
    alone = ["".join(generator.generate(it, raw=True, max_tokens=6)) for it in prompts]
    assert "Paris" in alone[0] and "four" in alone[1]

    dropped = generator.generate("Never read", raw=True)
    first, second = (generator.generate(it, raw=True, max_tokens=6) for it in prompts)
    start = next(first)
    del dropped
    assert ["".join(second), start + "".join(first)] == alone[::-1]
    chat = [{"role": "user", "content": "Say hello."}]
    assert list(generator.generate(chat, max_tokens=3)) == list(
        generator.generate("Say hello.", max_tokens=3)
    )
