"""The metric that the validation classes chose."""

from rich.text import Text

from metalearn.runs.evaluators.evaluator import Evaluation, Evaluator, Finding, Result


def _evaluate(judged: Evaluation, result: Result) -> Result:
    chosen = judged.components.stages["metric"]
    return {
        "shrinkage": round(float(chosen.shrinkage), 6),
        "steps": int(chosen.steps),
        "validation_accuracy": float(chosen.accuracy),
        "plain_validation_accuracy": float(chosen.plain_accuracy),
    }


def _brief(result: Result) -> list[Finding]:
    return [Finding(note.plain) for note in _show(result)]


def _show(result: Result) -> list[Text]:
    entry = result["metric"]
    if entry["shrinkage"] == 1 and not entry["steps"]:
        return [Text("No metric helped the validation classes, so the features are as they were.")]
    note = (
        f"The metric has a shrinkage of {entry['shrinkage']:g} and {entry['steps']} steps. On the "
        "validation tasks that chose it, it took the accuracy of the nearest class mean from "
        f"{entry['plain_validation_accuracy']:.1%} to {entry['validation_accuracy']:.1%}."
    )
    if result["settings"]["evaluate_on"] == "val":
        note += " Their classes are the ones that are scored, so the accuracy is optimistic."
    return [Text(note)]


METRIC = Evaluator(
    entry="metric",
    applies=lambda judged: judged.run.config.metric,
    evaluate=_evaluate,
    brief=_brief,
    show=_show,
)
