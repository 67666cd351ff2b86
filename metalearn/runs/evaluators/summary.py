"""A result in words: a few lines for the terminal, all its tables, or a page with its plots."""

import math
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from metalearn import web_page
from metalearn.runs.descriptions import describe_run
from metalearn.runs.evaluators import EVALUATORS
from metalearn.runs.evaluators.evaluator import Finding, Result
from metalearn.text import printable


def in_brief(result: Result) -> list[str]:
    """What was measured, the tightest guarantee of each kind, and what is vacuous or missing."""
    found = [x for each in EVALUATORS if each.is_in(result) for x in each.brief(result)]
    tightest: dict[str, Finding] = {}
    for finding in (x for x in found if x.words):
        kind = finding.kind or finding.words
        if kind not in tightest or finding.bound < tightest[kind].bound:
            tightest[kind] = finding
    lines = [finding.words for finding in tightest.values()]
    if any(finding.bound < math.inf for finding in found):
        lines.append("In brackets is the confidence with which each bound holds.")
    if vacuous := [finding.vacuous for finding in found if finding.vacuous]:
        lines.append(f"Vacuous, so saying nothing: {'; '.join(vacuous)}.")
    entries = (result.get(each.entry, {}) for each in EVALUATORS)
    lines += dict.fromkeys(entry["caveat"] for entry in entries if "caveat" in entry)
    return [*map(printable, lines), *_refusals(result).values()]


def closing_words(result: Result, folder: str, *, details: bool) -> Group:
    """What a command ends with."""
    lines = [describe_run(result), *in_brief(result)]
    where = f"Plots, terms and assumptions: {folder.rstrip('/')}/{web_page.REPORT}"
    if details:
        return Group(summarise(result), Text(printable(where)))
    return Group(*map(Text, lines), Text(printable(f"{where}, or --details")))


def summarise(result: Result) -> Group:
    """All the tables: what was measured, and apart from it what is certified."""
    return Group(Text(describe_run(result)), *_details(result))


def report_page(result: Result, plots: dict[str, bytes]) -> bytes:
    """The run's `report.html`."""
    parts = [web_page.paragraphs(in_brief(result)), web_page.element("h2", "Plots")]
    parts += [web_page.picture(name, png) for name, png in plots.items()]
    parts.append(web_page.element("h2", "Every number, and what it assumes"))
    for shown in _details(result):
        if isinstance(shown, Table):
            rows = zip(*(map(str, column.cells) for column in shown.columns), strict=True)
            parts.append(web_page.table([str(x.header) for x in shown.columns], rows))
        else:
            parts.append(web_page.paragraphs([str(shown)]))
    return web_page.page(describe_run(result), parts)


def _details(result: Result) -> Iterator[RenderableType]:
    refusals = _refusals(result)
    for evaluator in EVALUATORS:
        if evaluator.is_in(result):
            yield from evaluator.show(result)
        elif evaluator.entry in refusals:
            yield Text(refusals[evaluator.entry])


def _refusals(result: Result) -> dict[str, str]:
    """Why each entry is missing."""
    found, reasons = {}, set()
    for evaluator in EVALUATORS:
        if reason := result.get(f"no_{evaluator.entry}"):
            said = "The reason is the same." if reason in reasons else reason
            found[evaluator.entry] = printable(f"{evaluator.refusal} {said}")
            reasons.add(reason)
    return found
