"""What the evaluators share in reading a result's entries as claims."""

from typing import Literal

from metalearn.claims import Claim
from metalearn.runs.evaluators.evaluation import Result
from metalearn.runs.settings.judging import problem_type


def unit_of(result: Result) -> Literal["share", "number"]:
    """A regression's errors are in the units of its target."""
    return "number" if "mse" in result else "share"


def bounded_error(result: Result) -> str:
    """What a run's certificates bound."""
    return "capped mean squared error" if "mse" in result else "error"


def mean_claim(
    result: Result,
    entry: Result,
    *,
    kind: Literal["certificate", "forecast"] = "certificate",
    name: str,
    bounded: str,
    population: str,
    assumes: str,
    measured: dict[str, float],
) -> Claim:
    """One claim for an entry that has a bound for each task, with any sets that it measured."""
    vacuous, count = entry["vacuous_tasks"], len(entry["per_task"])
    some = f" and is vacuous for {vacuous} of {count} tasks" if 0 < vacuous < count else ""
    sets = entry.get("sets", {})
    if "size" in sets:
        size = f"{problem_type(result['settings']).set_size_name}, for a coverage of"
        measured = measured | {f"{size} {sets['level']:g}": sets["size"]}
        measured["Their coverage on queries"] = sets["coverage"]
    elif sets:
        source = "calibration tasks" if kind == "forecast" else "held-out examples"
        assumes += f" A coverage of {sets['level']:g} would take {sets['needed']} {source}."
    return Claim(
        kind=kind,
        name=name,
        says=f"{bounded} is at most its {name}, which averages {{}}{some},",
        value=entry["mean"],
        unit=unit_of(result),
        population=population,
        delta=entry["delta"],
        terms=entry.get("mean_terms", {}),
        measured=measured,
        predictor=entry.get("predictor", ""),
        assumes=assumes,
        caveat=entry.get("caveat", ""),
        vacuous=vacuous == count,
    )
