"""The tables of `docs/results/lml.md`."""

from collections import defaultdict
from collections.abc import Iterable

from experiments.figures import Row
from experiments.tables.cells import Table, bound, load, percent, points, signed
from experiments.training_tasks import LABELS

_GLOBAL = ("ml-a", "ml-am", "ml-pl")


def default_run() -> Table:
    run = load("runs/lml")
    yield f"On {run['settings']['test_tasks']} tasks of test classes", "Value"
    yield "Accuracy", percent(run["accuracy"])
    yield "Accuracy of the predicted prior alone", percent(run["prior_accuracy"])
    yield "Mean hold-out certificate", bound(run["holdout_certificate"]["mean"])
    yield "Mean PAC-Bayes certificate", bound(run["certificate"]["mean"])
    for name, entry in run["environment_certificates"].items():
        value = bound(entry["bound"], vacuous=entry["vacuous"]) if "bound" in entry else "none"
        yield f"`{name}` certificate", value


def verdicts() -> Table:
    settings, anchors = _settings(), load("cifar_anchors")
    yield "The paper's claim", "Verdict", "Evidence"
    yield (
        "Figure 3: every method gains from more training tasks",
        "Mostly by little",
        f"LML gains {_gains(['lml'])}, "
        f"ML-A {_gains(['ml-a'])}, and the other two {_gains(['ml-am', 'ml-pl'])}.",
    )
    yield (
        "Figure 3: ML-A always beats ML-AM and ML-PL",
        "Only on a frozen trunk",
        f"It leads by {_leads(['ml-a'], ['ml-am', 'ml-pl'])}.",
    )
    yield (
        "Figure 3: LML clearly beats those three",
        "Mostly by under a point, often within the noise",
        f"It leads by {_leads(['lml'], _GLOBAL)}.",
    )
    trained, random = settings["Adapted, pre-trained"], settings["Adapted, random"]
    helped = (
        with_it - without
        for method in LABELS
        for with_it, without in zip(_best(trained, [method]), _best(random, [method]), strict=True)
    )
    yield (
        "Figure 3: pre-training helps every method",
        "Reproduced",
        f"By {_span(helped)}, on the adapted trunk.",
    )
    for method, verdict in {
        "maml": "On a frozen trunk, only LML and ML-A do",
        "matching": "Not always",
    }.items():
        yield (
            f"Figure 5: LML and those three beat {LABELS[method]}",
            verdict,
            f"They lead by {_leads(['lml', *_GLOBAL], [method])}.",
        )
    by_count = {row["anchors"]: row for row in anchors["by_anchors"]}
    few, many = (by_count[count]["prior_accuracy"]["mean"] for count in (64, 256))
    yield (
        "Figure 4a: about 64 anchors are best",
        "Only for the prior alone",
        f"The prior scores {few:.1%} with 64 and {many:.1%} with 256. After adapting, 256 lead by "
        f"{points(by_count[256]['lead_over_default'])}.",
    )
    lml, ml_a = (anchors["by_tasks"][name][-1] for name in ("LML", "ML-A"))
    papers = (anchors["variants"][name] for name in ("paper_penalties", "ml_a_paper_penalties"))
    yield (
        "Figure 4b: LML's prior is nearer the fitted head than ML-A's",
        "Only with our penalties",
        f"At {lml['train_tasks']} tasks the relative distance is {_distances([lml, ml_a])}. "
        f"With the paper's penalties it is {_distances(papers)}.",
    )


def most_tasks() -> Table:
    settings = _settings()
    last = {name: [each[name]["rows"][-1] for each in settings.values()] for name in LABELS}
    yield "At the largest n", *settings
    yield "Accuracy of `scratch`", *(percent(row["accuracy"]) for row in last.pop("scratch"))
    for method, rows in last.items():
        yield f"Lead of {LABELS[method]}", *(points(row["lead"]) for row in rows)


def _settings() -> dict[str, Row]:
    """The results of every method, for each kind of trunk."""
    return {
        f"{trunk.title()}, {start}": load(f"cifar_{trunk}")[start]
        for trunk in ("adapted", "frozen")
        for start in ("pre-trained", "random")
    }


def _best(setting: Row, methods: Iterable[str]) -> list[float]:
    """The best accuracy among the methods, at each number of training tasks."""
    curves = ([row["accuracy"]["mean"] for row in setting[name]["rows"]] for name in methods)
    return [max(at_n) for at_n in zip(*curves, strict=True)]


def _gains(methods: list[str]) -> str:
    curves = (_best(setting, [name]) for setting in _settings().values() for name in methods)
    return _span(curve[-1] - curve[0] for curve in curves)


def _leads(methods: list[str], rivals: Iterable[str]) -> str:
    """For each kind of trunk, the range of the methods' leads over their best rival."""
    leads: dict[str, list[float]] = defaultdict(list)
    for label, setting in _settings().items():
        trunk = label.partition(",")[0].lower()
        for name in methods:
            pairs = zip(_best(setting, [name]), _best(setting, rivals), strict=True)
            leads[trunk] += [ours - theirs for ours, theirs in pairs]
    return ", and ".join(f"{_span(found)} {trunk}" for trunk, found in leads.items())


def _span(shares: Iterable[float]) -> str:
    ordered = sorted(shares)
    return f"{signed(100 * ordered[0])} to {signed(100 * ordered[-1])}"


def _distances(rows: Iterable[Row]) -> str:
    return " against ".join(f"{row['prior_distance']['mean']:.3f}" for row in rows)


def variants() -> Table:
    found = load("cifar_anchors")["variants"]
    yield "LML with", "Accuracy", "Lead over the defaults", "Prior alone"
    for name, label in {
        "default": "Our defaults",
        "autoencoder_codes": "Codes of an auto-encoder, trained for one epoch",
        "paper_penalties": "The paper's penalties, α = 0.01",
    }.items():
        row = found[name]
        lead = points(row["lead_over_default"])
        yield label, percent(row["accuracy"]), lead, percent(row["prior_accuracy"])


def best_prior() -> Table:
    found = load("better_priors")["test"]
    yield "Method", "Accuracy", "Lead over `scratch`"
    for name, label in {
        "nearest mean": "The nearest mean, adapted",
        "lml": "LML",
        "lml_best": "`lml_best.toml`",
    }.items():
        row = found[name]
        yield label, percent(row["accuracy"]), points(row["lead_over_scratch"], 2)
