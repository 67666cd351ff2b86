"""Fits a user's examples, and gives the fit a certificate or a forecast if it can have one."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn import evaluation
from metalearn.classifiers.classifier import Classifier
from metalearn.classifiers.decisions import default_decision
from metalearn.classifiers.extent import Extent
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.guarantees import Forecasted, Gibbs, NoGuarantee
from metalearn.classifiers.networks import Network
from metalearn.classifiers.predictor import Predictor
from metalearn.classifiers.starting_point import StartingPoint, Support
from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import class_sizes
from metalearn.evaluation import Certificate, CertificateOptions, NoCertificateError
from metalearn.evaluation.assumptions import check_certifiable
from metalearn.evaluation.balancing import fit_balanced, is_uneven
from metalearn.evaluation.holdout import HeldOutScores, fit_holdout
from metalearn.evaluation.independence import IN_TIME_ORDER, check_new
from metalearn.evaluation.posterior import has_random_trunk
from metalearn.evaluation.problems import HoldoutShape
from metalearn.platforms import whole_blocks
from metalearn.tasks import Examples, PyTree
from metalearn.training.progress import progress

Forecaster = Callable[[Array, Examples], Forecasted]
"""From a key and the encoded examples to the forecast for the fit to all of them."""

_ENCODED_AT_A_TIME = 1024


def fit_classifier(
    start: StartingPoint,
    support: Support,
    options: CertificateOptions,
    *,
    seed: int = 0,
    certify: bool = True,
    forecaster: Forecaster | None = None,
) -> Classifier:
    """Holds some examples out for a certificate. If it can't, or has a forecaster, it fits all."""
    with jax.enable_x64(False):  # A classifier is the same whether or not JAX_ENABLE_X64 is set.
        task = _Task(start, support, _examples(start, support.embedded), seed)
        if forecaster:
            weighted = task.examples.replace(balanced=start.problem.is_balanced)
            reason = "All the examples were fitted, for a forecast."
            return task.fitted_to_all(reason, forecaster(task.key, weighted))
        if not certify:
            return task.fitted_to_all("None was asked for.")
        if support.embedded.groups is None and (
            start.in_order or support.embedded.order is not None
        ):
            return task.fitted_to_all(IN_TIME_ORDER)
        try:
            shape = start.problem.holdout_shape(task.key, start.learner, task.examples)
            by_chance = start.encoder.repeats_by_chance
            repeats = check_new(support.embedded, start.seen(), by_chance=by_chance)
        except NoCertificateError as refusal:
            return task.fitted_to_all(str(refusal))
        caveats = filter(None, [*support.listed.doubts, repeats, start.caveat])
        return task.certified(shape, options, caveat=" ".join(caveats))


@dataclass(frozen=True)
class _Task:
    """A user's examples, ready to be fitted in either way."""

    start: StartingPoint
    support: Support
    examples: Examples
    seed: int

    @property
    def key(self) -> Array:
        return jax.random.key(self.seed)

    @property
    def _extent(self) -> Extent:
        return Extent.of(self.support.embedded.inputs)

    def fitted_to_all(self, reason: str, forecast: Forecasted | None = None) -> Classifier:
        """The fit to all the examples. The `reason` says why it has no certificate."""
        start, none = self.start, NoGuarantee(reason=reason)
        examples = self.examples.replace(balanced=start.problem.is_balanced)
        fit = partial(fit_balanced, start.learner, examples.balanced and bool(is_uneven(examples)))
        with progress("fit", 0, 1):
            adapted, offsets = _finite(jax.jit(fit)(self.key, start.state, examples))
        network = self._network({"adapted": adapted})
        record = self._record(network, offsets, forecast or none, none)
        return Classifier(record, network, None, self._extent, dict)

    def certified(
        self, shape: HoldoutShape, options: CertificateOptions, caveat: str
    ) -> Classifier:
        """The fit to some of the examples, with the certificates that the others give it."""
        start, examples, problem = self.start, self.examples, self.start.problem
        with progress("fit", 0, 1):
            fit_some = jax.jit(partial(fit_holdout, start.learner, shape))
            fit = _finite(fit_some(self.key, start.state, examples))
        weights, rows = {"adapted": fit.adapted}, np.flatnonzero(fit.held_out)
        gibbs: Gibbs | NoGuarantee
        try:
            weights["posterior"], gibbs = self._pac_bayes(options, caveat)
        except NoCertificateError as refusal:
            gibbs = NoGuarantee(reason=str(refusal))
        # The held-out examples are scored by the very code that `predict` runs.
        network = self._network(weights)
        predictor = Predictor(network.learner, network.weights, fit.offsets.tolist())
        outputs = _finite(predictor.outputs(self.support.embedded.inputs[rows]))
        groups = None if examples.groups is None else np.asarray(examples.groups)[rows]
        scores = HeldOutScores(outputs, np.asarray(examples.targets)[rows], problem, groups)
        decision = default_decision(problem, class_sizes(self.support.embedded))
        guarantee = decision.certify(scores, options.delta, caveat)
        pictures = partial(decision.pictures, self.support.listed, rows, outputs)
        record = self._record(network, fit.offsets, guarantee, gibbs)
        return Classifier(record, network, scores, self._extent, pictures)

    def _pac_bayes(self, options: CertificateOptions, caveat: str) -> tuple[PyTree, Gibbs]:
        """The certified posterior, and its certificate."""
        if not self.start.problem.is_balanced:
            raise NoCertificateError(
                "The PAC-Bayes certificate is for the class-balanced error, and not for natural "
                "tasks."
            )
        learner = check_certifiable(self.start.learner, self.start.state, self.examples, options)
        with progress("certificate", 0, 1):
            found = evaluation.certify(self.key, learner, self.start.state, self.examples, options)
        return jax.device_get(found.posterior), Gibbs(
            certificate=Certificate(
                **{x.name: getattr(found, x.name) for x in fields(Certificate)}
            ),
            caveat=caveat,
            kl=found.kl,
            num_samples=int(found.certified.sum()),
            exact_head=not has_random_trunk(learner, options),
        )

    def _network(self, fitted: dict[str, PyTree]) -> Network:
        start = self.start
        weights = {"frozen": start.frozen.trunk, **fitted}
        network = Network(start.description, start.learner, weights, start.own_code)
        return network.standing_alone(start.problem.ways)

    def _record(
        self, network: Network, offsets: np.ndarray, guarantee: Any, gibbs: Gibbs | NoGuarantee
    ) -> ClassifierRecord:
        return ClassifierRecord(
            classes=class_sizes(self.support.embedded),
            problem=self.start.problem,
            encoder=self.start.encoder,
            columns=self.start.columns,
            network=network.description,
            offsets=tuple(offsets.tolist()),
            seed=self.seed,
            guarantee=guarantee,
            gibbs_guarantee=gibbs,
        )


def _examples(start: StartingPoint, dataset: Dataset) -> Examples:
    inputs, codes = _encoded(start.frozen, dataset.inputs)
    targets, mask = jnp.asarray(start.problem.targets(dataset)), jnp.ones(len(inputs), bool)
    groups = None
    if dataset.groups is not None:
        groups = jnp.asarray(np.unique(dataset.groups, return_inverse=True)[1])
    return Examples(inputs, targets, mask, codes, num_classes=start.problem.ways, groups=groups)


def _finite(tree: PyTree) -> PyTree:
    tree = jax.device_get(tree)
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        raise FloatingPointError("The adapted weights aren't finite. Check the inputs' scale.")
    return tree


def _encoded(encoder: Encoder, rows: np.ndarray) -> tuple[Array, Array | None]:
    encode, size, blocks = jax.jit(Encoder.__call__), min(len(rows), _ENCODED_AT_A_TIME), []
    with progress("encode", 0, len(rows)) as show:
        for block in whole_blocks(len(rows), size):
            blocks.append(jax.device_get(encode(encoder, rows[block])))
            show(int(block[-1]) + 1)
    return jax.tree.map(lambda *parts: jnp.asarray(np.concatenate(parts)[: len(rows)]), *blocks)
