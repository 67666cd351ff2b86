"""The tables of `docs/results/answers.md`."""

from experiments.tables.cells import Table, interval, load, percent

_SETS = {"clinc150": "CLINC150", "hwu64": "HWU64", "photos": "Caltech-101"}


def held_out() -> Table:
    rows = [load("answers")[name] for name in _SETS]
    yield "", *_SETS.values()
    yield "Accuracy", *(percent(row["accuracy"]) for row in rows)
    yield "Labels in a set, at 95%", *(interval(row["size 0.95"], 2) for row in rows)
    yield "Their coverage", *(percent(row["coverage 0.95"]) for row in rows)
    for level in (0.1, 0.05):
        shares = [[row[f"{x} {level}"]["mean"] for x in ("wrong", "answered")] for row in rows]
        yield f"Answered, at an error of {level}", *(percent(x[f"answered {level}"]) for x in rows)
        yield "Their error", *(f"{wrong / every:.1%}" if every else "" for wrong, every in shares)
        yield "Draws that exceeded it", *(f"{x[f'exceeded {level}']['mean']:.0%}" for x in rows)
    yield "Turned away, at 5%", *(percent(row["turned away"]) for row in rows)
    yield "Off-topic texts caught", *(percent(x["caught"]) if "caught" in x else "" for x in rows)


def confident() -> Table:
    found = load("confident")
    yield "", "Accuracy", "Answered", "Draws that answered any", "Draws that exceeded it"
    for way, label in {"ours": "Ours", "halves": "A split in halves"}.items():
        shares = (f"{found[f'{way} {x}']['mean']:.0%}" for x in ("any", "exceeded"))
        yield label, percent(found[f"{way} accuracy"]), percent(found[f"{way} answered"]), *shares


def mapie() -> Table:
    found = [load("mapie")[name] for name in _SETS]
    ways = {"ours": "Ours", "split": "MAPIE, split", "cross": "MAPIE, cross-conformal"}
    yield "Labels in a set (coverage), at 95%", *_SETS.values()
    for way, label in ways.items():
        rows = [each[way] for each in found]
        yield label, *(f"{interval(x['size'], 2)} ({x['coverage']['mean']:.1%})" for x in rows)
