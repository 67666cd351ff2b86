"""What is compared and timed. Each check yields its findings."""

import shutil
import statistics
import time
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np

from experiments.benchmarks.workloads import in_jax
from metalearn import runs
from metalearn.backbones import load_backbone
from metalearn.data.readers.glyphs import draw_glyphs
from metalearn.runs.store.folder import RunFolder
from tests.backbones.tiny import write_checkpoint

# Training is in the platform's own precision, and a GPU may add in any order.
TRAINING, RESUMING = 0.1, 0.01
# These are in full precision. One query that changes sides moves a score, and no feature.
SCORES, CODES, FEATURES = 0.01, 1e-3, 1e-4

_STEPS, _SAVED_AT, _REPEATS = 30, 15, 3
_SMALL = {"shots": 5, "queries": 10, "test_tasks": 8, "train_tasks": 16, "task_batch": 4}
_SMALL |= {"steps": _STEPS, "checkpoint_every": _SAVED_AT, "certify": False, "pretrain_epochs": 0}
_ADAPTED = {"filters": 8, "adapt_trunk": True}
FAMILIES = {
    "lml": {"filters": 16, "pretrain_epochs": 3, "pretrain_batch": 64, "shots": 10}
    | {"coder": "sparse", "anchors": 16, "certify": True, "forecast_tasks": 20},
    "ml-am": _ADAPTED | {"adapt_steps": 10},
    "maml": _ADAPTED,
    "proto": _ADAPTED,
    "noisy-reptile": {"trunk": "none", "adapt_trunk": False, "certify": True, "gap_tasks": 16},
    "biased-regularisation": {"trunk": "none", "adapt_trunk": False},
}
BACKBONES = ("dinov2", "bottleneck")
_SCORED = ("accuracy", "prior_accuracy", "holdout_certificate", "certificate", "forecast")


class Comparison(NamedTuple):
    what: str
    difference: float
    limit: float

    @property
    def passed(self):
        return self.difference <= self.limit  # NaN fails.


class Timing(NamedTuple):
    what: str
    first: float
    later: float


def write_data(path):
    glyphs = draw_glyphs()
    kept = (glyphs.labels < 40) & (np.arange(len(glyphs.labels)) % 2 == 0)
    np.savez(path, x=glyphs.inputs[kept], y=glyphs.labels[kept])
    return path


def check_family(method, data, device, cpu):
    """Both sides train. The device resumes and scores, and the CPU scores the device's state."""
    settings, curves = _SMALL | FAMILIES[method] | {"method": method, "data": data}, []
    for side in (device, cpu):
        side.run(method, settings, killed_at=f"checkpoints/meta/{_STEPS}")
        curves.append(_curves(side.home / method))
    for stage, expected in curves[1].items():
        yield Comparison(f"training, {stage}", _relative(curves[0][stage], expected), TRAINING)

    if f"meta: at {_SAVED_AT} of {_STEPS}" not in (printed := device.run(method, settings)):
        raise RuntimeError(f"The run didn't resume from step {_SAVED_AT}:\n{printed}")
    again = _curves(trained := device.home / method)["meta"]
    yield Comparison("killed and resumed", _relative(again, curves[0]["meta"]), RESUMING)

    copy, without_scores = cpu.home / f"{method}-copy", shutil.ignore_patterns("*-????????????")
    shutil.copytree(trained, copy, ignore=without_scores)
    if "test: at 0 of" not in (printed := cpu.run(copy, settings)):
        raise RuntimeError(f"The CPU didn't score the tasks itself:\n{printed}")
    found, expected = (dict(_scores(RunFolder(each).result())) for each in (trained, copy))
    for name in expected | found:
        difference = np.abs(np.subtract(found[name], expected[name])).mean()
        yield Comparison(name, difference, SCORES)

    if "coder" in settings:
        found, expected = (side.call(_encoded, trained, data) for side in (device, cpu))
        yield Comparison("features", _relative(found[0], expected[0]), FEATURES)
        yield Comparison("codes", _relative(found[1], expected[1]), CODES)


def check_backbone(name, data, device, cpu):
    """A tiny checkpoint with random weights."""
    folder = write_checkpoint(data.with_name(name), name)
    found, expected = (side.call(_embedded, folder, data) for side in (device, cpu))
    yield Comparison("features", _relative(found, expected), FEATURES)


def time_workload(name, version, sides):
    for label, side in sides.items():
        yield Timing(label, *replace(side, is_timed=True).call(_seconds, name, version))


def _relative(found, expected):
    return np.abs(np.subtract(found, expected)).max() / np.abs(expected).max()


def _curves(folder):
    curves = {}
    for line in RunFolder(folder).metrics():
        curves.setdefault(line["stage"], []).append(line["objective"])
    return curves


def _scores(result):
    yield from ((name, result[name]["per_task"]) for name in _SCORED if name in result)
    for name, certificate in result.get("environment_certificates", {}).items():
        if "bound" in certificate:
            yield name, certificate["bound"]
    if "information" in result:
        yield "gap", result["information"]["gap"]["mean"]


def _images(data):
    return np.load(data)["x"][::16]


def _encoded(folder, data):
    return jax.device_get(jax.jit(runs.load(folder).encoder.__call__)(_images(data)))


def _embedded(folder, data):
    return load_backbone(folder).embed(_images(data))


def _seconds(name, version):
    job, seconds = in_jax.build(name, version, exact=False), []
    for _ in range(1 + _REPEATS):
        started = time.perf_counter()
        if not np.isfinite(job.run()).all():
            raise FloatingPointError("The workload's numbers aren't finite.")
        seconds.append((time.perf_counter() - started) / job.share)
    return seconds[0], statistics.median(seconds[1:])
