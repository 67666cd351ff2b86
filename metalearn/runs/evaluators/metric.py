"""The metric that the validation classes chose."""

from rich.text import Text

from metalearn.runs.evaluators.evaluator import Evaluator, Result, Subject


def _evaluate(subject: Subject, result: Result) -> Result:
    chosen = subject.stages["metric"]
    entry = {
        "shrinkage": round(float(chosen.shrinkage), 6),
        "steps": int(chosen.steps),
        "validation_accuracy": float(chosen.accuracy),
        "plain_validation_accuracy": float(chosen.plain_accuracy),
    }
    return {"metric": entry}


def _show(result: Result) -> list[Text]:
    if (entry := result.get("metric")) is None:
        return []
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
    applies=lambda subject: "metric" in subject.stages, evaluate=_evaluate, show=_show
)
