"""LML's prior predictor, trained on held-out queries. This is our own variant of the paper's."""

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.interface import Info, Loss, mean_loss
from metalearn.learners.optimizers import descend
from metalearn.learners.pac_bayes.learner import (
    DEFAULT_ADAPTATION,
    Adaptation,
    PacBayesLearner,
    PacBayesState,
    Parameters,
)
from metalearn.learners.pac_bayes.objectives import penalised_loss
from metalearn.learners.pac_bayes.priors import PriorPredictor, lcc_prior
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.tasks import Task, TaskMap, placed


class _QueryTrained(PacBayesLearner):
    @on_any_mesh
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """One step on the loss of each task's prior, on that task's queries."""
        valid = check_ids(jnp.asarray(tasks.id))
        valid &= check_labels(tasks.support) & check_labels(tasks.query)

        def query_loss(shared: Parameters, task: Task) -> Array:
            if task.query is None:
                raise ValueError("This learner trains on queries, and these tasks have none.")
            prior = self._predicted_prior(None, shared, task.support.zero_padding())
            query = task.query.zero_padding()
            return mean_loss(self.loss, self.predict(prior, query.inputs), query)

        per_task = self.map_tasks(Partial(jax.value_and_grad(query_loss), state.shared))(tasks)
        loss, gradient = jax.tree.map(lambda leaf: leaf.mean(0), per_task)
        valid &= all_finite(gradient)
        old = state.shared, state.shared_moments
        shared, moments = optax.tree.where(valid, descend(self.optimizer, gradient, *old), old)
        stepped = state._replace(shared=shared, shared_moments=moments)
        return placed(self.map_tasks, (stepped, flagged({"objective": loss}, valid)))


def query_trained_lml(
    optimizer: optax.GradientTransformation,
    *,
    task_penalty: float = 10.0,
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
    """A variant of `lml` that learns to predict, from a task's support, a head for its queries.

    Training minimises the mean over tasks of

        loss on the queries, of the head that the prior predictor makes from the support

    Algorithm 1 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global
    Prior* pulls the prior toward a fit of the very examples that it was predicted from, so it never
    learns to discount their noise. This variant, which is this project's own, does. The predictor
    is that paper's equation 7, in `lcc_prior`.

    It reads frozen features and stores no posteriors, so it can take fresh episodes. `adapt` and
    `certify` are as for `lml`, but the training queries too count as seen inputs. Give
    `certify_environment` a batch of tasks, and not a source.

    Args:
        optimizer: The Optax optimiser that moves the predictor's parameters.
        task_penalty: α₂, the price of a new task's distance from its prior. The command line
            differs: its `--adapt-penalty` is 3 by default.
        prior_predictor: By default `lcc_prior(class_means=True)`. The command line adds the class
            means only with `--class-means`.
        learn_variances: Whether priors and posteriors learn a variance for each weight. Every task
            must then have the same number of classes.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        weight_std: σ_w, the standard deviation of each weight in priors and posteriors; or its
            start, if variances are learned. Training adds no noise.
        hyper_std: σ_v, the standard deviation of the noise on the shared parameters. Training does
            not read it.
        batch_size: How many of a new task's examples its loss is estimated on at each step. None
            takes all.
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
        >>> codes = np.eye(2, dtype="float32")  # Each input lies on an anchor of its own.
        >>> examples = metalearn.Examples(inputs, labels, np.ones(2, bool), codes, num_classes=2)
        >>> task = metalearn.Task(np.array(0), support=examples, query=examples)
        >>> tasks = jax.tree.map(lambda leaf: leaf[None], task)  # A batch of one.
        >>> learner = metalearn.learners.query_trained_lml(optax.adam(0.01))
        >>> keys = jax.random.split(jax.random.key(0), 3)
        >>> state = learner.init(keys[0], tasks)
        >>> state, info = jax.jit(learner.step)(keys[1], state, tasks)
        >>> bool(info["objective"] < 0.01)  # The class means alone already solve this task.
        True
    """
    return _QueryTrained(
        None,
        optimizer,
        num_tasks=None,
        prior_predictor=prior_predictor or lcc_prior(class_means=True),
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
