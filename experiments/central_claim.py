"""Whether a localized prior gives a tighter bound than a global one, read in two ways.

    python -m experiments.central_claim tune --run runs/lml --runs runs/claim
    python -m experiments.central_claim measure --run runs/lml --runs runs/claim

`tune` gives each method the same number of tries for its certificate, on tasks of another seed. The
two `*_certified.toml` configs hold its choices. `measure` evaluates the paper's theorems, and then
those configs' certificates against the number of tasks. The same commands resume.
"""

from dataclasses import replace
from itertools import product
from pathlib import Path

import jax
import jax.numpy as jnp
import tyro
from matplotlib.axes import Axes

import metalearn
from experiments.figures import RESULTS, Row, panels, save, write_json
from experiments.study import CONFIGS, Result, Settings, Study, read_settings
from metalearn.data import TaskSource
from metalearn.evaluation import CertificateOptions, certify_environment
from metalearn.learners import PacBayesLearner, nearest_mean_prior
from metalearn.runs import Config

METHODS = {"LML": CONFIGS / "lml_certified.toml", "ML-A": CONFIGS / "ml_a_certified.toml"}
PAPER_PENALTIES = {"hyper_penalty": 0.01, "task_penalty": 0.01}
HYPER_STDS = (0.03, 0.3)
GRIDS: dict[str, list[Settings]] = {
    "LML": [
        {"prior_fraction": fraction, "prior_noise": noise, "kl_cap": cap}
        for fraction, (noise, cap) in product([0.5, 0.8], [(0.005, 0.1), (0.03, 1.0), (0.1, 5.0)])
    ],
    # A global prior reads no example, so all are certified, and the posterior has far to go.
    "ML-A": [
        {"prior_fraction": 0.0, "prior_noise": 30.0, "kl_cap": cap, "catoni_tradeoff": tradeoff}
        for cap, tradeoff in product([30.0, 50.0, 80.0], [1.0, 2.0])
    ],
}
_SEED, _TUNING_SEED = 0, 1
_TERMS = {
    "empirical": "error on the certified examples",
    "monte_carlo": "Monte-Carlo draws",
    "task_complexity": "task complexity",
    "environment_complexity": "environment complexity",
}


def tune(run: Path, runs: Path, draws: int = 500, out: Path = RESULTS) -> Row:
    """Writes `central_claim_tuning.json`. No try sees a task that `measure` certifies."""
    study, found = Study(run, runs, certify=False, theorems=False, test_tasks=1), {}
    for label, path in METHODS.items():
        # Training never reads these, so one trained state serves every try.
        untuned = {"hyper_std", *GRIDS[label][0]}
        settings = {name: value for name, value in _settings(path).items() if name not in untuned}
        trained = study.trained(**settings, seed=_TUNING_SEED, evaluate_on="val")
        assert isinstance(trained.learner, PacBayesLearner)
        tasks, tried = trained.tasks("train"), []
        for point, hyper_std in product(GRIDS[label], HYPER_STDS):
            options = _options(replace(trained.config, **point))
            certificate = certify_environment(
                jax.random.key(0),
                trained.learner,
                trained.state,
                tasks,
                options,
                hyper_std=hyper_std,
                draws=draws,
            )
            tried.append(point | {"hyper_std": hyper_std, "bound": certificate.bound})
        best = min(tried, key=lambda point: point["bound"])
        found[label] = {"chosen": {x: best[x] for x in best if x != "bound"}, "tried": tried}
    write_json(out / "central_claim_tuning.json", found)
    return found


def measure(
    run: Path,
    runs: Path,
    train_tasks: tuple[int, ...] = (30, 100, 300, 1000, 3000),
    out: Path = RESULTS,
) -> Row:
    """Writes `central_claim.json` and its plot."""
    plain = Study(run, runs, certify=False, theorems=True, test_tasks=1, evaluate_on="val")
    theorems = {
        penalties: {
            label: plain.result(method=label.lower(), **changes)["theorems"] for label in METHODS
        }
        for penalties, changes in {"ours": {}, "paper": PAPER_PENALTIES}.items()
    }
    study = Study(run, runs, seed=_SEED, certify=True, forecast=False, theorems=False)
    curves = {}
    for label, path in METHODS.items():
        results = study.results({n: _settings(path) | {"train_tasks": n} for n in train_tasks})
        curves[label] = list(map(_row, results.values()))
    numbers = {"theorems": theorems, "certificates": curves, "rivals": _rivals(study)}

    figure, axes = panels(2, "Certificates for new episodes of the training classes")
    for panel, (label, rows) in zip(axes, curves.items(), strict=True):
        _draw(panel, label, rows)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return save(figure, numbers, out, "central_claim")


def _rivals(study: Study) -> Row:
    """Other ways to localise a prior, each with the options that were tuned for LML."""
    lml, ml_a = (study.trained(**_settings(path)) for path in METHODS.values())
    config, key = lml.config, jax.random.key(0)
    tasks = jax.jit(TaskSource.tasks)(lml.tasks("train"), jnp.arange(config.train_tasks))
    nearest = metalearn.scratch(None, prior_predictor=nearest_mean_prior())
    rivals: Row = {
        "nearest_mean": (nearest, nearest.init(key, tasks), False),
        "ml_a_fitted": (ml_a.learner, ml_a.state, True),
        "lml_fitted": (lml.learner, lml.state, True),
    }
    return {
        name: certify_environment(
            key,
            learner,
            state,
            tasks,
            replace(_options(config), fit_prior=fits),
            draws=config.environment_draws,
        ).bound
        for name, (learner, state, fits) in rivals.items()
    }


def _settings(path: Path) -> Settings:
    """The data's split and the tasks' shape are the finished run's."""
    settings = read_settings(path)
    return {name: settings[name] for name in settings.keys() - {"split", "ways", "shots"}}


def _options(config: Config) -> CertificateOptions:
    return CertificateOptions(
        delta=config.delta,
        prior_fraction=config.prior_fraction,
        fit_prior=config.fit_prior,
        noise=(config.prior_noise,),
        tradeoff=config.catoni_tradeoff or None,
        kl_cap=config.kl_cap,
    )


def _row(result: Result) -> Row:
    entry, settings = result["environment_certificates"]["environment_kl_kl"], result["settings"]
    kept = {name: entry[name] for name in ("bound", "delta", "vacuous", "terms", "measured_risk")}
    return {"train_tasks": settings["train_tasks"], "ways": settings["ways"], **kept}


def _draw(axes: Axes, label: str, rows: list[Row]) -> None:
    counts = [row["train_tasks"] for row in rows]
    terms = [[row["terms"].get(term, 0) for row in rows] for term in _TERMS]
    axes.stackplot(counts, terms, labels=list(_TERMS.values()), alpha=0.5)
    axes.plot(counts, [row["bound"] for row in rows], "k.-", label="the certificate: their sum")
    risks, widths = ([row["measured_risk"][x] or 0 for row in rows] for x in ("mean", "ci95"))
    axes.errorbar(counts, risks, widths, fmt="k.--", capsize=2, label="measured risk")
    axes.axhline(1 - 1 / rows[0]["ways"], color="grey", linestyle=":", label="vacuous above")
    axes.set(title=label, xscale="log", xlabel="certified tasks", ylabel="0-1 error", ylim=(0, 1))
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.minorticks_off()


if __name__ == "__main__":
    tyro.extras.subcommand_cli_from_dict({"tune": tune, "measure": measure})
