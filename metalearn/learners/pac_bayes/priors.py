"""Prior predictors: from a task's examples to the prior mean of its linear head."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from metalearn.models.network import fixed_features, init_trunk
from metalearn.models.trunks import MLP
from metalearn.tasks import Examples, PyTree


class PriorPredictor(NamedTuple):
    """Predicts the prior mean of a task's linear head from that task's examples.

    It must be differentiable in its parameters, and should respect the examples' mask.

    Attributes:
        init: `(key, examples, head_shape) -> params`. It may read only the examples' shapes.
        predict: `(params, examples, head_shape) -> head`, of shape `[classes, features + 1]`.
    """

    init: Callable[[Array, Examples, tuple[int, int]], PyTree]
    predict: Callable[[PyTree, Examples, tuple[int, int]], Array]


def lcc_prior(*, class_means: bool = False, scale: float = 12.0) -> PriorPredictor:
    """LML's prior G·V, by local coordinate coding (LCC).

    G holds each class's mean code, and the parameters V hold one row of the head for each anchor.
    All classes share V, so it serves any number of classes. This is equation 7 of *Localized
    Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*.

    Args:
        class_means: Whether to add `nearest_mean_prior` at a learned scale, which the paper
            doesn't. G·V then only has to correct that. If the training tasks have no codes, the
            prior is that head alone.
        scale: Where that scale starts. The default suits frozen features of unit length.
    """
    coded = PriorPredictor(
        init=lambda key, examples, shape: jnp.zeros((required_codes(examples).shape[-1], shape[1])),
        predict=lambda params, examples, shape: (
            examples.class_means(required_codes(examples)) @ params
        ),
    )
    if not class_means:
        return coded

    def init(key: Array, examples: Examples, shape: tuple[int, int]) -> PyTree:
        rows = None if examples.codes is None else coded.init(key, examples, shape)
        return {"rows": rows, "log_scale": jnp.log(scale)}

    def predict(params: PyTree, examples: Examples, shape: tuple[int, int]) -> Array:
        nearest = jnp.exp(params["log_scale"]) * nearest_mean_prior().predict({}, examples, shape)
        if params["rows"] is None:
            return nearest
        return nearest + coded.predict(params["rows"], examples, shape)

    return PriorPredictor(init, predict)


def named_prior(others: PriorPredictor | None = None, *, scale: float = 12.0) -> PriorPredictor:
    """Adds to another prior the head that scores each class by the features of its name.

    Each example's `codes` must end with those features of its own class's name, in the space of the
    head's features, as `Backbone.embed_names` gives them. The other prior reads what comes before.

    Args:
        others: The prior that is added to, such as `lcc_prior()`. None takes the names alone.
        scale: What the names' features are multiplied by at first. It is then learned.
    """
    base = others or zero_prior()

    def unnamed(examples: Examples, shape: tuple[int, int]) -> Examples:
        if (codes := required_codes(examples)).shape[-1] < (width := shape[1] - 1):
            raise ValueError(f"The codes must end with the {width} features of a class's name.")
        return examples.replace(codes=codes[..., :-width])

    def init(key: Array, examples: Examples, shape: tuple[int, int]) -> PyTree:
        own = base.init(key, unnamed(examples, shape), shape)
        return {"others": own, "log_scale": jnp.log(scale)}

    def predict(params: PyTree, examples: Examples, shape: tuple[int, int]) -> Array:
        head = base.predict(params["others"], unnamed(examples, shape), shape)
        names = examples.class_means(required_codes(examples)[..., 1 - shape[1] :])
        return head + jnp.exp(params["log_scale"]) * jnp.pad(names, [(0, 0), (0, 1)])

    return PriorPredictor(init, predict)


def empirical_prior(
    *, widths: Sequence[int] = (128,), activation: Callable[[Array], Array] = jnp.tanh
) -> PriorPredictor:
    """A prior whose row for each class is that class's mean of a learned network φ of its inputs.

    This is equation 6 of *Localized Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond
    Global Prior*. `lcc_prior` approximates it, with φ's values at the anchors as V. Lemma 1,
    `bounds.coding_error`, says how closely. This one reads no codes.

    The parameters are `{"hidden": ..., "output": ...}`: those of a `models.MLP`, and a matrix of
    shape `[last width + 1, features + 1]` whose last row is the bias. That starts at zero, as V
    does.

    Args:
        widths: The width of each of φ's hidden layers. With none, φ is affine.
        activation: Follows each hidden layer. Lemma 1 needs a smooth one, which ReLU is not.
    """
    network = MLP(tuple(widths), activation)

    def hidden(params: PyTree, examples: Examples) -> Array:
        values = fixed_features(network, params, {}, examples.zero_padding().inputs)
        return jnp.pad(values, [(0, 0), (0, 1)], constant_values=1)

    def init(key: Array, examples: Examples, shape: tuple[int, int]) -> PyTree:
        params, _ = init_trunk(key, network, examples.inputs)
        width = hidden(params, examples).shape[1]
        return {"hidden": params, "output": jnp.zeros((width, shape[1]))}

    def predict(params: PyTree, examples: Examples, shape: tuple[int, int]) -> Array:
        # The last layer is linear, so it can follow the mean and act on one row a class.
        return examples.class_means(hidden(params["hidden"], examples)) @ params["output"]

    return PriorPredictor(init, predict)


def global_prior() -> PriorPredictor:
    """One learned head for all tasks, which must then have the same number of classes."""

    def predict(params: Array, examples: Examples, shape: tuple[int, int]) -> Array:
        if params.shape != shape:
            raise ValueError(
                f"A global prior learned for {len(params)} classes can't serve {shape[0]}. "
                "Train with as many ways as you test with."
            )
        return params

    return PriorPredictor(init=lambda key, examples, shape: jnp.zeros(shape), predict=predict)


def zero_prior() -> PriorPredictor:
    """A head of zeros, with nothing to learn."""
    return PriorPredictor(
        init=lambda key, examples, shape: {},
        predict=lambda params, examples, shape: jnp.zeros(shape),
    )


def nearest_mean_prior(scale: float = 1.0) -> PriorPredictor:
    """The head that picks the nearest class mean, with nothing to learn. For a frozen trunk.

    For a class whose mean feature is μ, the logit of x is scale·(μ·x − ‖μ‖²/2).

    Args:
        scale: Multiplies the logits. It matters once the head is adapted. The command line's
            `--scratch-prior nearest-mean` takes 5.
    """

    def predict(params: PyTree, examples: Examples, shape: tuple[int, int]) -> Array:
        means = examples.class_means(fixed_features(None, {}, {}, examples.inputs))
        if means.shape[1] + 1 != shape[1]:
            raise ValueError("The nearest-mean prior reads features, so it needs model=None.")
        return scale * jnp.column_stack([means, -0.5 * jnp.square(means).sum(-1)])

    return PriorPredictor(init=lambda key, examples, shape: {}, predict=predict)


def required_codes(examples: Examples) -> Array:
    """The examples' codes, or an error that says how to get them."""
    if examples.codes is None:
        raise ValueError(
            "LML's prior reads local coordinate codes, but these examples have none. "
            "Set Examples.codes, for instance with metalearn.coding.closed_form_codes."
        )
    return examples.codes
