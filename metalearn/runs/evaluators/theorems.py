"""The value of the LML paper's theorem for the trained state. It is never a certificate."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from metalearn.evaluation import NoTheoremError
from metalearn.runs.evaluators.evaluator import Evaluator, Result, Subject
from metalearn.runs.stages.theorems import has_theorem, theorems_of

_FORMS = {"printed": "As printed", "repaired": "As repaired"}
_TERMS = {
    "empirical": "From the 0-1 error",
    "task_complexity": "Task complexity",
    "environment_complexity": "Environment complexity",
}


def _applies(subject: Subject) -> bool:
    is_wanted = subject.run.config.theorems and subject.training is not None
    return is_wanted and has_theorem(subject.learner)


def _evaluate(subject: Subject, result: Result) -> Result:
    assert subject.training is not None
    plan, source, tasks = subject.run.plan, subject.source, subject.training.tasks
    try:
        found = theorems_of(plan, source, subject.stages, subject.learner, subject.state, tasks)
    except NoTheoremError as reason:
        return {"no_theorems": str(reason)}
    return {"theorems": found}


def _show(result: Result) -> list[RenderableType]:
    if "no_theorems" in result:
        return [Text(f"No value for the LML paper's theorems. {result['no_theorems']}")]
    if (found := result.get("theorems")) is None:
        return []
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


THEOREMS = Evaluator(applies=_applies, evaluate=_evaluate, show=_show)
