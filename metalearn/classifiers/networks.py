"""Describes a fitted learner and its frozen trunk as data, and builds them again from that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache, partial
from typing import Any, Literal, Self

import flax.linen as nn
import jax.numpy as jnp
import msgspec
import numpy as np
import optax
from flax import traverse_util
from msgspec import Struct

from metalearn import models
from metalearn.data.encoder import FrozenTrunk, MappedTrunk
from metalearn.evaluation.predicting import is_transductive
from metalearn.learners import Learner, LogisticRegression
from metalearn.learners.gradient_based.base_learners import Adapted
from metalearn.learners.gradient_based.comparing import matching, proto
from metalearn.learners.gradient_based.maml import maml
from metalearn.learners.logistic import Fitted
from metalearn.learners.pac_bayes.scratch import scratch
from metalearn.learners.pacoh import pacoh
from metalearn.models import Metric
from metalearn.tasks import Examples, Gaussian, PyTree, named_leaves

Arrays = Mapping[str, np.ndarray]
"""A classifier's weights, by their paths in its pytree."""

LOGISTIC = LogisticRegression()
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
_HEAD_NAMES = {
    "LogisticRegression": "logistic",
    "PacBayesLearner": "posterior",
    "_Scratch": "posterior",
    "_QueryTrained": "posterior",
    "FineTuning": "linear",
    "_Ridge": "linear",
    "_nearest_prototype": "prototypes",
    "_attention": "attention",
    "Pacoh": "gaussian process",
}
"""Each head, by the name of the class or the comparison that has it in a built-in method."""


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

    @classmethod
    def of(cls, learner: Any, frozen: Any, *, balanced: bool) -> Self | None:
        """The description of a learner and its frozen trunk, or None if they have none."""
        base = getattr(learner, "base", learner)
        rule = getattr(base, "compare", type(base))
        model, frozen = getattr(base, "model", None), getattr(frozen, "trunk", frozen)
        try:
            description = {
                "head": _HEAD_NAMES.get(getattr(rule, "func", rule).__name__),
                "frozen": None if frozen is None else Module.of(frozen.module),
                "adapted": None if model is None else Module.of(model),
                "transductive": is_transductive(learner),
                "balanced": balanced,
            }
            return msgspec.convert(description, cls)
        except msgspec.ValidationError:
            return None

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
    """What turns an encoder's numbers into outputs.

    Attributes:
        description: What a folder says of it.
        learner: Only its `predict` is used.
        weights: The `frozen` trunk or None, what was `adapted`, and any certified `posterior`.
        own_code: The user's `method` and `trunk`, which opening it again would need.
    """

    description: BuiltIn | FromRun
    learner: Learner
    weights: dict[str, PyTree]
    own_code: Mapping[str, Any] = field(default_factory=dict)

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        """The weights by their paths. Floats of any width become float32, which `predict` uses."""
        return {name: _single(leaf) for name, leaf in named_leaves(self.weights).items()}

    def standing_alone(self, ways: int) -> "Network":
        """The same network with no need of a run's code, if it holds nothing of a user's."""
        if not isinstance(self.description, FromRun) or self.description.own:
            return self
        frozen, balanced = self.weights["frozen"], self.description.balanced
        built_in = BuiltIn.of(self.learner, frozen, balanced=balanced)
        return self if built_in is None else built_in.build(self.arrays, ways)


@lru_cache(32)
def _learner(head: str, model: nn.Module | None, transductive: bool) -> Learner:
    """Like classifiers get the very same one, and so share their compiled programs."""
    return _HEADS[head](model, transductive=transductive)


def _single(leaf: Any) -> np.ndarray:
    is_float = jnp.issubdtype(leaf.dtype, jnp.floating)
    return np.array(leaf, np.float32 if is_float else None, order="C")
