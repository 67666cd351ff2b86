"""The tables of `docs/results/baselines.md`."""

from experiments.published import SETTINGS
from experiments.study import CONFIGS, read_settings
from experiments.tables.cells import Table, load, percent, points

# Each config's label, and the accuracy that an independent reproduction reports.
_ROWS = {
    "omniglot_proto_1_shot": ("Omniglot, Prototypical, 1 shot", "98.2% (`oscarknagg/few-shot`)"),
    "omniglot_proto_5_shot": ("Omniglot, Prototypical, 5 shots", "99.4% (the same)"),
    "omniglot_maml": ("Omniglot, MAML, 1 shot", "98.1% (the same)"),
    "cifar_fs_proto": ("CIFAR-FS, Prototypical, 5 shots", ""),
    "cifar_fs_maml": ("CIFAR-FS, MAML, 5 shots", "70.8% (`ArnoutDevos/maml-cifar-fs`)"),
}


def published() -> Table:
    curves = load("published")
    yield "5-way", "Here", "Steps, of the config's", "Published", "Independent reproduction"
    for name, (label, reproduced) in _ROWS.items():
        here = "Not run", ""
        if name in curves:
            last, config = curves[name]["rows"][-1], read_settings(CONFIGS / f"{name}.toml")
            here = percent(last["accuracy"]), f"{last['steps']:,} of {config['steps']:,}"
        yield label, *here, f"{SETTINGS[name].published:.1%}", reproduced


def gradient_based() -> Table:
    yield "`--method`", "Accuracy", "Lead over `proto`"
    for name, row in load("omniglot_methods").items():
        yield f"`{name}`", percent(row["accuracy"]), points(row["lead"])


_METHODS = {
    "scratch": "`scratch`",
    "ml-am": "ML-AM",
    "ml-am without the dimension": "ML-AM, as in its own code: untuned, and without the dimension",
    "ml-pl": "ML-PL",
    "maml": "MAML",
    "lml": "LML",
}


def permuted() -> Table:
    found = [load("permuted")[name]["methods"] for name in ("labels", "pixels")]
    share = "As a share of `scratch`'s"
    yield "Error", "Permuted labels", share, "Setting", "Swapped pixels", share, "Setting"
    for name, label in _METHODS.items():
        cells = [label]
        for methods in found:
            row, scratch = methods[name], methods["scratch"]["error"]["mean"]
            ratio = "" if name == "scratch" else f"{row['error']['mean'] / scratch:.2f}"
            cells += percent(row["error"]), ratio, f"{row['chosen']:g}"
        yield cells
