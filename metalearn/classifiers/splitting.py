"""Decides which examples are held out to test a fit, or why none can be."""

from typing import NamedTuple

import numpy as np

from metalearn.classifiers.examples import given_rows
from metalearn.classifiers.fitter import Fitter, Keys, as_examples, ranks_of
from metalearn.data import Dataset
from metalearn.data.dataset import class_sizes
from metalearn.encoders import AnyEncoder
from metalearn.evaluation import NoCertificateError
from metalearn.evaluation.independence import IN_TIME_ORDER, check_new
from metalearn.evaluation.problem_base import HoldoutShape, held_out_count
from metalearn.evaluation.problems import AnyProblem
from metalearn.text import counted


class Split(NamedTuple):
    """The rows that are held out.

    Attributes:
        caveat: What must be said beside their certificate or, if there are none, the reason.
        is_given: Whether the user gave them apart from the others.
    """

    is_held_out: np.ndarray
    caveat: str
    is_given: bool = False


def split(
    keys: Keys,
    encoder: AnyEncoder,
    fitter: Fitter,
    examples: Dataset,
    *,
    certify: bool,
    independent_rows: bool,
) -> Split:
    """Holds out none of some embedded examples, if a certificate's assumptions fail."""
    given, is_known = given_rows(examples), examples.labels >= 0
    try:
        fitter.check_certifiable(examples)
        _check_wanted(examples, certify=certify)
        if given is None and examples.groups is None and fitter.needs_no_example(examples):
            is_held_out = is_known
        else:
            is_held_out = held_out_rows(keys, fitter.problem, examples, fitter.is_natural)
            if is_held_out[is_known].all():
                raise NoCertificateError("Too few rows are left to fit. Give more examples.")
        repeats = check_new(
            examples if is_known.all() else examples.take(is_known),
            fitter.seen(),
            by_chance=encoder.repeats_by_chance,
            equal_classes=fitter.problem.ways if fitter.problem.is_balanced else 0,
            independent_rows=independent_rows,
            tested=None if given is None else is_held_out[is_known],
        )
    except NoCertificateError as reason:
        return Split(np.zeros_like(is_known), str(reason))
    return Split(is_held_out, f"{repeats} {fitter.caveat}".strip(), is_given=given is not None)


def held_out_rows(
    keys: Keys, problem: AnyProblem, examples: Dataset, is_natural: bool = False
) -> np.ndarray:
    """Which rows are held out: given ones, whole groups, some of each class, or any at random."""
    labels, groups = examples.labels, examples.groups
    if (given := given_rows(examples)) is not None:
        if groups is not None and len(both := np.intersect1d(groups[given], groups[~given])):
            raise NoCertificateError(
                f"{counted(len(both), 'group')} of held-out rows are among the fitted ones too. "
                "Give each group to only one side or, if its rows aren't alike, --independent-rows."
            )
        if not given.any():
            raise NoCertificateError(
                "Its rows were all chosen. Add some that were drawn at random."
            )
        if not problem.is_balanced:
            return given
        labels = np.where(given, labels, -1)
        if not (each := np.bincount(labels[labels >= 0], minlength=problem.ways).min()):
            raise NoCertificateError("--equal-classes needs held-out rows of every class.")
        return (labels >= 0) & ((ranks_of(keys.split, labels) <= each) | (groups is not None))
    if groups is not None:
        support = as_examples(problem, examples).replace(inputs=None)
        shape = HoldoutShape.by_group(keys.root, support, balanced=problem.is_balanced)
        return np.isin(np.asarray(support.groups), shape.groups)
    if not problem.is_balanced:
        ranks, shape = ranks_of(keys.split, np.zeros_like(labels)), HoldoutShape.plain(len(labels))
        # A natural task is split as its run's were. A sample gives its first ranks, as equal
        # classes do, so that correcting a fitted label doesn't swap the two sides.
        return ranks > shape.fitted if is_natural else ranks <= shape.held_out
    if (smallest := min(class_sizes(examples).values())) < 2:
        raise NoCertificateError(
            f"The smallest class has {smallest} of the 2 examples that it needs: one to learn "
            "from, and another to test on."
        )
    return ranks_of(keys.split, labels) <= held_out_count(smallest, problem.ways)


def _check_wanted(examples: Dataset, *, certify: bool) -> None:
    if not len(examples.labels):
        raise NoCertificateError("There were no examples to test it on. Give some with --support.")
    if not certify:
        raise NoCertificateError("None was asked for.")
    if examples.order is not None and examples.groups is None:
        raise NoCertificateError(IN_TIME_ORDER)
