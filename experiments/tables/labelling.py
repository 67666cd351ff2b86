"""The tables of `docs/results/labelling.md`."""

from experiments.tables.cells import Table, load, percent, points

_PILES = {"clinc150": "CLINC150", "hwu64": "HWU64", "unequal": "HWU64, unequal", "atis": "ATIS"}
_PILES |= {"caltech101": "Caltech-101"}
_WAYS = {"random": "At random", "least sure": "The least sure", "suggested": "Suggested"}


def curves() -> Table:
    found, counts = load("labelling"), (100, 200, 400, 750)
    yield "Accuracy", "", *(f"{count} labels" for count in counts)
    for pile, name in _PILES.items():
        for way, label in _WAYS.items():
            cells = (found[pile].get(f"{way} {count}") for count in counts)
            yield name if way == "random" else "", label, *(percent(x) if x else "" for x in cells)


def leads() -> Table:
    found = load("labelling")
    yield "Lead of 400 suggested over 750 random", *_PILES.values()
    for label, ending in {"From nothing": "", "With the classes' names": " with names"}.items():
        rows = (found.get(pile + ending) for pile in _PILES)
        yield label, *(points(row["lead"]) if row else "" for row in rows)


def certificates() -> Table:
    found = load("labelling")["certificates"]
    yield "", f"Over {found['draws']} draws"
    for label, key in {
        "The last round's bound is false": "last",
        "The best round's is false": "best",
        "Any round's is false": "any",
        "A bound from what choosing left of the pile is false": "leftover",
        "Mean error": "error",
        "Mean bound": "bound",
        "Mean bound, with δ shared among the rounds": "bound with δ shared",
    }.items():
        yield label, f"{found[key]:.1%}"


def flipped() -> Table:
    yield "Set", "Classes", "Flipped labels found, in each draw"
    for key, counts in load("labelling")["flipped"].items():
        pile, classes = key.split()
        yield _PILES[pile], classes, ", ".join(map(str, counts))


def speed() -> Table:
    found = load("labelling")["speed"]
    yield "CPU seconds", "Peak memory, in GB"
    yield f"{found['cpu seconds']:.1f}", f"{found['gigabytes']:.1f}"
