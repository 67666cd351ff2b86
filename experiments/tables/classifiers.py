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


def samples() -> Table:
    found = load("samples")
    ours = "Default", "Its worst lag", "ECE", "Certified", "Bound below the measured error"
    yield "Rows", "scikit-learn", "`--no-certify`", *ours
    for size in (100, 400):
        rows = [x for name, x in found.items() if name.endswith(f" {size}") and "ece" in x]
        mean = {name: sum(row[name] for row in rows) / len(rows) for name in rows[0]}
        lag = 100 * max(row["scikit-learn"] - row["certified"] for row in rows)
        accuracies = (f"{mean[way]:.1%}" for way in ("scikit-learn", "all", "certified"))
        shares = (f"{mean[name]:.0%}" for name in ("has_bound", "bound_failed"))
        yield str(size), *accuracies, f"{lag:.1f}", f"{mean['ece']:.3f}", *shares


def regressions() -> Table:
    found = load("samples")
    yield "Rows", "`--no-certify`", "Default", "Coverage of its 90% intervals"
    for size in (100, 400):
        rows = [x for name, x in found.items() if name.endswith(f" {size}") and "coverage" in x]
        ratios = (sum(x[way] / x["scikit-learn"] for x in rows) for way in ("all", "certified"))
        coverage = sum(row["coverage"] for row in rows) / len(rows)
        yield str(size), *(f"{x / len(rows):.3f}" for x in ratios), f"{coverage:.1%}"
