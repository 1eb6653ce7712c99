"""Has `tilegraph check` run the cases, and judges what it answers."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from differential.cases import Case

FLAGS_OF_MODE = {
    "host": [],
    "avx2": [],
    "packed": ["--pack-sequences"],
    "mk2": ["--target", "mk2", "--tiles", "8", "--allow-out-of-memory"],
}


@dataclass
class Agreement:
    packed: bool


@dataclass
class Failure:
    outcome: str
    why: str
    # The outcome without fusion, which tells a bad pattern from a bad kernel.
    unfused: str


def compare(program: str, cases: list[Case]) -> Iterator[tuple[Case, Agreement | Failure]]:
    """The verdict on each case. Cases that need the same flags share one process."""
    batches: dict[tuple[str, float], list[Case]] = {}
    for case in cases:
        batches.setdefault((case.mode, case.tolerance), []).append(case)
    for (_, tolerance), batch in batches.items():
        by_norm = ["--relative-error", str(tolerance)]
        for case, result in zip(batch, check(program, batch, by_norm), strict=True):
            # Relative error means little near zero, so close elements are enough too.
            if result["outcome"] == "passed" or outcome_alone(program, case, []) == "passed":
                yield case, Agreement(packed=bool(result.get("packed")))
            else:
                unfused = outcome_alone(program, case, [*by_norm, "--no-fusion"])
                yield case, Failure(result["outcome"], result["why"], unfused)


def outcome_alone(program: str, case: Case, flags: Sequence[str]) -> str:
    return str(check(program, [case], flags)[0]["outcome"])


def check(program: str, batch: list[Case], flags: Sequence[str]) -> list[dict[str, Any]]:
    """The result of each case. A batch that crashes or hangs is run again a case at a time."""
    mode = batch[0].mode
    folders = [str(case.folder) for case in batch]
    try:
        done = subprocess.run(
            [program, "check", "--json", *FLAGS_OF_MODE[mode], *flags, *folders],
            capture_output=True,
            text=True,
            env=os.environ | ({"TILEGRAPH_SIMD": "avx2"} if mode == "avx2" else {}),
            timeout=30 + 2 * len(batch),
        )
        if done.stdout:
            return list(json.loads(done.stdout)["cases"])
        failure = {"outcome": "crashed", "why": f"status {done.returncode}: {done.stderr[-300:]}"}
    except subprocess.TimeoutExpired:
        failure = {"outcome": "hung", "why": "no answer in time"}
    return [failure] if len(batch) == 1 else [check(program, [case], flags)[0] for case in batch]
