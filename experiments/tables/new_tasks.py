"""The tables of `docs/results/new-tasks.md`."""

from experiments.figures import Row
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


_TRAINED = {
    "frozen": "The frozen nearest mean",
    "metric": "With `--metric`",
    "lml": "LML",
    "proto": "Prototypical Networks",
    "anil": "ANIL",
    "r2d2": "R2D2",
}


def trained_hwu64() -> Table:
    found = load("trained_hwu64")["own"]
    yield "HWU64", "1 shot", "Lead", "5 shots", "Lead", "Hold-out certificate", "Forecasts"
    for name, label in _TRAINED.items():
        one, five = found["1"][name], found["5"][name]
        forecasts = ", ".join(bound(x["forecast"]["mean"]) for x in (one, five))
        yield label, *_accuracies(one, five), bound(five["holdout_certificate"]["mean"]), forecasts


def trained_leads() -> Table:
    found = load("trained_hwu64")["own"]
    yield "LML's lead on HWU64", "1 shot", "5 shots"
    for rival in ("metric", "proto"):
        yield _TRAINED[rival], *(points(found[x]["lml"][f"over {rival}"]) for x in "15")


def trained_clinc150() -> Table:
    own, carried = (load("trained_clinc150")[x] for x in ("own", "carried"))
    yield "CLINC150", "1 shot", "Lead", "5 shots", "Lead", "Lead on HWU64, at 1 shot", "At 5"
    for name in own["1"]:
        leads = (points(carried[x][name]["over frozen"]) for x in "15")
        yield _TRAINED[name], *_accuracies(own["1"][name], own["5"][name]), *leads


def trained_cifar() -> Table:
    found = load("trained_cifar")["own"]
    yield "CIFAR-FS", "1 shot", "Lead", "5 shots", "Lead"
    for name in ("frozen", "metric", "lml"):
        yield _TRAINED[name], *_accuracies(found["1"][name], found["5"][name])


def _accuracies(*rows: Row) -> list[str]:
    return [x for row in rows for x in (percent(row["accuracy"]), points(row["over frozen"]))]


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
