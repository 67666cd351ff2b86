"""The tables of `docs/results/central-claim.md`."""

from experiments.tables.cells import Table, bound, load

_PENALTIES = {"ours": "our penalties", "paper": "the paper's"}

_PRIORS = (
    "Zero",
    "ML-A",
    "Nearest class mean",
    "LML's predicted prior",
    "Zero, adapted on the prior part",
    "LML, adapted on the prior part",
)


def theorems() -> Table:
    found = load("central_claim")["theorems"]
    columns = {
        f"{method}, {words}": entry
        for penalties, words in _PENALTIES.items()
        for method, entry in found[penalties].items()
    }
    entries = columns.values()
    yield "", *columns
    for name, label in {
        "mean_sq_distance": "Squared distance from prior to posterior",
        "hyper_sq_norm": "Squared norm of the shared parameters",
    }.items():
        yield label, *(_large(each[name]) for each in entries)
    for form, label in {
        "printed": "The theorem as printed",
        "repaired": "As repaired",
    }.items():
        yield label, *(_large(each[form]["total"]) for each in entries)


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


def by_prior() -> Table:
    found = load("certificate_table")
    yield "Prior", "Prior part", "PAC-Bayes certificate", "Hold-out certificate"
    for name in _PRIORS:
        row = found[name]
        yield name, f"{row['prior_fraction']:.0%}", bound(row["certificate"]), bound(row["holdout"])


def coverage() -> Table:
    found = load("coverage")
    yield f"On {found['tasks']:,} test tasks", "LML", "`scratch`", "δ allows"
    failures = (str(found[method]["failures"]) for method in ("lml", "scratch"))
    yield (
        "Certificates below the true Gibbs error",
        *failures,
        f"{found['delta'] * found['tasks']:.0f}",
    )
