"""What is compared and timed. Each check yields its findings."""

import shutil
import statistics
import time
from dataclasses import replace

import jax
import numpy as np

from experiments.benchmarks.against_pytorch import WORKLOADS
from experiments.benchmarks.workloads import in_jax
from experiments.benchmarks.workloads.common import PRETRAINED
from metalearn import runs
from metalearn.backbones import load_backbone
from metalearn.data.readers.glyphs import draw_glyphs
from metalearn.runs.folder import RunFolder
from metalearn.tasks import named_leaves
from tests.backbones import tiny_texts
from tests.backbones.tiny import write_checkpoint
from tests.check_device.findings import (
    CODES,
    FEATURES,
    RESUMING,
    SCORES,
    TRAINING,
    Comparison,
    Timing,
    relative,
)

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
    "pacoh": {"trunk": "none", "task_column": "site", "target_column": "price", "certify": True}
    | {"loss_cap": 4, "train_tasks": None},
    "train-backbone": {"method": "lml", "train_backbone": True, "backbone_blocks": 1}
    | {"train_tasks": None, "train_ways": 5, "trunk_lr": 1e-3, "certify": True},
}
BACKBONES = ("dinov2", "bottleneck", "bert", "mpnet", "siglip")
FINE_TUNED = {"fine-tuning-texts": "bert", "fine-tuning-images": "dinov2"}
_SCORED = ("accuracy", "mse", "prior_accuracy", "holdout_certificate", "certificate", "forecast")
# The other workloads would download a model.
NAMES = (
    *FAMILIES,
    *BACKBONES,
    *FINE_TUNED,
    *(name for name in WORKLOADS if name not in PRETRAINED),
)


def check(name, data, device, cpu, timed):
    if name in FAMILIES:
        return check_family(name, data, device, cpu)
    if name in BACKBONES:
        return check_backbone(name, data, device, cpu)
    if name in FINE_TUNED:
        return check_fine_tuning(name, data, device, cpu)
    return time_workload(name, WORKLOADS[name].ours[0], timed)


def write_data(path):
    glyphs = draw_glyphs()
    kept = (glyphs.labels < 40) & (np.arange(len(glyphs.labels)) % 2 == 0)
    np.savez(path, x=glyphs.inputs[kept], y=glyphs.labels[kept])
    random, sites = np.random.RandomState(0), np.repeat(np.arange(60), 20)
    sizes, slopes = random.normal(size=len(sites)), random.normal(1, 0.5, 60)
    table = np.column_stack(
        [sites, sizes, slopes[sites] * sizes + random.normal(0, 0.3, len(sites))]
    )
    np.savetxt(path.with_suffix(".csv"), table, "%g", ",", header="site,size,price", comments="")
    return path


def check_family(method, data, device, cpu):
    """Both sides train. The device resumes and scores, and the CPU scores the device's state."""
    settings, curves = _SMALL | {"method": method, "data": data} | FAMILIES[method], []
    if "train_backbone" in settings:
        settings["trunk"] = f"hf:{tiny_checkpoint(data.with_name(method), 'dinov2')}"
    settings = {name: value for name, value in settings.items() if value is not None}
    if "target_column" in settings:
        settings["data"] = data.with_suffix(".csv")
    for side in (device, cpu):
        side.run(method, settings, killed_at=f"checkpoints/meta/{_STEPS}")
        curves.append(_curves(side.home / method))
    for stage, expected in curves[1].items():
        yield Comparison(f"training, {stage}", relative(curves[0][stage], expected), TRAINING)

    if f"meta: at {_SAVED_AT} of {_STEPS}" not in (printed := device.run(method, settings)):
        raise RuntimeError(f"The run didn't resume from step {_SAVED_AT}:\n{printed}")
    again = _curves(trained := device.home / method)["meta"]
    yield Comparison("killed and resumed", relative(again, curves[0]["meta"]), RESUMING)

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
        yield Comparison("features", relative(found[0], expected[0]), FEATURES)
        yield Comparison("codes", relative(found[1], expected[1]), CODES)


def check_backbone(name, data, device, cpu):
    """A tiny checkpoint with random weights."""
    folder = tiny_checkpoint(data.with_name(name), name)
    found, expected = (side.call(_embedded, folder, data) for side in (device, cpu))
    for what in expected:
        yield Comparison(what, relative(found[what], expected[what]), FEATURES)


def check_fine_tuning(name, data, device, cpu):
    """Both sides fine-tune a tiny checkpoint. Then both apply the device's classifier."""
    folder, saved = tiny_checkpoint(data.with_name(name), FINE_TUNED[name]), device.home / name
    found, expected = (side.call(_moved, folder, data, side.home / name) for side in (device, cpu))
    difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
    yield Comparison("change in the weights", difference, TRAINING)
    found, expected = (side.call(_probabilities, saved, folder, data) for side in (device, cpu))
    yield Comparison("probabilities", np.abs(found - expected).mean(), SCORES)


def tiny_checkpoint(folder, name):
    write = tiny_texts.write_text_checkpoint if name in tiny_texts.CONFIGS else write_checkpoint
    return write(folder, name)


def time_workload(name, version, sides):
    for label, side in sides.items():
        yield Timing(label, *replace(side, is_timed=True).call(_seconds, name, version))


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


def _examples(backbone, data):
    if backbone.image_size:
        return tuple(np.load(data)[name][:120:4] for name in "xy")
    return tiny_texts.tickets(10)


def _embedded(folder, data):
    backbone = load_backbone(folder)
    found = {"features": backbone.embed(_examples(backbone, data)[0])}
    names = backbone.embed_names(tiny_texts.TOPICS)
    return found if names is None else found | {"names' features": names}


def _moved(folder, data, out):
    backbone = load_backbone(folder)
    options = {"trunk": f"hf:{folder}", "fine_tune": True, "out": out}
    tuned = runs.adapt(support=_examples(backbone, data), **options)._record.encoder.arrays
    before = named_leaves(backbone.variables["params"])
    return np.concatenate([np.ravel(tuned[path] - before[path]) for path in sorted(tuned)])


def _probabilities(saved, folder, data):
    inputs, _ = _examples(load_backbone(folder), data)
    return runs.Classifier.load(saved).predict(inputs).probabilities


def _seconds(name, version):
    job, seconds = in_jax.build(name, version, exact=False), []
    for _ in range(1 + _REPEATS):
        started = time.perf_counter()
        if not np.isfinite(job.run()).all():
            raise FloatingPointError("The workload's numbers aren't finite.")
        seconds.append((time.perf_counter() - started) / job.share)
    return seconds[0], statistics.median(seconds[1:])
