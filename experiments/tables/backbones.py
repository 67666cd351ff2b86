"""The tables of `docs/results/backbones.md`."""

from experiments.tables.cells import Table, bound, load, percent


def photos() -> Table:
    found = load("photos")
    yield (
        "Photos of each class",
        "Certificate",
        "Error",
        "The last class's recall",
        "Error with `--no-certify`",
        "Certificates below the error",
    )
    for name, label in {"5 × 20": "20", "50, 50, 50, 50 and 5": "50, 50, 50, 50 and 5"}.items():
        row = found[name]
        yield (
            label,
            bound(row["bound"]),
            *(f"{row[key]:.1%}" for key in ("error", "last_class_recall", "error_of_whole_fit")),
            f"{row['bounds_below_the_error']} of {found['draws']}",
        )


def dinov2() -> Table:
    yield "Shots", "Accuracy", "Mean hold-out certificate", "Mean PAC-Bayes certificate"
    for shots in (5, 50):
        run = load(f"runs/dinov2_{shots}_shots")
        certificates = (bound(run[name]["mean"]) for name in ("holdout_certificate", "certificate"))
        yield str(shots), percent(run["accuracy"]), *certificates


def parity() -> Table:
    yield "Backbone", "Pixels, or inputs", "Largest difference in a feature", "Largest feature"
    for case, row in load("backbone_parity").items():
        if case != "files":
            name, pixels = case.split(" at ")
            gap, largest = row["largest_difference"], row["largest_feature"]
            yield f"`{name}`", pixels, f"{gap:.1e}", f"{largest:.1f}"


def streaming() -> Table:
    yield "Files", "Seconds", "Seconds again, from the cache", "Peak MB, less the features"
    for row in load("streaming"):
        yield (
            f"{row['files']:,}",
            f"{row['seconds']:.0f}",
            f"{row['seconds_again']:.1f}",
            f"{row['peak_memory_mb'] - row['features_mb']:,.0f}",
        )
