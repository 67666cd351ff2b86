"""What a classifier saves, and how its folder is written and read."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import safetensors.numpy
from msgspec import Struct

from metalearn.claims import Claim
from metalearn.classifiers.network import Arrays, BuiltIn, FromRun
from metalearn.encoders import AnyEncoder
from metalearn.errors import DamagedError, InputError
from metalearn.evaluation.problems import AnyProblem
from metalearn.files import appearing_whole, append, check_writable, local_path
from metalearn.migrations import classifiers as migrations
from metalearn.records import as_json, json_bytes, sealed, typed
from metalearn.rendering import REPORT

PICTURES = CONFUSION, CONFIDENCE, MISTAKES = "confusion.png", "confidence.png", "mistakes.png"
_RECORD, _ARRAYS = "classifier.json", "arrays.safetensors"


class DoubtfulLabel(NamedTuple):
    """An example's `place` and `label`, and the class that a fit to the others found likelier."""

    place: str
    label: str
    likelier: str
    probability: float


class ClassifierRecord(Struct, frozen=True, kw_only=True):
    """All that a classifier uses, but for its arrays.

    Attributes:
        classes: The number of examples of each class, in the order of the outputs.
        problem: What is predicted, and how that is judged.
        encoder: What turns inputs into numbers.
        columns: The headers that the examples' table had for its labels, its tasks and the like.
        network: What turns those numbers into outputs.
        offsets: What is added to each output.
        seed: The seed of the split and of the fit.
        guarantee: What is promised of the default predictions.
        gibbs_guarantee: What is promised of predictions from random draws of the weights.
        temperature: What the outputs are divided by, after their offsets.
        penalty: That of a head that tuned itself.
        notes: Sentences on what the fit chose.
        schema: What each column of the examples' table was taken for, by its header.
        held_out: The number of examples that a hold-out certificate is from.
        groups: The number of groups that those are, if whole groups were held out.
        confusion: Each true class, predicted class and count that occurred among them.
        population: The inputs that its certificates are about.
        is_given: Whether the user gave the held-out examples apart from the others.
        exact_head: `Network.exact_head`, for the default predictions.
        exact_gibbs_head: The same, for random draws of the weights.
        version: The release of metalearn that made it, if that is known.
        fitted_a_sample: Whether it learned from rows that `suggest` drew to certify.
    """

    classes: dict[str, int]
    problem: AnyProblem
    encoder: AnyEncoder
    columns: dict[str, str]
    network: BuiltIn | FromRun
    offsets: tuple[float, ...]
    seed: int
    guarantee: Claim
    gibbs_guarantee: Claim
    temperature: float = 1.0
    penalty: float | None = None
    notes: tuple[str, ...] = ()
    schema: dict[str, str] = {}
    held_out: int = 0
    groups: int = 0
    confusion: tuple[tuple[int, int, int], ...] = ()
    population: str
    is_given: bool = False
    exact_head: bool = False
    exact_gibbs_head: bool = False
    version: str = ""
    fitted_a_sample: bool = False
    doubtful: tuple[DoubtfulLabel, ...] = ()


class Saved(NamedTuple):
    """The content of a classifier's folder. The pictures, by name, include its page."""

    record: ClassifierRecord
    arrays: Arrays
    pictures: dict[str, bytes]


def check_vacant(path: str | os.PathLike[str]) -> Path:
    """The place for a new classifier, unless something is there already."""
    target = local_path(path).expanduser().resolve()
    if os.path.lexists(target) and not (target.is_dir() and not os.listdir(target)):
        raise InputError(f"{path} already exists. Remove it, or give another --out.")
    check_writable(target)
    return target


def write_folder(path: str | os.PathLike[str], saved: Saved) -> None:
    """Writes a classifier in the newest format."""
    arrays = safetensors.numpy.save(dict(saved.arrays))
    record = {"format": migrations.CLASSIFIER_FORMAT, **as_json(saved.record)}
    record["arrays"] = hashlib.sha256(arrays).hexdigest()
    write_files(path, {_RECORD: json_bytes(sealed(record)), _ARRAYS: arrays, **saved.pictures})


def write_files(path: str | os.PathLike[str], files: dict[str, bytes]) -> None:
    """Writes a new folder of these files, which appears whole or not at all."""
    with appearing_whole(check_vacant(path)) as scratch:
        scratch.mkdir()
        for name, content in files.items():
            append(scratch / name, content)


def is_classifier(folder: Path) -> bool:
    """Whether a folder has a classifier's record."""
    return os.path.isfile(folder / _RECORD)


def read_folder(folder: Path) -> Saved:
    """A folder of any released format."""
    if not is_classifier(folder):
        raise InputError(f"{folder} is not a classifier. Make one with `metalearn adapt`.")
    path = folder / _RECORD
    try:
        content = migrations.read_classifier_file(path)
        record = typed(content, ClassifierRecord, path)
    except DamagedError as error:
        raise InputError(f"{error} Restore it, or adapt again.") from error
    try:
        if "arrays" in content:
            arrays = _read_arrays(folder / _ARRAYS, content["arrays"])
        else:
            arrays = migrations.checkpointed_weights(folder)
    except InputError as error:
        raise InputError(f"The weights in {folder} are damaged. Adapt again.") from error
    if arrays is None:
        raise InputError(f"{folder} has lost its weights. Copy the whole folder.")
    names = {*PICTURES, REPORT} - {*content.get("private", ())}
    shown = (name for name in sorted(names) if (folder / name).is_file())
    pictures = {name: (folder / name).read_bytes() for name in shown}
    return Saved(record, arrays, pictures)


def _read_arrays(path: Path, digest: str) -> Arrays | None:
    if not path.is_file():
        return None
    if hashlib.sha256(content := path.read_bytes()).hexdigest() != digest:
        raise DamagedError(f"{path} doesn't match its digest.")
    return safetensors.numpy.load(content)
