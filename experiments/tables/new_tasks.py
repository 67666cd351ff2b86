"""The tables of `docs/results/new-tasks.md`."""

from experiments.tables.cells import Table, bound, difference, interval, load, percent, points

_SHOTS = ("1-shot", "5-shot")
_FEATURES = {"dinov2": "DINOv2", "conv4": "Conv4", "vectors": "MiniLM"}


def metric_parts() -> Table:
    yield "Features", "`scratch` at 1 shot", "Head", "Lead at 1 shot", "At 5"
    for features, name, head in [
        ("dinov2", "G·V", "LML's prior"),
        ("dinov2", "whitening and the metric", "The metric"),
        ("dinov2", "lml_backbone", "Both: `lml_backbone.toml`"),
        ("conv4", "lml_backbone", "Both"),
        ("vectors", "lml_backbone", "Both"),
    ]:
        found = load(f"metric_{features}")
        leads = (points(found[shots][name]["lead"], 2) for shots in _SHOTS)
        scratch = found["1-shot"]["scratch"]["accuracy"]["mean"]
        yield _FEATURES[features], f"{scratch:.1%}", head, *leads


def forecasts() -> Table:
    found = load("forecasts")
    yield "Data", "Shots", "True error", "Forecast", "Exceeded", "Hold-out certificate"
    for name, label, shots in [
        ("clinc150", "CLINC150, δ = 0.05", (1, 5)),
        ("cifar100", "CIFAR-100, δ = 0.1", (1, 5)),
        ("omniglot", "Omniglot, δ = 0.05", (1, 5)),
        ("schools", "Schools, δ = 0.05", (10,)),
    ]:
        digits, absent = (0, "needs a cap") if name == "schools" else (3, "none")
        for row in (row for row in found[name] if row["shots"] in shots):
            yield (
                label if row["shots"] == shots[0] else "",
                str(row["shots"]),
                f"{row['error']:.{digits}f}",
                bound(row["forecast"], digits),
                percent({"mean": row["exceeded"], "ci95": row["exceeded_ci95"]}),
                bound(row["holdout_certificate"]) if "holdout_certificate" in row else absent,
            )


def forecast_shift() -> Table:
    names = {"caltech101_96": "Caltech-101", "cifar100": "CIFAR-100", "omniglot": "Omniglot"}
    found = load("forecast_shift")["caltech101_96"]
    yield "The new task", "Exceeded at 1 shot", "At 5", "Of those at 5, warned"
    for new, five in found["5-shot"].items():
        shares = found["1-shot"][new]["exceeded"], five["exceeded"]
        yield names[new], *(f"{x:.1%}" for x in shares), f"{five['warned_when_exceeded']:.0%}"


_RIVALS = {
    "training mean": "The training tasks' mean",
    "pooled": "One ridge regression on all training tasks",
}


def natural_tasks() -> Table:
    found = load("schools"), load("hematocrit")
    yield "Error, less the mixed model's", "Schools", "Patients"
    for name in found[0]:
        if name != "mixed model":
            cells = (difference(x[name]["less_mixed"]) if name in x else "Not run" for x in found)
            yield _RIVALS.get(name, f"`{name}`"), *cells
    yield "The mixed model's own error", *(interval(x["mixed model"]["mse"]) for x in found)


def cauchy() -> Table:
    yield "PACOH's prior", "Root mean squared error"
    for name in ("linear mean", "learned mean", "learned mean and kernel"):
        yield f"A {name}", interval(load("cauchy")[name]["rmse"], 3)


def related_classes() -> Table:
    found = load("related_classes")
    yield "The new task's classes", "Calibration tasks", "True error", "Forecast", "Exceeded"
    for name, labels in {
        "random": ("At random", "At random"),
        "related": ("From one domain", "At random"),
        "named": ("From one domain", "Each from one domain"),
    }.items():
        row = found[name]
        error, forecast = f"{row['error']['mean']:.3f}", bound(row["forecast"]["mean"])
        yield *labels, error, forecast, percent(row["exceeded"])
