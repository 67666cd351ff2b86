"""The three kinds of problem, as records that a saved classifier holds, with their claims."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from msgspec import Struct

from metalearn import bounds
from metalearn.claims import Claim, shown
from metalearn.data import Dataset
from metalearn.evaluation.certificate import Certificate, NoCertificateError, reporting_precision
from metalearn.evaluation.gap import task_loss
from metalearn.evaluation.predicting import score_task
from metalearn.evaluation.problem_base import Problem as Problem
from metalearn.learners import Learner
from metalearn.learners.interface import mean_loss
from metalearn.tasks import Examples, PyTree, Task
from metalearn.text import confidence


class _Record(Problem, Struct, frozen=True, kw_only=True, tag_field="kind"):
    ways: int
    unit: ClassVar[Any] = "share"
    set_size_name: ClassVar[str] = "Labels in a set"

    def loss(self, outputs: Array, targets: Array) -> Array:
        """A target of −1 is a mistake, whatever the outputs."""
        return jnp.where(targets < 0, 1, super().loss(outputs, targets))

    def new_inputs(self, has_groups: bool = False, *, is_given: bool = False) -> str:
        """The population of a classifier's claims. The user may have given the held-out rows."""
        examples = "your held-out examples" if is_given else "your examples"
        if has_groups:
            return "the rows of a new group, with each group counting equally"
        if self.is_balanced:
            return f"new inputs like {examples}, with each class counting equally"
        return f"new inputs drawn as {examples} were"

    def claim(self, found: Certificate, name: str, **more: Any) -> Claim:
        """A classifier's certificate as a claim. `more` replaces any of its fields."""
        error = "error" if self.has_classes else f"mean {self.bounded_name()}"
        fields = {
            **{x: getattr(found, x) for x in ("delta", "terms", "predictor", "vacuous")},
            "says": f"the {error} is at most {{}}",
            "population": self.new_inputs(),
            "assumes": f"Covers: {found.population}.",
        }
        fields |= {"name": f"{name} certificate", "value": found.bound, "unit": self.unit}
        return Claim(kind="certificate", **fields | more)

    def gibbs_claim(self, found: Certificate, kl: float, count: int, caveat: str = "") -> Claim:
        """The PAC-Bayes certificate from `count` examples, as a claim."""
        assumes = f"Covers: {found.population}. KL {kl:.2f}, on {count} certified examples."
        says = "the error of the Gibbs classifier is at most {}"
        return self.claim(found, "PAC-Bayes", says=says, assumes=assumes, caveat=caveat)

    def forecast_claim(self, found: Mapping[str, Any]) -> Claim:
        """From a `Forecast` and its `ForecastCheck`, the `asked_delta`, and any `caveat`."""
        error, count, own = self.error_name, found["num_tasks"], found["own_error"]
        assumes = (
            f"It holds only if your task is like the {count} from the run's test part that it was "
            f"calibrated on. {found.get('assumes', '')} {found['caveat']}"
        )
        caveats = [
            f"The true {error} may be higher. The confidence is an average over tasks, and no "
            "promise for this one.",
            assumes := " ".join(assumes.split()),
        ]
        if count < (needed := found["tasks_needed"]):
            classes = f", from {x} test classes" if (x := found.get("classes_needed")) else ""
            asked = confidence(found["asked_delta"])
            caveats.append(f"{asked} would need {needed} tasks{classes}.")
        if own is None:
            caveats.append("With one example of each class, your own examples can't check it.")
        elif found["contradicted"]:
            caveats.append(
                f"Warning: your own leave-one-out {error} is {shown(own, self.unit)}, which "
                "contradicts it. Your task is probably unlike the run's, so don't rely on the "
                "forecast."
            )
        else:
            caveats.append(f"Your own leave-one-out {error} is {shown(own, self.unit)}.")
        return Claim(
            kind="forecast",
            name="forecast",
            says=f"the {error} is at most {{}}",
            value=found["bound"],
            unit=self.unit,
            population=found["scored_on"],
            delta=found["delta"],
            assumes=assumes,
            caveat=" ".join(caveats),
            vacuous=found["bound"] >= self.guessing_error(),
        )


class BalancedClasses(_Record, frozen=True, tag="balanced classes"):
    """Classes that count equally, whatever their sizes. Equally many of each are held out."""

    is_balanced = True


class ClassesAsTheyOccur(_Record, frozen=True, kw_only=True, tag="classes as they occur"):
    """The classes of a sample or a natural task. Rows are held out whatever their class.

    A target of −1 is a class that the fit doesn't know. It is a mistake, and no set holds it.

    Attributes:
        commonest: The share of a run's rows that its commonest class has.
    """

    commonest: float = 0.0

    def guessing_error(self) -> float:
        return 1 - max(self.commonest, 1 / self.ways)

    def nonconformity(self, outputs: Array, targets: Array) -> Array:
        return jnp.where(targets < 0, jnp.inf, super().nonconformity(outputs, targets))


class Regression(_Record, frozen=True, kw_only=True, tag="regression"):
    """One number to predict. Learners see it standardised, and errors are in its own units.

    Outputs are `[examples, 1]`, or have a second column of spreads, which intervals are scaled by.

    Attributes:
        centre: The mean of the training targets.
        scale: Their standard deviation.
        cap: The most that one squared error counts for in a bound. With 0, there is no bound.
    """

    ways: int = 1
    centre: float
    scale: float
    cap: float

    has_classes = False
    training_loss = staticmethod(optax.squared_error)
    measure = "mse"
    bounded_measure = "capped_mse"
    sign = -1
    error_name = "mean squared error"
    unit = "number"
    set_size_name = "Width of an interval"
    predictor = "the fit to the examples that were not held out"

    def targets(self, dataset: Dataset) -> np.ndarray:
        assert dataset.targets is not None
        return ((dataset.targets - self.centre) / self.scale).astype(np.float32)[:, None]

    def loss(self, outputs: Array, targets: Array) -> Array:
        return self.scale**2 * jnp.square(jnp.subtract(outputs[..., :1], targets)).sum(-1)

    def nonconformity(self, outputs: Array, targets: Array) -> Array:
        return jnp.abs(outputs[:, 0] - targets[:, 0]) / self.spreads(outputs)

    def set_sizes(self, outputs: Array, threshold: Any) -> Array:
        return 2 * self.scale * threshold * self.spreads(outputs)

    @staticmethod
    def spreads(outputs: Any) -> Any:
        """Each output's spread. They are all 1 for a learner that predicts none."""
        return outputs[:, 1] if outputs.shape[1] > 1 else np.ones(len(outputs), outputs.dtype)

    def limit(self) -> float:
        if not self.cap:
            raise NoCertificateError(
                "A bound needs a bounded loss, and squared error has no limit. Give --loss-cap, "
                "the most that one example's squared error may count for."
            )
        return self.cap

    def bounded_name(self) -> str:
        return f"squared error, capped at {self.limit():g} for each example,"

    def guessing_error(self) -> float:
        return self.scale**2

    def upper_bound(self, total: float, count: int, delta: float) -> float:
        with reporting_precision():
            share = min(total / count / self.limit(), 1.0)
            bound = bounds.heldout_tasks(error=share, num_tasks=count, delta=delta)
        return self.limit() * float(bound.total)

    def scores(self, key: Array, learner: Learner, state: PyTree, task: Task) -> dict[str, Array]:
        scores = score_task(key, learner, state, task)
        scores |= {name: self.scale**2 * scores[name] for name in scores if name.endswith("mse")}
        if self.cap:
            scores[self.bounded_measure] = task_loss(key, learner, state, task, self.bounded_loss)
        return scores

    def bounded_score(self, outputs: Array, examples: Examples) -> Array:
        return mean_loss(self.bounded_loss, outputs, examples)

    @staticmethod
    def error_of(score: Any) -> Any:
        return score


AnyProblem = BalancedClasses | ClassesAsTheyOccur | Regression
