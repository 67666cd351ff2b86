"""Calls a Linen trunk as its author wrote it, while the library decides what is random."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import flax.linen as nn
from jax import Array

BATCH_STATS = "batch_stats"
"""Stock batch norm's collection. It is measured whenever it is mutable, and else only read."""

_TRAINING_FLAGS = ("train", "training", "is_training")
_TESTING_FLAGS = ("deterministic", "use_running_average")
_DROPOUT_LAYERS = (nn.Dropout, nn.MultiHeadDotProductAttention)


def wanted_arguments(trunk: Any, *, mask: Array | None, train: bool, **more: Any) -> dict[str, Any]:
    """Of the mask, the usual flags for training and `more`, those that a trunk takes."""
    flags = dict.fromkeys(_TRAINING_FLAGS, train) | dict.fromkeys(_TESTING_FLAGS, not train)
    taken = inspect.signature(trunk.__call__).parameters
    return {name: value for name, value in {"mask": mask, **flags, **more}.items() if name in taken}


def stock_layers(*, dropout: bool) -> AbstractContextManager[None]:
    """Sets the mode of Flax's dropout and batch norm, however a trunk has wired them.

    One `train` flag can't say "dropout, but stored statistics", and some trunks have none.
    """

    def intercept(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if context.method_name != "__call__" or not (mode := _mode(layer, dropout)):
            return call(*args, **kwargs)
        given = inspect.signature(context.orig_method).bind(*args, **kwargs)
        for name, value in mode.items():
            object.__setattr__(layer, name, value)  # It is a copy that lasts for this call.
            if name in given.arguments:
                given.arguments[name] = None
        return call(*given.args, **given.kwargs)

    return nn.intercept_methods(intercept)


def _mode(layer: nn.Module, dropout: bool) -> dict[str, Any]:
    if isinstance(layer, _DROPOUT_LAYERS):
        return {"deterministic": not dropout}
    if isinstance(layer, nn.BatchNorm):
        # With no momentum, the running average is the batch's own statistics.
        is_measuring = layer.is_mutable_collection(BATCH_STATS)
        return {"use_running_average": not is_measuring, "momentum": 0.0}
    return {}
