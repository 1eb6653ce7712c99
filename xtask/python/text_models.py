"""Holds `run`, `generate`, `embed` and `classify` to transformers and sentence-transformers."""

import argparse
import csv
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

import seeded_models
from int8_embeddings import sentences

TOLERANCE, NEW_TOKENS = 1e-4, 32
DECODERS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
EMBEDDERS = ["all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2"]
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MASKED = "FacebookAI/roberta-base"
AWKWARD = ["", "  Größe, naïve 東京 🙂  ", 'a "quoted"\nline', "very " * 700 + "long"]
Errors = Iterator[tuple[str, float]]


class Program:
    def __init__(self, path: Path, folder: Path) -> None:
        self.path, self.folder = path, folder

    def __call__(self, *words: object) -> Any:
        command = [str(word) for word in (self.path, *words, "--json")]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)

    def table(self, **columns: list[str]) -> Path:
        with (path := self.folder / "texts.csv").open("w", newline="") as file:
            csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
        return path

    def logits_error(self, name: object, model: Any, inputs: Any) -> float:
        """At the real tokens of a padded batch."""
        np.savez(path := self.folder / "inputs.npz", **inputs)
        self("run", name, "--input", path, "--output-dir", self.folder)
        expected = model(**{key: torch.tensor(it) for key, it in inputs.items()}).logits.numpy()
        real = inputs["attention_mask"] > 0 if expected.ndim == 3 else ...
        return error(np.load(self.folder / "logits.npy")[real], expected[real])

    def embedding_error(self, name: object) -> float:
        texts, output = sentences()[:40] + AWKWARD, self.folder / "embeddings.npy"
        self("embed", name, "--input", self.table(text=texts), "--output", output)
        expected = sentence_transformers.SentenceTransformer(str(name)).encode(texts)
        return error(np.load(output), expected)


def error(got: Any, expected: Any) -> float:
    """The largest difference, relative to the largest value."""
    assert np.shape(got) == expected.shape, (np.shape(got), expected.shape)
    return float(np.abs(got - expected).max() / np.abs(expected).max())


def seeded(program: Program) -> Errors:
    for number, case in enumerate(it for it in seeded_models.CASES if it != seeded_models.EXAMPLE):
        dtype = [torch.float32, torch.bfloat16, torch.float16][number % 3]
        model, folder = seeded_models.build(case)[0], program.folder / case
        model.to(dtype).save_pretrained(folder, max_shard_size="60KB" if number % 2 else "1GB")
        model = type(model).from_pretrained(folder, dtype=torch.float32)
        yield case, program.logits_error(folder, model, seeded_models.batch())


def decoders(program: Program) -> Errors:
    prompts = ["Why is the sky blue?", "Écris « bonjour » en japonais.", " ".join(sentences()[:12])]
    for name in DECODERS:
        model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        flags = ["--input", program.table(text=prompts), "--max-tokens", NEW_TOKENS]
        for penalty in (1.0, 1.3):
            answers = program("generate", name, *flags, "--repetition-penalty", penalty)["results"]
            for prompt, answer in zip(prompts, answers, strict=True):
                ids = tokenizer(prompt, return_tensors="pt")
                if tokenizer.chat_template:
                    chat = [{"role": "user", "content": prompt}]
                    ids = tokenizer.apply_chat_template(
                        chat, add_generation_prompt=True, return_tensors="pt"
                    )
                whole = model.generate(**ids, max_new_tokens=NEW_TOKENS, repetition_penalty=penalty)
                tokens = whole[0, ids["input_ids"].shape[1] :].tolist()
                assert answer["tokens"] == tokens, (name, answer, tokens)
                assert answer["text"] == tokenizer.decode(tokens, skip_special_tokens=True), answer
        tokenizer.pad_token = tokenizer.eos_token
        inputs = dict(tokenizer(prompts, padding=True, return_tensors="np"))
        yield name, program.logits_error(name, model, inputs)

        (path := program.folder / "text.txt").write_text(text := " ".join(sentences()[:40]))
        ids = tokenizer(text, add_special_tokens=False, return_tensors="pt")["input_ids"][0]
        windows = ids[: len(ids) // 300 * 300].reshape(-1, 300)
        got = program("perplexity", name, "--input", path, "--context", 300)["perplexity"]
        yield "its perplexity", error(got, model(windows, labels=windows).loss.exp().numpy())


def encoders(program: Program) -> Errors:
    for name in EMBEDDERS:
        yield name, program.embedding_error(f"sentence-transformers/{name}")

    modules = sentence_transformers.sentence_transformer.modules
    ways = ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
    body = modules.Transformer(f"sentence-transformers/{EMBEDDERS[0]}", max_seq_length=40)
    layers = [body, modules.Pooling(384, ways, include_prompt=False), modules.Dense(5 * 384, 64)]
    prompts = {"prompts": {"query": "find this: "}, "default_prompt_name": "query"}
    sentence_transformers.SentenceTransformer(modules=layers, **prompts).save(
        str(program.folder / "own")
    )
    yield "other poolings", program.embedding_error(program.folder / "own")

    texts = sentences()[:20] + AWKWARD
    for name, columns in [
        (CLASSIFIER, {"text": texts}),
        (RERANKER, {"text": texts, "text_pair": texts[::-1]}),
    ]:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        inputs = tokenizer(*columns.values(), padding=True, truncation=True, return_tensors="pt")
        got = program("classify", name, "--input", program.table(**columns))["logits"]
        yield name, error(np.array(got), model(**inputs).logits.numpy())

    inputs = transformers.AutoTokenizer.from_pretrained(MASKED)(
        texts[:4], padding=True, return_tensors="np"
    )
    model = transformers.AutoModelForMaskedLM.from_pretrained(MASKED)
    yield MASKED, program.logits_error(MASKED, model, dict(inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    program = Program(args.program, args.folder)
    errors = [it for check in (seeded, decoders, encoders) for it in check(program)]
    report = "; ".join(f"{name} {it:.1e}" for name, it in errors)
    if not all(it <= TOLERANCE for _, it in errors):
        raise SystemExit(report)
    print(report)


if __name__ == "__main__":
    main()
