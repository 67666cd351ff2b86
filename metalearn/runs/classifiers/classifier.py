"""A classifier for one task: its predictions, its guarantee, and its folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from numpy.typing import ArrayLike

from metalearn.data.arrays import checked_inputs
from metalearn.data.forms import check_batch, conform, read_inputs
from metalearn.data.sources import list_inputs
from metalearn.data.summary import announce
from metalearn.errors import DamagedError, InputError
from metalearn.evaluation import Certificate
from metalearn.files import appearing_whole, check_writable, local_path
from metalearn.learners import Learner, PacBayesLearner
from metalearn.models.decisions import predicted_class
from metalearn.runs.classifiers import wording
from metalearn.runs.classifiers.pictures import NAMES
from metalearn.runs.classifiers.prediction import Predictor
from metalearn.runs.embedding import features_of
from metalearn.runs.settings import checked
from metalearn.runs.settings.reading import reading_of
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

FORMAT = 5

_RECORD = "classifier.json"


class Predictions(NamedTuple):
    """What a classifier says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        labels: Each input's predicted class name.
        probabilities: `[inputs, classes]` softmax outputs, in the order of the classifier's
            `class_names`. They are not calibrated, and no certificate covers them.
    """

    inputs: list[str]
    labels: list[str]
    probabilities: np.ndarray


class PredictedValues(NamedTuple):
    """What a regression says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        values: `[inputs]`, each prediction in the units of the target.
    """

    inputs: list[str]
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `adapt` learns. It doesn't need the run, which may be moved or deleted."""

    _record: dict[str, Any]
    _weights: PyTree = field(repr=False)
    _plan: Plan = field(repr=False)
    _pictures: Callable[[], dict[str, bytes]] = field(default=dict, repr=False)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, under the user's names."""
        return tuple(self._record["classes"])

    @property
    def class_sizes(self) -> tuple[int, ...]:
        """How many examples of each class it was learned from."""
        return tuple(self._record["classes"].values())

    @property
    def error_bound(self) -> float | None:
        """The certificate of the default `predict`. If there is none, `guarantee` says why."""
        return wording.error_bound(self._record)

    @property
    def forecast(self) -> float | None:
        """From `adapt` with `forecast`: a bound on `predict`'s error, for a task like the run's."""
        return self._record.get("forecast", {}).get("bound")

    @property
    def certificate(self) -> Certificate | None:
        """From a PAC-Bayes run: the bound on the error of `predict` with `gibbs`."""
        entry = self._record.get("certificate")
        return None if entry is None else Certificate(**entry)

    def guarantee(self, *, gibbs: bool = False) -> str:
        """In words, what is guaranteed of `predict`.

        Args:
            gibbs: Whether it is about `predict` with `gibbs=True`, and not the default predictions.
        """
        return wording.guarantee(self._record, gibbs=gibbs)

    def reminder(self, *, gibbs: bool = False) -> str:
        """The `guarantee`, with a line on what it assumes.

        Args:
            gibbs: Whether it is about `predict` with `gibbs=True`, and not the default predictions.
        """
        return wording.reminder(self._record, gibbs=gibbs)

    def details(self) -> str:
        """Each certificate's terms, predictor and population. `str` gives the plain summary."""
        return wording.details(self._record)

    def predict(
        self,
        inputs: str | os.PathLike[str] | ArrayLike,
        *,
        gibbs: bool = False,
        seed: int = 0,
        ignore_columns: str = "",
    ) -> Any:
        """Predicts for new inputs, as `metalearn predict` does.

        Args:
            inputs: An array, or the path of an image, a folder of images, a table or an `.npz`.
            gibbs: Whether each input gets its own random draw of the weights. That is the *Gibbs
                classifier*, which the PAC-Bayes `certificate` covers. It needs a run of a PAC-Bayes
                method, such as `lml`.
            seed: With `gibbs`, it and an input's content fix that input's draw.
            ignore_columns: A table's columns to leave out, with commas between them.

        Returns:
            `Predictions` or, from a regression, `PredictedValues`.
        """
        if gibbs and not isinstance(self._learner, PacBayesLearner):
            raise InputError(
                f"{self._plan.config.method} has no posterior to sample. Leave out --gibbs."
            )
        if gibbs and self._plan.config.transductive:
            raise InputError("A transductive run can't score one input alone. Leave out --gibbs.")
        key = jax.random.key(checked("seed", seed))
        names, rows = self._read(inputs, ignore_columns)
        weights, offsets = self._weights, self._record["offsets"]
        # The certified posterior's biases hold its offsets.
        if gibbs and "posterior" in weights:
            weights, offsets = {"frozen": weights["frozen"], "adapted": weights["posterior"]}, 0
        logits = self._predictors[gibbs].logits(key if gibbs else None, weights, rows) + offsets
        if not (finite := np.isfinite(logits).all(1)).all():
            raise FloatingPointError(f"The output for input {names[finite.argmin()]} isn't finite.")
        if target := self._record["inputs"].get("target"):
            return PredictedValues(names, target["centre"] + target["scale"] * logits[:, 0])
        from scipy.special import softmax

        class_names = self.class_names
        labels = [class_names[number] for number in predicted_class(logits)]
        return Predictions(names, labels, softmax(logits, axis=1).astype(np.float32))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new folder, which appears whole or not at all.

        Args:
            path: The folder. It must be empty, or not exist yet.
        """
        content = records.sealed({"format": FORMAT, **self._record})
        with appearing_whole(check_vacant(path)) as partial:
            Checkpoints(partial / "weights").save(0, self._weights)
            (partial / _RECORD).write_bytes(records.encoded(content))
            for name, picture in self._pictures().items():
                (partial / name).write_bytes(picture)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, method: Any = None, trunk: Any = None) -> Self:
        """Opens a folder that `save` or `metalearn adapt` wrote. It imports nothing that it names.

        Args:
            path: The classifier's folder.
            method: If the run had a method of your own: that object again, or its
                `pkg.module:name`.
            trunk: If the run had a trunk of your own: that object again, or its `pkg.module:name`.
                If its backbone's folder has moved: `hf:FOLDER`.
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
        kept = {name: (folder / name).read_bytes() for name in NAMES if (folder / name).is_file()}
        return cls(record, saved[1], plan, kept.copy)

    def __str__(self) -> str:
        return wording.summary(self._record)

    def _read(
        self, inputs: str | os.PathLike[str] | ArrayLike, ignore_columns: str
    ) -> tuple[list[str], np.ndarray]:
        form, has_backbone = self._record["inputs"], self._plan.trunk.has_backbone
        if isinstance(inputs, str | os.PathLike):
            settings = {"ignore_columns": ignore_columns} if ignore_columns else {}
            reading = reading_of(settings, self._plan.config)
            found = (
                list_inputs(inputs, reading) if has_backbone else read_inputs(inputs, form, reading)
            )
            names, rows = found.row_names, found.inputs
        else:
            rows, found = checked_inputs(inputs, "the call"), None
            names = [str(row) for row in range(len(rows))]
        if backbone := self._plan.backbone:
            check_batch(rows, backbone.image_size)
        else:
            rows = conform(rows, form)
        if found:
            announce(found)
        return names, conform(features_of(backbone, rows)[0], form) if backbone else rows

    @cached_property
    def _learner(self) -> Learner:
        return build_learner(self._plan)

    @cached_property
    def _predictors(self) -> dict[bool, Predictor]:
        """By `gibbs`. Before format 3, the default one took the certified posterior's mean."""
        is_exact = self.certificate is not None and not self._record["random_trunk"]
        return {
            False: Predictor(self._learner, exact_head=is_exact and "holdout" not in self._record),
            True: Predictor(self._learner, exact_head=is_exact),
        }


def check_vacant(path: str | os.PathLike[str]) -> Path:
    """The place for a new classifier, unless something is there already."""
    target = local_path(path).expanduser().resolve()
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        raise InputError(f"{path} already exists. Remove it, or give another --out.")
    check_writable(target)
    return target


def _blank_weights(plan: Plan, record: dict[str, Any]) -> PyTree:
    form, sizes, learner = record["inputs"], record["classes"], build_learner(plan)
    stages = blank_stages(plan, form)
    support = blank_examples(
        plan, stages, form, ways=len(sizes), count=record.get("fitted", sum(sizes.values()))
    )
    adapted = jax.eval_shape(
        learner.adapt,
        jax.random.key(0),
        blank_state(plan, stages, form),
        support.replace(balanced=record["balanced"]),
    )
    weights = {"frozen": assemble_encoder(plan, stages, form).trunk, "adapted": adapted}
    return (
        weights | {"posterior": adapted} if {"holdout", "certificate"} <= record.keys() else weights
    )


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
