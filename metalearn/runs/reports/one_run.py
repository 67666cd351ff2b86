"""One run's result in words: a summary for the terminal, every detail, and its page."""

from collections.abc import Iterator
from typing import Any

from rich.console import Group

from metalearn.claims import Claim
from metalearn.rendering import REPORT, Block, Heading, Picture, Table, for_terminal, page
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluation import Result
from metalearn.runs.folder import RunFolder
from metalearn.runs.reports.comparison import MEASURES, Measure
from metalearn.runs.reports.descriptions import describe_run
from metalearn.runs.reports.plot import draw_plots
from metalearn.text import round_up
from metalearn.training.hosts import on_first_host

_SCORES = {name: measure for name, measure in MEASURES.items() if not measure.is_bound} | {
    "clipped_loss": Measure("Cross-entropy, capped at 1", is_share=False)
}
_GAP_ERRORS = {
    "train_error": "Measured on training tasks",
    "fresh_error": "Measured on fresh tasks",
    "gain": "Gain there over the starting point",
    "gap": "Measured gap",
}
_GAP_ESTIMATES = {"second_moment": "Second-moment", "task_variance": "Task-variance"}


@on_first_host
def write_result(folder: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
    """Writes the plots, the page and `result.json`, and gives that file's content."""
    plots = draw_plots(result, folder.metrics())
    blocks: list[Block] = [*summary(result), Heading("Plots")]
    blocks += [Picture(name, png) for name, png in plots.items()]
    blocks += [Heading("Every number, and what it assumes"), *in_detail(result)]
    for name, content in (plots | {REPORT: page(describe_run(result), blocks)}).items():
        folder.write(name, content)
    return folder.write_result(result)


def closing_words(result: Result, folder: str, *, details: bool) -> Group:
    """What a command ends with."""
    where = f"Plots, terms and assumptions: {folder.rstrip('/')}/{REPORT}"
    if details:
        return for_terminal([describe_run(result), *in_detail(result), where])
    return for_terminal([describe_run(result), *summary(result), f"{where}, or --details"])


def summary(result: Result) -> list[str]:
    """The score, the tightest claim about each population, and what is vacuous or missing."""
    main = "mse" if "mse" in result else "accuracy"
    score, mean, ci95 = _SCORES[main], result[main]["mean"], result[main]["ci95"]
    interval = "" if ci95 is None else f" ± {score.shown(ci95)}"
    lines = [f"{score.label}: {score.shown(mean)}{interval}, as measured on new examples."]
    lines += _notes(result)
    claims = [claim for claim in _claims(result) if claim.kind != "none"]
    tightest: dict[str, Claim] = {}
    for claim in (claim for claim in claims if not claim.vacuous):
        if claim.value <= tightest.get(claim.population, claim).value:
            tightest[claim.population] = claim
    lines += [claim.promise() for claim in tightest.values()]
    if vacuous := [f"the {claim.name}" for claim in claims if claim.vacuous]:
        lines.append(f"Vacuous, so saying nothing: {'; '.join(vacuous)}.")
    lines += dict.fromkeys(claim.caveat for claim in claims if claim.caveat)
    return [*lines, *map(str, _refusals(result))]


def in_detail(result: Result) -> Iterator[Block]:
    """All that was measured, and then every claim with its terms and assumptions."""
    rows = []
    for name in filter(result.get, _SCORES):
        score, mean, ci95 = _SCORES[name], result[name]["mean"], result[name]["ci95"]
        interval = "needs two tasks" if ci95 is None else f"± {score.shown(ci95)}"
        rows.append((score.label, score.shown(mean), interval))
    yield Table(("Measured on queries", "Mean", "95% interval"), rows)
    if "information" in result:
        yield _gap_table(result["information"])
    yield from _notes(result)
    for claim in _claims(result):
        yield from ("", str(claim), *claim.details())
        if claim.measured:
            beside = [(label, f"{value:.4g}") for label, value in claim.measured.items()]
            yield Table(("Measured beside it", "Mean"), beside)
    yield from _refusals(result)


def _claims(result: Result) -> list[Claim]:
    return [x for key in EVALUATORS if key in result for x in EVALUATORS[key].claims(result)]


def _refusals(result: Result) -> Iterator[Claim]:
    said = set()
    for key, evaluator in EVALUATORS.items():
        if reason := result.get(f"no_{key}"):
            words = "The reason is the same." if reason in said else reason
            yield Claim.refused(words, evaluator.name)
            said.add(reason)


def _notes(result: Result) -> Iterator[str]:
    """What validation chose, and the figures that promise nothing."""
    settings = result["settings"]
    optimistic = ""
    if settings["evaluate_on"] == "val":
        optimistic = " It was chosen on the classes that are scored, so their score is optimistic."
    if (metric := result.get("metric")) and metric["shrinkage"] == 1 and not metric["steps"]:
        yield "No metric helped the validation classes, so the features are as they were."
    elif metric:
        yield (
            f"The metric has a shrinkage of {metric['shrinkage']:g} and {metric['steps']} steps. "
            "On the validation tasks that chose it, it took the accuracy of the nearest class mean "
            f"from {metric['plain_validation_accuracy']:.1%} to "
            f"{metric['validation_accuracy']:.1%}.{optimistic}"
        )
    if validation := result.get("validation"):
        name = "mse" if "mse" in validation else "accuracy"
        yield (
            f"This is the state of step {validation['best_step']:,} of {settings['steps']:,}, "
            f"which did best on validation tasks. Its {_SCORES[name].label.lower()} there is "
            f"{_SCORES[name].shown(validation[f'best_{name}'])}.{optimistic}"
        )
    if theorem := result.get("theorems"):
        yield (
            f"The LML paper's Theorem {theorem['theorem']}, no certificate, gives "
            f"{theorem['printed']['total']:,.3f} as printed and {theorem['repaired']['total']:,.3f}"
            " as repaired. Above 1 it says nothing."
        )
    if information := result.get("information"):
        gap = information["gap"]["mean"]
        yield f"The error on fresh tasks less that on the training tasks: {gap:.4f}, as measured."


def _gap_table(information: Result) -> Table:
    rows = []
    for name, label in _GAP_ERRORS.items():
        mean, ci95 = information[name]["mean"], information[name]["ci95"]
        rows.append((label, f"{mean:.4f}", "" if ci95 is None else f"± {ci95:.4f}"))
    for name in filter(information["bounds"].get, _GAP_ESTIMATES):
        estimate = information["bounds"][name]
        value = round_up(float(estimate["value"])) + (" vacuous" if estimate["vacuous"] else "")
        rows.append((f"{_GAP_ESTIMATES[name]} estimate, from one run", value, "no guarantee"))
    heading = f"On the training pool: N = {information['num_tasks']:,}, {information['sets']} sets"
    return Table((heading, "Error", "95% interval"), rows)
