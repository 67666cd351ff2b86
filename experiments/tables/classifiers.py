"""The tables of `docs/results/classifiers.md`."""

from collections import defaultdict

from experiments.tables.cells import Table, bound, load, percent, signed

_SETS = {"clinc150": "CLINC150", "hwu64": "HWU64"}
_PUBLISHED = {
    "Published: frozen USE and ConveRT": (0.905, 0.933, 0.800, 0.858),
    "Published: CPFT, which fine-tunes": (0.923, 0.942, 0.820, 0.871),
}


def intents() -> Table:
    found, cases = load("intents"), [(x, shots) for x in _SETS for shots in (1, 5, 10)]
    rows = [found[f"{name} {shots}"] for name, shots in cases]
    yield "", *(f"{_SETS[name]}, {shots}" for name, shots in cases)
    ways = {
        "`--no-certify`": "all",
        "scikit-learn, on the same features": "scikit-learn",
        "`--no-certify --no-class-names`": "no names",
        "The names alone": "names alone",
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
    found, cases = load("fine_tuning"), [(x, shots) for x in _SETS for shots in (5, 10)]
    yield "", *(f"{_SETS[name]}, {shots}" for name, shots in cases)
    for label, model in {"MiniLM": "all-MiniLM-L6-v2", "MPNet": "all-mpnet-base-v2"}.items():
        rows = [found.get(f"{x} {shots} sentence-transformers/{model}") for x, shots in cases]
        for way, words in {"frozen": "frozen", "tuned": "`--fine-tune`"}.items():
            yield (
                f"{label}, {words}",
                *(f"{x[way]['accuracy']:.1%}" if x else "Not run" for x in rows),
            )
    for label, accuracies in _PUBLISHED.items():
        yield label, *(f"{x:.1%}" for x in accuracies)


def text_speed() -> Table:
    found = load("text_speed")
    yield "", "Seconds", "CPU seconds", "Accuracy"
    labels = {
        "our_embedding": "Embedding: ours",
        "their_embedding": "Embedding: `sentence-transformers`",
        "our_fine_tuning": "Fine-tuning: ours",
        "their_fine_tuning": "Fine-tuning: PyTorch, on all the examples",
        "setfit": "SetFit",
    }
    for name, label in labels.items():
        row = found[name]
        accuracy = f"{row['accuracy']:.1%}" if "accuracy" in row else ""
        yield label, f"{row['seconds']:.1f}", f"{row['cpu']:.0f}", accuracy


def class_names() -> Table:
    yield "Classes", "Shots", "Their own names", "`--no-class-names`", "Meaningless names"
    for case, row in load("class_names").items():
        yield *case.split(), *(f"{row[x]:.1%}" for x in ("real", "none", "meaningless"))


def siglip() -> Table:
    yield "Shots", "Names", "Accuracy", "Tasks with a certificate", "Their mean certificate"
    for case, row in load("siglip").items():
        _, shots, names = case.split()
        mean = bound(row["bound"]) if row["bound"] else ""
        used = "Used" if names == "names" else "Not used"
        yield shots, used, percent(row["accuracy"]), f"{row['certified']:.0%}", mean


def heads() -> Table:
    leads = defaultdict(list)
    for case, row in load("heads").items():
        leads[case.split()[0]].append(100 * (row["ours"] - row["scikit-learn"]))
    yield "Data", "Sizes of task", "Our least lead", "Our greatest lead"
    for name, found in leads.items():
        yield f"`{name}`", str(len(found)), signed(min(found)), signed(max(found))


def limits() -> Table:
    found = load("limits")
    yield "", "Seconds", "Peak MB"
    for columns, seconds in found["columns"].items():
        yield f"Reading 20 rows of {int(columns):,} columns", f"{seconds:.2f}", ""
    for command in ("adapt", "predict"):
        row = found[command]
        yield f"`{command}`, with 2,000 classes", f"{row['seconds']:.0f}", f"{row['peak_mb']:,.0f}"
