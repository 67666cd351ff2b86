"""What a run hands to a classifier: its encoder and learner, a forecast, or a network rebuilt."""

import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import jax
import msgspec
from jax import Array

from metalearn.claims import Claim
from metalearn.classifiers import Classifier
from metalearn.classifiers.evidence import OtherTasks
from metalearn.classifiers.examples import pooled, problem_of, read_examples
from metalearn.classifiers.fit import fit_classifier
from metalearn.classifiers.fitter import MetaLearned
from metalearn.classifiers.folder import ClassifierRecord
from metalearn.classifiers.network import Arrays, BuiltIn, FromRun, Module, Network
from metalearn.data import Dataset, Split
from metalearn.data.dataset import class_sizes
from metalearn.data.readers.announcing import announce
from metalearn.data.readers.loading import Location
from metalearn.data.readers.options import Reading
from metalearn.errors import InputError
from metalearn.evaluation import NoCertificateError, NoForecastError, check_forecast
from metalearn.evaluation.independence import check_new, grouped
from metalearn.evaluation.predicting import is_transductive
from metalearn.evaluation.problems import AnyProblem
from metalearn.evaluation.thresholds import nonconformity
from metalearn.learners import Learner
from metalearn.learners.pac_bayes.learner import pac_bayes_of
from metalearn.runs.components import Components, build_learner, with_names
from metalearn.runs.contract import check_ways, code_as_it_is, warn_of_other_code
from metalearn.runs.finished import FinishedRun
from metalearn.runs.forecast import (
    BACKBONE_CAVEAT,
    Pools,
    calibrate_for,
    check_sizes,
    classes_needed,
)
from metalearn.runs.plan import Plan
from metalearn.runs.planning import saved_plan
from metalearn.runs.settings import Config
from metalearn.runs.settings.judging import certificate_options
from metalearn.tasks import Examples, named_leaves, without_rows
from metalearn.text import listed
from metalearn.training.progress import progress

_THE_RUNS_OWN = {"task_column", "group_column", "order_column"}
"""Settings that say how the run drew its tasks, whatever the columns of a new table are."""
_HEADS = {
    "logistic": "logistic",
    "proto": "prototypes",
    "matching": "attention",
    "pacoh": "gaussian process",
}
"""How a method gets outputs from features, unless by a posterior or by a linear layer."""
_EARLIER: dict[tuple[Config, AnyProblem], tuple[Learner, AnyProblem]] = {}
"""The objects that these settings had before, since compiled programs go by their identity.
Otherwise each call would leave more programs behind, until the process ran out of memory maps."""

logger = logging.getLogger(__name__)


def from_run(
    run: FinishedRun,
    data: Location | Dataset,
    changes: dict[str, Any],
    own_code: dict[str, Any],
    *,
    forecast: bool,
    held_out: Any,
    equal_classes: bool,
    **options: Any,
) -> Classifier:
    """Fits a user's examples from a run's encoder and state. `changes` override its settings."""
    is_natural = not run.plan.problem_type.is_balanced
    if is_natural and equal_classes:
        raise InputError("A natural task's classes count as they occur. Leave out --equal-classes.")
    equal_classes = equal_classes or forecast  # The run's own tasks, which it is from, had those.
    least = 0 if is_natural else max(changes.get("min_class_size", 0), 1)

    def read(source: Any, **more: Any) -> Dataset:
        return run.read(source, changes | more)

    given = read_examples(read, data, held_out, least, equal_classes=equal_classes)
    given = _one_task(given) if is_natural else pooled(given)
    independent_rows = options.get("independent_rows", False)
    given = given if independent_rows else grouped(given)
    plan = run.plan.changed_to(**{x: changes[x] for x in changes.keys() - _THE_RUNS_OWN})
    settings, ways = asdict(plan.config), len(given.class_names)
    problem = run.record.data.problem(settings, ways)
    if not is_natural:
        problem = problem_of(given, equal_classes=equal_classes)
    trained, state = run.restore()
    check_ways(trained, state, ways, len(given.labels), f"{given.name} has {ways}")
    if run.encoder.is_pretrained:  # Otherwise it waits until nothing more can be refused.
        announce(given)
    embedded = run.encoder.embed(given)
    learner = build_learner(plan)
    if not plan.own:  # A user's own code may have changed.
        learner, problem = _EARLIER.setdefault((plan.config, problem), (learner, problem))
    # A classifier needs none of a run's files, so only their names are kept.
    settings |= {name: os.path.basename(settings[name].rstrip("/")) for name in ("data", "split")}
    with jax.enable_x64(False):
        own = plan.own and code_as_it_is(Components.shapes(plan, run.encoder.embedded_form))
    description = FromRun(settings=settings, own=dict(own), balanced=problem.is_balanced)
    fitter = MetaLearned(
        problem=problem,
        learner=learner,
        state=jax.device_get(state),
        frozen=jax.device_get(trained.encoder),
        description=_standing_alone(description, learner, trained.encoder.trunk),
        own_code={role: own_code[role] for role in plan.own},
        options=certificate_options(plan.config),
        seen=run.folder.seen,
        caveat=_caveat(run, given),
        is_natural=is_natural,
        least_fitted=least,
        in_order=bool(plan.config.order_column),
        with_names=partial(with_names, plan, trained.encoder),
    )
    if forecast:
        fitter = replace(
            fitter, forecast=_forecaster(run, plan, fitter, embedded, independent_rows)
        )
    if not run.encoder.is_pretrained:
        announce(given)
    columns = Reading.of(settings).columns | {"group_column": changes.get("group_column", "")}
    options |= {"columns": columns, "delta": plan.config.delta, "certify": plan.config.certify}
    return fit_classifier(run.encoder, fitter, given, embedded, **options)


def rebuilt_network(
    description: FromRun,
    record: ClassifierRecord,
    arrays: Arrays,
    where: object,
    own_code: Mapping[str, Any],
) -> Network:
    """The network of a classifier that names a run's settings, and any code of the user's."""
    plan, ways = saved_plan(description, where, **own_code), record.problem.ways
    with jax.enable_x64(False):
        shapes = Components.shapes(plan, record.encoder.embedded_form)
        is_altered = warn_of_other_code(shapes, where)
        support = shapes.example_shapes(
            ways=ways, count=sum(record.classes.values()) - record.held_out
        )
        adapted = jax.eval_shape(
            (learner := build_learner(plan)).adapt,
            jax.random.key(0),
            shapes.state_shapes(),
            support.replace(balanced=description.balanced),
        )
    template = {"frozen": shapes.encoder.trunk, "adapted": adapted}
    if any(name.startswith("posterior/") for name in arrays):
        template["posterior"] = adapted
    wanted = named_leaves(template)
    if any(name not in arrays or arrays[name].shape != x.shape for name, x in wanted.items()):
        raise InputError(f"The weights in {where} are damaged. Adapt again.")
    leaves = [arrays[name].astype(x.dtype) for name, x in wanted.items()]
    weights = jax.tree.unflatten(jax.tree.structure(template), leaves)
    found = _standing_alone(description, learner, template["frozen"])
    return Network(found, learner, weights, own_code, is_altered=is_altered).as_opened(ways)


def _standing_alone(description: FromRun, learner: Any, frozen: Any) -> BuiltIn | FromRun:
    """The description that needs no code of a run's, if there is one."""
    if description.own:
        return description
    head = "posterior" if pac_bayes_of(learner) else "linear"
    model = getattr(getattr(learner, "base", learner), "model", None)
    try:
        fields = {
            "head": _HEADS.get(description.settings["method"].removeprefix("noisy-"), head),
            "frozen": None
            if frozen is None
            else Module.of(getattr(frozen, "trunk", frozen).module),
            "adapted": None if model is None else Module.of(model),
            "transductive": is_transductive(learner),
            "balanced": description.balanced,
        }
        return msgspec.convert(fields, BuiltIn)
    except msgspec.ValidationError:
        return description


def _one_task(support: Dataset) -> Dataset:
    if len(support.task_names) > 1:
        raise InputError(
            f"{support.name} holds {len(support.task_names):,} tasks, such as "
            f"{support.task_names[0]!r}. Give the rows of the one new task."
        )
    return support


def _caveat(run: FinishedRun, given: Dataset) -> str:
    if not run.record.data.members["train"]:
        return "The run drew your own tasks, so it can't check that these examples are new to it."
    if run.record.data.tasks and run.known_names(given):
        return "The run learned from a task of this name. The bound is void if it saw these rows."
    return ""


def _forecaster(
    run: FinishedRun, plan: Plan, fitter: MetaLearned, dataset: Dataset, independent_rows: bool
) -> Callable[..., Any]:
    """Raises `NoForecastError` at once, unless the run can vouch for these examples."""
    pools, sizes = Pools.load(run.folder), tuple(class_sizes(dataset).values())
    check_sizes(plan, pools, sizes)
    caveat, delta = _forecast_caveat(run, dataset, pools, independent_rows), plan.config.delta
    learner, state, problem = fitter.learner, without_rows(fitter.state), fitter.problem

    def forecast(key: Array, examples: Examples) -> tuple[Claim, OtherTasks]:
        calibration = calibrate_for(plan, problem, learner, state, pools, sizes)
        found = calibration.forecast(examples, delta=delta)
        with progress("check", 0, 1):
            check = check_forecast(key, learner, state, examples, found, loss=problem.loss)
        if found.delta > delta:
            logger.warning("The run's test part allows a forecast only at δ = %.3g.", found.delta)
        if check.contradicted:
            logger.warning("These examples' own error contradicts the forecast.")
        entries = vars(found) | check._asdict() | classes_needed(problem, delta)
        entries |= {"asked_delta": delta, "caveat": caveat}
        queries = calibration._queries
        others = OtherTasks(nonconformity(problem, queries.outputs, queries.targets), queries.tasks)
        return problem.forecast_claim(entries), others

    return forecast


def _forecast_caveat(
    run: FinishedRun, dataset: Dataset, pools: Pools, independent_rows: bool
) -> str:
    caveats = [BACKBONE_CAVEAT if run.plan.backbone else ""]
    if dataset.groups is not None:
        raise NoForecastError(
            "A forecast needs independent examples, as the run's were, and these come in groups. "
            "Leave out --forecast, for a certificate."
        )
    if dataset.order is not None and not run.plan.config.order_column:
        raise NoForecastError(
            "The run drew its supports at random, so it can't vouch for a task's first rows. Make "
            "a run with --order-column."
        )
    if known := run.record.data.known_names(dataset, Split._fields):
        if run.record.data.tasks:
            raise NoForecastError(
                f"The run has a task called {known[0]!r}, and a forecast is for a new one. If "
                "yours is another, rename it."
            )
        caveats.append(
            f"The run has classes called {listed(known, 3)}. The forecast is void if yours are "
            "the same ones."
        )
    try:
        repeats = check_new(
            replace(dataset, files=()),
            pools.seen,
            by_chance=run.encoder.repeats_by_chance,
            where="the run's data",
            independent_rows=independent_rows,
        )
    except NoCertificateError as reason:
        raise NoForecastError(f"A forecast needs new, independent examples. {reason}") from None
    return " ".join(filter(None, [repeats, *caveats]))
