"""A classifier for one task: its predictions, its guarantee, and its folder."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from metalearn.data.arrays import checked_inputs
from metalearn.data.forms import conform, read_inputs
from metalearn.errors import DamagedError, InputError
from metalearn.evaluation import Certificate
from metalearn.evaluation.certificate import confidence, is_vacuous, round_up
from metalearn.files import appearing_whole
from metalearn.learners import PacBayesLearner
from metalearn.models.decisions import predicted_class
from metalearn.runs.classifiers.prediction import Predictor
from metalearn.runs.settings import checked
from metalearn.runs.stages.parts import (
    assemble_encoder,
    blank_examples,
    blank_stages,
    blank_state,
    build_learner,
)
from metalearn.runs.stages.plan import Plan
from metalearn.runs.stages.planning import saved_plan
from metalearn.runs.store import records
from metalearn.tasks import PyTree
from metalearn.training import Checkpoints

FORMAT = 2

_RECORD = "classifier.json"


class Predictions(NamedTuple):
    """What a classifier says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        labels: Each input's predicted class name.
        probabilities: [inputs, classes] softmax outputs, in the order of the classifier's
            `class_names`. They are not calibrated, and no certificate covers them.
    """

    inputs: list[str]
    labels: list[str]
    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `adapt` learns. It holds all that it needs, so the run may be moved or deleted."""

    _record: dict[str, Any]
    _weights: PyTree = field(repr=False)
    _plan: Plan = field(repr=False)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, under the user's names."""
        return tuple(self._record["classes"])

    @property
    def class_sizes(self) -> tuple[int, ...]:
        """How many examples of each class it was learned from."""
        return tuple(self._record["classes"].values())

    @property
    def certificate(self) -> Certificate | None:
        """The bound on the Gibbs classifier's error. If there is none, `guarantee` says why."""
        entry = self._record.get("certificate")
        return None if entry is None else Certificate(**entry)

    def guarantee(self, *, gibbs: bool = False) -> str:
        """In words, what is guaranteed of `predict` with the same `gibbs`."""
        if (certificate := self.certificate) is None:
            return f"No certificate. {self._record['no_certificate']}"
        if not gibbs and self._record["random_trunk"]:
            return (
                "No certificate for the mean weights, as the trunk is random. Predict with "
                "--gibbs, or adapt with --certify-head-only."
            )
        # Where a linear head's mean errs, so does at least half of a symmetric posterior.
        bound = certificate.bound if gibbs else 2 * certificate.bound
        return (
            f"With probability {confidence(certificate.delta)}, the error of "
            f"{'the Gibbs classifier' if gibbs else 'the mean weights'} is at most "
            f"{round_up(bound)}{'' if gibbs else ' (twice the certificate)'}"
            f"{', which is vacuous' if is_vacuous(bound, len(self.class_names)) else ''}. "
            f"{self._record['caveat']}"
        ).strip()

    def predict(
        self, inputs: str | os.PathLike[str] | ArrayLike, *, gibbs: bool = False, seed: int = 0
    ) -> Predictions:
        """Does what `metalearn predict` does.

        Args:
            inputs: An array, or the path of an image, a folder of images or an `.npz` file.
            gibbs: Whether to draw weights from the posterior for each input, or use its mean.
            seed: With an input's content, it fixes that input's draw.
        """
        if gibbs and not isinstance(self._predictor.learner, PacBayesLearner):
            raise InputError(
                f"{self._plan.config.method} has no posterior to sample. Leave out --gibbs."
            )
        if gibbs and self._plan.config.transductive:
            raise InputError("A transductive run can't score one input alone. Leave out --gibbs.")
        key = jax.random.key(checked("seed", seed))
        if isinstance(inputs, str | os.PathLike):
            names, rows = read_inputs(inputs, self._record["inputs"])
        else:
            rows = checked_inputs(inputs, "the call")
            names = [str(row) for row in range(len(rows))]
        rows = conform(rows, self._record["inputs"])

        logits = self._predictor.logits(key if gibbs else None, self._weights, rows)
        logits = logits + self._record["offsets"]
        if not (finite := np.isfinite(logits).all(1)).all():
            raise FloatingPointError(f"The output for input {names[finite.argmin()]} isn't finite.")
        class_names = self.class_names
        labels = [class_names[number] for number in predicted_class(logits)]
        return Predictions(names, labels, softmax(logits, axis=1).astype(np.float32))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new folder, which appears whole or not at all."""
        content = records.sealed({"format": FORMAT, **self._record})
        with appearing_whole(check_vacant(path)) as partial:
            Checkpoints(partial / "weights").save(0, self._weights)
            (partial / _RECORD).write_bytes(records.encoded(content))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, method: Any = None, trunk: Any = None) -> Self:
        """Opens a folder that `save` or `metalearn adapt` wrote. It imports nothing that it names.

        If the run had your own `method` or `trunk`, give that object again, or its name.
        """
        folder = Path(path).expanduser()
        record = _read_record(folder)
        plan = saved_plan(record, folder, method=method, trunk=trunk)
        try:
            saved = Checkpoints(folder / "weights").restore(_blank_weights(plan, record))
        except InputError as error:
            raise InputError(f"The weights in {folder} are damaged. Adapt again.") from error
        if saved is None:
            raise InputError(f"{folder} has lost its weights. Copy the whole folder.")
        return cls(record, saved[1], plan)

    def __str__(self) -> str:
        if (certificate := self.certificate) is None:
            return self.guarantee()
        lines = [f"predict --gibbs: {self.guarantee(gibbs=True)}", f"predict: {self.guarantee()}"]
        terms = (
            f"{value:.3f} {name.replace('_', ' ')}" for name, value in certificate.terms.items()
        )
        return "\n".join(
            [
                f"Certificate {round_up(certificate.bound)} = {' + '.join(terms)}, with KL "
                f"{self._record['kl']:.2f}, on {self._record['num_samples']} certified examples.",
                *lines,
                f"Covers: {certificate.population}.",
                "The hold-out bound, for its own classifier, is "
                f"{round_up(self._record['holdout_bound'])}.",
            ]
        )

    @cached_property
    def _predictor(self) -> Predictor:
        return Predictor(
            build_learner(self._plan),
            together=self._plan.config.transductive,
            exact_head=self.certificate is not None and not self._record["random_trunk"],
        )


def new_classifier(plan: Plan, frozen: PyTree, adapted: PyTree, **record: Any) -> Classifier:
    """A classifier of the run with this plan. `record` holds the rest of its JSON file."""
    return Classifier(record | plan.entries, {"frozen": frozen, "adapted": adapted}, plan)


def check_vacant(path: str | os.PathLike[str]) -> Path:
    """The place for a new classifier, unless something is there already."""
    target = Path(path).expanduser().resolve()
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        raise InputError(f"{path} already exists. Remove it, or give another --out.")
    nearest = next(parent for parent in target.parents if os.path.exists(parent))
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"Can't write to {nearest}. Give another --out.")
    return target


def _blank_weights(plan: Plan, record: dict[str, Any]) -> PyTree:
    form, sizes, learner = record["inputs"], record["classes"], build_learner(plan)
    stages = blank_stages(plan, form)
    support = blank_examples(plan, stages, form, ways=len(sizes), count=sum(sizes.values()))
    adapted = jax.eval_shape(
        learner.adapt,
        jax.random.key(0),
        blank_state(plan, stages, form),
        support.replace(balanced=record["balanced"]),
    )
    return {"frozen": assemble_encoder(plan, stages, form).trunk, "adapted": adapted}


def _read_record(folder: Path) -> dict[str, Any]:
    if not os.path.isfile(path := folder / _RECORD):
        raise InputError(f"{folder} is not a classifier. Make one with `metalearn adapt`.")
    try:
        record = records.read_record(path, newest=FORMAT, sealed_since=1)
    except DamagedError as error:
        raise InputError(f"{error} Restore it, or adapt again.") from error
    return _from_format_1(record) if record.pop("format") == 1 else record


def _from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Its fit wasn't balanced, and extreme features weren't brought to unit length."""
    record = record | {"balanced": False, "offsets": [0.0] * len(record["classes"])}
    settings, largest = record["settings"], max(map(abs, record["inputs"]["range"]))
    if settings["unit_length"] and not 1e-4 < largest < 1e17 and record.pop("certificate", None):
        record["no_certificate"] = (
            "An earlier release scaled features of this magnitude wrongly, so the one that it "
            "gave doesn't cover these predictions. Train and adapt again."
        )
    return record
