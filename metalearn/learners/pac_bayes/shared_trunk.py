"""One meta-trained trunk for all tasks, below a head that each task learns for itself."""

from dataclasses import fields, replace
from functools import cached_property, partial

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax
from jax.tree_util import Partial

from metalearn.learners.interface import Info, dropout_keys, task_keys, zero_support
from metalearn.learners.optimizers import descend
from metalearn.learners.pac_bayes.learner import PacBayesLearner, PacBayesState, Parameters
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.meshes import on_any_mesh
from metalearn.models.network import fixed_features, init_trunk, measure_features
from metalearn.tasks import Examples, Gaussian, PyTree, Task, placed, standard_normal_like


class SharedTrunk(PacBayesLearner):
    """Only heads are random. In a prior or a posterior, the trunk's deviations are zero.

    A head fits a few examples perfectly, so their loss would teach the trunk nothing. Training
    therefore splits each task as its certificate does: the prior comes from the support, and the
    posterior and the objective from the queries. A task with no queries is halved.
    """

    adapts_trunk = False

    def __post_init__(self) -> None:
        if self.model is None or self.num_tasks is not None:
            raise ValueError("A shared trunk needs a model, and fresh tasks: num_tasks=None.")

    @cached_property
    def heads(self) -> PacBayesLearner:
        """The same learner on the trunk's features."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(PacBayesLearner(**settings), model=None)

    @on_any_mesh
    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PacBayesState:
        trunk_key, head_key = jax.random.split(key)
        examples = zero_support(example_tasks)
        trunk, statistics = init_trunk(trunk_key, self.model, examples.inputs, trunk_params)
        features, _ = jax.eval_shape(self._on_features, trunk, statistics, examples)
        support = jax.tree.map(lambda x: jnp.zeros((1, *x.shape), x.dtype), features)
        heads = self.heads.init(head_key, Task(jnp.arange(1), support)).shared
        shared = heads._replace(mean=heads.mean | {"trunk": trunk})
        return self._first_state(shared, statistics, (None, None, None))

    @on_any_mesh
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """One step on the mean of the tasks' own objectives."""
        ids = jnp.asarray(tasks.id)
        valid = check_ids(ids) & check_labels(tasks.support) & check_labels(tasks.query)
        keys = task_keys(key, ids)[1], dropout_keys(key, ids)
        slope = jax.grad(self._task_objective, has_aux=True)
        read = state._replace(shared_moments=None)
        per_task = self.map_tasks(Partial(slope, state.shared, read))(*keys, tasks)
        gradient, info = jax.tree.map(lambda leaf: leaf.mean(0), per_task)
        valid &= all_finite((gradient, info))
        old = state.shared, state.shared_moments
        shared, moments = optax.tree.where(valid, descend(self.optimizer, gradient, *old), old)
        stepped = state._replace(shared=shared, shared_moments=moments)
        return placed(self.map_tasks, (stepped, flagged(info, valid)))

    @on_any_mesh
    def prior(self, state: PacBayesState, examples: Examples) -> Gaussian:
        trunk = state.shared.mean["trunk"]
        features, statistics = self._on_features(trunk, state.statistics, examples)
        return _above(trunk, statistics, self.heads.prior(_of_heads(state), features))

    @on_any_mesh
    def fit(
        self, key: Array, state: PacBayesState, prior: Gaussian, examples: Examples
    ) -> Gaussian:
        trunk = prior.mean["trunk"]
        features, statistics = self._on_features(trunk, state.statistics, examples)
        head = self.heads.fit(key, _of_heads(state), _above({}, None, prior), features)
        return _above(trunk, statistics, head)

    def _on_features(
        self, trunk: PyTree, stored: PyTree, examples: Examples, dropout_key: Array | None = None
    ) -> tuple[Examples, PyTree]:
        measure = partial(measure_features, statistics=stored, dropout_key=dropout_key)
        inputs = examples.zero_padding().inputs
        features, statistics = measure(self.model, trunk, inputs, examples.mask)
        return examples.replace(inputs=features).zero_padding(), statistics

    def _task_objective(
        self, shared: Parameters, state: PacBayesState, key: Array, dropout: Array, task: Task
    ) -> tuple[Array, Info]:
        split_key, hyper_key, weight_key, batch_key = jax.random.split(key, 4)
        dropouts, trunk = jax.random.split(dropout), shared.mean["trunk"]
        first, second = _parts(split_key, task)
        first, statistics = self._on_features(trunk, state.statistics, first, dropouts[0])
        features = fixed_features(
            self.model, trunk, statistics, second.inputs, dropout_key=dropouts[1]
        )
        second = second.replace(inputs=features).zero_padding()

        heads, state = self.heads, _of_heads(state._replace(shared=shared))
        prior = heads._predicted_prior(None, state.shared, first)
        noise = standard_normal_like(hyper_key, state.shared)
        drawn = optax.tree.add_scale(state.shared, self.hyper_std, noise)
        drawn_prior = heads._predicted_prior(None, drawn, first)
        best = heads._best_head(*lax.stop_gradient((state, prior, second)))
        # The slope in the best posterior is zero, so its move from the prior counts as fixed.
        move = lax.stop_gradient(optax.tree.sub(best.mean, prior.mean))
        posterior = best.replace(mean=optax.tree.add(prior.mean, move))
        loss = heads._loss_on(second, None)(posterior.sample(weight_key), batch_key)
        return heads._of_one_task(
            self.objective, state, prior, second, posterior, loss, drawn_prior
        )


def _parts(key: Array, task: Task) -> tuple[Examples, Examples]:
    """The examples that predict the prior, and those that test it."""
    if task.query is not None:
        return task.support, task.query.zero_padding()
    support = task.support
    ranks = jnp.argsort(jnp.argsort(support.random_priorities(key))) + 1
    if jnp.issubdtype(support.targets.dtype, jnp.integer):
        ranks = support.class_ranks(key)
    second = support.replace(mask=support.mask & (ranks % 2 == 0))
    return support.replace(mask=support.mask & ~second.mask), second.zero_padding()


def _of_heads(state: PacBayesState) -> PacBayesState:
    shared, centre = (x._replace(mean=x.mean | {"trunk": {}}) for x in (state.shared, state.centre))
    return state._replace(shared=shared, centre=centre, statistics=None)


def _above(trunk: PyTree, statistics: PyTree, head: Gaussian) -> Gaussian:
    return head.replace(
        mean=head.mean | {"trunk": trunk},
        std=head.std | {"trunk": optax.tree.zeros_like(trunk)},
        statistics=statistics,
    )
