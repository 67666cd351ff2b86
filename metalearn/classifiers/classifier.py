"""A classifier for one task: its predictions and its guarantee."""

import logging
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import jax
import msgspec
import numpy as np
from flax import traverse_util
from numpy.typing import ArrayLike

from metalearn.classifiers.decisions import (
    FOR_CLASSES,
    Decision,
    chosen_decisions,
    default_decision,
    usual_levels,
)
from metalearn.classifiers.decisions.chosen import ChosenDecision
from metalearn.classifiers.evidence import LEAST_KNOWN, Evidence, Outputs
from metalearn.classifiers.folder import ClassifierRecord, Saved, read_folder, write_folder
from metalearn.classifiers.guarantees import Certified, Forecasted, Guarantee
from metalearn.classifiers.networks import BuiltIn, Network
from metalearn.classifiers.predictor import Predictor
from metalearn.classifiers.scorecard import Scorecard
from metalearn.classifiers.scoring import relabelled, scorecard
from metalearn.classifiers.starting_point import Support
from metalearn.data import Dataset
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.evaluation import Certificate
from metalearn.evaluation.certificate import ONE_OF_TWO
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.tasks import Gaussian, named_leaves
from metalearn.text import counted

READING_OPTIONS = ("ignore_columns", "text_column", "column_types", "skip_damaged")
_MOST_SEED = 2**31 - 1

logger = logging.getLogger(__name__)


Inputs = str | os.PathLike[str] | ArrayLike


@dataclass(frozen=True, eq=False)
class Classifier:
    """What `adapt` learns. It can be saved or pickled, and needs no run that it started from."""

    _record: ClassifierRecord
    _network: Network = field(repr=False)
    _evidence: Evidence = field(repr=False)
    _pictures: Callable[[], dict[str, bytes]] = field(repr=False)

    @property
    def class_names(self) -> tuple[str, ...]:
        """The classes, under the user's names."""
        return tuple(self._record.classes)

    @property
    def class_sizes(self) -> tuple[int, ...]:
        """How many examples of each class it was learned from."""
        return tuple(self._record.classes.values())

    @property
    def error_bound(self) -> float | None:
        """The certificate of the default `predict`. If there is none, `guarantee` says why."""
        found = self._record.guarantee
        return found.certificate.bound if isinstance(found, Certified) else None

    @property
    def forecast(self) -> float | None:
        """From `adapt` with `forecast`: a bound on `predict`'s error, for a task like the run's."""
        found = self._record.guarantee
        return found.bound if isinstance(found, Forecasted) else None

    @property
    def certificate(self) -> Certificate | None:
        """From a PAC-Bayes run: the bound on the error of `predict` with `gibbs`."""
        found = self._record.gibbs_guarantee
        return found.certificate if isinstance(found, Certified) else None

    def guarantee(
        self,
        *,
        gibbs: bool = False,
        coverage: float | None = None,
        max_error: float | None = None,
        turn_away: float | None = None,
        delta: float | None = None,
    ) -> str:
        """In words, what is guaranteed of `predict`, or of the other answers that are named here.

        Args:
            gibbs: Whether it is about `predict` with `gibbs=True`, and not the default predictions.
            coverage: As for `predict_sets` or `predict_intervals`.
            max_error: As for `confident`.
            turn_away: As for `familiar`.
            delta: As for any of those.
        """
        levels = {"coverage": coverage, "max_error": max_error, "turn_away": turn_away}
        if decisions := self._chosen(levels | {"delta": delta}, gibbs=gibbs):
            return "\n".join(decision.statement() for decision in decisions)
        return self._guarantee(gibbs).statement(self._decision)

    def reminder(self, *, gibbs: bool = False) -> str:
        """The `guarantee`, with a line on what it assumes.

        Args:
            gibbs: Whether it is about `predict` with `gibbs=True`, and not the default predictions.
        """
        return self._guarantee(gibbs).reminder(self._decision)

    def details(self) -> str:
        """Each certificate's terms, predictor and population. `str` gives the plain summary."""
        lines = [*self._record.guarantee.details(), *self._record.gibbs_guarantee.details()]
        if (penalty := self._record.penalty) is not None:
            lines.append(f"Penalty {penalty:.3g}, and temperature {self._record.temperature:.3g}.")
        if self.certificate and self.error_bound is not None:
            lines.append(ONE_OF_TWO)
        return "\n".join(
            [*lines, f"Only if you predict with --gibbs: {self.guarantee(gibbs=True)}"]
        )

    def predict(
        self,
        inputs: str | os.PathLike[str] | ArrayLike,
        *,
        gibbs: bool = False,
        seed: int = 0,
        ignore_columns: str = "",
        text_column: str = "",
        column_types: str = "",
        skip_damaged: bool = False,
    ) -> Any:
        """Predicts for new inputs, as `metalearn predict` does.

        Args:
            inputs: An array, a list of texts, a data frame, or the path of an image, a folder of
                images, a table or an `.npz`.
            gibbs: Whether each input gets its own random draw of the weights. That is the *Gibbs
                classifier*, which the PAC-Bayes `certificate` covers. It needs a run of a PAC-Bayes
                method, such as `lml`.
            seed: With `gibbs`, it and an input's content fix that input's draw.
            ignore_columns: A table's columns to leave out, with commas between them.
            text_column: A table's column of texts, if it isn't the one that was fitted.
            column_types: What some of a table's columns hold, as in `size=decimal-comma`.
            skip_damaged: Whether images that can't be read are left out and listed.

        Returns:
            `Predictions` or, from a regression, `PredictedValues`, with one answer for each row.
        """
        reading: dict[str, Any] = {"ignore_columns": ignore_columns, "text_column": text_column}
        reading |= {"column_types": column_types, "skip_damaged": skip_damaged}
        blocks = self._outputs(inputs, gibbs=gibbs, seed=seed, reading=reading)
        answers = [self._decision.decide(found.names, found.answerable) for found in blocks]
        return type(answers[0])(*map(_joined, zip(*answers, strict=True)))

    def predict_sets(
        self, inputs: Inputs, coverage: float = 0.9, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs, classes]` booleans: sets that hold the true class with a chosen probability.

        A set may be empty. After `adapt` with `forecast`, the probability is a forecast. With too
        few examples every set is full, and a warning says how many it takes.

        Args:
            inputs: As for `predict`.
            coverage: That probability.
            delta: The chance that it is lower for this classifier, which makes it a certificate.
                With None it holds on average over draws of the examples.
            **reading: How files are read, as for `predict`.
        """
        if not self._record.problem.has_classes:
            raise InputError("A regression has no classes. Call predict_intervals.")
        return self._decide(inputs, reading, coverage=coverage, delta=delta)

    def predict_intervals(
        self, inputs: Inputs, coverage: float = 0.9, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs, 2]`: the ends of intervals that hold a regression's true value.

        Args:
            inputs: As for `predict`.
            coverage: The probability that one does, as for `predict_sets`.
            delta: As for `predict_sets`.
            **reading: How files are read, as for `predict`.
        """
        if self._record.problem.has_classes:
            raise InputError("Intervals are for a regression. Call predict_sets.")
        return self._decide(inputs, reading, coverage=coverage, delta=delta)

    def confident(
        self, inputs: Inputs, max_error: float = 0.1, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs]` booleans: the answers of `predict` among which the error is certified.

        It is false for an input that is far from the examples, or mostly blank or unknown to it.
        If it can't be certified for any, all are false, and a warning says how many it takes.

        Args:
            inputs: As for `predict`.
            max_error: The most that the error among them may be.
            delta: The chance that it is more. By default it is that of the `error_bound`.
            **reading: How files are read, as for `predict`.
        """
        return self._decide(inputs, reading, max_error=max_error, delta=delta)

    def familiar(
        self, inputs: Inputs, turn_away: float = 0.05, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs]` booleans, which are false for an input that is far from every class.

        Args:
            inputs: As for `predict`.
            turn_away: The greatest share of the inputs that do belong that may be false. Nothing is
                promised of those that don't.
            delta: As for `predict_sets`.
            **reading: How files are read, as for `predict`.
        """
        return self._decide(inputs, reading, turn_away=turn_away, delta=delta)

    def score(self, data: Any, **options: Any) -> Scorecard:
        """Measures it on labelled inputs, and checks its guarantees, as `metalearn score` does.

        Args:
            data: New labelled examples, in any form that `adapt` takes.
            **options: Any of `top_k`, `coverage`, `max_error`, `turn_away` and `delta`, to check
                those answers; by default the usual levels of all that it can give. Any others say
                how files are read, such as `label_column`.
        """
        asked = {name: options.pop(name, None) for name in (*FOR_CLASSES, "delta")}
        record, decisions = self._record, self._chosen(usual_levels(self._evidence, asked))
        reading = self._reading(_only(options, Reading.__dataclass_fields__))
        with jax.enable_x64(False):
            listed = relabelled(given := record.encoder.read(data, reading), record)
            announce(given)
            embedded = record.encoder.embed(listed, cache=False)
        rows, known = embedded.inputs, record.encoder.known_shares(listed)
        outputs = _finite_outputs(self._predictor, range(len(rows)), rows)
        found = Outputs([], outputs, rows, self._covers(rows, known), known == 0)
        return scorecard(record, self._evidence, decisions, Support(listed, embedded), found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a new folder, which appears whole or not at all.

        Args:
            path: The folder. It must be empty, or not exist yet.
        """
        write_folder(path, self._saved())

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
        return cls._opened(read_folder(folder), folder, {"method": method, "trunk": trunk})

    def __str__(self) -> str:
        summary = self._record.guarantee.summary(self._decision, self._record.encoder)
        return "\n".join([*summary, *self._record.notes])

    def __reduce__(self) -> tuple[Any, ...]:
        return self._opened, (self._saved(), "The pickled classifier", self._network.own_code)

    @classmethod
    def _opened(cls, saved: Saved, where: object, given: Mapping[str, Any]) -> Self:
        record, given = saved.record, {role: x for role, x in given.items() if x is not None}
        if encoder := record.encoder.with_model(given.get("trunk"), where):
            record = msgspec.structs.replace(record, encoder=encoder)
            given.pop("trunk", None)
        if isinstance(record.network, BuiltIn):
            network = record.network.build(saved.arrays, record.problem.ways)
            for role in given:
                logger.warning("%s has no %s of your own, so --%s is ignored.", where, role, role)
        else:
            # Only a run's code can build a user's own method, or the network of an old format.
            from metalearn.runs.handover import rebuilt_network

            network = rebuilt_network(record, saved.arrays, where, given)
            record = msgspec.structs.replace(record, network=network.description)
        parts = traverse_util.unflatten_dict(dict(saved.arrays), sep="/")
        if tuned := traverse_util.flatten_dict(parts.get("encoder", {}), sep="/"):
            record = msgspec.structs.replace(record, encoder=record.encoder.with_arrays(tuned))
        return cls(record, network, Evidence.of(parts, record.problem), saved.pictures.copy)

    def _saved(self) -> Saved:
        tuned = named_leaves({"encoder": dict(self._record.encoder.arrays)})
        arrays = self._network.arrays | self._evidence.arrays | tuned
        return Saved(self._record, arrays, self._pictures())

    def _chosen(self, options: Mapping[str, Any], *, gibbs: bool = False) -> list[ChosenDecision]:
        if gibbs and any(value is not None for value in options.values()):
            raise InputError(
                "--gibbs draws other weights than the held-out examples tested. Leave it out."
            )
        return chosen_decisions(self._record, self._evidence, options)

    def _decide(self, inputs: Inputs, reading: Mapping[str, Any], **options: Any) -> np.ndarray:
        if not (decisions := self._chosen(options)):
            raise InputError(f"{next(iter(options))} must be a number, and not None.")
        if shortage := decisions[0].shortage():
            logger.warning("%s", shortage)
        reading = _only(reading, READING_OPTIONS)
        return _joined([*map(decisions[0].decide, self._outputs(inputs, reading=reading))])

    def _outputs(
        self, inputs: Inputs, *, gibbs: bool = False, seed: int = 0, reading: Mapping[str, Any] = {}
    ) -> Iterator[Outputs]:
        """A block of the inputs at a time."""
        if not (isinstance(seed, Integral) and 0 <= seed <= _MOST_SEED):
            raise InputError(f"--seed must be a whole number from 0 to {_MOST_SEED}, not {seed!r}.")
        predictor = self._gibbs_predictor if gibbs else self._predictor
        with jax.enable_x64(False):
            read, rows = self._read(inputs, reading)
        names, known = read.row_names, self._record.encoder.known_shares(read)
        is_covered = self._covers(rows, known)
        for block in predictor.blocks(len(rows), self._record.problem.ways):
            outputs = _finite_outputs(predictor, names[block], rows[block], seed if gibbs else None)
            yield Outputs(names[block], outputs, rows[block], is_covered[block], known[block] == 0)

    def _covers(self, rows: np.ndarray, known: np.ndarray) -> np.ndarray:
        """Whether the guarantees cover each input. It warns of those that they don't."""
        is_sparse, extent = known < LEAST_KNOWN, self._evidence.extent
        is_far = extent.excludes(rows) & ~is_sparse if extent else np.zeros(len(rows), bool)
        reasons = {
            "mostly blank, or unknown to it": is_sparse,
            "unlike the examples that it learned from, so check how they were prepared": is_far,
        }
        for reason, which in reasons.items():
            if which.any():
                logger.warning(
                    "No guarantee covers %s of %s, and none of those is confident. They are %s.",
                    *(f"{which.sum():,}", counted(len(rows), "input"), reason),
                )
        return ~(is_sparse | is_far)

    def _guarantee(self, gibbs: bool) -> Guarantee:
        return self._record.gibbs_guarantee if gibbs else self._record.guarantee

    def _reading(self, options: Mapping[str, Any]) -> Reading:
        """A new table is read as the examples' was, but for these options."""
        reading = Reading.of(options, self._record.columns)
        return replace(reading, schema=self._record.schema, may_cache=False)

    def _read(self, inputs: Inputs, options: Mapping[str, Any]) -> tuple[Dataset, np.ndarray]:
        """The inputs as they were read, and their numbers."""
        encoder = self._record.encoder
        reading = self._reading({name: value for name, value in options.items() if value})
        announce(found := encoder.read(inputs, replace(reading, needs_labels=False)))
        return found, encoder.embed(found, cache=False).inputs

    @property
    def _decision(self) -> Decision:
        return default_decision(self._record.problem, self._record.classes)

    @cached_property
    def _predictor(self) -> Predictor:
        record, network = self._record, self._network
        options = record.offsets, record.guarantee.exact_head, record.temperature
        return Predictor(network.learner, network.weights, *options)

    @cached_property
    def _gibbs_predictor(self) -> Predictor:
        record, weights, offsets = self._record, self._network.weights, self._record.offsets
        learner = pac_bayes_of(self._network.learner)
        if "posterior" in weights:  # The certified posterior's biases hold its offsets.
            weights, offsets = weights | {"adapted": weights["posterior"]}, (0,)
        if learner is None or not isinstance(weights["adapted"], Gaussian):
            raise InputError("This classifier has no posterior to sample. Leave out --gibbs.")
        if learner.transductive:
            raise InputError("A transductive run can't score one input alone. Leave out --gibbs.")
        return Predictor(learner, weights, offsets, record.gibbs_guarantee.exact_head)


def _only(options: Mapping[str, Any], names: Collection[str]) -> Mapping[str, Any]:
    if unknown := options.keys() - names:
        raise TypeError(f"There is no option {min(unknown)!r} here.")
    return options


def _finite_outputs(
    predictor: Predictor, names: Sequence[Any], rows: np.ndarray, seed: int | None = None
) -> np.ndarray:
    """A seed asks for random weights."""
    with jax.enable_x64(False):
        outputs = predictor.outputs(rows, None if seed is None else jax.random.key(seed))
    if not (finite := np.isfinite(outputs).all(1)).all():
        raise FloatingPointError(f"The output for input {names[finite.argmin()]} isn't finite.")
    return outputs


def _joined(parts: Sequence[Any]) -> Any:
    return (
        [x for part in parts for x in part] if isinstance(parts[0], list) else np.concatenate(parts)
    )
