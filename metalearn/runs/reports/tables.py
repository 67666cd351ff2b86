"""A comparison of runs in words: as tables for the terminal, and in LaTeX."""

from collections.abc import Iterator, Sequence

from rich.console import Group

from metalearn.rendering import Block, Table, for_terminal
from metalearn.runs.reports.comparison import MEASURES, Row
from metalearn.text import printable, round_up

LATEX_START = r"% These tables need \usepackage{booktabs}."
_DIFFERENCE = "Difference from the first"
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "#$%&_{}"}
    | {character: f"{{{character}}}" for character in "[*"}  # They would be read as part of \\.
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": "$<$", ">": "$>$", "|": "$|$", "±": r"$\pm$", "δ": r"$\delta$"}
)


def summarise_comparison(rows: Sequence[Row]) -> Group:
    """A table for each measure."""
    blocks: list[Block] = [tasks] if (tasks := shared_tasks(rows)) else []
    for table, caveats in _tables(rows):
        blocks += [table, *caveats]
    return for_terminal([*blocks, _on_intervals(rows)])


def comparison_in_latex(rows: Sequence[Row]) -> str:
    """The same tables, for the package `booktabs`."""

    def row_of(cells: Sequence[str]) -> str:
        return " & ".join(cell.translate(_LATEX) for cell in cells) + r" \\"

    text, subject = [LATEX_START], shared_tasks(rows)
    for (headers, lines), caveats in _tables(rows):
        caption = " ".join([*([f"{subject}."] if subject else []), _on_intervals(rows), *caveats])
        text += [r"\begin{table}", r"\centering", rf"\caption{{{caption.translate(_LATEX)}}}"]
        text += [rf"\begin{{tabular}}{{l{'r' * (len(headers) - 1)}}}", r"\toprule", row_of(headers)]
        text += [r"\midrule", *map(row_of, lines), r"\bottomrule", r"\end{tabular}", r"\end{table}"]
    return "\n".join(text) + "\n"


def shared_tasks(rows: Sequence[Row]) -> str:
    """What all the rows were scored on, if that is one thing."""
    tasks = {row["tasks"] for row in rows}
    return tasks.pop() if len(tasks) == 1 else ""


def swept_values(rows: Sequence[Row]) -> list[object]:
    """The values of the swept setting: numbers in order, and others as they came."""
    values = list({repr(row["value"]): row["value"] for row in rows}.values())
    return sorted(values) if all(type(x) in {int, float} for x in values) else values


def _tables(rows: Sequence[Row]) -> Iterator[tuple[Table, list[str]]]:
    """Each with its caveats."""
    for measure, shown in shown_by_measure(rows).items():
        label = MEASURES[measure].label
        caveats = sorted({row["caveat"] for row in shown if "caveat" in row})
        is_paired = any("difference" in row for row in shown)
        if "against" in shown[0]:
            # What holds for every cell is said once, to keep the columns narrow.
            common = notes.pop() if len(notes := set(map(qualifiers, shown))) == 1 else ""
            means = [_mean(row).removesuffix(common).strip() for row in shown]
            yield _against(f"{label}, {common}".removesuffix(", "), shown, means), caveats
            if is_paired:
                paired = [row for row in shown if "difference" in row]
                heading = f"{label}, less the first row's"
                yield _against(heading, paired, list(map(_difference, paired))), caveats
            continue
        on = "" if shared_tasks(rows) else " on {tasks}"
        names = (printable(row.get("name") or f"{row['run']}: {row['method']}") for row in shown)
        lines = [
            [name + on.format(**row), _mean(row), _difference(row)][: 2 + is_paired]
            for name, row in zip(names, shown, strict=True)
        ]
        yield Table([label, "Mean", _DIFFERENCE][: 2 + is_paired], lines), caveats


def _against(label: str, rows: Sequence[Row], cells: Sequence[str]) -> Table:
    """A line for each name, and a column for each value."""
    values = swept_values(rows)
    lines: dict[str, dict[int, str]] = {row["name"]: {} for row in rows}
    for row, cell in zip(rows, cells, strict=True):
        lines[row["name"]][values.index(row["value"])] = cell
    return Table(
        [label, *(printable(f"{rows[0]['against']} = {value}") for value in values)],
        [[printable(x), *(lines[x].get(y, "") for y in range(len(values)))] for x in lines],
    )


def _on_intervals(rows: Sequence[Row]) -> str:
    note = "A ± is a 95% interval over tasks. It leaves out the luck of training."
    if any("seeds" in row for row in rows):
        note = "A ± is a 95% interval across seeds where there are several, and else over tasks."
    if any("folds" in row for row in rows):
        note += " Folds share training tasks, so their pooled interval is somewhat too narrow."
    return " ".join([note, *{printable(row["missing"]) for row in rows if "missing" in row}])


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
    if "folds" in row:
        notes.append(f"{row['folds']} folds")
    return ", ".join(notes)


def _mean(row: Row) -> str:
    measure, ci95 = MEASURES[row["measure"]], row["ci95"]
    if measure.is_bound:
        mean = round_up(row["mean"]) + (f" ± {ci95:.3f}" if "seeds" in row else "")
    else:
        mean = measure.shown(row["mean"]) + ("" if ci95 is None else f" ± {measure.shown(ci95)}")
    return f"{mean} {qualifiers(row)}".strip()


def _difference(row: Row) -> str:
    if "difference" not in row:
        return ""
    measure, ci95 = MEASURES[row["measure"]], row["difference_ci95"]

    def shown(value: float, sign: str = "") -> str:
        return f"{value:{sign}.4f}" if measure.is_bound else measure.shown(value, sign, digits=2)

    return shown(row["difference"], "+") + ("" if ci95 is None else f" ± {shown(ci95)}")
