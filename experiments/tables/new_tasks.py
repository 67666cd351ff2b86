"""The tables of `docs/results/new-tasks.md`."""

from experiments.tables.cells import Table, bound, difference, interval, load, percent, points

_SHOTS = ("1-shot", "5-shot")


def metric_parts() -> Table:
    found = load("metric_dinov2")
    yield "Head", "1 shot", "Lead over `scratch`", "5 shots", "Lead over `scratch`"
    for name, label in {
        "scratch": "`scratch`",
        "nearest mean": "The nearest mean, adapted",
        "whitening": "With whitening",
        "G·V": "With G·V",
        "whitening and G·V": "With whitening and G·V",
        "whitening and the metric": "With whitening and the learned map",
        "lml_backbone": "With all three: `lml_backbone.toml`",
    }.items():
        cells = [label]
        for row in (found[shots][name] for shots in _SHOTS):
            cells += percent(row["accuracy"]), points(row["lead"], 2)
        yield cells


def metric_on_other_features() -> Table:
    yield "Features", "`scratch`, at 1 and 5 shots", "Lead of `lml_backbone.toml` at 1", "At 5"
    for name, label in {
        "conv4": "Conv4, pre-trained on CIFAR-FS's training classes",
        "vectors": "CLINC150",
    }.items():
        rows = [load(f"metric_{name}")[shots] for shots in _SHOTS]
        scratch = ", ".join(f"{row['scratch']['accuracy']['mean']:.1%}" for row in rows)
        yield label, scratch, *(points(row["lml_backbone"]["lead"], 2) for row in rows)


def forecasts() -> Table:
    found = load("forecasts")
    yield "Data", "G", "Shots", "True error", "Forecast", "With ĥ = 0", "Exceeded", "Hold-out"
    for name, label, shots in [
        ("clinc150", "CLINC150, δ = 0.05", (1, 5, 20)),
        ("cifar100", "CIFAR-100, δ = 0.1", (1, 5, 20)),
        ("omniglot", "Omniglot, δ = 0.05", (1, 5)),
        ("schools", "Schools, δ = 0.05", (10,)),
    ]:
        digits, absent = (0, "needs a cap") if name == "schools" else (3, "none")
        for row in (row for row in found[name] if row["shots"] in shots):
            yield (
                label if row["shots"] == shots[0] else "",
                f"{row['calibration_tasks']:.0f}",
                str(row["shots"]),
                f"{row['error']:.{digits}f}",
                bound(row["forecast"], digits),
                bound(row["forecast_with_no_predictor"], digits),
                percent({"mean": row["exceeded"], "ci95": row["exceeded_ci95"]}),
                bound(row["holdout_certificate"]) if "holdout_certificate" in row else absent,
            )


def forecast_shift() -> Table:
    names = {"caltech101_96": "Caltech-101", "cifar100": "CIFAR-100", "omniglot": "Omniglot"}
    yield (
        "Calibrated on",
        "The new task",
        "Exceeded at 1 shot",
        "At 5",
        "Warned at 5",
        "Of those exceeded, warned",
    )
    for home, found in load("forecast_shift").items():
        for new, five in found["5-shot"].items():
            shares = found["1-shot"][new]["exceeded"], five["exceeded"], five["warned"]
            caught = five["warned_when_exceeded"]
            yield names[home], names[new], *(f"{share:.1%}" for share in shares), f"{caught:.0%}"


_RIVALS = {
    "training mean": "The training tasks' mean",
    "pooled": "One ridge regression on all training tasks",
    "mixed model": "A mixed model: statsmodels' `MixedLM`",
}


def natural_tasks() -> Table:
    found = load("schools"), load("hematocrit")
    yield "Method", "Schools", "Less the mixed model's", "Patients", "Less the mixed model's"
    for name in _RIVALS | found[0]:
        cells = [_RIVALS.get(name, f"`{name}`")]
        for row in (each.get(name) for each in found):
            cells += (
                (interval(row["mse"]), difference(row["less_mixed"])) if row else ("Not run", "")
            )
        yield cells


def cauchy() -> Table:
    yield "PACOH's prior", "Root mean squared error"
    for name, row in load("cauchy").items():
        label = "Chosen among all these" if name == "chosen" else f"A {name}"
        yield label, interval(row["rmse"], 3)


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


def time_order() -> Table:
    found = load("time_order")
    yield "The run's supports", "Error that it reports", "In time order", "Forecast", "Exceeded"
    for name, label in {"random": "At random", "ordered": "The first rows"}.items():
        row = found[name]
        errors = (interval(row[key]) for key in ("reported", "error", "forecast"))
        yield label, *errors, percent(row["exceeded"])
