"""The tables of `docs/results/prior.md`."""

from experiments.figures import Row
from experiments.tables.cells import Table, bound, load, percent, points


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


def coding_error() -> Table:
    found = load("lemma_1")
    yield "Anchors", "Length of φ's class mean", "Distance", "Lemma 1's bound", "Its first term"
    for row in found["rows"]:
        measured = (f"{row[name]:.1f}" for name in ("length", "distance"))
        yield str(row["anchors"]), *measured, bound(row["bound"], 0), f"{row['reconstruction']:.0f}"


def network_constants() -> Table:
    found = load("lemma_1")
    network, closest = found["network"], max(row["closest"] for row in found["rows"])
    yield "Upper bound on α", "Upper bound on β", "Largest distance / bound of any class"
    yield bound(network["lipschitz"], 1), bound(network["smoothness"], 1), f"{closest:.3f}"


def network_and_codes() -> Table:
    found = load("lemma_1")
    yield "Prior", "Anchors", "Prior alone", "Lead over φ", "After adapting", "Lead over φ"
    rows = [("φ, equation 6", "", found["network"])]
    for name, label in {"coded": "G·φ(anchors)", "learned": "G·V, with V learned"}.items():
        rows += [(label, str(row["anchors"]), row[name]) for row in found["rows"]]
    for label, anchors, row in rows:
        alone = percent(row["prior_accuracy"]), points(row["prior_accuracy_lead"])
        yield label, anchors, *alone, percent(row["accuracy"]), points(row["accuracy_lead"])


def paper_runs() -> Table:
    yield "Trunk", "Accuracy", "Prior alone"
    for name, row in load("paper_prior")["runs"].items():
        yield name.capitalize(), percent(row["accuracy"]), percent(row["prior_accuracy"])


def reconstruction() -> Table:
    found = load("paper_prior")["reconstruction"]
    yield "Reconstruction", "Mean squared error"
    yield "The mean image", f"{found['mean_image']:.4f}"
    for epoch, error in enumerate(found["by_epoch"], 1):
        yield f"The auto-encoder, during epoch {epoch}", f"{error:.4f}"
    yield f"{found['width']} principal components", f"{found['principal_components']:.4f}"


def on_the_papers_posteriors() -> Table:
    return _same_posteriors("adapted")


def on_frozen_posteriors() -> Table:
    return _same_posteriors("frozen")


def _same_posteriors(name: str) -> Table:
    def cell(prior: Row) -> str:
        return f"{percent(prior['prior_accuracy'])} ({prior['relative_length']:.4f})"

    found = load("paper_prior")[name]
    yield "Codes of", "The paper's α₁/α₂", "Ours", "No shrinkage"
    for codes, priors in found["solved"].items():
        yield codes.capitalize(), *(cell(priors[ratio]) for ratio in ("paper", "ours", "none"))
    own = cell(found["as_trained"])
    yield "The run's own V, as trained", *((own, "", "") if name == "adapted" else ("", own, ""))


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
