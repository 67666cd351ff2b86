"""The value of the LML paper's theorem for the trained state. It is never a certificate."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.runs.evaluators.evaluator import Evaluation, Evaluator, Finding, Result
from metalearn.runs.finished import theorems_of

_FORMS = {"printed": "As printed", "repaired": "As repaired"}
_TERMS = {
    "empirical": "From the 0-1 error",
    "task_complexity": "Task complexity",
    "environment_complexity": "Environment complexity",
}


def _applies(judged: Evaluation) -> bool:
    learner = pac_bayes_of(judged.learner, judged.state)
    has_theorem = learner is not None and learner.stores_posteriors and not learner.learn_variances
    return has_theorem and judged.run.config.theorems and judged.training is not None


def _evaluate(judged: Evaluation, result: Result) -> Result:
    assert judged.training is not None
    learner, state, tasks = judged.learner, judged.state, judged.training.tasks
    return theorems_of(judged.components, judged.source, learner, state, tasks)


def _brief(result: Result) -> list[Finding]:
    is_vacuous = min(result["theorems"][form]["total"] for form in _FORMS) >= 1
    return [Finding("", vacuous="the LML paper's theorem" * is_vacuous)]


def _show(result: Result) -> list[RenderableType]:
    found = result["theorems"]
    table = Table(f"The LML paper's Theorem {found['theorem']}, no certificate", *_FORMS.values())
    table.add_row("Value; above 1 it says nothing", *(_shown(found[x]["total"]) for x in _FORMS))
    for term, label in _TERMS.items():
        table.add_row(f"  {label}", *(_shown(found[x]["terms"][term]) for x in _FORMS))
    note = (
        f"On the {found['num_tasks']:,} training tasks, the 0-1 error is "
        f"{found['zero_one_error']:.3f}, and the cross-entropy capped at 1 is "
        f"{found['clipped_loss']:.3f}."
    )
    return [table, Text(note)]


def _shown(value: float) -> str:
    return f"{value:.3f}" if value < 1000 else f"{value:,.0f}"


THEOREMS = Evaluator(
    entry="theorems",
    refusal="No value for the LML paper's theorems.",
    applies=_applies,
    evaluate=_evaluate,
    brief=_brief,
    show=_show,
)
