"""What a fit starts from. A finished run hands one over, and with no run it is made here."""

import math
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metalearn.backbones import load_backbone
from metalearn.backbones.backbone import PREFIX
from metalearn.classifiers.names import Names
from metalearn.classifiers.networks import LOGISTIC, BuiltIn, FromRun
from metalearn.data import Dataset, Encoder
from metalearn.data.dataset import InputKind, class_name, class_names_from, class_sizes
from metalearn.data.memory import check_memory
from metalearn.data.readers.loading import Location, list_dataset
from metalearn.data.readers.options import Reading
from metalearn.encoders import AnyEncoder, BackboneEncoder, VectorEncoder, fit_encoder
from metalearn.encoders.backbone import DEFAULT_TEXT_TRUNK
from metalearn.errors import InputError
from metalearn.evaluation.balancing import EVEN_ENOUGH
from metalearn.evaluation.problems import AnyProblem, BalancedClasses
from metalearn.learners import Learner
from metalearn.tasks import PyTree

_TFDS_SIDE = 224
MOST_CLASSES = 5000
_BYTES_FOR_A_LOGIT, _BYTES_IF_UNEVEN = 4, 24
"""About a third of what a fit holds for each example and class. Offsets need all the logits."""


class Support(NamedTuple):
    """A user's labelled examples: as they were `listed`, and as the encoder has `embedded` them."""

    listed: Dataset
    embedded: Dataset


class Tuning(NamedTuple):
    """What a user can choose when there is no run.

    Attributes:
        penalty: The head's, or None to cross-validate it.
        class_names: Whether the classes' names may count, if the backbone reads text.
        fine_tune: Whether the backbone is adapted too.
    """

    penalty: float | None = None
    class_names: bool = True
    fine_tune: bool = False


@dataclass(frozen=True, kw_only=True)
class StartingPoint:
    """All that is fixed before a user's examples are fitted.

    Attributes:
        encoder: Turns inputs into numbers.
        problem: What is predicted, and how that is judged.
        columns: The headers that a table has for its labels, its tasks and the like.
        schema: What each column of the examples' table was taken for.
        learner: What fits the examples.
        state: Its meta-learned state.
        frozen: The maps that a run has trained, between the encoder and the learner.
        description: What a folder would need, to build the learner and the frozen trunk again.
        own_code: The user's `method` and `trunk`, if the run had any.
        seen: Gives the fingerprints of the inputs that trained the state.
        caveat: What must be said beside a guarantee.
        in_order: Whether the run's tasks were in time order, so that a new one is too.
        tuning: With no run, how the head tunes itself. That replaces the learner's own fit.
        with_names: Adds to some examples' codes what a run's prior reads of their classes' names.
    """

    encoder: AnyEncoder
    problem: AnyProblem
    columns: dict[str, str]
    schema: Mapping[str, str] = field(default_factory=dict)
    learner: Learner
    state: PyTree = field(default_factory=dict)
    frozen: Encoder = field(default_factory=Encoder)
    description: BuiltIn | FromRun
    own_code: Mapping[str, Any] = field(default_factory=dict)
    seen: Callable[[], np.ndarray] = lambda: np.zeros(0, "<u8")
    caveat: str = ""
    in_order: bool = False
    tuning: Tuning | None = None
    with_names: Callable[[Dataset, Any], Any] = lambda dataset, codes: codes


def without_a_run(
    support: Location | Dataset,
    reading: Reading,
    trunk: Any,
    image_size: int | None,
    tuning: Tuning,
    crop: bool = True,
) -> tuple[StartingPoint, Support]:
    """Logistic regression, on the features that the default encoder for such inputs gives."""
    _check_trunk(trunk)
    if tuning.penalty is not None and not 0 < tuning.penalty < math.inf:
        raise InputError(f"--penalty must be a number above 0, not {tuning.penalty}.")
    listed = pooled(list_dataset(support, reading, (image_size or _TFDS_SIDE,) * 2))
    if tuning.fine_tune and InputKind.of(listed.inputs) is InputKind.VECTORS:
        raise InputError(
            f"{listed.name} holds vectors, so there is no backbone to adapt. Give the images or "
            "the texts themselves, or leave out --fine-tune."
        )
    encoder, embedded = fit_encoder(listed, trunk, image_size, crop)
    columns = reading.columns | {"group_column": reading.group_column}
    start = _logistic(encoder, len(listed.class_names), columns, tuning)
    return replace(start, schema=listed.schema), Support(listed, embedded)


def of_names_alone(
    classes: Location | Sequence[str], trunk: Any, image_size: int | None, crop: bool
) -> tuple[StartingPoint, tuple[str, ...], Names]:
    """The start for a list of classes, or a file with one on each line; and their names."""
    _check_trunk(trunk)
    if isinstance(classes, str | os.PathLike):
        try:
            classes = Path(classes).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, ValueError) as error:
            raise InputError(f"Can't read --classes as text in UTF-8: {error}.") from error
    if len(listed := class_names_from(filter(class_name, classes), "--classes")) < 2:
        raise InputError(f"--classes needs two names or more, one on each line, and has {listed}.")
    backbone = load_backbone(trunk or DEFAULT_TEXT_TRUNK, image_size=image_size or None, crop=crop)
    if (names := Names.of(backbone, listed)) is None:
        raise InputError(
            f"{backbone.name} reads no text, so it needs examples. For photos and names alone, "
            "give --trunk hf:google/siglip-base-patch16-224."
        )
    encoder = BackboneEncoder.of(backbone, VectorEncoder.like(names.features))
    return _logistic(encoder, len(listed), Reading().columns, Tuning()), listed, names


def _logistic(
    encoder: AnyEncoder, ways: int, columns: dict[str, str], tuning: Tuning
) -> StartingPoint:
    return StartingPoint(
        encoder=encoder,
        problem=BalancedClasses(ways=ways),
        columns=columns,
        learner=LOGISTIC,
        description=BuiltIn(head="logistic", balanced=True),
        tuning=tuning,
    )


def _check_trunk(trunk: Any) -> None:
    if not (trunk is None or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")


def pooled(support: Dataset) -> Dataset:
    """Examples of classes, if a classifier can be learned from them. Their tasks don't matter."""
    if support.targets is not None:
        raise InputError(
            "Regression starts from a run on other tasks. Make one with `metalearn run "
            "--task-column NAME --target-column NAME --method biased-regularisation`."
        )
    if len(sizes := class_sizes(support)) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    _check_class_count(support)
    if len(support.task_names) < 2 or support.groups is not None:
        return support
    doubt = (
        "Its tasks are pooled. A bound is void if the examples of one task are alike: then name "
        "them with --group-column."
    )
    return replace(support, doubts=(*support.doubts, doubt))


def _check_class_count(support: Dataset) -> None:
    ways, count = len(support.class_names), len(support.labels)
    remedy = "Give fewer classes, or leave out the small ones with --min-class-size."
    if 2 * ways > count and all(re.fullmatch(r"[-+\d.,e]+", x) for x in support.class_names):
        remedy = (
            "Its label looks like a number to predict. For a regression, make a run with "
            "--task-column and --target-column."
        )
    if ways > MOST_CLASSES:
        raise InputError(
            f"{support.name} has {ways:,} classes, and the limit is {MOST_CLASSES:,}. {remedy}"
        )
    what = f"The scores of {count:,} examples in {ways:,} classes"
    sizes = np.bincount(support.labels)
    each = _BYTES_IF_UNEVEN if sizes.max() > EVEN_ENOUGH * sizes.min() else _BYTES_FOR_A_LOGIT
    check_memory(each * ways * count, what, remedy)
