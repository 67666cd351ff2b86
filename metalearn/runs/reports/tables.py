"""A comparison of runs in words, for the terminal."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from metalearn.evaluation.certificate import round_up
from metalearn.runs.reports.comparison import Row, measures
from metalearn.text import printable


def summarise_comparison(rows: Sequence[Row]) -> Group:
    """A table for each measure."""
    tasks = dict.fromkeys(row["tasks"] for row in rows)
    parts: list[RenderableType] = [Text(next(iter(tasks)))] if len(tasks) == 1 else []
    for measure, shown in shown_by_measure(rows).items():
        is_paired = any("difference" in row for row in shown)
        table = Table(Column(measures()[measure].label, overflow="fold"), "Mean")
        if is_paired:
            table.add_column("Less the first run's")
        for row in shown:
            name = f"{printable(row['run'])}: {row['method']}"
            cells = [name if len(tasks) == 1 else f"{name} on {row['tasks']}", _mean(row)]
            table.add_row(*map(Text, [*cells, _difference(row)] if is_paired else cells))
        parts += [table, *map(Text, {row["caveat"] for row in shown if "caveat" in row})]
    note = "A ± is a 95% interval over tasks. It leaves out the luck of training."
    if any("seeds" in row for row in rows):
        note = "A ± is a 95% interval across seeds where there are several, and else over tasks."
    return Group(*parts, Text(note))


def shown_by_measure(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Each measure's rows, with a group's own in the place of its members."""
    groups = {(row["measure"], row["run"]): row for row in rows if "seeds" in row}
    shown: dict[str, list[Row]] = {}
    for row in (row for row in rows if "seeds" not in row):
        if whole := groups.pop((row["measure"], row["group"]), None) if "group" in row else row:
            shown.setdefault(row["measure"], []).append(whole)
    return shown


def qualifiers(row: Row) -> str:
    """What must be said beside a row's mean."""
    notes = [f"at δ = {row['delta']:g}"] if "delta" in row else []
    if row.get("vacuous_tasks"):
        notes.append(f"{row['vacuous_tasks']} vacuous")
    if "seeds" in row:
        notes.append(f"over {row['seeds']} seeds")
    return ", ".join(notes)


def _mean(row: Row) -> str:
    measure, ci95 = measures()[row["measure"]], row["ci95"]
    if measure.is_bound:
        mean = round_up(row["mean"]) + (f" ± {ci95:.3f}" if "seeds" in row else "")
    else:
        mean = measure.shown(row["mean"]) + ("" if ci95 is None else f" ± {measure.shown(ci95)}")
    return f"{mean} {qualifiers(row)}".strip()


def _difference(row: Row) -> str:
    if "difference" not in row:
        return ""
    measure, ci95 = measures()[row["measure"]], row["difference_ci95"]

    def shown(value: float, sign: str = "") -> str:
        return f"{value:{sign}.4f}" if measure.is_bound else measure.shown(value, sign, digits=2)

    return shown(row["difference"], "+") + ("" if ci95 is None else f" ± {shown(ci95)}")
