"""The line that says what was read."""

import logging

import numpy as np

from metalearn.data.dataset import Dataset, InputKind
from metalearn.text import counted, listed

logger = logging.getLogger(__name__)


def announce(data: Dataset) -> None:
    """Logs the line. It is a warning if anything was left out or decided for the user."""
    headers = data.features or [x for x, use in data.schema.items() if use != "label"]
    features = f" ({listed(headers, 4)})" if headers else ""
    facts = [_inputs(data) + features, *(_groups(data) if data.class_names else ())]
    sentences = [f"Read {data.name}: {', '.join(facts)}.", *data.notes]
    if data.left_out:
        sentences.append(f"Left out: {'; '.join(data.left_out)}.")
    logger.log(logging.WARNING if sentences[1:] else logging.INFO, "%s", " ".join(sentences))


def _inputs(data: Dataset) -> str:
    inputs = data.inputs
    if (kind := InputKind.of(inputs)) is InputKind.VECTORS:
        width = len(data.features) or inputs.shape[1]
        return f"{counted(len(inputs), 'vector')} of {counted(width, 'feature')}"
    if kind is InputKind.TEXTS:
        empty = sum(not text.strip() for text in inputs)
        return counted(len(inputs), "text") + (f" ({empty:,} empty)" if empty else "")
    shape = f" of {'×'.join(map(str, inputs.shape[1:]))}" if kind is InputKind.IMAGES else ""
    return counted(len(inputs), "image") + shape


def _groups(dataset: Dataset) -> list[str]:
    if dataset.targets is None:
        facts = [f"in {_sizes(dataset.labels, 'class')} ({listed(dataset.class_names, 3)})"]
        facts += [f"labelled by {x!r}" for x, use in dataset.schema.items() if use == "label"]
    else:
        low, high = dataset.targets.min(), dataset.targets.max()
        facts = [f"with {dataset.class_names[0]!r} from {low:g} to {high:g}"]
    if dataset.tasks is not None:
        facts.append(f"in {_sizes(dataset.tasks, 'task')}")
    if dataset.groups is not None:
        facts.append(f"in {_sizes(np.unique(dataset.groups, return_inverse=True)[1], 'group')}")
    if dataset.split:
        facts.append(f"with its own split of {'/'.join(str(len(x)) for x in dataset.split)}")
    return facts


def _sizes(codes: np.ndarray, noun: str) -> str:
    sizes = np.bincount(codes[codes >= 0])
    extremes = dict.fromkeys(f"{size:,}" for size in (sizes.min(), sizes.max()))
    return f"{counted(len(sizes), noun)} of {' to '.join(extremes)}"
