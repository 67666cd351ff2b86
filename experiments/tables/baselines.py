"""The tables of `docs/results/baselines.md`."""

from experiments.published import SETTINGS
from experiments.study import CONFIGS, read_settings
from experiments.tables.cells import Table, load, percent

# Each config's label, and the accuracy that an independent reproduction reports.
_ROWS = {
    "omniglot_proto_1_shot": ("Prototypical, 1 shot", "98.2%"),
    "omniglot_proto_5_shot": ("Prototypical, 5 shots", "99.4%"),
    "omniglot_maml": ("MAML, 1 shot", "98.1%"),
}


def published() -> Table:
    curves = load("published")
    yield "5-way", "Here", "Steps, of the config's", "Published", "`oscarknagg/few-shot`"
    for name, (label, reproduced) in _ROWS.items():
        last, config = curves[name]["rows"][-1], read_settings(CONFIGS / f"{name}.toml")
        steps = f"{last['steps']:,} of {config['steps']:,}"
        yield label, percent(last["accuracy"]), steps, f"{SETTINGS[name].published:.1%}", reproduced


def gradient_based() -> Table:
    yield "`--method`", "Accuracy"
    for name, row in load("omniglot_methods").items():
        yield f"`{name}`", percent(row["accuracy"])
