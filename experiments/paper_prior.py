"""Why LML's prior is weak at the paper's hyperparameters: its codes, its shrinkage or its steps.

    python -m experiments.paper_prior --run runs/lml --runs runs/paper

It makes shortened runs of `paper.toml` and `paper_no_pretraining.toml`, which share an
auto-encoder. Then it holds one set of posteriors fixed, solves equation 11 for V under each kind of
code and each ratio of α₁ to α₂, and scores that prior alone on test tasks. It does so for the first
run's posteriors, and for heads on the frozen trunk of `--run`. Nothing is tuned. The runs resume.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from jax import Array
from sklearn.decomposition import PCA

from experiments.figures import RESULTS, Row, write_json
from experiments.recoding import Sources, recoded
from experiments.study import CONFIGS, Settings, pooled, read_settings
from metalearn import Gaussian, Task
from metalearn.data import FrozenTrunk, TaskSource
from metalearn.evaluation import accuracy, mean_interval
from metalearn.learners import PacBayesLearner
from metalearn.models import init_trunk
from metalearn.runs import TrainedRun, load
from metalearn.runs import run as make_run
from metalearn.training import chunked

SHORTENED: Settings = {
    "autoencoder_epochs": 2,
    "autoencoder_batch": 32,
    "autoencoder_lr": 2e-3,
    "anchor_epochs": 1,
    "test_tasks": 10,
    "certify": False,
    "forecast": False,
}
PRETRAINING: Settings = {"pretrain_epochs": 3}
PARTS = ("train", "test")
Points = Mapping[str, Array]


def main(run: Path, runs: Path, out: Path = RESULTS) -> Row:
    """Writes `paper_prior.json`."""
    frozen = load(run)
    settings = SHORTENED | {"data": frozen.config.data, "split": frozen.config.split}
    paper = _finished(runs / "paper", settings | PRETRAINING)
    unpretrained = _finished(runs / "paper_no_pretraining", settings, reuse=runs / "paper")

    images = {part: paper.tasks(part).inputs for part in PARTS}
    pixels = {part: np.float32(rows).reshape(len(rows), -1) / 255 for part, rows in images.items()}
    autoencoder = paper.encoder.embedder
    assert autoencoder is not None
    trained = _embedded(autoencoder, images)
    untrained, _ = init_trunk(jax.random.key(0), autoencoder.module, images["train"][:2])
    components = PCA(trained["train"].shape[1], svd_solver="covariance_eigh").fit(pixels["train"])
    embeddings = {
        "trained auto-encoder": trained,
        "untrained auto-encoder": _embedded(_frozen(autoencoder.module, untrained, images), images),
        "principal components": {part: components.transform(pixels[part]) for part in PARTS},
    }
    features = {part: frozen.tasks(part) for part in PARTS}
    coded = {"trunk": features} | {
        name: recoded(features, points, paper.config.anchors)[1]
        for name, points in embeddings.items()
    }
    ratios = {
        name: each.config.hyper_penalty / each.config.task_penalty
        for name, each in {"paper": paper, "ours": frozen}.items()
    } | {"none": 0.0}
    test_tasks = frozen.config.test_tasks
    numbers = {
        "settings": SHORTENED | PRETRAINING,
        "runs": {"pre-trained": _scores(paper), "not pre-trained": _scores(unpretrained)},
        "reconstruction": _reconstruction(runs / "paper", paper, components),
        "test_tasks": test_tasks,
        "penalty_ratios": ratios,
        "adapted": compared(
            paper,
            paper.state.posteriors.mean["head"],
            coded | _codes_of_its_own(paper, images),
            ratios,
            test_tasks,
        ),
        "frozen": compared(frozen, _fitted_from_zero(frozen), coded, ratios, test_tasks),
    }
    write_json(out / "paper_prior.json", numbers)
    return numbers


def best_predictor(mean_codes: Array, heads: Array, shrinkage: float) -> np.ndarray:
    """The V that minimises Σᵢ‖Wᵢ − Gᵢ·V‖² + shrinkage·‖V‖², or the shortest of those that do.

    With the posteriors fixed, that is equation 11 at a shrinkage of m·α₁/α₂.
    """
    codes, rows = (np.concatenate(np.asarray(each, np.float64)) for each in (mean_codes, heads))
    anchors = codes.shape[1]
    system = np.vstack([codes, np.sqrt(shrinkage) * np.eye(anchors)])
    return np.linalg.lstsq(system, np.pad(rows, [(0, anchors), (0, 0)]))[0]


def compared(
    run: TrainedRun,
    heads: Array,
    coded: Mapping[str, Sources],
    ratios: Mapping[str, float],
    test_tasks: int,
) -> Row:
    """The prior of the run's own V, and those of the best V for `heads` under each kind of code."""
    samples = int(run.config.train_ways) * int(run.config.train_shots)
    own = {part: run.tasks(part) for part in PARTS}

    def mean_codes(sources: Sources) -> list[Array]:
        return [
            _mean_codes(own[part].replace(codes=sources[part].codes), jnp.arange(count))
            for part, count in zip(PARTS, (len(heads), test_tasks), strict=True)
        ]

    def measured(old: Array, new: Array, predictor: Any) -> tuple[Array, float]:
        # With no shrinkage V can be huge, and float32 would lose its product to cancellation.
        fitted = np.asarray(old, np.float64) @ np.asarray(predictor)
        return new @ predictor, float(np.linalg.norm(fitted) / np.linalg.norm(heads))

    old, new = mean_codes(own)
    priors = {("own", "trained"): measured(old, new, run.state.shared.mean["head"])}
    for codes, sources in coded.items():
        old, new = mean_codes(sources)
        for name, ratio in ratios.items():
            priors[codes, name] = measured(old, new, best_predictor(old, heads, samples * ratio))
    scores = _accuracies(run, jnp.stack([prior for prior, _ in priors.values()], axis=1))
    found: Row = {}
    for ((codes, name), (_, length)), score in zip(priors.items(), scores.T, strict=True):
        row = {"prior_accuracy": mean_interval(score)._asdict(), "relative_length": length}
        found.setdefault(codes, {})[name] = row
    return {"train_tasks": len(heads), "as_trained": found.pop("own")["trained"], "solved": found}


@jax.jit
def _mean_codes(source: TaskSource, ids: Array) -> Array:
    support = source.tasks(ids).support
    assert support.codes is not None
    return support.class_means(support.codes)


def _accuracies(run: TrainedRun, heads: Array) -> Array:
    """[test tasks, priors], for [test tasks, priors, classes, features + 1] heads."""
    learner = _learner(run)

    def score(task: Task, heads: Array) -> Array:
        prior, query = learner.prior(run.state, task.support), task.query
        assert query is not None
        logits = jax.vmap(lambda head: learner.predict(_with_head(prior, head), query.inputs))
        return jax.vmap(accuracy, (0, None))(logits(heads), query)

    return jax.jit(chunked(1)(score))(run.tasks("test").tasks(jnp.arange(len(heads))), heads)


def _fitted_from_zero(run: TrainedRun) -> Array:
    """A head for each training task. The stored ones were pulled toward the trunk's codes."""
    learner = _learner(run)

    def fit(task: Task) -> Array:
        prior = learner.prior(run.state, task.support)
        zero = _with_head(prior, jnp.zeros_like(prior.mean["head"]))
        return learner.fit(run.adaptation_key(task.id), run.state, zero, task.support).mean["head"]

    return jax.jit(chunked(25)(fit))(run.tasks("train").tasks(jnp.arange(run.config.train_tasks)))


def _codes_of_its_own(paper: TrainedRun, images: Points) -> dict[str, Sources]:
    """The codes of the run's own pre-trained trunk, and the sparse ones that it trained with."""
    sources = {part: paper.tasks(part) for part in PARTS}
    trunk = _frozen(_learner(paper).model, paper.state.centre.mean["trunk"], images)
    return {
        "trunk": recoded(sources, _embedded(trunk, images), paper.config.anchors)[1],
        "trained auto-encoder, sparse coder": sources,
    }


def _reconstruction(folder: Path, paper: TrainedRun, components: PCA) -> Row:
    """Mean squared errors of the training images' pixels, which lie in [0, 1]."""
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    errors = [line["objective"] for line in lines if line["stage"] == "autoencoder"]
    epochs = [float(np.mean(e)) for e in np.array_split(errors, paper.config.autoencoder_epochs)]
    variance = components.explained_variance_[0] / components.explained_variance_ratio_[0]
    left = (variance - np.cumsum([0, *components.explained_variance_])) / components.n_features_in_
    return {
        "by_epoch": epochs,
        "mean_image": float(left[0]),
        "width": int(components.n_components_),
        "principal_components": float(left[-1]),
        "components_as_good": int(np.abs(left - epochs[-1]).argmin()),
    }


def _finished(folder: Path, changes: Settings, reuse: Path | None = None) -> TrainedRun:
    """The run of the config that the folder is named after."""
    settings = read_settings(CONFIGS / f"{folder.name}.toml") | changes
    is_scored = (folder / "result.json").exists()
    if not (is_scored and settings.items() <= asdict(load(folder).config).items()):
        make_run(out=folder, reuse=reuse, **settings)
    return load(folder)


def _scores(run: TrainedRun) -> Row:
    return {name: pooled([run.result], name) for name in ("accuracy", "prior_accuracy")}


def _frozen(module: Any, params: Any, images: Points) -> FrozenTrunk:
    sample = np.random.default_rng(0).permutation(len(images["train"]))[:2048]
    return FrozenTrunk.measured_on(module, params, images["train"][sample])


def _embedded(network: FrozenTrunk, images: Points) -> Points:
    return {part: jax.jit(FrozenTrunk.__call__)(network, rows) for part, rows in images.items()}


def _with_head(prior: Gaussian, head: Array) -> Gaussian:
    return prior.replace(mean=prior.mean | {"head": head})


def _learner(run: TrainedRun) -> PacBayesLearner:
    assert isinstance(run.learner, PacBayesLearner), "--run must be a run of LML."
    return run.learner


if __name__ == "__main__":
    tyro.cli(main)
