"""What a classifier starts from: a finished run or, with none, a backbone or the vectors alone."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metalearn.backbones.backbone import PREFIX
from metalearn.data import Dataset, FrozenTrunk
from metalearn.data.forms import Form, form_of
from metalearn.data.sources import list_dataset
from metalearn.data.summary import announce
from metalearn.errors import InputError
from metalearn.runs.embedding import DEFAULT_TRUNK, embedded
from metalearn.runs.settings.reading import reading_of
from metalearn.runs.sources import parts_of
from metalearn.runs.stages.contract import check_ways
from metalearn.runs.stages.loading import open_run, trained_parts
from metalearn.runs.stages.new_data import known_names, read_for
from metalearn.runs.stages.parts import Stages, blank_examples, trunk_module
from metalearn.runs.stages.plan import Plan
from metalearn.runs.stages.planning import Request, new_plan
from metalearn.runs.store.folder import RunFolder
from metalearn.tasks import PyTree

Support = str | os.PathLike[str] | Dataset

_TFDS_SIDE = 224
_UNCHECKED = "The run drew your own tasks, so it can't check that these examples are new to it."

logger = logging.getLogger(__name__)


class Origin(NamedTuple):
    """All that is fixed before the user's examples are fitted.

    Attributes:
        listed: The examples as they were given.
        support: The same, in the `form` that the stages read.
        seen: Gives the fingerprints of the inputs that trained the state.
        caveat: What must be said beside a certificate.
        saved: The run's description of its own data.
    """

    plan: Plan
    stages: Stages
    state: PyTree
    form: Form
    listed: Dataset
    support: Dataset
    seen: Callable[[], np.ndarray]
    caveat: str = ""
    saved: Mapping[str, Any] = {}


def from_run(
    folder: RunFolder, support: Support, changes: dict[str, Any], *, method: Any, trunk: Any
) -> Origin:
    """The run's encoder and meta-learned state."""
    plan, record = open_run(folder, method=method, trunk=trunk)
    listed, form = read_for(plan, record["data"], support, changes), record["data"]["inputs"]
    is_natural = bool(plan.config.task_column)
    listed = _one_task(listed) if is_natural else _pooled(listed)
    changes = {name: value for name, value in changes.items() if name != "task_column"}
    plan, ways = replace(plan, config=replace(plan.config, **changes)), len(listed.class_names)
    stages, state = trained_parts(folder, plan, form)
    blank = blank_examples(plan, stages, form, ways=ways, count=len(listed.labels))
    check_ways(plan, state, blank, f"{listed.name} has {ways}")
    caveat = "" if parts_of(record["data"])["train"] else _UNCHECKED
    if is_natural and known_names(listed, record["data"], plan.parts_learned_from(record["data"])):
        caveat = "The run learned from a task of this name. The bound is void if it saw these rows."
    examples = _through_backbone(plan, listed)
    return Origin(plan, stages, state, form, listed, examples, folder.seen, caveat, record["data"])


def from_nothing(support: Support, changes: dict[str, Any], *, trunk: Any) -> Origin:
    """Logistic regression: on a backbone's features of images, or on vectors as they are."""
    if not (trunk is None or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")
    side = changes.get("image_size") or _TFDS_SIDE
    listed = _pooled(list_dataset(support, reading_of(changes), (side, side)))
    if are_vectors := listed.inputs.ndim == 2:
        if trunk or "image_size" in changes:
            raise InputError(f"{listed.name} holds vectors. Leave out --trunk and --image-size.")
    elif trunk is None:
        logger.info("Using the backbone %s. --trunk picks another.", DEFAULT_TRUNK)
    trunk = "none" if are_vectors else trunk or DEFAULT_TRUNK
    settings = {"method": "logistic", "trunk": trunk, "unit_length": False, "data": listed.name}
    plan = new_plan(Request.of(settings | changes | {"task_column": ""}), None)
    examples = _through_backbone(plan, listed)
    stages = {"trunk": FrozenTrunk(trunk_module(plan), {}, {})}
    form = form_of(examples.inputs, examples.features)
    return Origin(plan, stages, {}, form, listed, examples, lambda: np.zeros(0, "<u8"))


def class_sizes(support: Dataset) -> dict[str, int]:
    """Each class's number of examples."""
    names = support.class_names
    return dict(zip(names, np.bincount(support.labels, minlength=len(names)).tolist(), strict=True))


def _through_backbone(plan: Plan, listed: Dataset) -> Dataset:
    if (backbone := plan.backbone) is None:
        return listed
    announce(listed)  # Otherwise that waits until nothing more can be refused.
    return embedded(backbone, listed)


def _pooled(support: Dataset) -> Dataset:
    """Examples of classes, if a classifier can be learned from them. Their tasks don't matter."""
    if support.targets is not None:
        raise InputError(
            "Regression starts from a run on other tasks. Make one with `metalearn run "
            "--task-column NAME --target-column NAME --method biased-regularisation`."
        )
    if len(sizes := class_sizes(support)) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    if len(support.task_names) < 2:
        return support
    note = "Its tasks are pooled. A bound is void if the examples of one task are alike."
    return replace(support, notes=(*support.notes, note))


def _one_task(support: Dataset) -> Dataset:
    if len(support.task_names) > 1:
        raise InputError(
            f"{support.name} holds {len(support.task_names):,} tasks, such as "
            f"{support.task_names[0]!r}. Give the rows of the one new task."
        )
    return support
