"""Says in one line what was read."""

import logging

import numpy as np

from metalearn.data.dataset import Dataset
from metalearn.data.rows import Rows
from metalearn.data.words import counted, listed

logger = logging.getLogger(__name__)


def announce(data: Dataset | Rows) -> None:
    """Logs the line. It is a warning if anything was left out or decided for the user."""
    features = f" ({listed(data.features, 4)})" if data.features else ""
    facts = [_inputs(data.inputs) + features, *(_groups(data) if isinstance(data, Dataset) else ())]
    sentences = [f"Read {data.name}: {', '.join(facts)}.", *data.notes]
    if data.left_out:
        sentences.append(f"Left out: {'; '.join(data.left_out)}.")
    logger.log(logging.WARNING if sentences[1:] else logging.INFO, "%s", " ".join(sentences))


def _inputs(inputs: np.ndarray) -> str:
    if inputs.ndim == 2:
        return f"{counted(len(inputs), 'vector')} of {counted(inputs.shape[1], 'feature')}"
    shape = f" of {'×'.join(map(str, inputs.shape[1:]))}" if inputs.ndim > 1 else ""
    return counted(len(inputs), "image") + shape


def _groups(dataset: Dataset) -> list[str]:
    if dataset.targets is None:
        facts = [f"in {_sizes(dataset.labels, 'class')} ({listed(dataset.class_names, 3)})"]
    else:
        low, high = dataset.targets.min(), dataset.targets.max()
        facts = [f"with {dataset.class_names[0]!r} from {low:g} to {high:g}"]
    if dataset.tasks is not None:
        facts.append(f"in {_sizes(dataset.tasks, 'task')}")
    if dataset.split:
        facts.append(f"with its own split of {'/'.join(str(len(x)) for x in dataset.split)}")
    return facts


def _sizes(codes: np.ndarray, noun: str) -> str:
    sizes = np.bincount(codes)
    extremes = dict.fromkeys(f"{size:,}" for size in (sizes.min(), sizes.max()))
    return f"{counted(len(sizes), noun)} of {' to '.join(extremes)}"
