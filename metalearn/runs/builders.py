"""How a run's settings become a learner. A builder takes the settings, a model and a task map."""

from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import optax

from metalearn import bounds
from metalearn.learners import (
    Adaptation,
    GradientLearner,
    InnerLoop,
    Learner,
    Objective,
    lcc_prior,
    nearest_mean_prior,
    penalised_loss,
    query_trained_lml,
    sgld_noise,
    trunk_and_head,
)
from metalearn.learners.gradient_based.noisy import noisy
from metalearn.learners.pac_bayes.scratch import scratch
from metalearn.models import Adapter
from metalearn.runs.config import Config
from metalearn.tasks import TaskMap

Builder = Callable[[Config, nn.Module | None, TaskMap], Learner]


def tasks_per_step(config: Config) -> int:
    """The batch of tasks, which a small fixed set may not fill."""
    return min(config.task_batch, config.train_tasks or config.task_batch)


def pac_bayes(
    factory: Callable[..., Learner], objectives: Mapping[str, Callable[[Config], Objective]]
) -> Builder:
    """A PAC-Bayes learner, with the objective that `--objective` picks."""

    def build(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
        # A stored posterior is in one step of each epoch, and its schedule counts only those.
        epochs = config.schedule_steps // (config.train_tasks // tasks_per_step(config))
        return factory(
            model,
            _meta_optimizer(config, config.schedule_steps),
            posterior_optimizer=_meta_optimizer(config, epochs),
            objective=objectives[config.objective](config),
            num_tasks=config.train_tasks,
            hyper_std=config.hyper_std,
            map_tasks=map_tasks,
            **_posterior_options(config),
            **({"prior_predictor": lcc_prior(class_means=True)} if config.class_means else {}),
        )

    return build


def on_queries(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
    """LML with `--objective queries`."""
    return query_trained_lml(
        _meta_optimizer(config, config.schedule_steps),
        task_penalty=config.adapt_penalty,
        prior_predictor=lcc_prior(class_means=config.class_means),
        map_tasks=map_tasks,
        **_posterior_options(config),
    )


def no_meta_learning(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
    """`scratch`."""
    # The scale matters only once the head is adapted, and suits unit-length features.
    predictor = nearest_mean_prior(scale=5.0) if config.scratch_prior == "nearest-mean" else None
    return scratch(model, prior_predictor=predictor, **_posterior_options(config))


def gradient_based(
    factory: Callable[..., GradientLearner], *, inner_loop: bool = True, with_noise: bool = False
) -> Builder:
    """A gradient-based or metric learner. On a frozen trunk it learns an `Adapter`."""

    def build(config: Config, model: nn.Module | None, map_tasks: TaskMap) -> Learner:
        inner = InnerLoop(
            step_size=config.inner_lr,
            steps=config.inner_steps,
            test_steps=config.test_inner_steps,
            remat=config.remat,
            clip_norm=config.inner_clip_norm or None,
            noise_std=config.inner_noise,
        )
        learner = factory(
            Adapter() if model is None else model,
            optax.sgd(1.0) if config.sgld else _meta_optimizer(config, config.schedule_steps),
            transductive=config.transductive,
            map_tasks=map_tasks,
            **({"inner": inner} if inner_loop else {}),
        )
        if not with_noise:
            return learner
        clip_norm = config.clip_norm or None
        return noisy(
            learner, clip_norm=clip_norm, average=config.average_iterates, **_noise(config)
        )

    return build


def _noise(config: Config) -> dict[str, Any]:
    if config.sgld:
        step_size = _schedule(config, config.head_lr, config.schedule_steps)
        return {"step_size": step_size, "noise_std": sgld_noise(step_size)}
    if not config.target_bound:
        return {"noise_std": config.noise}
    # Lemma 4 grows with the dimension toward a limit, so a huge one is safe for any model.
    noise = bounds.noise_for_bound(
        bound=config.target_bound,
        clip_norm=config.clip_norm,
        step_sizes=1.0,
        steps=config.schedule_steps,
        dim=1e12,
        num_tasks=config.target_tasks or config.train_tasks,
        variance=0.25,
    )
    return {"noise_std": float(noise)}


def _schedule(config: Config, rate: float, steps: int) -> optax.Schedule:
    # The cosine ends above zero, so that steps past its horizon still learn.
    floor = 0.02 if config.schedule == "cosine" else 1.0
    return optax.cosine_decay_schedule(rate, max(steps, 1), floor)


def _meta_optimizer(config: Config, steps: int) -> optax.GradientTransformation:
    kind: Callable[..., optax.GradientTransformation] = getattr(optax, config.optimizer)
    trunk, head = (
        kind(_schedule(config, rate, steps)) for rate in (config.trunk_lr, config.head_lr)
    )
    return trunk_and_head(trunk=trunk, head=head)


def _posterior_options(config: Config) -> dict[str, Any]:
    rates = config.adapt_trunk_lr, config.adapt_head_lr
    trunk, head = (optax.adam(_schedule(config, rate, config.adapt_steps)) for rate in rates)
    penalised = config.objective == "penalised"
    adaptation = Adaptation(
        steps=config.adapt_steps,
        optimizer=trunk_and_head(trunk=trunk, head=head),
        objective=penalised_loss(task_penalty=config.adapt_penalty) if penalised else None,
    )
    return {
        "weight_std": config.weight_std,
        "batch_size": config.batch_size or None,
        "transductive": config.transductive,
        "adaptation": adaptation,
    }
