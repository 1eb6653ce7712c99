"""Holds `tilegraph train --data` to PyTorch and PEFT, and what it saves to transformers.

Each task takes twenty steps from the same first weights, which a run of no steps saves.
"""

import argparse
import csv
import json
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers
from sentence_transformers import SentenceTransformer
from torch.nn import functional

from int8_embeddings import sentences

MINILM, DISTILBERT = "sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilbert-base-uncased"
SMOLLM, GPT2 = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
STEPS, BATCH, RATE, LORA_RATE, LIMIT = 20, 4, 2e-5, 3e-4, 1e-3
FORTUNES, SUBJECTS = Path("/usr/share/games/fortunes"), ["computers", "food", "law", "love"]
Row = dict[str, Any]
# From the model, its tokenizer and a batch.
Loss = Callable[[Any, Any, list[Row]], Any]


def forward(model: Any, tokenizer: Any, *texts: list[str]) -> tuple[Any, Any]:
    inputs = tokenizer(*texts, padding=True, truncation=True, return_tensors="pt")
    return model(**inputs), inputs["attention_mask"]


def logits(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    sides = [[it[key] for it in rows] for key in ["text", "text_pair"] if key in rows[0]]
    return forward(model, tokenizer, *sides)[0].logits


def classify(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    labels = torch.tensor([model.config.label2id[it["label"]] for it in rows])
    weights = torch.tensor([1.0, 3.0, 0.5])
    return functional.cross_entropy(
        logits(model, tokenizer, rows), labels, weights, label_smoothing=0.1
    )


def tag(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    labels = torch.tensor([[float(name in it["label"]) for name in "aeu"] for it in rows])
    return functional.binary_cross_entropy_with_logits(logits(model, tokenizer, rows), labels)


def regress(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    labels = torch.tensor([[it["label"]] for it in rows])
    return functional.mse_loss(logits(model, tokenizer, rows), labels)


def embed(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    sides = []
    for key in ["text", "text_pair"]:
        output, mask = forward(model, tokenizer, [it[key] for it in rows])
        sides.append(functional.normalize((output.last_hidden_state * mask[..., None]).sum(1)))
    return functional.cross_entropy(20 * sides[0] @ sides[1].T, torch.arange(len(rows)))


def generate(model: Any, tokenizer: Any, rows: list[Row]) -> Any:
    ids, labels = [], []
    for row in rows:
        if "messages" in row:
            write = tokenizer.apply_chat_template
            whole = tokenizer.encode(write(row["messages"], tokenize=False))
            first = len(
                tokenizer.encode(
                    write(row["messages"][:-1], tokenize=False, add_generation_prompt=True)
                )
            )
        else:
            whole, first = [*tokenizer.encode(row["text"]), tokenizer.eos_token_id], 0
        ids.append(torch.tensor(whole))
        labels.append(torch.tensor([-100] * first + whole[first:]))
    pad = torch.nn.utils.rnn.pad_sequence
    return model(input_ids=pad(ids, True), labels=pad(labels, True, -100)).loss


def cases() -> Iterator[tuple[str, str, list[str], list[Row], Loss]]:
    texts = sentences()[: STEPS * BATCH]
    halves = [(it[: len(it) // 2], it[len(it) // 2 :]) for it in texts]
    refined = ["--label-smoothing", "0.1", "--class-weights", "1,3,0.5"]
    yield (
        "classify",
        DISTILBERT,
        refined,
        [{"text": it, "label": "xyz"[len(it) % 3]} for it in texts],
        classify,
    )
    yield (
        "classify",
        MINILM,
        [],
        [{"text": it, "label": [x for x in "aeu" if x in it[:9]]} for it in texts],
        tag,
    )
    yield (
        "regress",
        MINILM,
        [],
        [{"text": x, "text_pair": y, "label": len(x) / 50} for x, y in halves],
        regress,
    )
    yield "embed", MINILM, [], [{"text": x, "text_pair": y} for x, y in halves], embed
    yield "generate", GPT2, [], [{"text": it} for it in texts], generate
    chats = [
        [{"role": "user", "content": x}, {"role": "assistant", "content": y}] for x, y in halves
    ]
    yield "generate", SMOLLM, [], [{"messages": it} for it in chats], generate


def run(program: Path, *arguments: Any) -> Any:
    command = [str(it) for it in [program, *arguments, "--json"]]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def load(task: str, folder: Path) -> Any:
    """As transformers loads it, which must miss no weight."""
    kind = {"embed": "", "generate": "ForCausalLM"}.get(task, "ForSequenceClassification")
    loader = getattr(transformers, f"AutoModel{kind}").from_pretrained
    model, report = loader(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model.eval()


def follow(program: Path, folder: Path) -> Iterator[str]:
    data, start, end, adapter = (folder / it for it in ["rows.jsonl", "start", "end", "adapter"])
    for task, name, flags, rows, loss in cases():
        data.write_text("".join(json.dumps(it) + "\n" for it in rows))
        train = ["train", name, "--data", data, "--task", task, "--force", *flags]
        train += ["--batch-size", BATCH, "--no-shuffle", "--dropout", "off"]
        errors = []
        for lora, rate in [([], RATE), (["--lora", 8, "--save-adapter", adapter], LORA_RATE)]:
            run(program, *train, *lora, "--steps", 0, "--save", start)
            model, tokenizer = load(task, start), transformers.AutoTokenizer.from_pretrained(start)
            if lora:
                model = peft.PeftModel.from_pretrained(model, adapter, is_trainable=True).eval()
            ours = run(program, *train, *lora, "--steps", STEPS, "--lr", rate, "--save", end)[
                "losses"
            ]
            optimizer = torch.optim.AdamW(
                [it for it in model.parameters() if it.requires_grad], rate
            )
            theirs = []
            for first in range(0, len(rows), BATCH):
                own = loss(model, tokenizer, rows[first : first + BATCH])
                own.backward()
                optimizer.step()
                optimizer.zero_grad()
                theirs.append(own.item())
            saved = [load(task, end)]
            if lora:
                saved.append(peft.PeftModel.from_pretrained(load(task, start), adapter).eval())
            with torch.no_grad():
                last, *others = (loss(it, tokenizer, rows[:BATCH]).item() for it in [model, *saved])
            errors.append(np.abs(np.array(ours + others) - (theirs + [last] * len(others))).max())
            assert errors[-1] < LIMIT, (task, name, lora, ours, theirs, others, last)
        if task == "embed":
            assert SentenceTransformer(str(end)).encode(["a"]).shape == (1, 384)
        yield f"{task} {name.split('/')[1]} {errors[0]:.1e}, with LoRA {errors[1]:.1e}"


def learn(program: Path, folder: Path) -> Iterator[str]:
    """Tells the subjects of Debian's fortunes apart, with the default settings."""
    rows = [
        (it.strip(), name)
        for name in SUBJECTS
        for it in (FORTUNES / name).read_text().split("\n%\n")[:200]
    ]
    rows = [it for it in rows if it[0]]
    held = rows[::5]
    for name, own in [("train", [it for at, it in enumerate(rows) if at % 5]), ("held", held)]:
        with open(folder / f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *own])
    for number, flags in enumerate([[], ["--lora", "8"]]):
        tuned, data = (
            folder / f"tuned-{number}",
            ["--data", folder / "train.csv", "--validation", folder / "held.csv"],
        )
        report = run(program, "train", MINILM, *data, "--task", "classify", "--save", tuned, *flags)
        model, tokenizer = (
            load("classify", tuned),
            transformers.AutoTokenizer.from_pretrained(tuned),
        )
        with torch.no_grad():
            best = [logits(model, tokenizer, [{"text": it[0]}]).argmax().item() for it in held]
        theirs = [model.config.id2label[it] for it in best]
        assert theirs == run(program, "classify", tuned, "--input", folder / "held.csv")["labels"]
        accuracy = np.mean([x == y[1] for x, y in zip(theirs, held, strict=True)])
        kept = next(it for it in report["validation"] if it["step"] == report["best_step"])
        assert accuracy > 0.75 and abs(accuracy - kept["accuracy"]) < 1e-9, (accuracy, kept)
        yield f"fortunes {' '.join(flags)}: {accuracy:.1%} of {len(held)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=["follow", "learn"])
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    for check in [it for it in [follow, learn] if args.only in [None, it.__name__]]:
        for line in check(args.program, args.folder):
            print(line, end="; ", flush=True)


if __name__ == "__main__":
    main()
