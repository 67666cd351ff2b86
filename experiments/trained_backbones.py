"""What meta-training a backbone adds: the studies `intents.toml` and `cifar_backbone.toml`.

python -m experiments.trained_backbones hwu64 intents/hwu64/train.csv runs/hwu64
python -m experiments.trained_backbones clinc150 intents/clinc150/train.csv runs/clinc150 \
    --seeds 1 --rows frozen metric lml --other intents/hwu64/train.csv
python -m experiments.trained_backbones cifar cifar100.npz runs/cifar --seeds 1
"""

from collections import defaultdict
from pathlib import Path
from typing import Literal

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.study import Result, folder_of, paired, pooled, read_settings, result_of
from metalearn.data import load_dataset
from metalearn.runs import score, sweep

STUDIES = Path(__file__).with_name("studies")


def main(
    name: Literal["hwu64", "clinc150", "cifar"],
    data: str,
    runs: Path,
    /,
    seeds: int = 3,
    other: str | None = None,
    rows: tuple[str, ...] = (),
    out: Path = RESULTS,
    study: Path | None = None,
) -> Row:
    """Keeps each row's accuracy, leads and guarantees. The same command resumes.

    Args:
        other: Each run is scored on the test classes of this data set too.
        rows: Only these of the study's.
    """
    file = "cifar_backbone.toml" if name == "cifar" else "intents.toml"
    settings: Row = read_settings(study or STUDIES / file) | {"data": data}
    if name == "cifar":
        settings["data"] = _first_of_each_class(data, runs.with_suffix(".npz"))
    settings["rows"] = {x: settings["rows"][x] for x in rows or settings["rows"]}
    settings["grid"]["seed"] = list(range(seeds))
    own: dict[int, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    carried: dict[int, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for run in sweep(settings, out=runs).runs:
        shots, folder = run.settings["shots"], folder_of(run)
        own[shots][run.name].append(result_of(run))
        if other:
            where = runs / "scores" / folder.name
            found = score(folder, data=other, split="default", certify=False, out=where)
            carried[shots][run.name].append(found)
    numbers = {"own": {shots: _summary(rows) for shots, rows in own.items()}}
    numbers["carried"] = {shots: _summary(rows) for shots, rows in carried.items()}
    write_json(out / f"trained_{name}.json", numbers)
    return numbers


def _first_of_each_class(data: str, path: Path, count: int = 100) -> str:
    """A sixth of CIFAR-100, which a CPU embeds in minutes."""
    whole = load_dataset(data)
    rows = np.concatenate([np.flatnonzero(whole.labels == x)[:count] for x in set(whole.labels)])
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, x=whole.inputs[rows], y=np.array(whole.class_names)[whole.labels[rows]])
    return str(path)


def _summary(rows: dict[str, list[Result]]) -> Row:
    def of(results: list[Result]) -> Row:
        found: Row = {"accuracy": pooled(results)}
        for rival in rows.keys() & {"frozen", "metric", "proto"}:
            found[f"over {rival}"] = paired(results, rows[rival][: len(results)])
        pairs = zip(results, rows["frozen"], strict=False)
        found["by seed"] = [paired([x], [y])["mean"] for x, y in pairs]
        for key in results[0].keys() & {"holdout_certificate", "forecast"}:
            means = [np.nan if x[key]["mean"] is None else x[key]["mean"] for x in results]
            found[key] = {"mean": float(np.mean(means)), "delta": results[0][key]["delta"]}
        return dict(sorted(found.items()))

    return {name: of(results) for name, results in rows.items()}


if __name__ == "__main__":
    tyro.cli(main)
