"""Makes a method of a user's bare learner, whose fields take the place of the settings."""

import gc
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx

from metalearn.errors import InputError
from metalearn.evaluation.information import is_noisy
from metalearn.evaluation.predicting import is_transductive
from metalearn.learners import PacBayesLearner
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.learners.pacoh import pacoh
from metalearn.models.network import Model
from metalearn.runs.methods.method import Method, Settings, check_fixed_tasks
from metalearn.runs.methods.noisy import visited_counts
from metalearn.runs.settings import Config
from metalearn.tasks import Examples, TaskMap

FUNCTIONS = ("init", "step", "adapt", "predict")


def method_around(learner: Any) -> Method:
    """Trains on fresh tasks, unless the learner is of a kind that needs a fixed set."""
    if lacking := [name for name in FUNCTIONS if not callable(getattr(learner, name, None))]:
        raise InputError(
            f"--method must be a name, a Method, or a learner with {', '.join(FUNCTIONS)}. "
            f"This {type(learner).__name__} has no `{lacking[0]}`."
        )
    pac_bayes, has_network = pac_bayes_of(learner), _holds_network(learner)
    posteriors, is_wrapper = pac_bayes and pac_bayes.num_tasks, pac_bayes is not learner
    if isinstance(learner, pacoh):  # It stores none, but counts its tasks in the same way.
        posteriors, is_wrapper = learner.num_tasks, False
    defaults: dict[str, Any] = {"steps": 1000, "train_tasks": posteriors or 0}
    if has_network:
        defaults["trunk"] = "none"
    if is_transductive(learner):
        defaults["transductive"] = True

    def build(config: Config, model: Model, map_tasks: TaskMap) -> Any:
        has_map = is_dataclass(learner) and any(x.name == "map_tasks" for x in fields(learner))
        if has_map and learner.map_tasks is jax.vmap:
            return replace(learner, map_tasks=map_tasks)
        return learner

    def derive(values: Settings, chosen: Settings, earlier: Settings | None) -> Settings:
        derived: dict[str, Any] = {"adapt_trunk": has_network and values["trunk"] == "none"}
        if is_noisy(learner):
            derived["train_tasks"] = visited_counts(values, chosen, earlier)["train_tasks"]
        return derived

    def check(config: Config) -> None:
        if posteriors and not is_wrapper and config.train_tasks != posteriors:
            raise InputError(
                f"The learner's num_tasks is {posteriors}, and --train-tasks is "
                f"{config.train_tasks}. Leave out --train-tasks."
            )
        if is_noisy(learner):
            check_fixed_tasks(config, "bounds the gap to its training tasks")

    return Method(
        name=type(learner).__name__.lstrip("_"),
        build=build,
        reads=(),
        defaults=defaults,
        trunk_defaults={"unit_length": False},
        derive=derive,
        check=check,
        reads_codes=pac_bayes is not None and (not is_wrapper or _needs_codes(pac_bayes)),
        reads_queries=not ((posteriors and not is_wrapper) or getattr(learner, "joint", False)),
    )


def _holds_network(subject: Any, depth: int = 12) -> bool:
    """Whether a Flax module is among the object's fields, or what its functions close over."""
    if isinstance(subject, nn.Module | nnx.Module):
        return True
    if depth == 0 or inspect.isclass(subject) or inspect.ismodule(subject):
        return False
    parts: Iterable[Any]
    if isinstance(subject, Mapping | list | tuple):
        parts = subject.values() if isinstance(subject, Mapping) else subject
    elif isinstance(subject, partial):
        parts = subject.func, subject.args, subject.keywords
    elif inspect.isfunction(subject):
        parts = gc.get_referents(*subject.__closure__ or ())  # An empty cell has none.
    else:
        of_class = (
            x for x in vars(type(subject)).values() if isinstance(x, nn.Module | nnx.Module)
        )
        parts = *getattr(subject, "__dict__", {}).values(), *of_class
    return any(_holds_network(part, depth - 1) for part in parts)


def _needs_codes(learner: PacBayesLearner) -> bool:
    """Whether the learner's prior refuses examples that have no codes."""
    example = Examples(jnp.zeros((1, 1)), jnp.zeros(1, int), jnp.ones(1, bool), num_classes=1)
    try:
        learner.prior_predictor.init(jax.random.key(0), example, (1, 2))
    except ValueError:
        return True
    return False
