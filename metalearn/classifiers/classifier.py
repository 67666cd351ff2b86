"""A classifier for one task: its predictions and its guarantees."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple, Self

import jax
import msgspec
import numpy as np
from flax import traverse_util
from numpy.typing import ArrayLike

from metalearn.claims import Claim
from metalearn.classifiers.answers import OPTIONS, Rule, chosen_rules, usual_levels
from metalearn.classifiers.choosing import check_request, most_informative
from metalearn.classifiers.evidence import LEAST_KNOWN, Evidence, Outputs
from metalearn.classifiers.folder import (
    ClassifierRecord,
    DoubtfulLabel,
    Saved,
    read_folder,
    write_folder,
)
from metalearn.classifiers.network import Network, opened_network
from metalearn.classifiers.page import details, summary
from metalearn.classifiers.scoring import Scorecard, relabelled, scorecard
from metalearn.data import Dataset
from metalearn.data.dataset import were_seen
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.doubts import id_columns
from metalearn.data.readers.names import header_named
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.evaluation import Certificate
from metalearn.evaluation.certificate import POPULATION
from metalearn.evaluation.independence import grouped
from metalearn.evaluation.problems import Regression
from metalearn.reading import InputOptions, ReadingOptions, checked_options
from metalearn.tasks import named_leaves
from metalearn.text import counted

Inputs = str | os.PathLike[str] | ArrayLike

_MOST_SEED = 2**31 - 1
_MOST_UNCOVERED = 0.1
"""If no guarantee covers more of a table's inputs than this, none is stated."""
_NOT_TOGETHER = "Each holds by itself. The error is not certified among only the familiar answers."

logger = logging.getLogger(__name__)


class Predictions(NamedTuple):
    """What a classifier says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        labels: Each input's predicted class name. It is empty if there was nothing to go by, and
            the probabilities are then NaN.
        probabilities: `[inputs, classes]` softmax outputs, in the order of the classifier's
            `class_names`. They are calibrated by cross-validation where the examples allow it,
            and no certificate covers them.
    """

    inputs: list[str]
    labels: list[str]
    probabilities: np.ndarray


class PredictedValues(NamedTuple):
    """What a regression says of some inputs.

    Attributes:
        inputs: Each input's path, or its row number.
        values: `[inputs]`, each prediction in the units of the target, or NaN for a blank row.
    """

    inputs: list[str]
    values: np.ndarray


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
    def doubtful_labels(self) -> tuple[DoubtfulLabel, ...]:
        """The fitted examples that cross-validation takes for another class, the surest first."""
        return self._record.doubtful

    @property
    def error_bound(self) -> float | None:
        """The certificate of the default `predict`. If there is none, `guarantee` says why."""
        claim = self._record.guarantee
        return claim.value if claim.kind == "certificate" else None

    @property
    def forecast(self) -> float | None:
        """From `adapt` with `forecast`: a bound on `predict`'s error, for a task like the run's."""
        claim = self._record.guarantee
        return claim.value if claim.kind == "forecast" else None

    @property
    def certificate(self) -> Certificate | None:
        """From a PAC-Bayes run: the bound on the error of `predict` with `gibbs`."""
        if (claim := self._record.gibbs_guarantee).kind == "none":
            return None
        same = {name: getattr(claim, name) for name in ("delta", "terms", "predictor", "vacuous")}
        return Certificate(bound=claim.value, population=POPULATION, **same)

    def guarantee(
        self,
        *,
        gibbs: bool = False,
        coverage: float | None = None,
        max_error: float | None = None,
        turn_away: float | None = None,
        delta: float | None = None,
        each_class: bool = False,
    ) -> str:
        """In words, what is guaranteed of `predict`, or of the answers whose levels are given."""
        levels = {"coverage": coverage, "max_error": max_error, "turn_away": turn_away}
        if rules := self._rules(levels | {"delta": delta, "each_class": each_class}, gibbs=gibbs):
            return "\n".join(rule.statement() for rule in rules)
        return str(self._record.gibbs_guarantee if gibbs else self._record.guarantee)

    def reminder(self, *, gibbs: bool = False) -> str:
        """The `guarantee` of `predict`, with a line on what it assumes."""
        claim = self._record.gibbs_guarantee if gibbs else self._record.guarantee
        if claim.kind != "certificate":
            return str(claim)
        return f"{claim}\nInputs must be like the examples it learned from."

    def details(self) -> str:
        """Each certificate's terms, predictor and population. `str` gives the plain summary."""
        return "\n".join(details(self._record))

    def predict(self, inputs: Inputs, *, gibbs: bool = False, seed: int = 0, **reading: Any) -> Any:
        """Predicts for new inputs, as `metalearn predict` does.

        Args:
            inputs: An array, a list of texts, a data frame, or the path of an image, a folder of
                images, a table or an `.npz`.
            gibbs: Whether each input gets its own random draw of the weights. That is the *Gibbs
                classifier*, which the PAC-Bayes `certificate` covers. It needs a run of a PAC-Bayes
                method, such as `lml`.
            seed: With `gibbs`, it and an input's content fix that input's draw.
            **reading: Any of `text_column`, `ignore_columns`, `column_types` and `skip_damaged`, as
                for `metalearn.data.load_dataset`. The methods below take them too.

        Returns:
            `Predictions` or, from a regression, `PredictedValues`, with one answer for each row.
        """
        blocks = self._outputs(inputs, gibbs=gibbs, seed=seed, reading=reading)
        answers = list(map(self._predictions, blocks))
        return type(answers[0])(*map(_joined, zip(*answers, strict=True)))

    def predict_sets(
        self,
        inputs: Inputs,
        coverage: float = 0.9,
        *,
        delta: float | None = None,
        each_class: bool = False,
        **reading: Any,
    ) -> np.ndarray:
        """`[inputs, classes]` booleans: sets that hold the true class with a chosen probability.

        A set may be empty. After `adapt` with `forecast`, the probability is a forecast. With too
        few examples every set is full, and a warning says how many it takes.

        It holds on average over draws of the examples or, given `delta`, for this classifier but
        for that chance. With `each_class` it holds within every class, and not only over them all.
        """
        if not self._record.problem.has_classes:
            raise InputError("A regression has no classes. Call predict_intervals.")
        return self._decide(inputs, reading, coverage=coverage, delta=delta, each_class=each_class)

    def predict_intervals(
        self, inputs: Inputs, coverage: float = 0.9, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs, 2]`: the ends of intervals that hold a regression's value, as sets do."""
        if self._record.problem.has_classes:
            raise InputError("Intervals are for a regression. Call predict_sets.")
        return self._decide(inputs, reading, coverage=coverage, delta=delta)

    def confident(
        self, inputs: Inputs, max_error: float = 0.1, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs]` booleans: the answers of `predict` among which the error is certified.

        It is false for an input that is far from the examples, or mostly blank or unknown to it.
        If it can't be certified for any, all are false, and a warning says how many it takes.
        `delta` is the chance that the certificate is wrong, by default that of `error_bound`.
        """
        return self._decide(inputs, reading, max_error=max_error, delta=delta)

    def familiar(
        self, inputs: Inputs, turn_away: float = 0.05, *, delta: float | None = None, **reading: Any
    ) -> np.ndarray:
        """`[inputs]` booleans, which are false for an input that is far from every class.

        Of the inputs that do belong, at most the share `turn_away` are false. Nothing is promised
        of the others. `delta` is as for `predict_sets`.
        """
        return self._decide(inputs, reading, turn_away=turn_away, delta=delta)

    def suggest(self, inputs: Inputs, count: int, *, seed: int = 0, **reading: Any) -> np.ndarray:
        """The row numbers of the `count` inputs to label next, the most useful first.

        Its own examples, blank inputs and copies are skipped. Such rows are no random sample, and
        nor is what they leave: set a sample aside first, and give it to `adapt` as `held_out`.
        """
        check_request(count, seed)
        announce(read := self._read(inputs, reading))
        return self._suggested(read, count, seed)[0]

    def score(self, data: Any, **options: Any) -> Scorecard:
        """Measures it on labelled inputs, and checks its guarantees, as `metalearn score` does.

        Args:
            data: New labelled examples, in any form that `adapt` takes.
            **options: Any of `top_k`, `coverage`, `each_class`, `max_error`, `turn_away` and
                `delta`, to check those answers; by default the usual levels of all that it can
                give. Any others say how files are read, such as `label_column`.
        """
        asked = {name: options.pop(name, None) for name in OPTIONS}
        record, rules = self._record, self._rules(usual_levels(self._evidence, asked))
        given = self._read(data, options, needs_labels=True)
        examples = relabelled(grouped(given) if record.groups else given, record)
        announce(given)
        embedded = self._embedded(examples)
        blocks = self._blocks(self._network, examples, embedded)
        found = Outputs(*map(_joined, zip(*blocks, strict=True)))
        return scorecard(record, self._evidence, rules, examples, embedded, found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder, which appears whole or not at all. It must be empty, or not exist."""
        write_folder(path, self._saved())

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, method: Any = None, trunk: Any = None) -> Self:
        """Opens a folder that `save` or `metalearn adapt` wrote. It imports nothing that it names.

        Args:
            method: If the run had a method of your own: that object again, or its
                `pkg.module:name`.
            trunk: If the run had a trunk of your own: that object again, or its `pkg.module:name`.
                If its backbone's folder has moved: `hf:FOLDER`.
        """
        folder = Path(path).expanduser()
        return cls._opened(read_folder(folder), folder, {"method": method, "trunk": trunk})

    def __str__(self) -> str:
        return "\n".join(summary(self._record))

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling the builder imports its module, in a process that hasn't yet.
        build = opened_network.registry.get(type(self._record.network))
        given = self._network.own_code
        return self._opened, (self._saved(), "The pickled classifier", given, build)

    @classmethod
    def _opened(
        cls, saved: Saved, where: object, given: Mapping[str, Any], build: Any = None
    ) -> Self:
        record, given = saved.record, {role: x for role, x in given.items() if x is not None}
        if encoder := record.encoder.with_model(given.get("trunk"), where):
            record = msgspec.structs.replace(record, encoder=encoder)
            given.pop("trunk", None)
        network = (build or opened_network)(record.network, record, saved.arrays, where, given)
        record = msgspec.structs.replace(record, network=network.description)
        same = {name: getattr(record, name) for name in ("offsets", "temperature", "exact_head")}
        parts = traverse_util.unflatten_dict(dict(saved.arrays), sep="/")
        if tuned := traverse_util.flatten_dict(parts.get("encoder", {}), sep="/"):
            record = msgspec.structs.replace(record, encoder=record.encoder.with_arrays(tuned))
        evidence = Evidence.of(parts, record.problem)
        if network.is_altered:
            none = Claim.refused("Your code has changed since it was tested. Adapt again.")
            record = msgspec.structs.replace(record, guarantee=none, gibbs_guarantee=none)
            evidence = Evidence(extent=evidence.extent, seen=evidence.seen)
        return cls(record, replace(network, **same), evidence, saved.pictures.copy)

    def _saved(self) -> Saved:
        tuned = named_leaves({"encoder": dict(self._record.encoder.arrays)})
        arrays = self._network.arrays | self._evidence.arrays | tuned
        return Saved(self._record, arrays, self._pictures())

    def _table(
        self, inputs: Inputs, *, gibbs: bool = False, seed: int = 0, **options: Any
    ) -> tuple[Dataset, dict[str, list[str]], list[str]]:
        """What `metalearn predict` reads, the columns that it writes, and the lines it says."""
        levels = {name: options.pop(name, None) for name in OPTIONS}
        keep, every = options.pop("keep_columns", ""), options.pop("probabilities", False)
        rules, network = self._rules(levels, gibbs=gibbs), self._network_for(gibbs, seed)
        kept = _kept_columns(read := self._read(inputs, options), keep)
        announce(read)
        parts, uncovered = [], 0
        for found in self._blocks(network, read, self._embedded(read)):
            parts.append(columns := _columns(answers := self._predictions(found)))
            for rule in rules:
                columns |= rule.columns(found)
            if every and isinstance(answers, Predictions):
                pairs = zip(self.class_names, answers.probabilities.T, strict=True)
                columns |= {f"probability_{name}": _decimals(column) for name, column in pairs}
            uncovered += int((~found.is_covered).sum())
        notes = [rule.shortage() for rule in rules]
        if uncovered <= _MOST_UNCOVERED * len(read.inputs):
            notes = [*self.reminder(gibbs=gibbs).split("\n"), *(x.statement() for x in rules)]
            if levels["max_error"] and levels["turn_away"]:
                notes.append(_NOT_TOGETHER)
        table = {name: _joined([part[name] for part in parts]) for name in parts[0]}
        table |= {f"input_{x}" if x in table else x: cells for x, cells in kept.items()}
        return read, table, [*filter(None, notes)]

    def _suggested(self, read: Dataset, count: int, seed: int) -> tuple[np.ndarray, list[str]]:
        """The rows to label, and their likely labels."""
        record, guide = self._record, None if self._record.fitted_a_sample else self._network
        if not record.problem.has_classes:
            raise InputError("A regression has no doubts to choose rows by. Leave it out.")
        if not guide:
            logger.warning(
                "It was fitted to a random sample, which couldn't certify what it chose. So these "
                "rows are only spread over the pile."
            )
        embedded = self._embedded(read, cache=True)
        is_new = ~were_seen(embedded, self._evidence.seen)
        rows = np.flatnonzero(is_new & (record.encoder.known_shares(read) > 0))
        rows = rows[
            most_informative(embedded.inputs[rows], count, seed, guide, record.problem.ways)
        ]
        logits = self._network.outputs(embedded.inputs[rows]) if len(rows) else []
        return rows, [self.class_names[row.argmax()] for row in logits]

    def _rules(self, levels: Mapping[str, Any], *, gibbs: bool = False) -> list[Rule]:
        if gibbs and any(levels.values()):
            raise InputError(
                "--gibbs draws other weights than the held-out examples tested. Leave it out."
            )
        return chosen_rules(self._record, self._evidence, levels)

    def _decide(self, inputs: Inputs, reading: Mapping[str, Any], **levels: Any) -> np.ndarray:
        if not (rules := self._rules(levels)):
            raise InputError(f"{next(iter(levels))} must be a number, and not None.")
        if shortage := rules[0].shortage():
            logger.warning("%s", shortage)
        return _joined([*map(rules[0].decide, self._outputs(inputs, reading=reading))])

    def _predictions(self, found: Outputs) -> Predictions | PredictedValues:
        problem, outputs = self._record.problem, found.outputs
        outputs = np.where(found.is_blank[:, None], np.nan, outputs)
        if isinstance(problem, Regression):
            return PredictedValues(found.names, problem.centre + problem.scale * outputs[:, 0])
        names = np.array(self.class_names, object)[found.outputs.argmax(1)]
        odds = np.exp(outputs - outputs.max(1, keepdims=True))
        probabilities = (odds / odds.sum(1, keepdims=True)).astype(np.float32)
        return Predictions(found.names, np.where(found.is_blank, "", names).tolist(), probabilities)

    def _outputs(
        self, inputs: Inputs, *, gibbs: bool = False, seed: int = 0, reading: Mapping[str, Any] = {}
    ) -> Iterator[Outputs]:
        network = self._network_for(gibbs, seed)
        announce(read := self._read(inputs, reading))
        return self._blocks(network, read, self._embedded(read))

    def _network_for(self, gibbs: bool, seed: int) -> Network:
        if not (isinstance(seed, Integral) and 0 <= seed <= _MOST_SEED):
            raise InputError(f"--seed must be a whole number from 0 to {_MOST_SEED}, not {seed!r}.")
        if gibbs:
            return self._network.gibbs(seed, exact_head=self._record.exact_gibbs_head)
        return self._network

    def _read(self, source: Any, options: Mapping[str, Any], needs_labels: bool = False) -> Dataset:
        return self._record.encoder.read(source, self._reading(options, needs_labels))

    def _reading(self, options: Mapping[str, Any], needs_labels: bool = False) -> Reading:
        """A new table is read as the examples' was, but for these options."""
        options = checked_options(options, ReadingOptions if needs_labels else InputOptions)
        if not needs_labels:  # An empty one is no change.
            options = {name: value for name, value in options.items() if value}
        reading = replace(Reading.of(options, self._record.columns), schema=self._record.schema)
        return replace(reading, needs_labels=needs_labels, may_cache=False)

    @jax.enable_x64(False)
    def _embedded(self, read: Dataset, *, cache: bool = False) -> Dataset:
        return self._record.encoder.embed(read, cache=cache)

    def _blocks(self, network: Network, read: Dataset, embedded: Dataset) -> Iterator[Outputs]:
        """A block of the inputs at a time."""
        names, rows = read.row_names, embedded.inputs
        known = self._record.encoder.known_shares(read)
        is_covered = self._covers(rows, known)
        for block in network.blocks(len(rows), self._record.problem.ways):
            outputs = network.outputs(rows[block])
            if not (is_finite := np.isfinite(outputs).all(1)).all():
                name = names[block][is_finite.argmin()]
                raise FloatingPointError(f"The output for input {name} isn't finite.")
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


def _columns(answers: Predictions | PredictedValues) -> dict[str, list[str]]:
    """The columns of a CSV file."""
    if isinstance(answers, Predictions):
        probabilities = _decimals(answers.probabilities.max(1))
        return {"input": answers.inputs, "label": answers.labels, "probability": probabilities}
    written = partial(np.format_float_positional, precision=7, fractional=False, trim="-")
    values = ["" if np.isnan(x) else written(x) for x in answers.values]
    return {"input": answers.inputs, "value": values}


def _decimals(probabilities: np.ndarray) -> list[str]:
    return ["" if np.isnan(x) else f"{x:.6f}" for x in probabilities]


def _kept_columns(read: Dataset, names: str) -> dict[str, list[str]]:
    """Those that join the answers back to a table: its ids, and any that are named."""
    headers = {x: header_named(x, list(read.cells)) for x in filter(str.strip, names.split(","))}
    if lacking := [name for name, header in headers.items() if header is None]:
        raise InputError(f"--keep-columns names {lacking[0]!r}, which {read.name} lacks.")
    return id_columns(read) | {x: read.column(x) for x in headers.values() if x}


def _joined(parts: Sequence[Any]) -> Any:
    return (
        [x for part in parts for x in part] if isinstance(parts[0], list) else np.concatenate(parts)
    )
