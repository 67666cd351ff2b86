"""The tables of `docs/results/answers.md`."""

from experiments.tables.cells import Table, interval, load, percent

_SETS = {"clinc150": "CLINC150", "hwu64": "HWU64", "photos": "Caltech-101"}


def held_out() -> Table:
    rows = [load("answers")[name] for name in _SETS]
    yield "", *_SETS.values()
    yield "Accuracy", *(percent(row["accuracy"]) for row in rows)
    for level in (0.9, 0.95):
        yield f"Labels in a set, at {level:.0%}", *(interval(x[f"size {level}"], 2) for x in rows)
        yield "Their coverage", *(percent(row[f"coverage {level}"]) for row in rows)
    for level in (0.1, 0.05):
        shares = [[row[f"{x} {level}"]["mean"] for x in ("wrong", "answered")] for row in rows]
        yield f"Answered, at an error of {level}", *(percent(x[f"answered {level}"]) for x in rows)
        yield "Their error", *(f"{wrong / every:.1%}" if every else "" for wrong, every in shares)
        yield "Draws that exceeded it", *(f"{x[f'exceeded {level}']['mean']:.0%}" for x in rows)
    yield "Turned away, at 5%", *(percent(row["turned away"]) for row in rows)
    yield "Off-topic texts caught", *(percent(x["caught"]) if "caught" in x else "" for x in rows)


def mapie() -> Table:
    ways = {"ours": "Ours", "split": "MAPIE, split", "cross": "MAPIE, cross-conformal"}
    yield "Data", "Method", "Labels in a set, at 95%", "Coverage", "Seconds"
    for name, found in load("mapie").items():
        for way, row in found.items():
            seconds = f"{row['seconds']['mean']:.1f}"
            yield (
                _SETS[name],
                ways[way],
                interval(row["size"], 2),
                percent(row["coverage"]),
                seconds,
            )


def other_tasks() -> Table:
    labels = {
        "clinc150": "Five new intents of CLINC150",
        "schools": "A new school's exam scores",
        "hematocrit": "A new patient's later readings",
    }
    yield "Task", "Shots", "Tasks", "Coverage, at 90%", "Labels in a set, or width"
    for name, row in load("other_tasks").items():
        counts = str(row["shots"]), str(row["tasks"])
        yield labels[name], *counts, percent(row["coverage"]), interval(row["size"], 2)
