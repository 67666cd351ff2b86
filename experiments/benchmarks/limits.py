"""Time against a table's width, and peak memory with many classes.

python -m experiments.benchmarks.limits
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from metalearn import data


def _reading_seconds(path: Path, columns: int) -> float:
    rows = np.column_stack([np.arange(20) % 2, np.random.default_rng(0).normal(size=(20, columns))])
    header = ",".join(["label", *(f"e{x}" for x in range(columns))])
    np.savetxt(path, rows, "%.6g", ",", header=header, comments="")
    start = time.perf_counter()
    data.load_dataset(path)
    return time.perf_counter() - start


def _command(*words: object) -> Row:
    start, command = time.perf_counter(), [sys.executable, "-m", "metalearn", *map(str, words)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return {"seconds": time.perf_counter() - start, "peak_mb": usage.ru_maxrss * 1024 / 1e6}


def main(classes: int = 2000, each: int = 20, out: Path = RESULTS) -> None:
    """Writes `limits.json`."""
    with tempfile.TemporaryDirectory() as scratch:
        table, vectors, classifier = (Path(scratch, x) for x in ("t.csv", "v.npz", "c"))
        _reading_seconds(table, 2)  # It imports the readers.
        numbers: Row = {"columns": {x: _reading_seconds(table, x) for x in (256, 1024, 4096)}}
        random, labels = np.random.default_rng(0), np.arange(classes).repeat(each)
        inputs = 2 * random.standard_normal((len(labels), 384), np.float32)
        inputs += random.standard_normal((classes, 384), np.float32)[labels]
        np.savez(vectors, x=inputs, y=labels)
        numbers["adapt"] = _command("adapt", "--support", vectors, "--out", classifier)
        numbers["predict"] = _command("predict", classifier, "--inputs", vectors)
    write_json(out / "limits.json", numbers)
    print(numbers)


if __name__ == "__main__":
    tyro.cli(main)
