"""The tables of `docs/results/certificates.md`."""

from experiments.certificate_table import COLUMNS
from experiments.tables.cells import Table, bound, difference, load


def by_prior() -> Table:
    yield COLUMNS
    for name, row in load("certificate_table").items():
        yield (
            name,
            f"{row['prior_fraction']:.0%}",
            bound(row["certificate"]),
            difference(row["less_scratch"], 4),
            f"{row['kl']:.2f}",
            f"{row['gibbs_risk']:.3f}",
            f"{row['posterior_mean_accuracy']:.1%}",
            bound(row["holdout"]),
        )


def coverage() -> Table:
    found = load("coverage")
    both = found["lml"], found["scratch"]
    yield f"On {found['tasks']:,} test tasks", "LML", "Scratch", "Paired difference"
    yield (
        f"Certificates below the true risk; δ allows {found['delta'] * found['tasks']:.0f}",
        *(str(row["failures"]) for row in both),
        "",
    )
    yield (
        "Mean certificate",
        *(bound(row["mean_certificate"], 4) for row in both),
        difference(found["lml_less_scratch_certificate"], 4),
    )
    yield (
        "Mean true Gibbs risk",
        *(f"{row['mean_gibbs_risk']:.4f}" for row in both),
        difference(found["lml_less_scratch_gibbs_risk"], 4),
    )
