"""Times whole commands, beside an earlier release and beside what a user would run instead.

    pip install ".[bench]"
    git worktree add ../before 4a9d629
    python -m experiments.benchmarks.commands intents/ ../before

Each command is a new process, and the versions take turns. Python's bytecode and the backbone's
download are in place. Our own cache, of compiled programs and features, starts empty.
"""

import csv
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.intents import MINILM, Texts, few_shot
from metalearn.backbones import load_backbone
from metalearn.training import default_devices, describe_platform

ROOT = Path(__file__).parents[2]
_CLASSES, _NEW_TEXTS = 77, 1000

_OURS = {
    "adapt": ["adapt --support {data}/vectors.npz --out {out}/classifier"],
    "predict": ["predict {out}/../adapt/classifier --inputs {data}/row.npz"],
    "texts": [
        "adapt --support {data}/texts.csv --out {out}/classifier",
        "predict {out}/classifier --inputs {data}/new.csv",
    ],
    "demo": [f"run --config {ROOT}/experiments/configs/demo.toml --out {{out}}/run"],
}
_PEERS = {
    "adapt": """
import pickle, numpy, threadpoolctl
from sklearn.linear_model import LogisticRegressionCV
threadpoolctl.threadpool_limits(1)  # That halves its time.
data = numpy.load("{data}/vectors.npz")
pickle.dump(LogisticRegressionCV().fit(data["x"], data["y"]), open("{out}/model", "wb"))
""",
    "predict": """
import pickle, numpy
print(pickle.load(open("{out}/../adapt/model", "rb")).predict(numpy.load("{data}/row.npz")["x"]))
""",
    "texts": f"""
import csv, threadpoolctl
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegressionCV
old, new = (list(csv.DictReader(open(f"{{data}}/{{{{x}}}}.csv"))) for x in ("texts", "new"))
encode = SentenceTransformer("{MINILM}").encode
features, inputs = (encode([x["text"] for x in rows]) for rows in (old, new))
threadpoolctl.threadpool_limits(1)
print(*LogisticRegressionCV().fit(features, [x["label"] for x in old]).predict(inputs), sep="\\n")
""",
}


def write_inputs(intents: Path, data: Path) -> None:
    """Vectors of 77 of CLINC150's intents, and HWU64's texts, with ten examples of each class."""
    clinc = few_shot(intents / "clinc150", 10)
    some = clinc.take(np.flatnonzero(np.isin(clinc.labels, np.unique(clinc.labels)[:_CLASSES])))
    vectors = np.asarray(load_backbone(MINILM).embed(some.texts))
    np.savez(data / "vectors.npz", x=vectors, y=some.labels)
    np.savez(data / "row.npz", x=vectors[:1])
    old, new = few_shot(intents / "hwu64", 10), Texts.read(intents / "hwu64" / "test.csv")
    tables: dict[str, list[tuple]] = {
        "texts": [("text", "label"), *zip(*old, strict=True)],
        "new": [("text",), *zip(new.texts[:_NEW_TEXTS])],
    }
    for name, rows in tables.items():
        with (data / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)


def seconds_of(commands: Sequence[Sequence[str]], checkout: Path, cache: Path) -> float:
    """The wall-clock time of some commands of Python, which import `metalearn` from a checkout."""
    environment = os.environ | {"METALEARN_CACHE": str(cache)}
    for name in ("PJRT_NPROC", "PYTHONDONTWRITEBYTECODE"):
        environment.pop(name, None)
    start = time.perf_counter()
    for words in commands:
        done = subprocess.run(
            [sys.executable, *words], cwd=checkout, env=environment, capture_output=True, text=True
        )
        if done.returncode:
            raise SystemExit(done.stderr)
    return time.perf_counter() - start


def one_turn(task: str, version: str, checkout: Path, data: Path) -> Row:
    """The seconds with an empty cache and, for today's code, with what that left in it."""
    cache, found = Path(tempfile.mkdtemp(dir=data)), {}
    for kind in ("seconds", "again")[: 1 + (version == "now")]:
        out = data / version / task
        if out.exists():
            out.rename(tempfile.mkdtemp(dir=data))
        out.mkdir(parents=True)
        if version == "peer":
            commands = [["-c", _PEERS[task].format(data=data, out=out)]]
        else:
            commands = [
                ["-m", "metalearn", *(word.format(data=data, out=out) for word in line.split())]
                for line in _OURS[task]
            ]
        found[kind] = seconds_of(commands, checkout, cache)
    return found


def main(
    intents: Path,
    before: Path,
    /,
    tasks: tuple[str, ...] = tuple(_OURS),
    turns: int = 5,
    demo_turns: int = 3,
    out: Path = RESULTS,
) -> None:
    """Writes the medians to `commands.json`. `predict` needs `adapt` before it."""
    results: Row = {"cpu": describe_platform(default_devices())["model"], "cores": os.cpu_count()}
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(intents, data := Path(folder))
        for task in tasks:
            versions = {"now": ROOT, "before": before}
            versions |= {"peer": ROOT} if task in _PEERS else {}
            found = [
                {name: one_turn(task, name, checkout, data) for name, checkout in versions.items()}
                for _ in range(demo_turns if task == "demo" else turns)
            ]
            results[task] = {
                name: {x: statistics.median(y[name][x] for y in found) for x in found[0][name]}
                for name in versions
            }
            print(task, results[task], file=sys.stderr)
    write_json(out / "commands.json", results)


if __name__ == "__main__":
    tyro.cli(main)
