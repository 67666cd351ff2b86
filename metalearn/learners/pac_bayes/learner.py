"""The step that all PAC-Bayes learners share. They differ in their prior and their objective.

The shared parameters and every training task's posterior are optimised jointly, as in Algorithm 1
of *Localized Meta-Learning*. An adapted trunk has a global prior; the head's prior is predicted.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.tree_util import Partial

from metalearn.learners.head_loss import head_loss
from metalearn.learners.interface import (
    Info,
    Loss,
    dropout_keys,
    mean_loss,
    task_keys,
    with_own_buffers,
    zero_support,
)
from metalearn.learners.optimizers import descend, minimise_with_draws, trunk_and_head
from metalearn.learners.pac_bayes.objectives import Objective, ObjectiveInputs, evaluate
from metalearn.learners.pac_bayes.priors import PriorPredictor
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged
from metalearn.models.network import (
    Model,
    fixed_features,
    init_trunk,
    linear_head,
    measure_features,
)
from metalearn.tasks import (
    Examples,
    Gaussian,
    PyTree,
    Task,
    TaskCount,
    TaskMap,
    placed,
    standard_normal_like,
)


class Parameters(NamedTuple):
    """What an optimiser moves: means, and log-variances where those are learned.

    Both are `{"trunk": ..., "head": ...}`. In the shared parameters, the mean's `"head"` holds the
    prior predictor's parameters.
    """

    mean: PyTree
    log_variance: PyTree = None


class PacBayesState(NamedTuple):
    """The meta-learned parameters of a `PacBayesLearner`, and what training needs to go on.

    A learner that stores no posteriors has None for them, their moments and their number. On
    several devices their rows are split up, and spare ones make the shares equal.

    Attributes:
        centre: Where the shared parameters started, which is the mean of their own prior, the
            *hyperprior*.
        shared: What is meta-learned. `shared.mean["head"]` holds the prior predictor's parameters,
            such as LML's V, and `shared.mean["trunk"]` the prior mean of the trunk.
        shared_moments: The optimiser's state for `shared`.
        posteriors: Each training task's posterior, with one row for each task.
        posterior_moments: The optimiser's state for each of those.
        num_tasks: The number of training tasks, in its `value`.
        statistics: What the trunk stores, as stock batch norm does, or None. Nothing changes them.
    """

    centre: Parameters
    shared: Parameters
    shared_moments: PyTree
    posteriors: PyTree
    posterior_moments: PyTree
    num_tasks: TaskCount | None
    statistics: PyTree = None

    def map_task_rows(self, function: Callable[[Any, int, int], Any]) -> Self:
        """This state, with a function applied to each array that has a row for each training task.

        Args:
            function: From such an array, the number of tasks and their axis, to its replacement.
        """
        if (count := self.num_tasks) is None or not jax.tree.leaves(self.posteriors):
            return self
        axis = self.posteriors.mean["head"].ndim - 3  # Any before it are a vmap's, as over seeds.
        posteriors, moments = jax.tree.map(
            lambda leaf: function(leaf, count.value, axis),
            (self.posteriors, self.posterior_moments),
        )
        return self._replace(posteriors=posteriors, posterior_moments=moments)

    def recentred(self) -> Self:
        """This state with its hyperprior centred on what it has learned so far."""
        return self._replace(centre=jax.tree.map(jnp.copy, self.shared))


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How a PAC-Bayes learner learns a new task, starting at the prior.

    Attributes:
        steps: The number of gradient steps. With `--adapt-trunk`, the command line takes 100.
        optimizer: By default Adam, with a learning rate that falls to zero from 0.1 for the head
            and from 1e-4 for the trunk.
        objective: By default the training objective, on a batch of this one task. So `lml` and
            `ml_a` adapt with their `task_penalty`, 1 by default. The command line differs: it gives
            `penalised_loss(task_penalty=0.35)`, from `--adapt-penalty`.
    """

    steps: int = 200
    optimizer: optax.GradientTransformation | None = None
    objective: Objective | None = None


DEFAULT_ADAPTATION = Adaptation()


@dataclass(frozen=True, eq=False)
class PacBayesLearner:
    """A learner of Gaussian priors. `metalearn.lml` and the other factories fill it in.

    Each task starts from a *prior* over its weights, which the shared parameters predict, and
    learns a *posterior*. `step` moves the shared parameters and the training tasks' posteriors
    together, as in Algorithm 1 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning
    Beyond Global Prior*.

    Attributes:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features. Its dropout acts in `step` alone.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A batch's ids must be distinct and below it, and
            its labels below `num_classes`. Otherwise `step` raises or, under `jit`, changes nothing
            and reports NaN. It is None for a learner that stores no posteriors.
        prior_predictor: Gives the prior mean of each task's head.
        objective: What `step` minimises, such as `penalised_loss` gives.
        learn_variances: Whether priors and posteriors learn a variance for each weight. Every task
            must then have the same number of classes.
        loss: From outputs and targets to each example's loss. For regression, give
            `optax.squared_error`.
        weight_std: σ_w, the standard deviation of each weight in priors and posteriors; or its
            start, if variances are learned.
        hyper_std: σ_v, the standard deviation of the noise on the shared parameters. The bounds
            read it, and `learners.penalised_loss` does not.
        batch_size: How many of a task's examples its loss is estimated on at each step. None takes
            all. The prior always reads all.
        posterior_optimizer: Moves each training task's stored posterior; by default `optimizer`. A
            schedule in it counts only the steps that held that task.
        adaptation: How a new task is learned: its steps, optimiser and objective.
        transductive: Whether queries are normalised by their own statistics, and not the support's.
            One prediction then depends on the other queries, so nothing can be certified.
        map_tasks: Maps the work across a batch's tasks: `jax.vmap`, or `chunked` or `sharded` from
            `metalearn.training`.
        stores_posteriors: Whether the state holds a posterior for each training task. It is fixed
            by the class, and is no argument.
    """

    model: Model
    optimizer: optax.GradientTransformation
    _: KW_ONLY
    num_tasks: int | None
    prior_predictor: PriorPredictor
    objective: Objective
    learn_variances: bool = False
    loss: Loss = optax.softmax_cross_entropy_with_integer_labels
    weight_std: float = 0.01
    hyper_std: float = 0.01
    batch_size: int | None = None
    posterior_optimizer: optax.GradientTransformation | None = None
    adaptation: Adaptation = DEFAULT_ADAPTATION
    transductive: bool = False
    map_tasks: TaskMap = jax.vmap

    stores_posteriors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.stores_posteriors and (self.num_tasks is None or self.num_tasks < 1):
            raise ValueError(
                "This learner stores a posterior for each training task, so it needs a fixed set "
                f"of them: num_tasks must be at least 1, not {self.num_tasks}."
            )

    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PacBayesState:
        """The state before any training.

        Args:
            key: Seeds the first parameters.
            example_tasks: A batch of tasks like those to come. Only its shapes are read.
            trunk_params: Pre-trained variables for the trunk to start from. By default they are the
                model's own, or random.
        """
        trunk_key, predictor_key = jax.random.split(key)
        examples = zero_support(example_tasks)
        trunk_params, statistics = init_trunk(trunk_key, self.model, examples.inputs, trunk_params)
        head_shape = self._head_shape(trunk_params, statistics, examples)
        weights = {"trunk": trunk_params, "head": jnp.zeros(head_shape)}
        predictor = self.prior_predictor.init(predictor_key, examples, head_shape)
        posterior = self._parameters(Gaussian(weights, _filled(weights, self.weight_std)))
        shared = Parameters({"trunk": trunk_params, "head": predictor}, posterior.log_variance)
        moments, rows = self.optimizer.init(shared), self._first_rows(posterior)
        state = PacBayesState(shared, shared, moments, *rows, statistics)
        return placed(self.map_tasks, with_own_buffers(state))

    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """One step on the shared parameters and on this batch's stored posteriors.

        Args:
            key: Seeds the noise on the weights, the batches of examples and any dropout.
            state: The meta-learned state, from `init` or `step`.
            tasks: A batch of tasks, with distinct ids below `num_tasks`. Only their supports are
                read.

        Returns:
            The next state, and a dict of the `objective` and its terms.
        """
        ids, support = jnp.asarray(tasks.id), tasks.support.zero_padding()
        valid = check_ids(ids, self.num_tasks) & check_labels(tasks.support)
        shared_key, keys = task_keys(key, ids)
        stored = state.posteriors, state.posterior_moments
        posteriors, moments = jax.tree.map(lambda leaf: leaf[ids], stored)

        def sampled_loss(
            statistics: PyTree,
            posterior: Parameters,
            examples: Examples,
            key: Array,
            dropout: Array,
        ) -> Array:
            weight_key, batch_key = jax.random.split(key)
            weights = self._gaussian(posterior).sample(weight_key)
            return self._loss_on(examples, statistics, dropout_key=dropout)(weights, batch_key)

        def objective(shared: Parameters, posteriors: Parameters, losses: Array) -> PyTree:
            noise = standard_normal_like(shared_key, shared)
            drawn = optax.tree.add_scale(shared, self.hyper_std, noise)
            predict_priors = jax.vmap(partial(self._predicted_prior, state.statistics), (None, 0))
            batch = self._objective_inputs(
                state._replace(shared=shared),
                losses=losses,
                posteriors=self._gaussian(posteriors),
                priors=predict_priors(drawn, support),
                mean_priors=predict_priors(shared, support),
                support=support,
            )
            return evaluate(self.objective, batch)

        # Each loss is differentiated inside the map, so that no task's activations outlive it.
        # The chain rule then joins those gradients to the objective, whatever its form.
        loss_and_slope = Partial(jax.value_and_grad(sampled_loss, argnums=1), state.statistics)
        losses, slopes = self.map_tasks(loss_and_slope)(
            posteriors, support, keys, dropout_keys(key, ids)
        )
        (shared_gradient, direct, loss_weights), info = jax.grad(
            objective, argnums=(0, 1, 2), has_aux=True
        )(state.shared, posteriors, losses)
        gradients = jax.vmap(optax.tree.add_scale)(direct, loss_weights, slopes)

        old_shared = state.shared, state.shared_moments
        shared = descend(self.optimizer, shared_gradient, *old_shared)
        rows = jax.vmap(partial(descend, self._posterior_optimizer))(gradients, posteriors, moments)
        valid &= all_finite((shared[0], rows[0]))
        shared = optax.tree.where(valid, shared, old_shared)
        destinations = jnp.where(valid, ids, len(state.posteriors.mean["head"]))
        stored = jax.tree.map(
            lambda old, new: old.at[destinations].set(new, mode="drop"), stored, rows
        )
        stepped = state._replace(
            shared=shared[0],
            shared_moments=shared[1],
            posteriors=stored[0],
            posterior_moments=stored[1],
        )
        return placed(self.map_tasks, (stepped, flagged(info, valid)))

    def prior(self, state: PacBayesState, examples: Examples) -> Gaussian:
        """The prior that one task's examples lead to, with their normalisation statistics.

        Args:
            state: The meta-learned state, from `init` or `step`.
            examples: The labelled examples to predict the prior from.
        """
        valid, examples = check_labels(examples), examples.zero_padding()
        prior = flagged(self._predicted_prior(state.statistics, state.shared, examples), valid)
        return self._with_statistics(state, prior, examples)

    def fit(
        self, key: Array, state: PacBayesState, prior: Gaussian, examples: Examples
    ) -> Gaussian:
        """The posterior that descent reaches from `prior`, with these examples' statistics.

        Args:
            key: Seeds the noise on the weights, and the batches of examples.
            state: The meta-learned state, from `init` or `step`.
            prior: Where the posterior starts, and what the objective holds it near.
            examples: One task's labelled examples.
        """
        valid, examples = check_labels(examples), examples.zero_padding()
        steps = self.adaptation.steps
        optimizer = self.adaptation.optimizer or trunk_and_head(
            trunk=optax.adam(optax.cosine_decay_schedule(1e-4, max(steps, 1))),
            head=optax.adam(optax.cosine_decay_schedule(0.1, max(steps, 1))),
        )

        def gaussian(params: Parameters) -> Gaussian:
            return (
                self._gaussian(params) if self.learn_variances else Gaussian(params.mean, prior.std)
            )

        def draw(key: Array) -> tuple[PyTree, Array]:
            weight_key, batch_key = jax.random.split(key)
            return standard_normal_like(weight_key, prior.mean), batch_key

        loss_of = self._loss_on(examples, state.statistics, reused=True)

        def objective(params: Parameters, drawn: tuple[PyTree, Array]) -> Array:
            posterior, (noise, batch_key) = gaussian(params), drawn
            weights = optax.tree.add(posterior.mean, optax.tree.mul(posterior.std, noise))
            task = {
                "losses": loss_of(weights, batch_key),
                "posteriors": posterior,
                "priors": prior,
                "mean_priors": prior,
                "support": examples,
            }
            batch = self._objective_inputs(
                state, **jax.tree.map(lambda x: jnp.asarray(x)[None], task)
            )
            return evaluate(self.adaptation.objective or self.objective, batch)[0]

        keys = jax.random.split(key, steps)
        params = minimise_with_draws(objective, optimizer, self._parameters(prior), draw, keys)
        return self._with_statistics(state, flagged(gaussian(params), valid), examples)

    def adapt(self, key: Array, state: PacBayesState, support: Examples) -> Gaussian:
        """The posterior of one new task: `fit`, from the `prior` of the same examples.

        Args:
            key: Seeds the noise on the weights, and the batches of examples.
            state: The meta-learned state, from `init` or `step`.
            support: One task's labelled examples.
        """
        return self.fit(key, state, self.prior(state, support), support)

    def predict(self, adapted: Gaussian, inputs: Array) -> Array:
        """The outputs of a prior's or a posterior's mean weights, as `[inputs, classes]`.

        Args:
            adapted: What `adapt`, `fit` or `prior` returned.
            inputs: `[inputs, ...]`, in the form of the support's inputs.
        """
        trunk_params = adapted.mean["trunk"]
        if self.transductive:
            features, _ = measure_features(
                self.model, trunk_params, inputs, statistics=adapted.statistics
            )
        else:
            features = fixed_features(self.model, trunk_params, adapted.statistics, inputs)
        return linear_head(adapted.mean["head"], features)

    @property
    def pac_bayes(self) -> "PacBayesLearner":
        """This learner. Any object that offers one under this name gets its PAC-Bayes certificate.

        So a wrapper keeps the certificate if it passes this attribute on, and keeps the state.
        """
        return self

    @property
    def _posterior_optimizer(self) -> optax.GradientTransformation:
        return self.posterior_optimizer or self.optimizer

    def _first_rows(self, posterior: Parameters) -> tuple[PyTree, PyTree, TaskCount | None]:
        if (count := self.num_tasks) is None:
            return None, None, None
        posteriors, moments = jax.tree.map(
            lambda leaf: jnp.broadcast_to(leaf, (count, *leaf.shape)),
            (posterior, self._posterior_optimizer.init(posterior)),
        )
        return posteriors, moments, TaskCount(count)

    def _parameters(self, gaussian: Gaussian) -> Parameters:
        log_variance = jax.tree.map(lambda std: 2 * jnp.log(std), gaussian.std)
        return Parameters(gaussian.mean, log_variance if self.learn_variances else None)

    def _gaussian(self, params: Parameters) -> Gaussian:
        if params.log_variance is None:
            return Gaussian(params.mean, _filled(params.mean, self.weight_std))
        return Gaussian(params.mean, jax.tree.map(lambda x: jnp.exp(x / 2), params.log_variance))

    def _head_shape(
        self, params: PyTree, statistics: PyTree, examples: Examples
    ) -> tuple[int, int]:
        measure = partial(measure_features, self.model)
        features, _ = jax.eval_shape(measure, params, examples.inputs, statistics=statistics)
        return examples.num_classes, features.shape[1] + 1

    def _predicted_prior(
        self, statistics: PyTree, shared: Parameters, examples: Examples
    ) -> Gaussian:
        shape = self._head_shape(shared.mean["trunk"], statistics, examples)
        head = self.prior_predictor.predict(shared.mean["head"], examples, shape)
        if head.shape != shape:
            raise ValueError(
                f"The prior predictor gave a head of shape {head.shape}, but {shape[0]} classes "
                f"and {shape[1] - 1} features need {shape}."
            )
        return self._gaussian(shared._replace(mean={"trunk": shared.mean["trunk"], "head": head}))

    def _with_statistics(
        self, state: PacBayesState, gaussian: Gaussian, examples: Examples
    ) -> Gaussian:
        measure = partial(measure_features, self.model, statistics=state.statistics)
        _, statistics = measure(gaussian.mean["trunk"], examples.inputs, examples.mask)
        return gaussian.replace(statistics=statistics)

    def _loss_on(
        self,
        examples: Examples,
        statistics: PyTree,
        *,
        dropout_key: Array | None = None,
        reused: bool = False,
    ) -> Callable[[PyTree, Array], Array]:
        """From weights, and a key that picks a batch of these examples, to the batch's loss."""
        if self.model is None and self.batch_size is None:
            features = fixed_features(None, {}, {}, examples.inputs)
            loss_of = head_loss(self.loss, features, examples, reused=reused)
            return lambda weights, batch_key: loss_of(weights["head"])

        def batch_loss(weights: PyTree, batch_key: Array) -> Array:
            batch = examples.subsample(batch_key, self.batch_size)
            features, _ = measure_features(
                self.model,
                weights["trunk"],
                batch.inputs,
                batch.mask,
                statistics=statistics,
                dropout_key=dropout_key,
            )
            return mean_loss(self.loss, linear_head(weights["head"], features), batch)

        return batch_loss

    def _objective_inputs(self, state: PacBayesState, **batch: PyTree) -> ObjectiveInputs:
        return ObjectiveInputs(
            shared=state.shared,
            centre=state.centre,
            hyper_std=self.hyper_std,
            num_tasks=self.num_tasks or len(batch["losses"]),
            **batch,
        )


def pac_bayes_of(learner: object, state: PyTree = None) -> PacBayesLearner | None:
    """The PAC-Bayes learner that a learner offers, unless that one can't read the given state."""
    offered = getattr(learner, "pac_bayes", None)
    can_read = state is None or isinstance(state, PacBayesState)
    return offered if can_read and isinstance(offered, PacBayesLearner) else None


def _filled(tree: PyTree, value: float) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.full(leaf.shape, value, leaf.dtype), tree)
