"""PACOH: particles of Gaussian-process priors, moved by Stein variational gradient descent."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial

from metalearn.bounds.divergences import sq_distance
from metalearn.errors import InputError
from metalearn.learners.interface import Info, task_keys, with_own_buffers
from metalearn.learners.optimizers import descend
from metalearn.learners.validity import all_finite, check_ids, flagged, require
from metalearn.meshes import on_any_mesh
from metalearn.models import gaussian_process as process
from metalearn.tasks import Examples, PyTree, Task, TaskMap, placed, standard_normal_like

_MOST_EXAMPLES = 2000
_WIDE_STD = 3.0
"""The hyperprior's standard deviation for all but the networks."""
_FIRST_STD = 0.1


class PacohState(NamedTuple):
    """The priors, with a leading axis of particles, and the optimiser's state for them."""

    particles: PyTree
    moments: PyTree


@dataclass(frozen=True, eq=False)
class pacoh:  # In lower case, as it is called like the functions that build the other learners.
    """PACOH: meta-learns a Gaussian process for regression, with no inner loop.

    A few *particles*, each a prior φ, stand for the distribution that is proportional to

        hyperprior(φ) · exp(τ · Σᵢ ln Z(Sᵢ, φ))

    where Z is the marginal likelihood of task i's support. Its loss is unbounded, so this is an
    objective and gives no certificate. A prior has the mean w·x + b + f(x), and the kernel

        Σⱼ vⱼ·xⱼ·x′ⱼ + v₀ + s·exp(−d²/2) + r·exp(−d/ℓ) + noise

    where d is the distance from x to x′, with a learned length for each feature. Without f, s and
    r, that is a mixed model. Standardise the inputs and the one target, as a run does.

    This is the method of Rothfuss, Fortuin, Josifoski and Krause, *PACOH: Bayes-Optimal
    Meta-Learning with PAC-Guarantees*.

    Args:
        num_tasks: n, the number of training tasks, which a batch's mean of ln Z is multiplied by.
        particles: How many priors there are. Stein variational gradient descent keeps them apart.
            One is the most probable prior.
        mean_width: The units in each of the two hidden layers of f. 0 leaves the mean linear.
        kernel_width: The same for a network that gives two features, between which d is then
            measured. 0 measures it between the inputs.
        network_std: The hyperprior's standard deviation for the networks' weights. Choose it and
            the widths on validation tasks.
        temperature: τ, how much the tasks count against the hyperprior.
        batch_size: The most examples of a task that a step reads, since the time grows with their
            cube. ln Z is then that of a random subset. None takes all.

    Examples:
        >>> import jax, optax, metalearn
        >>> keys = jax.random.split(jax.random.key(0), 4)
        >>> source = metalearn.data.CauchyTasks(num_support=20, num_query=5)
        >>> tasks = jax.jit(lambda key: source.sample(key, jax.numpy.arange(2)))(keys[0])
        >>> learner = metalearn.pacoh(optax.adam(0.02), num_tasks=2, mean_width=0)
        >>> state = jax.jit(learner.init)(keys[1], tasks)
        >>> state, info = jax.jit(learner.step)(keys[2], state, tasks)
        >>> task = jax.tree.map(lambda leaf: leaf[0], tasks)
        >>> adapted = jax.jit(learner.adapt)(keys[3], state, task.support)
        >>> jax.jit(learner.predict_spread)(adapted, task.query.inputs).shape
        (5, 1)
    """

    optimizer: optax.GradientTransformation
    _: KW_ONLY
    num_tasks: int
    particles: int = 3
    mean_width: int = 32
    kernel_width: int = 0
    network_std: float = 0.5
    temperature: float = 1.0
    batch_size: int | None = 64
    map_tasks: TaskMap = jax.vmap

    def __post_init__(self) -> None:
        for count in (self.num_tasks, self.particles):
            require(count >= 1, "num_tasks and particles must be at least 1.")
        require(min(self.mean_width, self.kernel_width) >= 0, "The widths must be at least 0.")
        for value in (self.network_std, self.temperature):
            require(value > 0, "network_std and temperature must be positive.")

    @on_any_mesh
    def init(self, key: Array, example_tasks: Task, trunk_params: PyTree = None) -> PacohState:
        """Particles that are scattered about the hyperprior's mean."""
        _check_form(support := example_tasks.support)
        centre = self._centre(support.inputs.shape[-1])

        def scale(path: PyTree, leaf: Array) -> float:
            return len(leaf) ** -0.5 if path[0].key in process.NETWORKS else _FIRST_STD

        def draw(key: Array) -> PyTree:
            scales = jax.tree.map_with_path(scale, centre)
            return optax.tree.add(centre, optax.tree.mul(scales, standard_normal_like(key, centre)))

        particles = jax.vmap(draw)(jax.random.split(key, self.particles))
        state = PacohState(particles, self.optimizer.init(particles))
        return placed(self.map_tasks, with_own_buffers(state))

    @on_any_mesh
    def step(self, key: Array, state: PacohState, tasks: Task) -> tuple[PacohState, Info]:
        """Moves the particles toward the hyper-posterior. Only the tasks' supports are read."""
        valid = check_ids(ids := jnp.asarray(tasks.id))

        def evidence(particles: PyTree, key: Array, support: Examples) -> PyTree:
            batch = support.zero_padding().subsample(key, self.batch_size)
            with_slope = jax.value_and_grad(process.log_marginal_likelihood)
            return jax.vmap(with_slope, (0, None))(particles, batch)

        found = self.map_tasks(Partial(evidence, state.particles))(
            task_keys(key, ids)[1], tasks.support
        )
        log_z, slopes = jax.tree.map(partial(jnp.mean, axis=0), found)
        penalties, pulls = jax.vmap(jax.value_and_grad(self._penalty))(state.particles)
        scores = optax.tree.sub(optax.tree.scale(self.temperature * self.num_tasks, slopes), pulls)
        gradient = optax.tree.scale(-1 / self.num_tasks, _stein_direction(state.particles, scores))
        stepped = PacohState(*descend(self.optimizer, gradient, *state))
        valid &= all_finite(stepped.particles)
        terms = {
            "loss": -self.temperature * log_z.mean(),
            "hyper_penalty": penalties.mean() / self.num_tasks,
        }
        info = flagged({"objective": sum(terms.values()), **terms}, valid)
        return placed(self.map_tasks, (optax.tree.where(valid, stepped, state), info))

    @on_any_mesh
    def adapt(self, key: Array, state: PacohState, support: Examples) -> PyTree:
        """Each particle's exact posterior. Nothing is random."""
        _check_form(support)
        if len(support.mask) > _MOST_EXAMPLES:
            raise InputError(
                f"PACOH learns a task from at most {_MOST_EXAMPLES:,} examples, and this one has "
                f"{len(support.mask):,}. Give fewer, or use biased regularisation."
            )
        support = support.zero_padding()
        posteriors = jax.vmap(process.conditioned, (0, None))(state.particles, support)
        return {"posteriors": posteriors, "inputs": support.inputs}

    @on_any_mesh
    def predict(self, adapted: PyTree, inputs: Array) -> Array:
        """`[inputs, 1]`: the mean of the particles' predictions."""
        return _predictives(adapted, inputs)[0].mean(0)[:, None]

    @on_any_mesh
    def predict_spread(self, adapted: PyTree, inputs: Array) -> Array:
        """`[inputs, 1]`: the standard deviation of each target, in the particles' mixture."""
        means, variances = _predictives(adapted, inputs)
        return jnp.sqrt(variances.mean(0) + means.var(0))[:, None]

    def log_marginal_likelihood(self, state: PacohState, examples: Examples) -> Array:
        """`[particles]`: ln Z of one task's examples."""
        each = jax.vmap(process.log_marginal_likelihood, (0, None))
        return each(state.particles, examples.zero_padding())

    def _centre(self, inputs: int) -> PyTree:
        return process.hyperprior_mean(inputs, self.mean_width, self.kernel_width)

    def _penalty(self, prior: PyTree) -> Array:
        """Minus the hyperprior's log-density, but for a constant."""
        centre = self._centre(len(prior["weights"]) - 1)
        stds = {x: self.network_std if x in process.NETWORKS else _WIDE_STD for x in prior}
        terms = [sq_distance(prior[x], centre[x]) / (2 * stds[x] ** 2) for x in sorted(prior)]
        return jnp.stack(terms).sum()


def _predictives(adapted: PyTree, inputs: Array) -> tuple[Array, Array]:
    each = jax.vmap(process.predictive, (0, None, None))
    return each(adapted["posteriors"], adapted["inputs"], inputs)


@jax.default_matmul_precision("highest")
def _stein_direction(particles: PyTree, scores: PyTree) -> PyTree:
    """Where each particle moves, from the gradients of the log-density at all of them."""
    flatten = jax.vmap(lambda tree: ravel_pytree(tree)[0])
    if len(points := flatten(particles)) == 1:
        return scores
    differences = points[:, None] - points
    squares = jnp.square(differences).sum(-1)
    median = jnp.median(squares[jnp.triu_indices(len(points), 1)])
    bandwidth = median.clip(min=1e-12) / jnp.log(len(points))
    kernel = jnp.exp(-squares / bandwidth)
    repulsion = 2 / bandwidth * jnp.einsum("ij,ijd->id", kernel, differences)
    unflatten = ravel_pytree(jax.tree.map(lambda leaf: leaf[0], particles))[1]
    return jax.vmap(unflatten)((kernel @ flatten(scores) + repulsion) / len(points))


def _check_form(examples: Examples) -> None:
    is_real = jnp.issubdtype(examples.targets.dtype, jnp.floating)
    has_one_target = examples.targets.shape in (examples.mask.shape, (*examples.mask.shape, 1))
    if not (is_real and has_one_target and examples.inputs.ndim == examples.mask.ndim + 1):
        raise ValueError(
            f"PACOH needs a vector and one real target for each example, not inputs of shape "
            f"{examples.inputs.shape} and {examples.targets.dtype} targets of shape "
            f"{examples.targets.shape}."
        )
