"""Which stages a run has, and what each one's result depends on."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Any

import jax
from jax import Array

from metalearn.runs.config import MACHINE_SETTINGS, Config
from metalearn.runs.methods import method_of
from metalearn.runs.settings import FOLLOWS, flag

ENCODER_STAGES = ("trunk", "autoencoder", "anchors")

STREAMS = (*ENCODER_STAGES, "meta", "train tasks", "test tasks", "adaptation", "certificate", "gap")
"""A stream's position is folded into the seed. Append only: saved runs depend on the order."""


def stream_key(config: Config, stream: str) -> Array:
    """The key of one stream of randomness. No method or setting but the seed changes it."""
    seed = config.encoder_seed if stream in ENCODER_STAGES else config.seed
    return jax.random.fold_in(jax.random.key(seed), STREAMS.index(stream))


def meta_keys(config: Config) -> Array:
    """Meta-training's keys: of the first state, of the order of tasks, and of the steps."""
    return jax.random.split(stream_key(config, "meta"), 3)


def training_stages(config: Config) -> list[str]:
    """The stages that train something, in order."""
    method = method_of(config)
    needed = {
        "trunk": True,
        "autoencoder": method.reads_codes and config.embedding == "autoencoder",
        "anchors": method.reads_codes,
        "meta": method.meta_trains,
    }
    return [stage for stage, is_needed in needed.items() if is_needed]


def encoder_settings(config: Config) -> dict[str, Any]:
    """All that the encoder depends on, apart from the data."""
    stages = [stage for stage in training_stages(config) if stage in ENCODER_STAGES]
    names = ["adapt_trunk", *(name for stage in stages for name in _settings_of(stage, config))]
    return {name: getattr(config, name) for name in names}


def _settings_of(stage: str, config: Config) -> list[str]:
    stages = {stage, config.embedding} if stage == "anchors" else {stage}
    names = [field.name for field in fields(Config) if field.metadata["trains"] in stages]
    if stage == "meta" and method_of(config).reads_queries:
        names += ["train_queries", "transductive"]
    return [*names, "encoder_seed", "rotate_classes"] if stage in ENCODER_STAGES else names


def differences(stage: str, config: Config, other: Mapping[str, Any]) -> list[str]:
    """In words, the settings of `other` that would have trained this stage differently."""
    # A setting that is newer than the other run had its default there.
    wanted, found = asdict(config), asdict(Config()) | dict(other)
    return [
        f"{flag(name)}{f' (which follows {flag(FOLLOWS[name])})' if name in FOLLOWS else ''} "
        f"was {found[name]} and is now {wanted[name]}"
        for name in _settings_of(stage, config)
        if found[name] != wanted[name]
    ]


def scoring_changes(config: Config, earlier: Mapping[str, Any] | None) -> list[str]:
    """In words, the settings that a resumed run's result may change by."""
    wanted, left_out = asdict(config), {"data", "split", *MACHINE_SETTINGS}
    return [
        f"{flag(name)} was {value} and is now {wanted[name]}"
        for name, value in (earlier or {}).items()
        if name not in left_out and value != wanted[name]
    ]
