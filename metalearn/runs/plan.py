"""A run's plan: its settings, method and trunk, its stages, and its random keys."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, NamedTuple

import jax
from jax import Array

from metalearn.backbones import Backbone
from metalearn.encoders.backbone import BackboneRecord
from metalearn.errors import InputError
from metalearn.evaluation.problems import AnyProblem
from metalearn.reading import ReadingOptions
from metalearn.runs.methods.method import Method
from metalearn.runs.own_code import Description
from metalearn.runs.records import DataRecord, RunRecord
from metalearn.runs.settings import FIELDS, Config, count_of, most_of, names_in, schema
from metalearn.runs.settings.judging import problem_type
from metalearn.runs.trunks import Trunk

ENCODER_STAGES = ("trunk", "metric", "autoencoder", "anchors")

STREAMS = (
    *("trunk", "autoencoder", "anchors", "meta", "train tasks", "test tasks", "adaptation"),
    *("certificate", "gap", "holdout", "metric", "forecast", "centre", "centre tasks"),
    *("theorems", "environment risk"),
)
"""A stream's position is folded into the seed. Append only: saved runs depend on the order."""

ALWAYS_READ = (
    *names_in(schema.Main, schema.Data, schema.Tasks, schema.Trunk, schema.Pretraining),
    *names_in(ReadingOptions, schema.Guarantees, schema.Machine),
    *("train_ways", "train_shots", "metric", "legacy"),
)


class Shape(NamedTuple):
    """A task's classes, and the support and query examples of each, or of a whole natural task."""

    ways: int
    shots: int
    queries: int


@dataclass(frozen=True, eq=False)
class Plan:
    """What is run.

    `own` describes the `method` and the `trunk`, if they are the user's. `changed` names the
    settings that the user has moved from their defaults.
    """

    config: Config
    method: Method
    trunk: Trunk
    own: Mapping[str, Description]
    load_backbone: Callable[[], Backbone | None]
    changed: tuple[str, ...] = ()

    def record(self, data: DataRecord) -> RunRecord:
        """What a folder keeps of this plan, on that data."""
        return RunRecord(
            version=version("metalearn"),
            data=data,
            settings=asdict(self.config),
            own=dict(self.own),
            backbone=BackboneRecord.of(self.backbone) if self.backbone else None,
        )

    def changed_to(self, **settings: Any) -> "Plan":
        return replace(self, config=replace(self.config, **settings))

    @property
    def backbone(self) -> Backbone | None:
        """That of an `hf:` trunk. It is downloaded when it is first needed."""
        return self.load_backbone()

    @property
    def problem_type(self) -> type[AnyProblem]:
        return problem_type(vars(self.config))

    @property
    def stages(self) -> list[str]:
        """The stages that train something, in order."""
        needed = {
            "trunk": True,
            "metric": self.config.metric,
            "autoencoder": self.method.reads_codes and self.config.embedding == "autoencoder",
            "anchors": self.method.reads_codes,
            "meta": self.method.meta_trains,
        }
        return [stage for stage, is_needed in needed.items() if is_needed]

    @property
    def validates(self) -> bool:
        """Whether meta-training keeps its best state."""
        return self.method.meta_trains and self.config.validate_every > 0

    @property
    def centres(self) -> bool:
        """Whether the hyperprior is centred on other tasks before meta-training."""
        return "centre_tasks" in self.settings_read and self.config.centre_tasks > 0

    @cached_property
    def settings_read(self) -> set[str]:
        """The settings that the run and its method read. The others change nothing."""
        method = self.method
        names = {*ALWAYS_READ, *(FIELDS if method.reads is None else method.reads)}
        if method.meta_trains:
            names |= {*names_in(schema.MetaTraining)} - {"train_queries"}
        if method.reads_queries:
            names.add("train_queries")
        if self.config.metric:
            names.update(names_in(schema.Metric))
        # Only a method that lists it is known to have a hyperprior to centre.
        if "centre_tasks" not in (method.reads or ()):
            names -= {*names_in(schema.Centring)}
        elif self.config.centre_tasks == 0:
            names -= {"centre_steps", "centre_penalty"}
        if method.reads_codes:
            names.update(names_in(schema.Coding))
        return names

    @property
    def ignored(self) -> list[str]:
        """The changed settings that nothing reads."""
        return [name for name in self.changed if name not in self.settings_read]

    def parts_learned_from(self, data: DataRecord) -> tuple[str, ...]:
        """The parts of the data that shape or choose the state or the encoder."""
        is_chosen = self.validates or self.config.metric or self.config.chosen_among > 1
        return ("train", "val") if is_chosen or data.encoder_tasks is not None else ("train",)

    def shape(self, part: str) -> Shape:
        """Of a part's tasks, with any padding. Training tasks without queries are joint sets."""
        return Shape(*map(most_of, self._sizes(part)))

    def ranges(self, part: str) -> Shape:
        """The same, with `(least, most)` for ways or shots that each task draws for itself."""
        sizes: Any = map(count_of, self._sizes(part))
        return Shape(*sizes)

    def check_one_shape(self, part: str, refusal: type[InputError]) -> None:
        """Raises `refusal` if a part's tasks differ in their ways or their shots."""
        if self.ranges(part) != self.shape(part):
            prefix = "--train-" if part == "train" else "--"
            raise refusal(
                f"It is for tasks of one size. Give {prefix}ways and {prefix}shots one number "
                "each, and no range."
            )

    def _sizes(self, part: str) -> tuple[int | str, ...]:
        config, has_classes = self.config, self.problem_type.has_classes
        if part != "train":
            return config.ways if has_classes else 1, config.shots, config.queries
        queries = config.train_queries if self.method.reads_queries else 0
        return config.train_ways if has_classes else 1, config.train_shots, queries


def stream_key(config: Config, stream: str) -> Array:
    """The key of one stream of randomness. No method or setting but the seed changes it."""
    seed = config.encoder_seed if stream in ENCODER_STAGES else config.seed
    return jax.random.fold_in(jax.random.key(seed), STREAMS.index(stream))


def tasks_key(config: Config, part: str) -> Array:
    return stream_key(config, "train tasks" if part == "train" else "test tasks")


def meta_keys(config: Config, stage: str = "meta") -> Array:
    """Meta-training's keys: of the first state, of the order of tasks, and of the steps."""
    return jax.random.split(stream_key(config, stage), 3)
