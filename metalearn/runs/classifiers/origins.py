"""What a classifier starts from: a finished run or, with none, a backbone or the vectors alone."""

import logging
import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metalearn.backbones.backbone import PREFIX
from metalearn.data import Dataset, FrozenTrunk
from metalearn.data.forms import Form, form_of, read_labelled
from metalearn.data.sources import list_dataset
from metalearn.errors import InputError
from metalearn.runs.embedding import DEFAULT_TRUNK, embedded
from metalearn.runs.stages.contract import check_ways
from metalearn.runs.stages.loading import open_run, trained_parts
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
    """

    plan: Plan
    stages: Stages
    state: PyTree
    form: Form
    listed: Dataset
    support: Dataset
    seen: Callable[[], np.ndarray]
    caveat: str = ""


def from_run(
    folder: RunFolder, support: Support, changes: dict[str, Any], *, method: Any, trunk: Any
) -> Origin:
    """The run's encoder and meta-learned state."""
    plan, record = open_run(folder, method=method, trunk=trunk)
    plan, form = replace(plan, config=replace(plan.config, **changes)), record["data"]["inputs"]
    backbone = plan.backbone
    listed = (
        list_dataset(support, backbone.image_size) if backbone else read_labelled(support, form)
    )
    ways = len(class_sizes(listed))
    stages, state = trained_parts(folder, plan, form)
    blank = blank_examples(plan, stages, form, ways=ways, count=len(listed.labels))
    check_ways(plan, state, blank, f"{listed.name} has {ways}")
    caveat = "" if record["data"]["classes"]["train"] else _UNCHECKED
    examples = embedded(backbone, listed) if backbone else listed
    return Origin(plan, stages, state, form, listed, examples, folder.seen, caveat)


def from_nothing(support: Support, changes: dict[str, Any], *, trunk: Any) -> Origin:
    """Logistic regression: on a backbone's features of images, or on vectors as they are."""
    if not (trunk is None or str(trunk).startswith(PREFIX)):
        raise InputError("With no run, --trunk must be hf:NAME or hf:FOLDER. Others need training.")
    listed = list_dataset(support, changes.get("image_size") or _TFDS_SIDE)
    class_sizes(listed)
    if are_vectors := listed.inputs.ndim == 2:
        if trunk or "image_size" in changes:
            raise InputError(f"{listed.name} holds vectors. Leave out --trunk and --image-size.")
    elif trunk is None:
        logger.info("Using the backbone %s. --trunk picks another.", DEFAULT_TRUNK)
    trunk = "none" if are_vectors else trunk or DEFAULT_TRUNK
    settings = {"method": "logistic", "trunk": trunk, "unit_length": False, "data": listed.name}
    plan = new_plan(Request.of(settings | changes), None)
    examples = embedded(plan.backbone, listed) if plan.backbone else listed
    stages = {"trunk": FrozenTrunk(trunk_module(plan), {}, {})}
    return Origin(
        plan, stages, {}, form_of(examples.inputs), listed, examples, lambda: np.zeros(0, "<u8")
    )


def class_sizes(support: Dataset) -> dict[str, int]:
    """Each class's number of examples, if a classifier can be learned from them."""
    names = support.class_names
    sizes = dict(
        zip(names, np.bincount(support.labels, minlength=len(names)).tolist(), strict=True)
    )
    if len(names) < 2 or not all(sizes.values()):
        raise InputError(f"A classifier needs examples of two classes or more, and has {sizes}.")
    return sizes
