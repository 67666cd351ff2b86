"""Puts a result together from the evaluators, and writes it with its plots."""

import io
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Metrics, Result, Subject
from metalearn.runs.stages.plan import LOCAL_SETTINGS, Plan
from metalearn.runs.store.folder import FORMAT, RunFolder
from metalearn.training.hosts import on_first_host

_PACKAGES = ("metalearn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")


def identity_of(plan: Plan, record: Mapping[str, Any], first_task: str) -> dict[str, Any]:
    """The entries of a result that say what was run, from the folder's record."""
    settings = asdict(plan.config)
    return {
        "format": FORMAT,
        "method": plan.config.method,
        "versions": {package: version(package) for package in _PACKAGES},
        **record,
        "first_task": first_task,
        "settings": {name: settings[name] for name in settings if name not in LOCAL_SETTINGS},
    }


def evaluate(subject: Subject) -> dict[str, Any]:
    """Runs every evaluator that applies, and gives the content of the `result.json` it writes."""
    result = dict(subject.identity)
    for evaluator in EVALUATORS:
        if evaluator.applies(subject):
            result |= evaluator.evaluate(subject, result)
    return _write(subject.run.folder, result)


def draw_plots(result: Result, metrics: Metrics) -> dict[str, bytes]:
    """Each plot's bytes by its file name."""
    images = {}
    for evaluator in EVALUATORS:
        for name, figure in evaluator.draw(result, metrics).items():
            # Matplotlib's own wrapping reads dollar signs as mathematics, despite `parse_math`.
            title = textwrap.fill(describe_run(result), int(12 * figure.get_figwidth()))
            figure.suptitle(title, fontsize="medium", parse_math=False)
            figure.savefig(buffer := io.BytesIO(), format="png", dpi=120)
            images[name] = buffer.getvalue()
    return images


@on_first_host
def _write(folder: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
    for name, image in draw_plots(result, folder.metrics()).items():
        folder.write(name, image)
    return folder.write_result(result)
