"""The tables of `docs/results/information.md`."""

from experiments.tables.cells import Table, bound, difference, load, percent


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
        "Figure 7: the bound follows the meta-test loss",
        "Not reproduced",
        f"As the bound falls, that loss rises from {quiet['test']:.3f} to {loud['test']:.3f}.",
    )
    guided = load("guided_training")["sizes"][0]
    test = {name: f"{row['test']:.3f}" for name, row in guided["rows"].items()}
    yield (
        "The bound can guide training",
        "For the schedule of noise. Not as a penalty.",
        f"At N = {guided['num_tasks']} a learned schedule takes the test loss from "
        f"{test['constant']} to {test['schedule']}, and a penalty to {test['penalty']}. With no "
        f"noise it is {test['no noise']}.",
    )


def omniglot_noise() -> Table:
    found = load("omniglot_noise")
    yield (
        *("N", "Tasks in a step", "Theorem 2", "Lemma 4", "Measured gap"),
        "Accuracy on test characters",
    )
    for row in found["short"] + found["long"]:
        yield (
            *(f"{row[name]:,}" for name in ("num_tasks", "task_batch")),
            *(bound(row[name], vacuous=row[name] >= 1) for name in ("theorem_2", "lemma_4")),
            difference(row["gap"], 3),
            percent(row["accuracy"]),
        )
