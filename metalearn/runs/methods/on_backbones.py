"""The methods that can meta-train a backbone, and their defaults for that."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array

from metalearn.errors import InputError
from metalearn.models.network import to_unit_length
from metalearn.runs.methods.method import Method, Settings
from metalearn.runs.settings import Config

_SHARED: dict[str, Any] = {"adapt_trunk": False, "train_tasks": 0, "steps": 120, "task_batch": 1}
_SHARED |= {"trunk_lr": 5e-5, "warm_up": 0.1, "checkpoint_every": 50}
_DEFAULTS: dict[str, Settings] = {
    "lml": {"head_lr": 1e-3},
    "proto": {},
    "matching": {},
    "anil": {"head_lr": 1e-3, "inner_lr": 150.0, "inner_steps": 5},
    "r2d2": {"head_lr": 1e-3, "strength": 0.02},
}
SHARPNESS = 20.0
"""Logits start at about this many times a cosine. It was chosen on HWU64's validation classes."""
_LENGTHS = {"proto": math.sqrt(SHARPNESS / 2)}
_WAYS = 20


class OfLength(nn.Module):
    """All that is left of the trunk once its features are computed: their scaling.

    They aren't centred, as training moves them. The length is a param, since a learner needs one.
    """

    length: float

    @classmethod
    def for_run(cls, config: Config) -> "OfLength":
        return cls(_LENGTHS.get(config.method, 1.0))

    @nn.compact
    def __call__(self, features: Array) -> Array:
        return self.param("scale", lambda _: jnp.float32(self.length)) * to_unit_length(features)


def on_backbone(method: Method, *, is_built_in: bool) -> Method:
    """The method as `--train-backbone` runs it: on fresh episodes with queries, and no codes."""
    if not (is_built_in and method.name in _DEFAULTS):
        raise InputError(
            f"--train-backbone needs one of these as --method, with its default --objective: "
            f"{', '.join(_DEFAULTS)}."
        )
    unread = {"class_means", "class_names", "centre_tasks", "transductive"}
    return replace(
        method,
        reads=tuple(name for name in method.reads or () if name not in unread),
        defaults={**method.defaults, **_SHARED, **_DEFAULTS[method.name]},
        derive=partial(_episodes, method),
        check=_check,
        reads_codes=False,
        reads_queries=True,
    )


def _episodes(
    method: Method, values: Settings, chosen: Settings, earlier: Settings | None
) -> Settings:
    """A step costs as much as its examples, and many classes teach more than many shots."""
    ways = values["ways"] if method.fixes_ways else _WAYS
    return {"train_ways": ways, "train_shots": 1, "train_queries": 2}


def _check(config: Config) -> None:
    if config.train_tasks or not config.train_queries or config.task_column:
        raise InputError(
            "--train-backbone draws fresh episodes with queries from the classes. Leave out "
            "--train-tasks, --task-column and --train-queries 0."
        )
    if config.metric or config.transductive or config.bfloat16 or not config.unit_length:
        raise InputError(
            "--train-backbone can't go with --metric, --transductive, --bfloat16 or "
            "--no-unit-length."
        )
