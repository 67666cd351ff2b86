"""Results in words, for the terminal."""

from collections.abc import Mapping
from typing import Any

from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from metalearn.evaluation.certificate import round_up
from metalearn.runs.classifier import Classifier
from metalearn.runs.text import printable


def describe_run(result: Mapping[str, Any]) -> str:
    """One line that says what was run on what."""
    return f"{describe_method(result)} on {describe_tasks(result)}"


def describe_method(result: Mapping[str, Any]) -> str:
    """A run's method and its kind of trunk."""
    settings = result["settings"]
    notes = ["learned trunk" if settings["adapt_trunk"] else "frozen trunk"]
    if settings["trunk"] == "none":
        notes = ["no trunk"]
    if settings["transductive"]:
        notes.append("transductive")
    return f"{result['method']} ({', '.join(notes)})"


def describe_tasks(result: Mapping[str, Any]) -> str:
    """The tasks that a run was scored on."""
    settings, data = result["settings"], result["data"]
    return (
        f"{printable(data['name'])}{' (synthetic)' * data['synthetic']}: "
        f"{settings['ways']}-way {settings['shots']}-shot, "
        f"{settings['test_tasks']} tasks of {settings['evaluate_on']} classes"
        f"{' and their rotations' * settings['rotate_classes']}"
    )


def summarise(result: Mapping[str, Any]) -> Group:
    """The closing tables: what was measured, and apart from it what is certified."""
    parts: list[RenderableType] = [Text(describe_run(result)), _measurements(result)]
    if "information" in result:
        parts += _information(result["information"])
    if "certificate" in result:
        parts += _task_certificates(result["certificate"])
        if "caveat" in result["certificate"]:
            parts.append(Text(result["certificate"]["caveat"]))
    if "no_certificate" in result:
        parts.append(Text(f"No certificate for each task. {result['no_certificate']}"))
    if "environment_certificates" in result:
        parts.append(_environment_certificates(result))
    return Group(*parts)


def summarise_classifier(classifier: Classifier) -> Group:
    """A classifier's classes and guarantees."""
    table = Table(Column("Class", overflow="fold"), "Examples")
    for name, size in zip(classifier.class_names, classifier.class_sizes, strict=True):
        table.add_row(Text(printable(name)), str(size))
    return Group(table, *(Text(printable(line)) for line in str(classifier).split("\n")))


def _measurements(result: Mapping[str, Any]) -> Table:
    table = Table("Measured on queries", "Mean", "95% interval")
    labels = {"accuracy": "Accuracy", "prior_accuracy": "Accuracy of the prior alone"}
    for name, label in labels.items():
        if name in result:
            mean, ci95 = result[name]["mean"], result[name]["ci95"]
            table.add_row(
                label, f"{mean:.1%}", "needs two tasks" if ci95 is None else f"± {ci95:.1%}"
            )
    if "certificate" in result:
        accuracy = result["certificate"]["posterior_mean_accuracy"]
        table.add_row("Accuracy of the certified posterior's mean", f"{accuracy:.1%}", "")
    return table


def _information(information: Mapping[str, Any]) -> list[RenderableType]:
    heading = f"On the training pool: N = {information['num_tasks']:,}, {information['sets']} sets"
    table = Table(heading, "0-1 error", "95% interval")
    measured = {
        "train_error": "Measured on training episodes",
        "fresh_error": "Measured on fresh episodes",
        "gain": "Gain there over the starting point",
        "gap": "Measured gap",
    }
    for name, label in measured.items():
        mean, ci95 = information[name]["mean"], information[name]["ci95"]
        table.add_row(label, f"{mean:.4f}", "" if ci95 is None else f"± {ci95:.4f}")
    table.add_section()
    bounds = {
        "lemma_4": "Lemma 4 bound",
        "second_moment": "Second-moment estimate, from one run",
        "task_variance": "Task-variance estimate, from one run",
    }
    for name, label in bounds.items():
        bound = information["bounds"][name]
        table.add_row(label, round_up(float(bound["value"])) + " vacuous" * bound["vacuous"], "")
    notes = [
        f"Lemma 4 bounds {information['covers']}. The two estimates put one run's values in place "
        "of expectations, so they guarantee nothing. The accuracy above is not covered."
    ]
    if (within := information["bounds"]["lemma_4"]["terms"].get("within_task")) is not None:
        notes.append(f"Each includes a within-task term of {round_up(float(within))}.")
    if within == "inf":
        notes.append(
            "That needs --inner-noise, --inner-clip-norm and no batch normalisation to adapt."
        )
    return [table, Text(" ".join(notes))]


def _task_certificates(certificate: Mapping[str, Any]) -> list[RenderableType]:
    terms, risks = certificate["mean_terms"], certificate["gibbs_risk_per_task"]
    table = Table(f"Each task's error, at δ = {certificate['delta']:g}", "Mean")
    vacuous = f" (vacuous on {certificate['vacuous_tasks']} of {len(risks)} tasks)"
    table.add_row(
        "Certificate" + vacuous * bool(certificate["vacuous_tasks"]),
        round_up(certificate["mean"]),
        style="bold",
    )
    table.add_row(
        f"  Gibbs error on {certificate['num_samples']} certified examples",
        f"{terms['empirical']:.3f}",
    )
    if certificate["gibbs_error"] == "sampled":
        table.add_row("  Monte-Carlo correction", f"{terms['monte_carlo']:.3f}")
    table.add_row(
        f"  Complexity, with KL {certificate['mean_kl']:.2f}", f"{terms['complexity']:.3f}"
    )
    table.add_row("Gibbs risk, measured on the population", f"{sum(risks) / len(risks):.3f}")
    table.add_row("Hold-out bound, for its own classifier", round_up(certificate["holdout_mean"]))
    return [
        table,
        Text(f"Predictor: {certificate['predictor']}.\nCovers: {certificate['population']}."),
    ]


def _environment_certificates(result: Mapping[str, Any]) -> Table:
    heading = f"Expected error, at δ = {result['settings']['delta']:g}"
    table = Table(heading, "Certificate", "Covers")
    for name, entry in result["environment_certificates"].items():
        if "no_certificate" in entry:
            table.add_row(name, "none", entry["no_certificate"])
        else:
            table.add_row(
                name, round_up(entry["bound"]) + " vacuous" * entry["vacuous"], entry["population"]
            )
    return table
