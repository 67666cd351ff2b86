"""The tables of `docs/results/central-claim.md`."""

from experiments.tables.cells import Table, bound, interval, load

_PENALTIES = {"ours": "our penalties", "paper": "the paper's"}
_TERMS = {
    "empirical": "Error on the certified examples",
    "monte_carlo": "Monte-Carlo draws",
    "task_complexity": "Task complexity",
    "environment_complexity": "Environment complexity",
}


def theorems() -> Table:
    found = load("central_claim")["theorems"]
    columns = {
        f"{method}, {words}": entry
        for penalties, words in _PENALTIES.items()
        for method, entry in found[penalties].items()
    }
    entries = columns.values()
    yield "", *columns
    yield "Theorem", *(str(each["theorem"]) for each in entries)
    for name, label in {
        "zero_one_error": "0-1 error on the training tasks",
        "clipped_loss": "Cross-entropy, capped at 1",
    }.items():
        yield label, *(f"{each[name]:.3f}" for each in entries)
    for name, label in {
        "mean_sq_distance": "Squared distance from prior to posterior",
        "hyper_sq_norm": "Squared norm of the shared parameters",
    }.items():
        yield label, *(_large(each[name]) for each in entries)
    for form, label in {
        "printed": "**As printed**",
        "as_in_proof": "**As its proof ends**",
        "repaired": "**As repaired**",
    }.items():
        yield label, *(_large(each[form]["total"]) for each in entries)
    for term in ("task_complexity", "environment_complexity"):
        label = f"The repair's {_TERMS[term].lower()}"
        yield label, *(_large(each["repaired"]["terms"][term]) for each in entries)


def lemmas() -> Table:
    found = [each["LML"] for each in load("central_claim")["theorems"].values()]
    yield "LML with", *(words.capitalize() for words in _PENALTIES.values())
    for label, (part, name) in {
        "α, the steepest slope of V": ("constants", "lipschitz"),
        "R, the features' diameter": ("constants", "diameter"),
        "Lemma 1's coding error": ("lemma_1", "coding_error"),
        "Lemma 2's term": ("lemma_2", "sq_prior_error"),
    }.items():
        yield label, *(_large(each[part][name]) for each in found)


def certificates() -> Table:
    curves = load("central_claim")["certificates"]
    rows = [next(row for row in each if row["train_tasks"] == 1000) for each in curves.values()]
    yield "On 1,000 tasks", *curves
    yield "**Certificate**", *(bound(row["bound"], vacuous=row["vacuous"]) for row in rows)
    for term, label in _TERMS.items():
        yield label, *(f"{row['terms'][term]:.3f}" for row in rows)
    yield "Risk, measured on fresh episodes", *(interval(row["measured_risk"], 3) for row in rows)


def by_tasks() -> Table:
    curves = load("central_claim")["certificates"]
    yield "Certified tasks", *(f"{row['train_tasks']:,}" for row in curves["LML"])
    for method, rows in curves.items():
        yield method, *(bound(row["bound"], vacuous=row["vacuous"]) for row in rows)


def rivals() -> Table:
    found = load("central_claim")["rivals"]
    yield "The prior, on 1,000 tasks", "Certificate"
    for name, label in {
        "nearest_mean": "The nearest class mean, with no meta-learning",
        "ml_a_fitted": "ML-A's, then fitted to the prior part",
        "lml_fitted": "LML's, then fitted to the prior part",
    }.items():
        yield label, bound(found[name])


def _large(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
