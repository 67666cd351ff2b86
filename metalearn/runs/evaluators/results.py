"""Puts a result together from the evaluators, and writes it with its plots and its page."""

import io
import textwrap
from typing import Any

from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Evaluation, Metrics, Result
from metalearn.runs.evaluators.summary import report_page
from metalearn.runs.folder import RunFolder
from metalearn.training.hosts import on_first_host
from metalearn.web_page import REPORT


def evaluate(judged: Evaluation) -> dict[str, Any]:
    """Runs every evaluator that applies, and gives the content of the `result.json` it writes."""
    result = dict(judged.identity)
    for evaluator in EVALUATORS:
        if evaluator.applies(judged):
            result |= evaluator.entries(judged, result)
    return _write(judged.run.folder, result)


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
    plots = draw_plots(result, folder.metrics())
    for name, content in (plots | {REPORT: report_page(result, plots)}).items():
        folder.write(name, content)
    return folder.write_result(result)
