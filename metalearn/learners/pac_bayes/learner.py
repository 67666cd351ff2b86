"""The step that all PAC-Bayes learners share. They differ in their prior and their objective.

The shared parameters and every training task's posterior are optimised jointly, as in Algorithm 1
of *Localized Meta-Learning*. An adapted trunk has a global prior; the head's prior is predicted.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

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
from metalearn.learners.pac_bayes.solving import expected_loss, solve_head
from metalearn.learners.pac_bayes.state import PacBayesState, Parameters
from metalearn.learners.validity import all_finite, check_ids, check_labels, flagged, is_zero
from metalearn.meshes import on_any_mesh, replicated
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
    mask_logits,
    placed,
    standard_normal_like,
)


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How a PAC-Bayes learner learns a new task, starting at the prior.

    Attributes:
        steps: The most gradient steps. With `--adapt-trunk`, the command line takes 100.
        optimizer: By default Adam, with a learning rate that falls to zero from 0.1 for the head
            and from 1e-4 for the trunk. But a head alone, with a fixed `weight_std` of at most 0.01
            and no `batch_size`, is solved by L-BFGS, which leaves so little noise out of its loss.
        objective: By default the training objective, on a batch of this one task. So `lml` and
            `ml_a` adapt with their `task_penalty`, 1 by default. The command line differs: it gives
            `penalised_loss(task_penalty=0.35)`, from `--adapt-penalty`.
    """

    steps: int = 200
    optimizer: optax.GradientTransformation | None = None
    objective: Objective | None = None


@dataclass(frozen=True, eq=False)
class PacBayesLearner:
    """A learner of Gaussian priors. `metalearn.lml` and the other factories fill it in.

    Each task starts from a *prior* over its weights, which the shared parameters predict, and
    learns a *posterior*. `step` moves the shared parameters and the training tasks' posteriors
    together, as in Algorithm 1 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning
    Beyond Global Prior*.

    With no `num_tasks`, `step` solves each posterior from its prior, for the objective on that task
    alone. The slope in the posterior is then zero, so the shared parameters move as in Algorithm 1.
    A head is solved by L-BFGS, and a trunk by the steps and optimiser of `adaptation`.

    Attributes:
        model: The Flax trunk that each task adapts, below a linear head. None learns only the head,
            and takes the inputs as features. Its dropout acts in `step` alone.
        optimizer: The Optax optimiser that moves the shared parameters and, by default, each
            training task's posterior.
        num_tasks: n, the number of training tasks. A batch's ids must be distinct and below it, and
            its labels below `num_classes`. Otherwise `step` raises or, under `jit`, changes nothing
            and reports NaN. None stores no posteriors, and takes any distinct ids.
        nominal_tasks: The n that the objective reads if `num_tasks` is None.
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
    adaptation: Adaptation = Adaptation()
    transductive: bool = False
    map_tasks: TaskMap = jax.vmap
    nominal_tasks: int = 1000

    def __post_init__(self) -> None:
        if self.num_tasks is not None and self.num_tasks < 1:
            raise ValueError(
                f"num_tasks must be at least 1, or None for fresh tasks, not {self.num_tasks}."
            )

    @on_any_mesh
    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PacBayesState:
        """The state before any training, from the shapes of some tasks."""
        trunk_key, predictor_key = jax.random.split(key)
        examples = zero_support(example_tasks)
        trunk_params, statistics = init_trunk(trunk_key, self.model, examples.inputs, trunk_params)
        head_shape = self._head_shape(trunk_params, statistics, examples)
        weights = {"trunk": trunk_params, "head": jnp.zeros(head_shape)}
        predictor = self.prior_predictor.init(predictor_key, examples, head_shape)
        posterior = self._parameters(Gaussian(weights, _filled(weights, self.weight_std)))
        shared = Parameters({"trunk": trunk_params, "head": predictor}, posterior.log_variance)
        return self._first_state(shared, statistics, self._first_rows(posterior))

    @on_any_mesh
    def step(self, key: Array, state: PacBayesState, tasks: Task) -> tuple[PacBayesState, Info]:
        """One step on the shared parameters and on any stored posteriors of this batch.

        Only the tasks' supports are read. The info has the `objective` and its terms.
        """
        ids, support = jnp.asarray(tasks.id), tasks.support.zero_padding()
        valid = check_ids(ids, self.num_tasks) & check_labels(tasks.support)
        shared_key, keys = task_keys(key, ids)
        stored = state.posteriors, state.posterior_moments
        posteriors, moments = _rows(stored, ids)
        if not self.stores_posteriors:
            posteriors = self.map_tasks(Partial(self._solved, state))(keys, support)

        def sampled_loss(
            statistics: PyTree,
            posterior: Parameters,
            examples: Examples,
            key: Array,
            dropout: Array,
        ) -> Array:
            weight_key, batch_key = jax.random.split(key)
            weights = self._gaussian(posterior, examples).sample(weight_key)
            return self._loss_on(examples, statistics, dropout_key=dropout)(weights, batch_key)

        def objective(shared: Parameters, posteriors: Parameters, losses: Array) -> PyTree:
            noise = standard_normal_like(shared_key, shared)
            drawn = optax.tree.add_scale(shared, self.hyper_std, noise)
            predict_priors = jax.vmap(partial(self._predicted_prior, state.statistics), (None, 0))
            batch = self._objective_inputs(
                state._replace(shared=shared),
                losses=losses,
                posteriors=self._gaussian(posteriors, support),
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

        old_shared = state.shared, state.shared_moments
        shared = descend(self.optimizer, shared_gradient, *old_shared)
        valid &= all_finite(shared[0])
        if self.stores_posteriors:
            gradients = jax.vmap(optax.tree.add_scale)(*replicated((direct, loss_weights, slopes)))
            descend_each = jax.vmap(partial(descend, self._posterior_optimizer))
            rows = descend_each(gradients, *replicated((posteriors, moments)))
            valid &= all_finite(rows[0])
            destinations = jnp.where(valid, ids, len(state.posteriors.mean["head"]))
            stored = _with_rows(stored, destinations, rows)
        else:  # A solver that meets NaN stops at its start, so only the loss shows it.
            valid &= all_finite(losses)
        shared = optax.tree.where(valid, shared, old_shared)
        stepped = state._replace(
            shared=shared[0],
            shared_moments=shared[1],
            posteriors=stored[0],
            posterior_moments=stored[1],
        )
        return placed(self.map_tasks, (stepped, flagged(info, valid)))

    @on_any_mesh
    def prior(self, state: PacBayesState, examples: Examples) -> Gaussian:
        """The prior that one task's examples lead to, with their normalisation statistics."""
        valid, examples = check_labels(examples), examples.zero_padding()
        prior = flagged(self._predicted_prior(state.statistics, state.shared, examples), valid)
        return self._with_statistics(state, prior, examples)

    @on_any_mesh
    def fit(
        self, key: Array, state: PacBayesState, prior: Gaussian, examples: Examples
    ) -> Gaussian:
        """The posterior that descent reaches from `prior`, with these examples' statistics."""
        valid, examples = check_labels(examples), examples.zero_padding()
        steps, optimizer = self.adaptation.steps, self.adaptation.optimizer
        loss_of = self._loss_on(examples, state.statistics, reused=True)
        goal = self.adaptation.objective or self.objective

        def value(posterior: Gaussian, loss: Array) -> Array:
            return self._of_one_task(goal, state, prior, examples, posterior, loss)[0]

        def gaussian(params: Parameters) -> Gaussian:
            found = self._gaussian(params, examples)
            return found if self.learn_variances else found.replace(std=prior.std)

        def draw(key: Array) -> tuple[PyTree, Array]:
            weight_key, batch_key = jax.random.split(key)
            return standard_normal_like(weight_key, prior.mean), batch_key

        def objective(params: Parameters, drawn: tuple[PyTree, Array]) -> Array:
            posterior, (noise, batch_key) = gaussian(params), drawn
            weights = optax.tree.add(posterior.mean, optax.tree.mul(posterior.std, noise))
            return value(posterior, loss_of(weights, batch_key))

        if steps and optimizer is None and self._is_nearly_noiseless_head:
            found = solve_head(value, lambda x: loss_of(x.mean, key), prior, steps=steps)
            params, valid = self._parameters(found), valid & all_finite(loss_of(found.mean, key))
        else:
            adam = trunk_and_head(trunk=_adam(1e-4, steps), head=_adam(0.1, steps))
            start, keys = self._parameters(prior), jax.random.split(key, steps)
            params = minimise_with_draws(objective, optimizer or adam, start, draw, keys)
        return self._with_statistics(state, flagged(gaussian(params), valid), examples)

    def adapt(self, key: Array, state: PacBayesState, support: Examples) -> Gaussian:
        """The posterior of one new task: `fit`, from the `prior` of the same examples."""
        return self.fit(key, state, self.prior(state, support), support)

    @on_any_mesh
    def predict(self, adapted: Gaussian, inputs: Array, mask: Array | None = None) -> Array:
        """The mean weights' `[inputs, classes]`. Only a transductive learner reads the `mask`."""
        trunk_params = adapted.mean["trunk"]
        if self.transductive:
            features, _ = measure_features(
                self.model, trunk_params, inputs, mask, statistics=adapted.statistics
            )
        else:
            features = fixed_features(self.model, trunk_params, adapted.statistics, inputs)
        return mask_logits(linear_head(adapted.mean["head"], features), adapted.class_mask)

    @property
    def pac_bayes(self) -> "PacBayesLearner":
        """This learner. Any object that offers one under this name gets its PAC-Bayes certificate.

        So a wrapper keeps the certificate if it passes this attribute on, and keeps the state.
        """
        return self

    @property
    def stores_posteriors(self) -> bool:
        """Whether the state holds a posterior for each training task."""
        return self.num_tasks is not None

    @property
    def adapts_trunk(self) -> bool:
        """Whether each task has a posterior over the trunk's weights too."""
        return self.model is not None

    @property
    def _is_nearly_noiseless_head(self) -> bool:
        is_quiet = not self.learn_variances and is_zero(self.weight_std > 0.01)
        return is_quiet and self.model is None and self.batch_size is None

    def _first_state(
        self, shared: Parameters, statistics: PyTree, rows: tuple[PyTree, PyTree, TaskCount | None]
    ) -> PacBayesState:
        state = PacBayesState(shared, shared, self.optimizer.init(shared), *rows, statistics)
        return placed(self.map_tasks, with_own_buffers(state))

    def _solved(self, state: PacBayesState, key: Array, examples: Examples) -> Parameters:
        prior = self._predicted_prior(state.statistics, state.shared, examples)
        if self.model is None:
            return self._parameters(self._best_head(state, prior, examples))
        learner = replace(self, adaptation=replace(self.adaptation, objective=None))
        fit_key = jax.random.split(key, 3)[2]  # The step's own draws take the first two.
        return self._parameters(learner.fit(fit_key, state, prior, examples))

    def _best_head(self, state: PacBayesState, prior: Gaussian, examples: Examples) -> Gaussian:
        def value(posterior: Gaussian, loss: Array) -> Array:
            return self._of_one_task(self.objective, state, prior, examples, posterior, loss)[0]

        # Without far nodes, noise looks free once the classes are apart, and variances run away.
        loss_of = partial(expected_loss, self.loss, examples, 8 if self.learn_variances else 2)
        return solve_head(value, loss_of, prior, learn_variances=self.learn_variances)

    def _of_one_task(
        self,
        objective: Objective,
        state: PacBayesState,
        prior: Gaussian,
        examples: Examples,
        posterior: Gaussian,
        loss: Array,
        drawn_prior: Gaussian | None = None,
    ) -> tuple[Array, Info]:
        task = {"losses": loss, "posteriors": posterior, "support": examples}
        task |= {"priors": drawn_prior or prior, "mean_priors": prior}
        batch = jax.tree.map(lambda x: jnp.asarray(x)[None], task)
        return evaluate(objective, self._objective_inputs(state, **batch))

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

    def _gaussian(self, params: Parameters, examples: Examples) -> Gaussian:
        """An absent class has one fixed row in every prior and posterior, so it costs nothing."""
        mean, std = params.mean, _filled(params.mean, self.weight_std)
        if params.log_variance is not None:
            std = jax.tree.map(lambda x: jnp.exp(x / 2), params.log_variance)
        if (ways := std["head"].shape[-2]) != examples.num_classes:
            raise ValueError(
                f"A head that was learned for {ways} classes can't serve {examples.num_classes}. "
                "Train with the most ways that a task has, and give the others a class_mask."
            )
        if examples.class_mask is not None:
            is_there = examples.class_mask[..., None]
            mean = mean | {"head": jnp.where(is_there, mean["head"], 0)}
            std = std | {"head": jnp.where(is_there, std["head"], self.weight_std)}
        return Gaussian(mean, std, class_mask=examples.class_mask)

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
        return self._gaussian(shared._replace(mean=shared.mean | {"head": head}), examples)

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
            num_tasks=self.num_tasks or self.nominal_tasks,
            **batch,
        )


def pac_bayes_of(learner: object, state: PyTree = None) -> PacBayesLearner | None:
    """The PAC-Bayes learner that a learner offers, unless that one can't read the given state."""
    offered = getattr(learner, "pac_bayes", None)
    can_read = state is None or isinstance(state, PacBayesState)
    return offered if can_read and isinstance(offered, PacBayesLearner) else None


def _adam(rate: float, steps: int) -> optax.GradientTransformation:
    # Adam's derivative is NaN for a weight whose gradient is always zero, so that is cut off.
    cut = optax.stateless_with_tree_map(lambda slope, _: jnp.where(slope == 0, 0, slope))
    return optax.chain(cut, optax.adam(optax.cosine_decay_schedule(rate, max(steps, 1))))


def _rows(stored: PyTree, ids: Array) -> PyTree:
    """Some tasks' rows, on the devices that have those tasks."""
    return jax.tree.map(lambda leaf: leaf.at[ids].get(out_sharding=_sharding(ids)), stored)


def _with_rows(stored: PyTree, ids: Array, rows: PyTree) -> PyTree:
    def written(old: Array, new: Array) -> Array:
        return old.at[ids].set(new, mode="drop", out_sharding=_sharding(old))

    return jax.tree.map(written, stored, rows)


def _sharding(array: Array) -> jax.NamedSharding | None:
    sharding = jax.typeof(array).sharding
    return sharding if sharding.mesh.explicit_axes else None


def _filled(tree: PyTree, value: float) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.full(leaf.shape, value, leaf.dtype), tree)
