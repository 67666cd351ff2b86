"""Reads the classifiers of every released format."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from metalearn.claims import Claim
from metalearn.data.tasks.natural import support_in_words
from metalearn.data.tasks.sized_episodes import classes_in_words
from metalearn.evaluation import Certificate
from metalearn.evaluation.problems import AnyProblem
from metalearn.records import as_json, read_record, typed
from metalearn.training.checkpoints import saved_arrays

CLASSIFIER_FORMAT = 10

Json = dict[str, Any]


def read_classifier_file(path: Path) -> Json:
    """A classifier's record in the newest format, without its version."""
    record = read_record(path, newest=CLASSIFIER_FORMAT, sealed_since=1)
    if (version := record.pop("format")) < 2:
        record = _classifier_2_from_1(record)
    if version < 6:
        record = _classifier_6_from_5(record)
    if version < 10:
        record = _classifier_10_from_9(record, path)
    return record


def checkpointed_weights(folder: Path) -> dict[str, np.ndarray] | None:
    """Before format 6, a classifier's arrays were an Orbax checkpoint. They had the same names."""
    return saved_arrays(folder / "weights")


def with_kind(inputs: Json) -> Json:
    """Runs, and classifiers before format 6, don't name the kind of their inputs."""
    return inputs | {"kind": "vectors" if len(inputs["shape"]) == 1 else "images"}


def _classifier_2_from_1(record: Json) -> Json:
    """Its fit wasn't balanced, and extreme features weren't brought to unit length."""
    record = record | {"balanced": False, "offsets": [0.0] * len(record["classes"])}
    settings, largest = record["settings"], max(map(abs, record["inputs"]["range"]))
    if settings["unit_length"] and not 1e-4 < largest < 1e17 and record.pop("certificate", None):
        record["no_certificate"] = (
            "An earlier release scaled features of this magnitude wrongly, so the one that it "
            "gave doesn't cover these predictions. Train and adapt again."
        )
    return record


def _classifier_6_from_5(old: Json) -> Json:
    """Formats 2 to 5 kept a run's settings, and told one case from another by their keys."""
    settings, encoder = old["settings"], with_kind(old["inputs"])
    kind = "classes as they occur" if settings.get("task_column") else "balanced classes"
    problem = {"kind": kind, "ways": len(old["classes"])}
    if target := encoder.pop("target", None):
        problem = {"kind": "regression", "cap": settings["loss_cap"], **target}
    if "backbone" in old:
        encoder = {"kind": "backbone", "checkpoint": old["backbone"], "features": encoder}
    columns = "label_column", "target_column", "task_column", "ignore_columns"
    return {
        **{name: old[name] for name in ("classes", "offsets", "seed")},
        "problem": problem,
        "encoder": encoder,
        "columns": {name: settings.get(name, "") for name in columns},
        "network": {
            "kind": "from a run",
            "settings": settings,
            "own": old.get("own", {}),
            "balanced": old["balanced"],
        },
        "guarantee": _guarantee(old),
        "gibbs_guarantee": _gibbs_guarantee(old),
    }


def _guarantee(old: Json) -> Json:
    if "forecast" in old:
        assumes = classes_in_words(related=False)
        if old["settings"].get("task_column"):
            assumes = f"The support must be {support_in_words(in_order=False)}."
        return {"kind": "forecast", "assumes": assumes, **old["forecast"]}
    if "holdout" in old:
        return {
            "kind": "hold-out",
            "certificate": old["holdout"],
            "caveat": old["caveat"],
            "held_out": sum(old["classes"].values()) - old["fitted"],
            "confusion": old.get("confusion", []),
        }
    if "certificate" not in old:
        return {"kind": "none", "reason": old["no_certificate"]}
    if old["random_trunk"]:
        reason = (
            "The trunk is random, so the mean weights have none. Predict with --gibbs, which draws "
            "the weights that the certificate covers."
        )
        return {"kind": "none", "reason": reason}
    # Formats 1 and 2 predict with a posterior's mean. Where that errs, so does half the posterior.
    gibbs = old["certificate"]
    doubled = gibbs | {
        "bound": 2 * gibbs["bound"],
        "terms": {name: 2 * term for name, term in gibbs["terms"].items()},
        "predictor": "the mean of the certified posterior",
        "vacuous": 2 * gibbs["bound"] >= 1 - 1 / len(old["classes"]),
    }
    return {"kind": "doubled", "certificate": doubled, "caveat": old["caveat"], "exact_head": True}


def _gibbs_guarantee(old: Json) -> Json:
    if "certificate" not in old:
        return {"kind": "none", "reason": old["no_certificate"]}
    kept = {name: old[name] for name in ("certificate", "caveat", "kl", "num_samples")}
    return {"kind": "pac-bayes", "exact_head": not old["random_trunk"], **kept}


def _classifier_10_from_9(old: Json, path: Path) -> Json:
    """Formats 6 to 9 had a record of its own for each kind of guarantee."""
    problem: AnyProblem = typed(old["problem"], AnyProblem, path)  # type: ignore[arg-type]
    population = problem.new_inputs("groups" in old["guarantee"])

    def claim(found: Json) -> Claim:
        if found["kind"] == "none":
            return Claim.refused(found["reason"])
        if found["kind"] == "forecast":
            return problem.forecast_claim(found)
        certificate, caveat = typed(found["certificate"], Certificate, path), found["caveat"]
        if found["kind"] == "pac-bayes":
            return problem.gibbs_claim(certificate, found["kl"], found["num_samples"], caveat)
        name = "doubled PAC-Bayes" if found["kind"] == "doubled" else "hold-out"
        return problem.claim(certificate, name, population=population, caveat=caveat)

    default, gibbs = old["guarantee"], old["gibbs_guarantee"]
    moved = default.keys() & {"held_out", "groups", "confusion", "exact_head"}
    columns = dict(old["columns"])
    if "legacy-7" in (types := columns.get("column_types", "")):
        columns |= {"column_types": re.sub(",?legacy-7", "", types), "legacy": "guesses"}
    return old | {
        **{name: default[name] for name in moved},
        "columns": columns,
        "population": population,
        "guarantee": as_json(claim(default)),
        "gibbs_guarantee": as_json(claim(gibbs)),
        "exact_gibbs_head": gibbs.get("exact_head", False),
        "private": ["report.html", "mistakes.png"],  # They show examples, so no copy has them.
    }
