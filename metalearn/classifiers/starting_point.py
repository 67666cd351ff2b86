"""What a fit starts from. A finished run hands one over, and with no run it is made here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from metalearn.backbones.backbone import PREFIX
from metalearn.classifiers.networks import BuiltIn, FromRun
from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import InputKind, class_sizes
from metalearn.data.readers.loading import Location, list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders import DEFAULT_ENCODERS, AnyEncoder
from metalearn.errors import InputError
from metalearn.evaluation.problems import AnyProblem, BalancedClasses
from metalearn.learners import Learner, LogisticRegression
from metalearn.tasks import PyTree

_TFDS_SIDE = 224


class Support(NamedTuple):
    """A user's labelled examples: as they were `listed`, and as the encoder has `embedded` them."""

    listed: Dataset
    embedded: Dataset


@dataclass(frozen=True, kw_only=True)
class StartingPoint:
    """All that is fixed before a user's examples are fitted.

    Attributes:
        encoder: Turns inputs into numbers.
        problem: What is predicted, and how that is judged.
        columns: The headers that a table has for its labels, its tasks and the like.
        learner: What fits the examples.
        state: Its meta-learned state.
        frozen: The maps that a run has trained, between the encoder and the learner.
        description: What a folder would need, to build the learner and the frozen trunk again.
        own_code: The user's `method` and `trunk`, if the run had any.
        seen: Gives the fingerprints of the inputs that trained the state.
        caveat: What must be said beside a guarantee.
        in_order: Whether the run's tasks were in time order, so that a new one is too.
    """

    encoder: AnyEncoder
    problem: AnyProblem
    columns: dict[str, str]
    learner: Learner
    state: PyTree = field(default_factory=dict)
    frozen: Encoder = field(default_factory=Encoder)
    description: BuiltIn | FromRun
    own_code: Mapping[str, Any] = field(default_factory=dict)
    seen: Callable[[], np.ndarray] = lambda: np.zeros(0, "<u8")
    caveat: str = ""
    in_order: bool = False


def without_a_run(
    support: Location | Dataset, reading: Reading, trunk: Any, image_size: int | None
) -> tuple[StartingPoint, Support]:
    """Logistic regression, on the features that the default encoder for such inputs gives."""
    if not (trunk is None or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")
    listed = pooled(list_dataset(support, reading, (image_size or _TFDS_SIDE,) * 2))
    fit_encoder = DEFAULT_ENCODERS[InputKind.of(listed.inputs)].fit
    encoder, embedded = fit_encoder(listed, trunk, image_size)
    start = StartingPoint(
        encoder=encoder,
        problem=BalancedClasses(ways=len(listed.class_names)),
        columns=reading.columns,
        learner=LogisticRegression(),
        description=BuiltIn(head="logistic", balanced=True),
    )
    return start, Support(listed, embedded)


def pooled(support: Dataset) -> Dataset:
    """Examples of classes, if a classifier can be learned from them. Their tasks don't matter."""
    if support.targets is not None:
        raise InputError(
            "Regression starts from a run on other tasks. Make one with `metalearn run "
            "--task-column NAME --target-column NAME --method biased-regularisation`."
        )
    if len(sizes := class_sizes(support)) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    if len(support.task_names) < 2 or support.groups is not None:
        return support
    doubt = (
        "Its tasks are pooled. A bound is void if the examples of one task are alike: then name "
        "them with --group-column."
    )
    return replace(support, doubts=(*support.doubts, doubt))
