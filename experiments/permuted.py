"""ML-AM and ML-PL on the two environments of Amit and Meir, beside scratch, MAML and LML.

    python -m experiments.permuted labels mnist.npz runs/permuted \
        --scale.train-tasks 5 --scale.head-factor 30
    python -m experiments.permuted pixels mnist.npz runs/permuted

The file has `x_train`, `y_train`, `x_test` and `y_test`. The last sixth of the training images make
the validation tasks. The same command resumes, from the last setting that was finished.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import joblib
import numpy as np
import optax
import tyro
from jax import Array

import metalearn
from experiments.figures import RESULTS, Row, panels, save
from metalearn import Task, bounds, coding, data, learners
from metalearn.evaluation import mean_interval, score_task
from metalearn.models import MLP, Conv4
from metalearn.training import chunked

_RATE, _BATCH, _ANCHORS = 1e-3, 128, 32


@dataclass(frozen=True)
class Scale:
    """The size of one environment's study. The defaults suit one core."""

    train_tasks: int = 10
    train_examples: int = 600
    new_examples: int = 100
    width: int = 128
    steps: int = 500
    adapt_steps: int = 200
    variance_rate: float = 0.03
    """Adam's rate for log-variances. Amit and Meir take 0.001, and far more steps."""
    head_factor: float = 1.0
    """What the head's rate is multiplied by. One on few features needs large weights."""
    validation_tasks: int = 4
    test_tasks: int = 20
    queries: int = 2000


class Setting(NamedTuple):
    """All that a method's result depends on. The `value` is the one that is being tried."""

    environment: str
    images: Path
    scale: Scale
    method: str
    value: Any = None

    @property
    def model(self) -> nn.Module:
        is_dense = self.environment == "pixels"
        return MLP((self.scale.width,) * 3, nn.elu) if is_dense else Conv4(16)

    def tasks(self, part: str) -> Task:
        """A part's tasks, with LML's codes on anchors from the training tasks' images."""
        tasks = self._drawn(part)
        if self.method != "lml":
            return tasks
        points = jax.lax.collapse(self._drawn("train").support.inputs, 2)
        anchors = coding.kmeans_anchors(jax.random.key(3), jnp.concatenate(points), _ANCHORS)
        code = partial(coding.closed_form_codes, anchors=anchors)
        codes = jax.lax.map(code, jax.lax.collapse(tasks.support.inputs, 2))
        return Task(tasks.id, tasks.support.replace(codes=codes), tasks.query)

    def _drawn(self, part: str) -> Task:
        arrays, size = np.load(self.images), self.scale
        x, y = (arrays[f"{name}_{'test' if part == 'test' else 'train'}"] for name in "xy")
        rows, seed, count, support, queries = {
            "train": (np.s_[: -len(y) // 6], 0, size.train_tasks, size.train_examples, 1),
            "validation": (
                np.s_[-len(y) // 6 :],
                1,
                size.validation_tasks,
                size.new_examples,
                None,
            ),
            "test": (np.s_[:], 2, size.test_tasks, size.new_examples, None),
        }[part]
        source = (data.SwappedPixels if self.environment == "pixels" else data.PermutedLabels)(
            jnp.float32(x[rows].reshape(-1, *x.shape[1:3], 1)) / 127.5 - 1,
            jnp.int32(y[rows]),
            num_classes=int(y.max()) + 1,
            num_support=support,
            num_query=queries or size.queries,
        )
        return source.sample(jax.random.key(seed), jnp.arange(count))


def _adam(setting: Setting, rate: float = _RATE) -> optax.GradientTransformation:
    def labels(params: Any) -> Any:
        variances = None if params.log_variance is None else "variance"
        return type(params)({"trunk": "trunk", "head": "head"}, variances)

    size = setting.scale
    rates = {"trunk": rate, "head": size.head_factor * rate, "variance": size.variance_rate}
    return optax.partition({name: optax.adam(x) for name, x in rates.items()}, labels)


def _options(setting: Setting, rate: float = _RATE) -> Row:
    adaptation = learners.Adaptation(
        steps=setting.scale.adapt_steps, optimizer=_adam(setting, rate)
    )
    return {"batch_size": _BATCH, "adaptation": adaptation, "map_tasks": chunked(1)}


def _with_prior(factory: Callable[..., Any], option: str, setting: Setting, **more: Any) -> Any:
    more |= {option: setting.value, "num_tasks": setting.scale.train_tasks}
    return factory(setting.model, _adam(setting), **more, **_options(setting))


def _without_dimension(setting: Setting) -> Any:
    """As in Amit and Meir's code, the hyper-KL counts its constant once, not for each parameter."""

    def objective(batch: learners.ObjectiveInputs) -> Array:
        hyper_kl = bounds.hyper_kl(
            sq_norm=batch.hyper_sq_norm, dim=1, posterior_std=batch.hyper_std, prior_std=2000.0
        )
        return bounds.ml_am_mcallester(
            errors=batch.losses,
            task_kls=batch.task_kls,
            hyper_kl=hyper_kl,
            num_samples=batch.num_samples,
            num_tasks=max(batch.num_tasks, 2),
            delta=0.1,
        ).total

    return _with_prior(metalearn.ml_am, "complexity_weight", setting, objective=objective)


def _scratch(setting: Setting) -> Any:
    return metalearn.scratch(setting.model, task_penalty=0.0, **_options(setting, setting.value))


def _maml(setting: Setting) -> Any:
    inner = learners.InnerLoop(
        steps=2, test_steps=setting.scale.adapt_steps, optimizer=optax.sgd(setting.value)
    )
    head = optax.adam(setting.scale.head_factor * _RATE)
    optimizer = learners.trunk_and_head(trunk=optax.adam(_RATE), head=head)
    return metalearn.maml(setting.model, optimizer, inner=inner, map_tasks=chunked(1))


METHODS: dict[str, tuple[Callable[[Setting], Any], tuple[float, ...]]] = {
    "scratch": (_scratch, (3e-4, 1e-3, 3e-3)),
    "ml-am": (partial(_with_prior, metalearn.ml_am, "complexity_weight"), (1.0, 10.0, 100.0)),
    "ml-am without the dimension": (_without_dimension, (1.0,)),
    "ml-pl": (partial(_with_prior, metalearn.ml_pl, "complexity_weight"), (1e-4, 1e-3, 1e-2)),
    "maml": (_maml, (0.01, 0.03, 0.1)),
    "lml": (partial(_with_prior, metalearn.lml, "task_penalty"), (0.3, 3.0, 30.0)),
}
"""Each one's learner, and its tries for one setting."""
TRIES_FOR_LABELS = {
    "scratch": (1e-3, 3e-3, 1e-2),
    "ml-am": (0.01, 0.1, 1.0),
    "ml-pl": (1e-5, 1e-4, 1e-3),
}
"""The smaller network does best with a higher rate, and far less weight on the complexity."""


def _learner(setting: Setting, value: Any) -> Any:
    return METHODS[setting.method][0](setting._replace(value=value))


# The tried value is an argument of these two, so that a method's tries share one compilation.
@partial(jax.jit, static_argnums=0, donate_argnums=3)
def _step(setting: Setting, value: Array, key: Array, state: Any, tasks: Task) -> Any:
    if setting.method == "maml":  # It reads as many examples in a step as the others do.
        batch_key, key = jax.random.split(key)
        rows = jax.random.permutation(batch_key, setting.scale.train_examples)[:_BATCH]
        halves = (jax.vmap(lambda x, y=y: x.take(y))(tasks.support) for y in jnp.split(rows, 2))
        tasks = Task(tasks.id, *halves)
    return _learner(setting, value).step(key, state, tasks)[0]


@partial(jax.jit, static_argnums=0)
def _error(setting: Setting, value: Array, state: Any, tasks: Task, number: Array) -> Array:
    task = jax.tree.map(lambda leaf: leaf[number], tasks)
    scores = score_task(jax.random.key(6), _learner(setting, value), state, task)
    return jnp.nan_to_num(1 - scores["accuracy"], nan=1)


def trained(setting: Setting, value: float) -> Any:
    """The meta-learned state."""
    tasks = setting.tasks("train")
    state = jax.jit(_learner(setting, value).init)(jax.random.key(4), tasks)
    for key in jax.random.split(jax.random.key(5), setting.scale.steps):
        state = _step(setting, value, key, state, tasks)
    if isinstance(state, learners.PacBayesState):  # New tasks don't need these, which are large.
        state = state._replace(posteriors=None, posterior_moments=None, shared_moments=None)
    return jax.device_get(state)


def errors(setting: Setting, value: float, state: Any, part: str) -> list[float]:
    """The error on each task. A PAC-Bayes learner predicts with its posterior's mean."""
    tasks = setting.tasks(part)
    return [float(_error(setting, value, state, tasks, number)) for number in tasks.id]


def _log_variances(state: Any) -> Row:
    """The prior's mean log-variance in each layer, and its standard deviation over the weights."""
    found = state.shared.log_variance
    layers = [leaf for leaf in jax.tree.leaves(found["trunk"]) if leaf.ndim > 1] + [found["head"]]
    return {"mean": [float(x.mean()) for x in layers], "std": [float(x.std()) for x in layers]}


def main(
    environment: Literal["labels", "pixels"],
    images: Path,
    work: Path,
    /,
    scale: Scale = Scale(),
    out: Path = RESULTS,
) -> Row:
    """Adds an environment to `permuted.json`, and to its plot of the priors' variances."""
    train, score = map(joblib.Memory(work, verbose=0).cache, (trained, errors))
    found: Row = {}
    grids = {method: values for method, (_, values) in METHODS.items()}
    for method, values in (grids | (TRIES_FOR_LABELS if environment == "labels" else {})).items():
        setting = Setting(environment, images, scale, method)
        tried = [float(np.mean(score(setting, x, train(setting, x), "validation"))) for x in values]
        state = train(setting, best := values[int(np.argmin(tried))])
        found[method] = {
            "tried": dict(zip(map(str, values), tried, strict=True)),
            "chosen": best,
            "error": mean_interval(score(setting, best, state, "test"))._asdict(),
        }
        if method.startswith("ml-"):
            found[method]["log_variances"] = _log_variances(state)
        print(method, found[method], flush=True)
    earlier = json.loads(path.read_bytes()) if (path := out / "permuted.json").exists() else {}
    return _drawn(earlier | {environment: {"scale": vars(scale), "methods": found}}, out)


def _drawn(numbers: Row, out: Path) -> Row:
    title = "The learned prior's log-variance, which starts at −10: mean and standard deviation"
    figure, axes = panels(len(numbers), title)
    for panel, (environment, entry) in zip(axes, sorted(numbers.items()), strict=True):
        for method, row in entry["methods"].items():
            if found := row.get("log_variances"):
                layers = range(1, len(found["mean"]) + 1)
                panel.errorbar(layers, found["mean"], found["std"], capsize=3, label=method)
                panel.set_xticks(layers)
        panel.set(title=f"Permuted {environment}", xlabel="layer", ylabel="log-variance")
        panel.legend(fontsize="small")
    return save(figure, numbers, out, "permuted")


if __name__ == "__main__":
    tyro.cli(main)
