"""The tables of `docs/results/information.md`."""

from experiments.tables.cells import Table, bound, load, percent, points


def verdicts() -> Table:
    by_tasks = {row["num_tasks"]: row for row in load("figure_4")["rows"]}
    one, few, some, many = (by_tasks[count] for count in (1, 10, 100, 1000))
    small, *_, large = load("figure_5")["rows"]
    quiet, *_, loud = load("figure_7")["rows"]
    yield "The paper's claim", "Verdict", "Evidence"
    yield (
        "Figure 4: with separate sets, the ITMI bound is tighter than the MI bound",
        "Reproduced",
        f"{bound(some['itmi'])} against {bound(some['mi'])} at N = 100, and "
        f"{bound(one['itmi'])} against {bound(one['mi'])} at N = 1.",
    )
    yield (
        "Figure 4: the ITMI bound falls with N, as the gap does",
        "Reproduced",
        f"From N = 10 to 1,000 it falls {few['itmi'] / many['itmi']:.0f}-fold, and the gap "
        f"{few['gap'] / many['gap']:.0f}-fold.",
    )
    yield (
        "Figure 5: with joint sets, the ITMI bound follows m better",
        "Reproduced",
        f"From m = {small['num_samples']} to {large['num_samples']} the gap goes from "
        f"{small['gap']:.3f} to {large['gap']:.3f}, ITMI from {bound(small['itmi'])} to "
        f"{bound(large['itmi'])}, and MI from {bound(small['mi'])} to {bound(large['mi'])}.",
    )
    yield (
        "Figure 7: noise lowers the gap, and equation 49 bounds it loosely",
        "Reproduced",
        f"The gap goes from {quiet['gap']:.3f} to {loud['gap']:.3f}. The bound goes from "
        f"{bound(quiet['equation_49'], 1)} to {bound(loud['equation_49'], 1)}, always vacuous.",
    )
    yield (
        "Figure 7: the bound follows the meta-test loss, so it can guide training",
        "Not reproduced",
        f"As the bound falls, that loss rises from {quiet['test']:.3f} to {loud['test']:.3f}.",
    )


def logistic_tasks() -> Table:
    bounds = {
        "equation_49": "Equation 49",
        "lemma_4": "Lemma 4, tight L",
        "second_moment": "Second-moment estimate",
        "task_variance": "Task-variance estimate",
    }
    yield "γ²/β²", "Measured gap", *bounds.values()
    for row in load("figure_7")["rows"]:
        if row["ratio"] in (0.01, 1, 100):
            values = (bound(row[name], vacuous=row[name] >= 1) for name in bounds)
            yield f"{row['ratio']:g}", f"{row['gap']:.3f}", *values


def noisy_maml() -> Table:
    yield (
        "Trunk",
        "Lemma 4",
        "Accuracy on fresh episodes",
        "Gain over the start, in points",
        "Test characters, not covered",
    )
    for name, label in {"weak": "Weak, as in the config"}.items():
        run = load(f"runs/noisy_{name}_trunk")
        found = run["information"]
        error = found["fresh_error"]
        yield (
            label,
            bound(found["bounds"]["lemma_4"]["value"]),
            percent(error | {"mean": 1 - error["mean"]}),
            points(found["gain"]),
            percent(run["accuracy"]),
        )
