"""The baseline with no meta-learning."""

import jax
import optax
from jax import Array

from metalearn.learners.interface import Info, Loss
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    Adaptation,
    PacBayesLearner,
    PacBayesState,
)
from metalearn.learners.pac_bayes.objectives import penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, zero_prior
from metalearn.models.network import Model
from metalearn.tasks import Task, TaskMap


class _Scratch(PacBayesLearner):
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """Changes nothing, as there is nothing to meta-learn."""
        return state, {}


def scratch(
    model: Model,
    *,
    task_penalty: float = 0.35,
    prior_predictor: PriorPredictor | None = None,
    learn_variances: bool = False,
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels,
    weight_std: float = 0.01,
    hyper_std: float = 0.01,
    batch_size: int | None = None,
    posterior_optimizer: optax.GradientTransformation | None = None,
    adaptation: Adaptation = DEFAULT_ADAPTATION,
    transductive: bool = False,
    map_tasks: TaskMap = jax.vmap,
) -> PacBayesLearner:
    """The baseline with no meta-learning: each task is learned alone, from a fixed prior.

    The prior's mean is a head of zeros and the trunk that `init` was given. `step` changes nothing.
    For a task of m examples, `adapt` minimises

        loss + (α₂/m)·‖W − prior‖²

    That is how `lml` learns a new task too, from its predicted prior. The objective is
    `learners.penalised_loss`, equation 11 of *Localized Meta-Learning: A PAC-Bayes Analysis for
    Meta-Learning Beyond Global Prior*.

    Args:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features.
        task_penalty: α₂, the price of a task's distance from its prior. The command line's
            `--adapt-penalty` has the same default, but 0.1 on a pre-trained backbone and 1 for
            regression.
        prior_predictor: Replaces the zero head, for instance with `nearest_mean_prior()`.
        learn_variances: Whether priors and posteriors learn a variance for each weight. Every task
            must then have the same number of classes.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        weight_std: σ_w, the standard deviation of each weight in priors and posteriors; or its
            start, if variances are learned.
        hyper_std: σ_v, the standard deviation of the noise on the shared parameters. Learning a
            task doesn't read it.
        batch_size: How many of a task's examples its loss is estimated on at each step. None takes
            all.
        posterior_optimizer: Unused, as no posterior is stored.
        adaptation: How a new task is learned: its steps, optimiser and objective.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.

    Returns:
        A learner with `init`, `step`, `adapt` and `predict`. It also gives a task's `prior`, and
            `metalearn.certify` takes it.

    Examples:
        >>> import jax, numpy as np, optax, metalearn
        >>> inputs, labels = np.eye(2, dtype="float32"), np.arange(2)  # Two classes.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.scratch(None)
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[2], state, examples)
        >>> learner.predict(adapted, inputs).argmax(-1).tolist()
        [0, 1]
    """
    return _Scratch(
        model,
        optax.set_to_zero(),
        num_tasks=None,
        prior_predictor=prior_predictor or zero_prior(),
        objective=penalised_loss(task_penalty=task_penalty),
        learn_variances=learn_variances,
        loss=loss,
        weight_std=weight_std,
        hyper_std=hyper_std,
        batch_size=batch_size,
        posterior_optimizer=posterior_optimizer,
        adaptation=adaptation,
        transductive=transductive,
        map_tasks=map_tasks,
    )
