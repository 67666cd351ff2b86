"""Chooses each method's defaults, and each prior's certificate settings, on validation classes.

    python -m experiments.tune --run runs/lml --out runs/tune > experiments/results/tuning.json

Every method and every prior gets six tries. The same command resumes.
"""

import json
from itertools import product
from pathlib import Path
from typing import Any

import tyro

from experiments.study import Study

_PENALTIES = [
    {"hyper_penalty": hyper, "task_penalty": 1.0, "adapt_penalty": adapt}
    for hyper, adapt in product([1e-3, 3e-3], [0.35, 0.7, 1.4])
]
METHODS: dict[str, list[dict[str, Any]]] = {
    "lml": _PENALTIES,
    "ml-a": _PENALTIES,
    "ml-am": [{"complexity_weight": weight} for weight in (0.3, 1, 3, 10, 30, 100)],
    "ml-pl": [{"complexity_weight": weight} for weight in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3)],
    "scratch": [{"adapt_penalty": penalty} for penalty in (0.09, 0.18, 0.35, 0.7, 1.4, 2.8)],
}

_WHOLE = [
    {"prior_fraction": 0.0, "prior_noise": noise, "catoni_tradeoff": tradeoff}
    for noise, tradeoff in product([3.0, 30.0], [1.0, 1.5, 2.2])
]
_SPLIT = [
    {"prior_fraction": fraction, "prior_noise": noise}
    for fraction, noise in product([0.3, 0.4, 0.5], [0.005, 0.02])
]
_NEAREST = {"method": "scratch", "scratch_prior": "nearest-mean"}
PRIORS: dict[str, tuple[dict[str, Any], list[dict[str, Any]]]] = {
    "Zero": ({"method": "scratch"}, _WHOLE),
    "ML-A": ({"method": "ml-a"}, _WHOLE),
    "ML-AM": ({"method": "ml-am"}, _WHOLE),
    "ML-PL": ({"method": "ml-pl"}, _WHOLE),
    "Nearest class mean": (_NEAREST | {"fit_prior": False}, _SPLIT),
    "LML's predicted prior": ({"method": "lml", "fit_prior": False}, _SPLIT),
    "Zero, adapted on the prior part": ({"method": "scratch"}, _SPLIT),
    "Nearest class mean, adapted on the prior part": (_NEAREST, _SPLIT),
    "LML, adapted on the prior part": ({"method": "lml"}, _SPLIT),
}


def main(
    run: Path, out: Path, tasks: int = 100, queries: int = 100, tries: int = 6
) -> dict[str, Any]:
    """Tunes on the data, the task shape and the encoder of a finished LML `run`."""
    study = Study(
        run,
        out,
        evaluate_on="val",
        test_tasks=tasks,
        queries=queries,
        forecast=False,
        theorems=False,
    )

    def search(fixed: dict[str, Any], grid: list[dict[str, Any]], score: str) -> dict[str, Any]:
        found = study.tuned(grid[:tries], score, **fixed)
        return found | {"chosen": fixed | found["chosen"]}

    methods = {
        name: search({"method": name, "certify": False}, grid, "accuracy")
        for name, grid in METHODS.items()
    }
    priors = {
        name: search(
            methods[fixed["method"]]["chosen"] | fixed | {"certify": True}, grid, "certificate"
        )
        for name, (fixed, grid) in PRIORS.items()
    }
    return {"methods": methods, "priors": priors}


if __name__ == "__main__":
    print(json.dumps(tyro.cli(main), indent=1))
