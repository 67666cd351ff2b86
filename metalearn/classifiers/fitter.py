"""What fits a classifier's examples, and the cross-validation that calibrates such a fit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.claims import Claim
from metalearn.classifiers.evidence import OtherTasks
from metalearn.classifiers.examples import given_rows
from metalearn.classifiers.network import BuiltIn, FromRun, Network
from metalearn.compiling import UNOPTIMISED, jitted_for, split_key
from metalearn.data import Dataset, Encoder
from metalearn.encoders import AnyEncoder
from metalearn.errors import InputError
from metalearn.evaluation import CertificateOptions, NoCertificateError
from metalearn.evaluation.assumptions import check_certifiable, check_inductive
from metalearn.evaluation.balancing import fit_balanced, is_uneven
from metalearn.evaluation.independence import IN_TIME_ORDER
from metalearn.evaluation.posterior import has_random_trunk
from metalearn.evaluation.predicting import predict_each
from metalearn.evaluation.problems import AnyProblem, BalancedClasses
from metalearn.learners import Learner
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, PyTree
from metalearn.training.progress import progress

UNSCORED = -1
"""The fold of an example that is in every fit."""
UNCALIBRATED = "There are too few examples to calibrate its probabilities."

_NO_POSTERIOR = Claim.refused("This learner has no prior and no posterior to compare.")
_FOLDS_AFTER_A_RUN = 3
_FEWEST_ROWS = 2048
_ENCODED_AT_A_TIME = 1024
_OFFSET_STEPS = 50
_LOG_TEMPERATURES = np.array([-7.0, 7.0])


class Keys(NamedTuple):
    """A seed's random streams. Those after the `root` are split from it."""

    seed: int
    root: Array
    split: Array
    fit: Array
    folds: Array
    fine_tuning: Array

    @classmethod
    def of(cls, seed: int) -> Self:
        root = jax.random.key(seed)
        return cls(seed, root, *split_key(root, 4))


class OutOfFold(NamedTuple):
    """The logits that some examples got from fits that never saw them.

    Attributes:
        weights: How much each counts. They have mean one.
        unit: The temperature that the search for one is centred on.
        rows: Which of the fitted examples they are, if they were cross-validated.
    """

    logits: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    unit: float = 1.0
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, logits: np.ndarray, targets: np.ndarray, *, balanced: bool, by: Any = 1) -> Self:
        """With `balanced`, each class counts equally. Each row is also weighed `by` a factor."""
        weights = by / np.bincount(targets)[targets] if balanced else by * np.ones(len(targets))
        return cls(np.asarray(logits, np.float64), targets, weights / weights.mean())

    def offsets_for(self, sizes: np.ndarray) -> np.ndarray:
        """What makes each class as probable, on average, as it is common among these `sizes`."""
        offsets, shares = np.zeros(len(sizes)), (sizes + 1e-3) / sizes.sum()
        for step in range(_OFFSET_STEPS):
            logits = self.logits + offsets
            if step % 10 == 0:
                temperature = self._replace(logits=logits).calibrated()[0]
            odds = np.exp((logits - logits.max(1, keepdims=True)) / temperature)
            predicted = (odds / odds.sum(1, keepdims=True)).mean(0)
            offsets += temperature * np.log(shares / predicted.clip(min=1e-9))
        return offsets

    def error(self) -> float:
        """The share whose largest logit is wrong."""
        return float(np.average(self.logits.argmax(1) != self.targets, weights=self.weights))

    def calibrated(self) -> tuple[float, float]:
        """The temperature with the least log loss, and that loss, summed over the examples.

        As by Laplace's rule, one more example is taken to be of its runner-up class. With no
        mistakes to go by, the temperature would otherwise fall to zero.
        """
        rows, logits = np.arange(len(self.targets)), self.logits
        rivals = np.where(np.arange(logits.shape[1]) == self.targets[:, None], -np.inf, logits)
        doubt = 1 / (len(rows) + 2)
        own = (1 - doubt) * logits[rows, self.targets] + doubt * rivals.max(1)
        below = logits - (top := logits.max(1))[:, None]

        # The loss is convex in 1/temperature, so the sign of its slope says which half to keep.
        low, high = np.log(self.unit) + _LOG_TEMPERATURES
        while high - low > 0.005:
            sharpness = np.exp(-(middle := (low + high) / 2))
            totals = (odds := np.exp(sharpness * below)).sum(1)
            slope = self.weights @ (top - own + (odds * below).sum(1) / totals)
            low, high = (middle, high) if slope > 0 else (low, middle)
        loss = self.weights @ (sharpness * (top - own) + np.log(totals))
        return float(1 / sharpness), float(loss)


@dataclass(frozen=True, eq=False)
class Fit:
    """What was learned from the fitted examples.

    Attributes:
        encoder: With any scale or fine-tuning that they gave it.
        embedded: All the examples, as that encoder has them.
        out_of_fold: What cross-validation showed, offsets included, if the examples allowed it.
        notes: Sentences on what was chosen.
        penalty: That of a head that tuned itself.
        by_names: Whether it goes by the classes' names alone.
        candidates: How many fits might have been kept, if one is tested on the rows that chose it.
        gibbs: The PAC-Bayes certificate of the network's `posterior`.
        exact_gibbs_head: Whether that was computed for a linear head in float64.
        forecast: What other tasks say of its error, with their scores as `other_tasks`.
    """

    encoder: AnyEncoder
    embedded: Dataset
    network: Network
    out_of_fold: OutOfFold | None = None
    notes: tuple[str, ...] = ()
    penalty: float | None = None
    by_names: bool = False
    candidates: int = 1
    gibbs: Claim = _NO_POSTERIOR
    exact_gibbs_head: bool = False
    forecast: Claim | None = None
    other_tasks: OtherTasks | None = None


@dataclass(frozen=True, kw_only=True)
class Fitter(ABC):
    """A way to learn from examples, which is fixed before they are split.

    Attributes:
        seen: Gives the fingerprints of the inputs that it has learned from already.
        caveat: What must be said beside a guarantee.
        least_fitted: The fitted rows that a class needs, to count as known. A sample that gave the
            list of classes has favoured the rare ones that happen to be held out.
        declared: The classes that the user listed, which are known with no fitted row.
        is_natural: Whether it comes from a run on natural tasks, with classes as they occur.
    """

    problem: AnyProblem
    seen: Callable[[], np.ndarray] = lambda: np.zeros(0, "<u8")
    caveat: str = ""
    least_fitted: int = 0
    declared: tuple[int, ...] = ()
    is_natural: bool = False

    @abstractmethod
    def fit(
        self,
        keys: Keys,
        encoder: AnyEncoder,
        examples: Dataset,
        embedded: Dataset,
        is_held_out: np.ndarray,
    ) -> Fit:
        """Learns from the examples that aren't held out."""

    def check_certifiable(self, embedded: Dataset) -> None:  # noqa: B027
        """Raises `NoCertificateError` if held-out examples would say nothing of its fit."""

    def needs_no_example(self, embedded: Dataset) -> bool:
        """Whether all these examples had better test it."""
        return False


@dataclass(frozen=True, kw_only=True)
class MetaLearned(Fitter):
    """A run's learner, which adapts its meta-learned `state`.

    Attributes:
        frozen: The maps that the run has trained, between the encoder and the learner.
        description: What a folder would need, to build the learner and the frozen trunk again.
        own_code: The user's `method` and `trunk`, if the run had any.
        options: Those of the PAC-Bayes certificate.
        in_order: Whether the run's tasks were in time order, so that a new one is too.
        with_names: Adds to some examples' codes what the prior reads of their classes' names.
        forecast: From a key and the examples to the forecast for the fit to all of them.
    """

    learner: Learner
    state: PyTree
    description: BuiltIn | FromRun
    frozen: Encoder = field(default_factory=Encoder)
    own_code: Mapping[str, Any] = field(default_factory=dict)
    options: CertificateOptions = field(default_factory=CertificateOptions)
    in_order: bool = False
    with_names: Callable[[Dataset, Any], Any] = lambda dataset, codes: codes
    forecast: Callable[[Array, Examples], tuple[Claim, OtherTasks]] | None = None

    def check_certifiable(self, embedded: Dataset) -> None:
        if self.forecast:
            raise NoCertificateError("All the examples were fitted, for a forecast.")
        if self.in_order and embedded.groups is None:
            raise NoCertificateError(IN_TIME_ORDER)
        check_inductive(self.learner)

    def fit(
        self,
        keys: Keys,
        encoder: AnyEncoder,
        examples: Dataset,
        embedded: Dataset,
        is_held_out: np.ndarray,
    ) -> Fit:
        inputs, codes = _encoded(self.frozen, embedded.inputs)
        codes = jax.device_get(self.with_names(embedded, codes))
        support = as_examples(self.problem, replace(embedded, inputs=inputs), codes)
        is_known, claims = embedded.labels >= 0, dict[str, Any]()
        fitted = jax.tree.map(lambda leaf: leaf[is_known & ~is_held_out], support)
        if self.forecast and embedded.parts is not None and "chosen" in embedded.parts:
            raise InputError("A forecast needs examples that nothing chose. Leave out --forecast.")
        if self.forecast:
            claims["forecast"], claims["other_tasks"] = self.forecast(keys.root, support)
        with progress("fit", 0, 1):
            key = keys.fit if is_held_out.any() else keys.root
            adapted, offsets, found = self._cross_validated(key, keys.folds, fitted)
        weights = {"frozen": self.frozen.trunk, "adapted": finite(adapted)}
        if is_held_out.any():
            try:
                weights["posterior"], claims = self._pac_bayes(keys.root, support, embedded)
            except NoCertificateError as reason:
                claims["gibbs"] = Claim.refused(str(reason))
        network = Network(self.description, self.learner, weights, self.own_code)
        network = replace(
            network.as_opened(self.problem.ways),
            offsets=tuple(offsets.tolist()),
            temperature=found.calibrated()[0] if found else 1.0,
        )
        notes = (UNCALIBRATED,) if self.problem.has_classes and not found else ()
        return Fit(encoder, embedded, network, found, notes, **claims)

    def _cross_validated(
        self, key: Array, fold_key: Array, examples: Examples
    ) -> tuple[PyTree, np.ndarray, OutOfFold | None]:
        """What the learner adapted, its logits' offsets and, for classes, what folds made of it."""
        uneven = examples.balanced and bool(is_uneven(examples))
        fit = partial(jitted_for(_fit_and_score, self.learner, uneven), key, self.state)
        adapted, offsets, _ = jax.device_get(fit(examples))
        if not self.problem.has_classes:
            return adapted, offsets, None
        folds = folds_of(fold_key, examples, _FOLDS_AFTER_A_RUN)
        found = cross_validated(
            lambda left_out: np.asarray(fit(examples.replace(mask=~left_out))[2])[left_out],
            without_lone_classes(folds, np.asarray(examples.targets)),
            examples,
        )
        if found and not (examples.balanced or self.is_natural):
            # It was meta-trained on equal classes, and prototypes ignore their sizes altogether.
            # Offsets would swamp logits that are too small for the usual temperatures.
            found = found._replace(unit=float(np.median(np.ptp(found.logits, axis=1))) or 1.0)
            offsets = found.offsets_for(np.bincount(examples.targets, minlength=self.problem.ways))
            found = found._replace(logits=found.logits + offsets)
        return adapted, offsets, found

    def _pac_bayes(
        self, key: Array, support: Examples, embedded: Dataset
    ) -> tuple[PyTree, dict[str, Any]]:
        """The certified posterior, and the fields of a `Fit` that are about it."""
        if given_rows(embedded) is not None:
            raise NoCertificateError("It would count the examples that are only to be fitted.")
        if self.is_natural:
            raise NoCertificateError(
                "The PAC-Bayes certificate is for the class-balanced error, and not for natural "
                "tasks."
            )
        support = jax.tree.map(lambda x: x[embedded.labels >= 0], support.replace(balanced=False))
        learner = check_certifiable(self.learner, self.state, support, self.options)
        with progress("certificate", 0, 1):
            support = jax.device_put(support)
            found = evaluation.certify(key, learner, self.state, support, self.options)
        problem = BalancedClasses(ways=self.problem.ways)
        return jax.device_get(found.posterior), {
            "gibbs": problem.gibbs_claim(found, found.kl, found.certified.sum()),
            "exact_gibbs_head": not has_random_trunk(learner, self.options),
        }


def as_examples(problem: AnyProblem, embedded: Dataset, codes: Any = None) -> Examples:
    """A data set, as a learner reads it."""
    groups: Any = None if embedded.groups is None else np.unique_inverse(embedded.groups)[1]
    mask = np.ones(len(embedded.inputs), bool)
    columns: Any = embedded.inputs, problem.targets(embedded), mask, codes
    return Examples(*columns, num_classes=problem.ways, groups=groups, balanced=problem.is_balanced)


def ranks_of(key: Array, labels: np.ndarray) -> np.ndarray:
    """`Examples.class_ranks`, padded so that one program serves tasks of many sizes."""
    spare = max(1 << len(labels).bit_length(), _FEWEST_ROWS) - len(labels)
    padded = np.pad(labels.astype(np.int32), (0, spare), constant_values=-1)
    return np.asarray(_class_ranks(padded, key), int)[: len(labels)]


def folds_of(key: Array, examples: Examples, count: int) -> np.ndarray:
    """Each example's fold, with classes spread and groups kept whole."""
    if examples.groups is None:
        return ranks_of(key, np.asarray(examples.targets)) % count
    return np.asarray(_folds(examples.replace(inputs=None, codes=None), key, count), int)


def without_lone_classes(folds: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The same folds, but a class that lies in only one is never left out."""
    spread = np.bincount(np.unique(np.column_stack([targets, folds]), axis=0)[:, 0])
    return np.where(spread[targets] > 1, folds, UNSCORED)


def cross_validated(
    logits_without: Callable[[np.ndarray], np.ndarray],
    folds: np.ndarray,
    examples: Examples,
    weights: np.ndarray | None = None,
) -> OutOfFold | None:
    """`logits_without` gives some examples' logits, from a fit that leaves them out."""
    if not (is_scored := folds != UNSCORED).any():
        return None
    logits = np.zeros((is_scored.sum(), examples.num_classes))
    for fold in np.unique(folds[is_scored]):
        logits[folds[is_scored] == fold] = logits_without(folds == fold)
    targets = np.asarray(examples.targets)[is_scored]
    by = 1 if weights is None else weights[is_scored]
    found = OutOfFold.of(finite(logits), targets, balanced=examples.balanced, by=by)
    return found._replace(rows=np.flatnonzero(is_scored))


def finite(tree: PyTree) -> PyTree:
    """The arrays on the host, unless one holds NaN or infinity."""
    tree = jax.device_get(tree)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")
    return tree


def _encoded(encoder: Encoder, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    if encoder.trunk is None and encoder.anchors is None:
        return rows, None
    encode, size, blocks = jax.jit(Encoder.__call__), min(len(rows), _ENCODED_AT_A_TIME), []
    with progress("encode", 0, len(rows)) as show:
        for block in whole_blocks(len(rows), size):
            blocks.append(jax.device_get(encode(encoder, rows[block])))
            show(int(block[-1]) + 1)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *blocks)


@partial(jax.jit, compiler_options=UNOPTIMISED)
def _class_ranks(labels: Any, key: Array) -> Array:
    return Examples(labels, labels, labels >= 0, num_classes=2**31 - 1).class_ranks(key)


_folds = jax.jit(Examples.folds, static_argnums=2, compiler_options=UNOPTIMISED)


@jax.default_matmul_precision("highest")
def _fit_and_score(
    learner: Learner, uneven: bool, key: Array, state: PyTree, examples: Examples
) -> tuple[PyTree, Array, Array]:
    adapted, offsets = fit_balanced(learner, uneven, key, state, examples)
    return adapted, offsets, predict_each(learner, adapted, examples.inputs) + offsets
