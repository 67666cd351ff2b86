"""Puts a result together from the evaluators, and shows it as tables and plots."""

import io
import textwrap
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Evaluation, Metrics, Result
from metalearn.runs.store.folder import RunFolder
from metalearn.text import printable
from metalearn.training.hosts import on_first_host


def evaluate(judged: Evaluation) -> dict[str, Any]:
    """Runs every evaluator that applies, and gives the content of the `result.json` it writes."""
    result = dict(judged.identity)
    for evaluator in EVALUATORS:
        if evaluator.applies(judged):
            result |= evaluator.entries(judged, result)
    return _write(judged.run.folder, result)


def summarise(result: Result) -> Group:
    """The closing tables: what was measured, and apart from it what is certified."""
    shown: list[RenderableType] = [Text(describe_run(result))]
    reasons = set()
    for evaluator in EVALUATORS:
        if evaluator.is_in(result):
            shown += evaluator.show(result)
        elif reason := result.get(f"no_{evaluator.entry}"):
            said = "The reason is the same." if reason in reasons else reason
            shown.append(Text(printable(f"{evaluator.refusal} {said}")))
            reasons.add(reason)
    return Group(*shown)


def draw_plots(result: Result, metrics: Metrics) -> dict[str, bytes]:
    """Each plot's bytes by its file name."""
    images = {}
    for evaluator in (each for each in EVALUATORS if each.is_in(result)):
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
