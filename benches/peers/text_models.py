"""Alternates the program `tilegraph` with llama.cpp, sentence-transformers, PyTorch and PEFT.

These workloads have two phases, or count tokenising and the start of the process, so they are apart
from those of peers.py. Each round of each side is a process of its own.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = 2000
# Each is one token, with the space before it.
WORDS = "the quick brown fox jumps over a lazy dog and".split()
# The file's size and type; the sequences; and the tokens of each prompt and of each answer.
DECODING = {
    "360m-q8": ("360M-Q8_0", 1, 512, 64),
    "360m-q4": ("360M-Q4_0", 1, 512, 64),
    "135m-q8-long": ("135M-Q8_0", 1, 4096, 64),
    "360m-q8-batch": ("360M-Q8_0", 8, 64, 64),
}
EMBEDDING = {"embed": [], "embed-int8": ["--weights", "int8"]}
DISTILBERT, SMOLLM = "distilbert/distilbert-base-uncased", "HuggingFaceTB/SmolLM2-135M-Instruct"
# The model, its task, the rows in a batch, and the rank of any adapter on all linear layers.
TUNING = {
    "tune-distilbert": (DISTILBERT, "classify", 32, 0),
    "tune-distilbert-even": (DISTILBERT, "classify", 32, 0),
    "tune-smollm2-lora": (SMOLLM, "generate", 8, 8),
}
TUNING_STEPS, EVEN_TOKENS = 10, 32
Figures = dict[str, float]


def sentences() -> list[str]:
    """Prose from Python's own manual."""
    text = " ".join(" ".join(topics.values()).split())
    found = list(dict.fromkeys(re.findall(r"(?<=[.:] )[A-Z][^.]{8,600}\.", text)))
    assert len(found) >= SENTENCES, len(found)
    return found[:SENTENCES]


def call(command: list[Any]) -> tuple[Any, Figures]:
    """The JSON that a process prints, with its whole time and its peak memory."""
    started = time.perf_counter()
    with subprocess.Popen([str(it) for it in command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command[:4]} failed")
    figures = {"process s": time.perf_counter() - started, "peak MB": usage.ru_maxrss * 1024 / 1e6}
    return json.loads(output.splitlines()[-1]), figures


def our_decoding(command: list[Any], sequences: int, prompt: int, new: int) -> Figures:
    command = [*command, "--raw", "--ignore-eos", "--temperature", 0]
    first = call([*command, "--prompt", "Why is the sky blue?", "--max-tokens", 1])[1]
    for number in range(sequences):
        text = "".join(" " + WORDS[(number + it) % len(WORDS)] for it in range(prompt))
        command += ["--prompt", text]
    report, figures = call([*command, "--max-tokens", new + 1])
    assert all(it["prompt_tokens"] == prompt for it in report["results"])
    return {
        "prompt/s": sequences * prompt / report["prompt_seconds"],
        "generation/s": sequences * new / report["generate_seconds"],
        "first token s": first["process s"],
        "peak MB": figures["peak MB"],
    }


def llama_cpp(
    path: str, threads: int, flash: int, sequences: int, prompt: int, new: int
) -> Figures:
    """Times `llama_decode` alone, as llama-bench does."""
    import llama_cpp as c

    c.llama_backend_init()
    quiet = c.llama_log_callback(lambda *_: None)
    c.llama_log_set(quiet, None)
    model = c.llama_model_load_from_file(path.encode(), c.llama_model_default_params())
    options = c.llama_context_default_params()
    options.n_ctx, options.n_seq_max = sequences * (prompt + new + 64), sequences
    options.n_batch, options.flash_attn_type = max(2048, sequences * prompt), flash
    options.n_threads = options.n_threads_batch = threads
    context = c.llama_init_from_model(model, options)
    batch = c.llama_batch_init(sequences * prompt, 0, 1)

    def decode(positions: range) -> float:
        rows = [(sequence, it) for sequence in range(sequences) for it in positions]
        batch.n_tokens = len(rows)
        for row, (sequence, position) in enumerate(rows):
            batch.token[row], batch.pos[row] = 1000 + (37 * position + sequence) % 9000, position
            batch.n_seq_id[row], batch.seq_id[row][0] = 1, sequence
            batch.logits[row] = position == positions[-1]
        started = time.perf_counter()
        status = c.llama_decode(context, batch)
        c.llama_synchronize(context)
        assert status == 0
        return time.perf_counter() - started

    decode(range(1))
    c.llama_memory_clear(c.llama_get_memory(context), True)
    reading = decode(range(prompt))
    generating = sum(decode(range(it, it + 1)) for it in range(prompt, prompt + new))
    return {"prompt/s": sequences * prompt / reading, "generation/s": sequences * new / generating}


def our_embedding(command: list[Any], folder: Path) -> Figures:
    report, figures = call(
        [*command, "--input", folder / "in.txt", "--output", folder / "ours.npy"]
    )
    return {"sentences/s": SENTENCES / report["run_seconds"], "peak MB": figures["peak MB"]}


def sentence_transformers(folder: str, threads: int, back_end: str) -> Figures:
    """Times `encode` when it is warm, and checks our vectors against its own."""
    os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    modules: dict[str, Any] = sys.modules
    modules["openvino_telemetry"] = None
    import numpy as np
    import torch
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(threads)
    options: dict[str, Any] = {}
    if back_end == "onnx":
        import onnxruntime

        options = {"session_options": onnxruntime.SessionOptions()}
        options["session_options"].intra_op_num_threads = threads
    elif back_end == "openvino":
        options["ov_config"] = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    saved = Path(folder) / back_end
    if not saved.exists():
        original = Path(hf_hub_download(MINILM, "config.json")).parent
        SentenceTransformer(str(original), backend=back_end).save_pretrained(str(saved))
    model = SentenceTransformer(str(saved), backend=back_end, device="cpu", model_kwargs=options)
    texts = sentences()
    model.encode(texts[:128])
    started = time.perf_counter()
    vectors = model.encode(texts)
    seconds = time.perf_counter() - started
    assert (vectors * np.load(Path(folder) / "ours.npy")).sum(axis=1).min() > 0.995
    return {"sentences/s": SENTENCES / seconds}


def tuning_rows(name: str) -> tuple[list[str], int]:
    """The texts, and the most tokens in each. The even ones are all cut to one length."""
    texts = sentences()
    if name.endswith("even"):
        return [" ".join(texts[it : it + 6]) for it in range(TUNING_STEPS * 32)], EVEN_TOKENS
    return texts[: TUNING_STEPS * TUNING[name][2]], 512


def our_tuning(command: list[Any], name: str, folder: Path) -> Figures:
    (model, task, batch, rank), (texts, limit) = TUNING[name], tuning_rows(name)
    rows = [json.dumps({"text": it, "label": len(it) % 2}) for it in texts]
    (folder / "rows.jsonl").write_text("\n".join(rows))
    command = [
        *command,
        model,
        "--data",
        folder / "rows.jsonl",
        "--task",
        task,
        "--max-length",
        limit,
    ]
    command += ["--batch-size", batch, "--epochs", 1, "--lr", 2e-5, "--dropout", "off"]
    report, figures = call(
        [*command, "--no-shuffle", "--no-save", *(["--lora", rank] if rank else [])]
    )
    return {"steps/s": TUNING_STEPS / report["run_seconds"], "peak MB": figures["peak MB"]}


def pytorch_tuning(name: str, threads: int) -> Figures:
    """Each batch is padded to its longest. A first step is not timed, and nor is tokenising."""
    import peft
    import torch
    import transformers

    torch.set_num_threads(threads)
    (path, task, batch, rank), (texts, limit) = TUNING[name], tuning_rows(name)
    kind = "ForCausalLM" if task == "generate" else "ForSequenceClassification"
    model = getattr(transformers, f"AutoModel{kind}").from_pretrained(path, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    if rank:
        model = peft.get_peft_model(model, peft.LoraConfig(r=rank, target_modules="all-linear"))
    trained = [it for it in model.eval().parameters() if it.requires_grad]
    optimizer, seconds = torch.optim.AdamW(trained, 2e-5, fused=True), []
    for first in [0, *range(0, len(texts), batch)]:
        own = texts[first : first + batch]
        if task == "generate":
            own = [it + tokenizer.eos_token for it in own]
        inputs = tokenizer(
            own, padding=True, truncation=True, max_length=limit, return_tensors="pt"
        )
        labels = torch.tensor([len(it) % 2 for it in own])
        if task == "generate":
            labels = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, -100)
        started = time.perf_counter()
        model(
            inputs["input_ids"], attention_mask=inputs["attention_mask"], labels=labels
        ).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        seconds.append(time.perf_counter() - started)
    return {"steps/s": TUNING_STEPS / sum(seconds[1:])}


def peer(*arguments: Any) -> Figures:
    """Calls one of this file's functions in a new process."""
    report, figures = call([sys.executable, __file__, "--peer", json.dumps(arguments)])
    return report | {"peak MB": figures["peak MB"]}


def compare(name: str, sides: dict[str, Callable[[], Figures]], rounds: int) -> None:
    """Prints the medians of the first side, and of the peer that is best at each figure."""
    runs = [{side: run() for side, run in sides.items()} for _ in range(rounds)]
    ours, *peers = sides
    for key in runs[0][ours]:
        having = [side for side in sides if key in runs[0][side]]
        medians = {side: statistics.median(it[side][key] for it in runs) for side in having}
        line = f"{name}: {key} {medians[ours]:.4g}"
        if key == "peak MB":
            line += f", and the peer's with Python {min(medians[it] for it in peers):.4g}"
        elif len(having) > 1:
            best = max(peers, key=medians.__getitem__)
            ratios = [it[ours][key] / it[best][key] for it in runs]
            line += f", {best} {medians[best]:.4g}, speed {medians[ours] / medians[best]:.2f}"
            line += f" ({min(ratios):.2f}-{max(ratios):.2f})"
        print(line, flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--peer"]:
        function, *arguments = json.loads(sys.argv[2])
        print(json.dumps(globals()[function](*arguments)))
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=[*DECODING, *EMBEDDING, *TUNING])
    parser.add_argument("--program", default="tilegraph", help="a release build")
    parser.add_argument("--gguf", type=Path, default=".", help="has smollm2-SIZE-TYPE.gguf")
    parser.add_argument("--back-ends", nargs="+", default=["torch", "onnx", "openvino"])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    shared = ["--json", "--threads", args.threads]
    for name in args.workloads:
        sides: dict[str, Callable[[], Figures]]
        with tempfile.TemporaryDirectory() as folder:
            if name in DECODING:
                path, shape = (
                    str(args.gguf / f"smollm2-{DECODING[name][0]}.gguf"),
                    DECODING[name][1:],
                )
                sides = {
                    "": partial(our_decoding, [args.program, "generate", path, *shared], *shape)
                }
                for flash, side in enumerate(["llama.cpp", "llama.cpp with flash attention"]):
                    sides[side] = partial(peer, "llama_cpp", path, args.threads, flash, *shape)
            elif name in TUNING:
                sides = {
                    "": partial(our_tuning, [args.program, "train", *shared], name, Path(folder))
                }
                sides["PyTorch"] = partial(peer, "pytorch_tuning", name, args.threads)
            else:
                (Path(folder) / "in.txt").write_text("\n".join(sentences()), encoding="utf-8")
                command = [args.program, "embed", MINILM, *shared, *EMBEDDING[name]]
                sides = {"": partial(our_embedding, command, Path(folder))}
                for side in args.back_ends:
                    sides[side] = partial(peer, "sentence_transformers", folder, args.threads, side)
            compare(name, sides, args.rounds)


if __name__ == "__main__":
    main()
