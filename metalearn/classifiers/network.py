"""What turns an encoder's numbers into outputs, and its description as data."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache, partial, singledispatch
from typing import Any, Literal, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from flax import traverse_util
from jax import Array
from msgspec import Struct

from metalearn import models
from metalearn.compiling import jitted_for
from metalearn.data.dataset import fingerprints
from metalearn.data.encoder import FrozenTrunk, MappedTrunk, rows_at_a_time
from metalearn.errors import InputError
from metalearn.evaluation.predicting import is_transductive, predict_each, with_spread
from metalearn.learners import Learner, LogisticRegression
from metalearn.learners.gradient_based.base_learners import Adapted
from metalearn.learners.gradient_based.comparing import matching, proto
from metalearn.learners.gradient_based.maml import maml
from metalearn.learners.logistic import Fitted
from metalearn.learners.pac_bayes.baselines import scratch
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.learners.pacoh import pacoh
from metalearn.models import Metric
from metalearn.models.network import fixed_features
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, Gaussian, PyTree, named_leaves, standard_normal_like

Arrays = Mapping[str, np.ndarray]
"""A classifier's weights, by their paths in its pytree."""

LOGISTIC = LogisticRegression()
_OUTPUTS_AT_A_TIME = 2**22
_NO_TRAINING = optax.set_to_zero()
_HEADS: dict[str, Callable[..., Learner]] = {
    "logistic": lambda model, transductive: LOGISTIC,
    "posterior": scratch,
    "linear": partial(maml, optimizer=_NO_TRAINING),
    "prototypes": partial(proto, optimizer=_NO_TRAINING),
    "attention": partial(matching, optimizer=_NO_TRAINING),
    "gaussian process": lambda model, transductive: pacoh(_NO_TRAINING, num_tasks=1),
}
"""For each way of getting outputs from features, a learner whose `predict` does so."""

logger = logging.getLogger(__name__)


class Module(Struct, frozen=True):
    """A Flax module of `metalearn.models`, by its name and the fields that differ from defaults."""

    name: Literal["Adapter", "Conv4", "MLP", "ResNet12", "UnitLength"]
    sizes: dict[str, "int | tuple[int, ...] | Module"]

    @classmethod
    def of(cls, module: Any) -> Self:
        """The description of a trunk. It raises `ValidationError` for one that has none."""
        sizes = {
            field.name: cls.of(value) if isinstance(value, nn.Module) else value
            for field in fields(module)
            if field.name not in {"parent", "name"}
            and (value := getattr(module, field.name)) != field.default
        }
        return msgspec.convert({"name": type(module).__name__, "sizes": sizes}, cls)

    def build(self) -> nn.Module:
        """The module itself."""
        sizes = {name: x.build() if isinstance(x, Module) else x for name, x in self.sizes.items()}
        return getattr(models, self.name)(**sizes)


class BuiltIn(
    Struct, frozen=True, kw_only=True, omit_defaults=True, tag_field="kind", tag="built-in"
):
    """All that predicting needs to know of a built-in method. How it was trained doesn't matter.

    Attributes:
        head: How features become outputs.
        frozen: The trunk in front of the learner, if there is one. A metric may follow it.
        adapted: The learner's own trunk, if it has one.
        transductive: Whether inputs are normalised by the statistics of their own batch.
        balanced: Whether the classes counted equally in the fit.
    """

    head: Literal["logistic", "posterior", "linear", "prototypes", "attention", "gaussian process"]
    frozen: Module | None = None
    adapted: Module | None = None
    transductive: bool = False
    balanced: bool

    def build(self, arrays: Arrays, ways: int) -> "Network":
        """A learner that predicts as the described one did, and the weights as its pytrees."""
        saved = traverse_util.unflatten_dict(dict(arrays), sep="/")
        weights = {"frozen": self._frozen(saved.get("frozen", {}))}
        for name in {"adapted", "posterior"} & saved.keys():
            weights[name] = self._fitted(saved[name], ways)
        model = self.adapted and self.adapted.build()
        return Network(self, _learner(self.head, model, self.transductive), weights)

    def _frozen(self, saved: PyTree) -> FrozenTrunk | MappedTrunk | None:
        if self.frozen is None:
            return None
        own = saved.get("trunk", saved)
        trunk = FrozenTrunk(self.frozen.build(), own.get("params", {}), own.get("statistics", {}))
        return MappedTrunk(trunk, Metric(**saved["metric"])) if "metric" in saved else trunk

    def _fitted(self, saved: PyTree, ways: int) -> PyTree:
        if self.head == "logistic":
            return Fitted(**saved)
        if self.head == "gaussian process":
            return saved
        # A part with no arrays, such as a trunk that isn't adapted, leaves no trace in the file.
        empty: PyTree = {"trunk": {}}
        statistics, memory = saved.get("statistics", {}), saved.get("memory")
        if self.head == "posterior":
            return Gaussian(empty | saved["mean"], empty | saved["std"], statistics)
        memory = memory and Examples(**memory, num_classes=ways, balanced=self.balanced)
        return Adapted(empty | saved["weights"], statistics, memory)


class FromRun(Struct, frozen=True, kw_only=True, tag_field="kind", tag="from a run"):
    """A network that only a run's code can build, as it is when a user brings a method or trunk.

    Attributes:
        settings: The run's settings, any of which a user's method may read.
        own: The descriptions of the user's objects, by which a change in one is noticed.
        balanced: Whether the classes counted equally in the fit.
    """

    settings: dict[str, Any]
    own: dict[str, dict[str, str]]
    balanced: bool


@dataclass(frozen=True, eq=False)
class Network:
    """A fitted learner behind any frozen trunk. Its outputs are (logits + offsets) / temperature.

    Attributes:
        description: What a folder says of it.
        learner: Only its `predict` is used. A transductive one gets all rows as one batch.
        weights: The `frozen` trunk or None, what was `adapted`, and any certified `posterior`.
        own_code: The user's `method` and `trunk`, which opening it again would need.
        exact_head: Whether a posterior's linear head is applied in float64, as its certificate
            did. That tells logits apart which tie in float32.
        seed: With a row's content, it fixes that row's draw of the weights. None takes the mean.
        is_altered: Whether the user's code has changed since the fit.
    """

    description: BuiltIn | FromRun
    learner: Learner
    weights: dict[str, PyTree]
    own_code: Mapping[str, Any] = field(default_factory=dict)
    offsets: tuple[float, ...] = (0.0,)
    temperature: float = 1.0
    exact_head: bool = False
    seed: int | None = None
    is_altered: bool = False

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by their paths. Floats of any width become float32, which `predict` uses."""
        return {name: _single(leaf) for name, leaf in named_leaves(self.weights).items()}

    def as_opened(self, ways: int) -> "Network":
        """The network that its description builds, if that needs no code of a run's."""
        if isinstance(self.description, BuiltIn):
            return self.description.build(self.arrays, ways)
        return self

    def gibbs(self, seed: int, *, exact_head: bool) -> "Network":
        """The one that draws its posterior's weights anew for each input."""
        learner, weights, offsets = pac_bayes_of(self.learner), self.weights, self.offsets
        if "posterior" in weights:  # The certified posterior's biases hold its offsets.
            weights, offsets = weights | {"adapted": weights["posterior"]}, (0.0,)
        if learner is None or not isinstance(weights["adapted"], Gaussian):
            raise InputError("This classifier has no posterior to sample. Leave out --gibbs.")
        if learner.transductive:
            raise InputError("A transductive run can't score one input alone. Leave out --gibbs.")
        drawn = Network(self.description, learner, weights, offsets=offsets, seed=seed)
        return replace(drawn, exact_head=exact_head)

    @jax.enable_x64(False)
    def outputs(self, rows: np.ndarray) -> np.ndarray:
        """`[rows, outputs]` in float64, for inputs as an encoder gives them."""
        compute = jitted_for(_features_and_noise if self.exact_head else _logits, self.learner)
        key = None if self.seed is None else jax.random.key(self.seed)
        weights = {name: self.weights[name] for name in ("frozen", "adapted")}
        size = len(rows) if is_transductive(self.learner) else rows_at_a_time()
        hashes, outputs = fingerprints(rows).view("<u4").reshape(-1, 2), np.empty((len(rows), 0))
        for block in whole_blocks(len(rows), size):
            found = jax.device_get(compute(key, weights, rows[block], hashes[block]))
            logits = _head_logits(weights["adapted"], *found) if self.exact_head else found
            if (first := block[0]) == 0:
                outputs = np.empty((len(rows), logits.shape[1]))
            outputs[first : first + size] = logits[: len(rows) - first]
        outputs += self.offsets
        outputs /= self.temperature
        return outputs

    def blocks(self, count: int, ways: int) -> list[slice]:
        """Rows whose outputs fit in memory together."""
        size = count if is_transductive(self.learner) else max(_OUTPUTS_AT_A_TIME // ways, 1)
        return [slice(start, start + size) for start in range(0, count, size)]


@singledispatch
def opened_network(
    description: Any, record: Any, arrays: Arrays, where: object, own_code: Mapping[str, Any]
) -> Network:
    """A saved classifier's network. `metalearn.runs` adds the way to build one `FromRun`."""
    if not isinstance(description, BuiltIn):
        raise InputError(f"{where} needs a run's code. Open it with metalearn.runs.Classifier.")
    for role in own_code:
        logger.warning("%s has no %s of your own, so --%s is ignored.", where, role, role)
    return description.build(arrays, record.problem.ways)


@lru_cache(32)
def _learner(head: str, model: nn.Module | None, transductive: bool) -> Learner:
    """Like classifiers get the very same one, and so share their compiled programs."""
    return _HEADS[head](model, transductive=transductive)


def _single(leaf: Any) -> np.ndarray:
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
    return np.array(leaf, np.float32 if is_float else None, order="C")


def _head_logits(posterior: Gaussian, features: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
    design = np.column_stack([features, np.ones(len(features))])
    logits = design @ np.asarray(posterior.mean["head"], np.float64).T
    if noise is None:
        return logits
    return logits + np.einsum("rf,cf,rcf->rc", design, np.asarray(posterior.std["head"]), noise)


@jax.default_matmul_precision("highest")
def _features_and_noise(
    learner: Any, key: Array | None, weights: PyTree, rows: Array, hashes: Array
) -> tuple[Array, Array | None]:
    posterior, inputs = weights["adapted"], _encoded(weights, rows)
    features = fixed_features(learner.model, posterior.mean["trunk"], posterior.statistics, inputs)
    if key is None:
        return features, None
    draw = jax.vmap(lambda hash: standard_normal_like(_own_key(key, hash), posterior.mean)["head"])
    return features, draw(hashes)


@jax.default_matmul_precision("highest")
def _logits(learner: Any, key: Array | None, weights: PyTree, rows: Array, hashes: Array) -> Array:
    adapted, inputs = weights["adapted"], _encoded(weights, rows)
    if key is None:
        return with_spread(learner, adapted, inputs, predict_each(learner, adapted, inputs))

    def with_own_draw(row_and_hash: tuple[Array, Array]) -> Array:
        row, hash = row_and_hash
        drawn = adapted.replace(mean=adapted.sample(_own_key(key, hash)))
        return learner.predict(drawn, row[None])[0]

    return jax.lax.map(with_own_draw, (inputs, hashes))


def _encoded(weights: PyTree, rows: Array) -> Array:
    return rows if weights["frozen"] is None else weights["frozen"](rows)


def _own_key(key: Array, hash: Array) -> Array:
    return jax.random.fold_in(jax.random.fold_in(key, hash[0]), hash[1])
