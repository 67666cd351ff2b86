"""The tables of `docs/results/classifiers.md`."""

from collections import defaultdict

from experiments.tables.cells import Table, bound, load, percent, signed

_SETS = {"clinc150": "CLINC150", "hwu64": "HWU64"}
_PUBLISHED = {"clinc150": (0.905, 0.923), "hwu64": (0.800, 0.820)}  # USE with ConveRT, and CPFT


def intents() -> Table:
    found, cases = load("intents"), [(x, shots) for x in _SETS for shots in (1, 5, 10)]
    rows = [found[f"{name} {shots}"] for name, shots in cases]
    yield "", *(f"{_SETS[name]}, {shots}" for name, shots in cases)
    ways = {
        "`--no-certify`": "all",
        "scikit-learn, on the same features": "scikit-learn",
        "`--no-certify --no-class-names`": "no names",
        "The default, which holds some out": "default",
    }
    for label, way in ways.items():
        yield label, *(f"{row[way]['accuracy']:.1%}" for row in rows)
    bounds = (row["default"]["bound"] for row in rows)
    yield "Its certificate", *(bound(x) if x else "None" for x in bounds)
    for label, way in {"Its ECE": "default", "scikit-learn's ECE": "scikit-learn"}.items():
        yield label, *(f"{row[way]['ece']:.3f}" for row in rows)


def held_out_share() -> Table:
    yield "", "Error, with two held out", "Certificate", "Error, with six", "Certificate"
    for name, row in load("held_out_share").items():
        pairs = ((row[f"error{x}"], row[f"bound{x}"]) for x in ("", "_with_six"))
        yield _SETS[name], *(x for error, most in pairs for x in (f"{error:.1%}", bound(most)))


def text_backbones() -> Table:
    yield "Backbone", *_SETS.values(), "Texts a second"
    for name, row in load("text_backbones").items():
        yield f"`{name}`", *(f"{row[x]:.1%}" for x in _SETS), f"{row['texts_a_second']:.0f}"


def fine_tuning() -> Table:
    found = load("fine_tuning")
    yield "", "Frozen", "Fine-tuned"
    for label, (name, shots, model) in {
        "CLINC150, 5 shots, MiniLM": ("clinc150", 5, "all-MiniLM-L6-v2"),
        "HWU64, 5 shots, MiniLM": ("hwu64", 5, "all-MiniLM-L6-v2"),
        "HWU64, 5 shots, MPNet": ("hwu64", 5, "all-mpnet-base-v2"),
    }.items():
        row = found[f"{name} {shots} sentence-transformers/{model}"]
        yield label, *(f"{row[way]['accuracy']:.1%}" for way in ("frozen", "tuned"))
    for name, accuracies in _PUBLISHED.items():
        yield f"{_SETS[name]}, 5 shots, published", *(f"{x:.1%}" for x in accuracies)


def siglip() -> Table:
    found = load("siglip")
    yield "Shots", "With the names", "Without them"
    for shots in (1, 5):
        rows = (found[f"test {shots} {names}"] for names in ("names", "none"))
        yield str(shots), *(percent(row["accuracy"]) for row in rows)


def heads() -> Table:
    leads = defaultdict(list)
    for case, row in load("heads").items():
        leads[case.split()[0]].append(100 * (row["ours"] - row["scikit-learn"]))
    yield "Our lead", *(f"`{name}`" for name in leads)
    yield "Least", *(signed(min(found)) for found in leads.values())
    yield "Greatest", *(signed(max(found)) for found in leads.values())


def photos() -> Table:
    found = load("photos")
    yield (
        "Photos of each class",
        "Certificate",
        "Error",
        "The last class's recall",
        "Certificates below the error",
    )
    for name, label in {"5 × 20": "20", "50, 50, 50, 50 and 5": "50, 50, 50, 50 and 5"}.items():
        row = found[name]
        yield (
            label,
            bound(row["bound"]),
            *(f"{row[key]:.1%}" for key in ("error", "last_class_recall")),
            f"{row['bounds_below_the_error']} of {found['draws']}",
        )


def parity() -> Table:
    rows = [row for case, row in load("backbone_parity").items() if case != "files"]
    yield "Comparisons", "Largest difference in a feature"
    yield str(len(rows)), f"{max(row['largest_difference'] for row in rows):.1e}"
