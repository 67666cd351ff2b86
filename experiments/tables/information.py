"""The tables of `docs/results/information.md`."""

from experiments.figures import Row
from experiments.tables.cells import Table, bound, difference, load, percent

_JOINT_COLUMNS = "m", "N", "Test loss", "Measured gap"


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


def logistic_tasks() -> Table:
    bounds = {
        "equation_49": "Equation 49",
        "lemma_4": "Lemma 4, tight L",
        "theorem_2": "Theorem 2, tight L",
        "second_moment": "Second-moment estimate",
        "task_variance": "Task-variance estimate",
    }
    yield "γ²/β²", "Measured gap", *bounds.values()
    for row in load("figure_7")["rows"]:
        if row["ratio"] in (0.01, 1, 100):
            values = (bound(row[name], vacuous=row[name] >= 1) for name in bounds)
            yield f"{row['ratio']:g}", f"{row['gap']:.3f}", *values


def guided_training() -> Table:
    labels = {
        "constant": "The best constants",
        "schedule": "A learned schedule",
        "penalty": "The constants, with a penalty",
        "no noise": "The constants, with no noise",
    }
    yield "N", "Training", "Training loss", "Theorem 2", "Test loss", "Less the constants'"
    for size in load("guided_training")["sizes"]:
        for name, label in labels.items():
            row = size["rows"][name]
            value = bound(row["theorem_2"]) if row["theorem_2"] else "None"
            losses = f"{row['train']:.3f}", value, f"{row['test']:.3f}"
            yield str(size["num_tasks"]), label, *losses, difference(row["lead"], 4)


def omniglot_noise() -> Table:
    found = load("omniglot_noise")
    yield (
        *("N", "Tasks in a step", "Theorem 2", "Lemma 4", "Measured gap"),
        *("Accuracy on fresh episodes", "Test characters, not covered"),
    )
    for row in found["short"] + found["long"]:
        error = row["fresh_error"]
        yield (
            *(f"{row[name]:,}" for name in ("num_tasks", "task_batch")),
            *(bound(row[name], vacuous=row[name] >= 1) for name in ("theorem_2", "lemma_4")),
            difference(row["gap"], 3),
            percent(error | {"mean": 1 - error["mean"]}),
            percent(row["accuracy"]),
        )


def joint_verdicts() -> Table:
    found = load("joint_sets")
    fixed = found["fixed"]
    reptile, ridge = (
        {(row["num_samples"], row["num_tasks"]): row for row in found[name]}
        for name in ("reptile", "ridge")
    )
    rows = [*reptile.values(), *ridge.values()]
    ratios = [row["bound"] / row["gap"] for row in rows]

    def fall(by_size: dict[tuple[int, int], Row], name: str) -> str:
        return f"{by_size[3, fixed][name] / by_size[300, fixed][name]:.0f}-fold"

    yield "Question", "Verdict", "Evidence"
    yield (
        "Is Theorem 4 above the gap?",
        "Yes, by far",
        f"It is {min(ratios):.0f} to {max(ratios):.0f} times the gap, and vacuous at "
        f"{sum(row['vacuous'] for row in rows)} of {len(rows)} points.",
    )
    yield (
        "Do more tasks alone close the gap?",
        "No, as the theorems allow",
        f"From N = 30 to 300, Reptile's goes from {reptile[fixed, 30]['gap']:.4f} to "
        f"{reptile[fixed, 300]['gap']:.4f}, and equation 1's from {ridge[fixed, 30]['gap']:.4f} "
        f"to {ridge[fixed, 300]['gap']:.4f}.",
    )
    yield (
        "Does the within-task term fall with m as the gap does?",
        "Yes",
        f"From m = 3 to 300, equation 1's gap falls {fall(ridge, 'gap')} and its term "
        f"{fall(ridge, 'within_task')}. Reptile's gap falls {fall(reptile, 'gap')} and its term "
        f"{fall(reptile, 'within_task')}.",
    )
    for name, label, noisy in (("reptile", "Reptile", reptile), ("ridge", "equation 1", ridge)):
        plain, row = found[f"{name}_without_noise"], noisy[fixed, fixed]
        yield (
            f"Does the noise help {label}?",
            "No: it only makes the bound finite",
            f"At m = N = {fixed} it raises the test loss from {plain['test']:.3f} to "
            f"{row['test']:.3f}. The gap is {_gap(plain)} without it, and {_gap(row)} with it.",
        )


def joint_reptile() -> Table:
    yield *_JOINT_COLUMNS, "Theorem 4", "Its within-task term", "Theorem 3"
    for row in load("joint_sets")["reptile"]:
        yield *_joint_cells(row), bound(row["theorem_3"], vacuous=row["theorem_3"] >= row["test"])


def joint_ridge() -> Table:
    yield *_JOINT_COLUMNS, "Theorem 4", "Its within-task term", "Sub-gamma bound on −gap"
    for row in load("joint_sets")["ridge"]:
        reverse = row["reverse_bound"]
        yield *_joint_cells(row), bound(reverse, vacuous=reverse >= row["train"])


def _joint_cells(row: Row) -> tuple[str, ...]:
    return (
        str(row["num_samples"]),
        str(row["num_tasks"]),
        f"{row['test']:.3f}",
        _gap(row),
        bound(row["bound"], vacuous=row["vacuous"]),
        bound(row["within_task"]),
    )


def _gap(row: Row) -> str:
    return f"{row['gap']:.4f} ± {2 * row['gap_se']:.4f}"
