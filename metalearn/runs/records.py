"""What `run.json` says of a run: its data, its settings, any own code and any backbone."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from msgspec import Struct

from metalearn.data import Dataset
from metalearn.encoders import ImageEncoder, VectorEncoder
from metalearn.encoders.backbone import BackboneRecord
from metalearn.errors import DamagedError, InputError
from metalearn.evaluation.problems import AnyProblem, Regression
from metalearn.migrations.classifiers import with_kind
from metalearn.records import as_json, typed
from metalearn.runs.settings import all_checked, mean_ways
from metalearn.runs.settings.judging import problem_type
from metalearn.text import listed, printable


class Target(Struct, frozen=True):
    """The mean and the standard deviation of a regression's training targets."""

    centre: float
    scale: float


class DataRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What identifies a run's data, and how it was split.

    Attributes:
        name: What reports call it.
        synthetic: Whether a program drew it.
        digest: A hash of its content.
        inputs: Brings new inputs to the form that the run's trunk reads.
        target: For a regression, what standardises the targets.
        classes: The classes of each part of the split, if the tasks are episodes.
        labels: The classes that natural tasks share.
        commonest: The share of all the rows that the commonest of those has.
        tasks: The natural tasks of each part of the split.
        encoder_tasks: Those that the encoder learned from, if they are not the training tasks.
        seen_in_training: After `score`: how many of the examples the run had been trained on.
        known_to_the_run: After `score`: the classes or tasks whose names the run had learned from.
    """

    name: str
    synthetic: bool
    digest: str
    inputs: VectorEncoder | ImageEncoder
    target: Target | None = None
    classes: dict[str, list[str]]
    labels: list[str] | None = None
    commonest: float = 0.0
    tasks: dict[str, list[str]] | None = None
    encoder_tasks: list[str] | None = None
    seen_in_training: int = 0
    known_to_the_run: list[str] = []

    @classmethod
    def from_json(cls, entry: Mapping[str, Any]) -> Self:
        """The record for the `data` entry of a file, which keeps the target among the inputs."""
        inputs = with_kind(entry["inputs"])
        return typed({**entry, "inputs": inputs, "target": inputs.get("target")}, cls, "The data")

    def to_json(self) -> dict[str, Any]:
        """The `data` entry of a file."""
        entry = as_json(self)
        del entry["inputs"]["kind"]
        if self.target:
            entry["inputs"]["target"] = entry.pop("target")
        return entry

    @property
    def members(self) -> dict[str, list[str]]:
        """The natural tasks, or else the classes, of each part. A user's own source has neither."""
        return self.tasks or self.classes

    def problem(self, settings: Mapping[str, Any], ways: int | None = None) -> AnyProblem:
        """The problem that the settings pose on this data, for their own classes or so many."""
        if self.target:
            centre, scale = self.target.centre, self.target.scale
            return Regression(centre=centre, scale=scale, cap=settings["loss_cap"])
        kind: Any = problem_type(settings)
        shares = {} if kind.is_balanced else {"commonest": self.commonest}
        return kind(ways=ways or mean_ways(settings["ways"]), **shares)

    def known_names(self, dataset: Dataset, parts: Iterable[str]) -> list[str]:
        """Another data set's natural tasks, or else its classes, that are named in these parts.

        Classes that are only numbered tell nothing, as nearly all data sets count from the start.
        """
        known = {name for part in parts for name in self.members[part]}
        if self.tasks:
            return [name for name in dataset.task_names if name in known]
        return [name for name in dataset.class_names if name in known and not name.isdecimal()]

    def check_new(self, refusal: type[InputError]) -> None:
        """Raises `refusal` if these tasks, or their classes, don't count as new to the run."""
        if self.known_to_the_run:
            names = printable(listed(self.known_to_the_run, 3))
            raise refusal(
                f"The run learned from {names}. If yours only share those names, rename them."
            )


class ScoredRun(Struct, frozen=True):
    """The run that a folder of scores is about: its data's name, and its weights' digest."""

    name: str
    weights: str


class RunRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The content of `run.json`.

    Attributes:
        version: The release of metalearn that last wrote it, if that recorded one.
        data: What was trained or scored on.
        settings: Those that the run's release had. A newer one had its default there.
        own: The descriptions of the `method` and the `trunk`, if they are the user's.
        backbone: The pre-trained model that gave the features, if any.
        trained_on: Only in a folder that `score` wrote.
    """

    version: str = ""
    data: DataRecord
    settings: dict[str, Any]
    own: dict[str, dict[str, str]] = {}
    backbone: BackboneRecord | None = None
    trained_on: ScoredRun | None = None

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        """The record for a file's content. It raises `DamagedError` if there is none."""
        try:
            all_checked(content["settings"])
            return typed({**content, "data": DataRecord.from_json(content["data"])}, cls, "It")
        except (InputError, KeyError, TypeError) as error:
            raise DamagedError("This is not a run's record.") from error

    def to_json(self) -> dict[str, Any]:
        """A file's content, without its format and its digest."""
        return as_json(self) | {"data": self.data.to_json()}
