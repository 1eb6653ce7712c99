"""Runs small random ONNX graphs in tilegraph and in onnxruntime, and compares the results.

    python xtask/python/differential --program target/release/tilegraph --cases 500 --seed 1

Case N of a seed is always the same graph, so `--first N --cases 1 --keep DIR` writes a failing
case again. The last line of the output is a summary. The exit status is 1 if any case is wrong,
is refused, crashes or hangs. It needs numpy, onnx and onnxruntime.
"""

import argparse
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from differential.cases import Case, write_case
from differential.comparison import Agreement, Failure, compare
from differential.families import FAMILIES

CASES_ON_DISK_AT_ONCE = 100


@dataclass
class Tally:
    agreed: int = 0
    packed: int = 0
    failed: int = 0
    skipped: int = 0

    def __str__(self) -> str:
        return (
            f"{self.agreed} agreed ({self.packed} packed), "
            f"{self.failed} failed, {self.skipped} skipped"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="differential", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--program", required=True, help="the tilegraph program")
    parser.add_argument("--cases", type=int, default=200, help="how many graphs to generate")
    parser.add_argument("--seed", type=int, default=0, help="which series of graphs to generate")
    parser.add_argument("--first", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--family", choices=FAMILIES, help="generate only graphs of this kind")
    parser.add_argument("--keep", type=Path, help="copy each failing case to this folder")
    return parser.parse_args()


def report(case: Case, failure: Failure) -> None:
    print(f"{case.folder.name}: {failure.outcome} (unfused: {failure.unfused}): {failure.why}")
    print("   ", " ".join(case.notes), flush=True)


def run_cases(arguments: argparse.Namespace, indices: range, root: Path, tally: Tally) -> None:
    written = (write_case(root, arguments.seed, index, arguments.family) for index in indices)
    cases = [case for case in written if case]
    tally.skipped += len(indices) - len(cases)
    for case, verdict in compare(arguments.program, cases):
        if isinstance(verdict, Agreement):
            tally.agreed += 1
            tally.packed += verdict.packed
            continue
        tally.failed += 1
        report(case, verdict)
        if arguments.keep:
            shutil.copytree(case.folder, arguments.keep / case.folder.name, dirs_exist_ok=True)


def main() -> int:
    arguments, tally = parse_arguments(), Tally()
    end = arguments.first + arguments.cases
    for start in range(arguments.first, end, CASES_ON_DISK_AT_ONCE):
        indices = range(start, min(start + CASES_ON_DISK_AT_ONCE, end))
        with tempfile.TemporaryDirectory(prefix="differential-") as root:
            run_cases(arguments, indices, Path(root), tally)
    print(f"{arguments.cases} cases: {tally}")
    return int(tally.failed > 0)
