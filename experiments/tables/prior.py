"""The tables of `docs/results/prior.md`."""

from experiments.tables.cells import Table, load, percent, points


def variants() -> Table:
    found = load("cifar_anchors")["variants"]
    yield "LML with", "Accuracy", "Lead over the defaults", "Prior alone"
    for name, label in {
        "default": "The defaults: the trunk's codes, and our penalties",
        "autoencoder_codes": "Codes of an auto-encoder, trained for one epoch",
        "paper_penalties": "The paper's penalties, α = 0.01",
    }.items():
        row = found[name]
        lead = points(row["lead_over_default"])
        yield label, percent(row["accuracy"]), lead, percent(row["prior_accuracy"])


def changes_to_the_prior() -> Table:
    found = load("better_priors")
    yield "Prior", *(f"After {steps} steps" for steps in found["attempts"]["G·V"])
    for name, label in {
        "G·V": "G·V, as in the paper",
        "Through the adaptation": "Trained through the adaptation",
        "Through the adaptation, V from the nearest mean": "The same, from the nearest mean",
        "The same, with a learned covariance": "The same, with a learned covariance too",
        "Class means": "**G·V plus the nearest-mean head**",
        "Class means, through the adaptation": "That, through the adaptation",
        "Class means, with a learned covariance": "That, with a learned covariance",
        "Class means, with learned anchors": "That, with learned anchors",
    }.items():
        yield label, *(f"{accuracy:.1%}" for accuracy in found["attempts"][name].values())
    for name, label in {"scratch": "`scratch`", "nearest mean": "The nearest mean"}.items():
        best = max(point["accuracy"] for point in found["test"][name]["tried"])
        yield f"{label}, which needs no steps", *(f"{best:.1%}" for _ in found["attempts"]["G·V"])


def best_prior() -> Table:
    found = load("better_priors")["test"]
    yield "Method", "Accuracy", "Lead over `scratch`", "Lead over the nearest mean", "Prior alone"
    for name, label in {
        "scratch": "`scratch`",
        "nearest mean": "The nearest mean, adapted",
        "lml": "LML",
        "lml_best": "`lml_best.toml`",
    }.items():
        row = found[name]
        leads = (points(row[f"lead_over_{rival}"], 2) for rival in ("scratch", "nearest_mean"))
        yield label, percent(row["accuracy"]), *leads, f"{row['prior_accuracy']['mean']:.1%}"
