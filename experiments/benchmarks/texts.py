"""Embedding and fine-tuning beside PyTorch, and `--fine-tune` beside SetFit.

    pip install ".[bench]"
    python -m experiments.benchmarks.texts intents/

Each measurement has a process of its own, and an empty cache. Times leave out imports and the
loading of the model. Ours include compiling.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tyro

from experiments.figures import RESULTS, Row
from experiments.intents import MINILM, Texts, added, few_shot, scikit_learn
from metalearn import runs
from metalearn.backbones import load_backbone
from metalearn.training import default_devices

Predict = Callable[[list[str]], Any]


def _timed(work: Callable[[], Any]) -> tuple[Any, Row]:
    start, cpu_start = time.perf_counter(), time.process_time()
    found = work()
    return found, {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu_start}


def _scored(folder: Path, fit: Callable[[Texts], Predict]) -> Row:
    support, test = few_shot(folder / "hwu64", 5), Texts.read(folder / "hwu64" / "test.csv")
    predict, times = _timed(lambda: fit(support))
    return times | {"accuracy": np.mean(np.array(predict(test.texts)) == test.labels)}


def our_embedding(folder: Path) -> Row:
    """Of CLINC150's test texts."""
    default_devices()
    texts, backbone = Texts.read(folder / "clinc150" / "test.csv").texts, load_backbone(MINILM)
    assert backbone.variables
    return _timed(lambda: backbone.embed(texts))[1]


def their_embedding(folder: Path) -> Row:
    """The quicker of two sizes of batch."""
    from sentence_transformers import SentenceTransformer

    texts, model = Texts.read(folder / "clinc150" / "test.csv").texts, SentenceTransformer(MINILM)
    tries = [_timed(lambda x=x: model.encode(texts, batch_size=x))[1] for x in (32, 64)]  # type: ignore[misc]
    return min(tries, key=lambda times: times["seconds"])


def bfloat16(folder: Path) -> Row:
    """The accuracy without it and with it, from ten shots."""
    found: Row = {}
    for name in ("clinc150", "hwu64"):
        support, test = few_shot(folder / name, 10), Texts.read(folder / name / "test.csv")
        fits = (runs.adapt(support=support, certify=False, bfloat16=x) for x in (False, True))
        found[name] = [np.mean(np.array(x.predict(test.texts).labels) == test.labels) for x in fits]
    return found


def our_fine_tuning(folder: Path) -> Row:
    """The whole of `adapt`, with its embedding and its head."""
    default_devices()

    def fit(support: Texts) -> Predict:
        classifier = runs.adapt(support=support, certify=False, fine_tune=True)
        return lambda texts: classifier.predict(texts).labels

    return _scored(folder, fit)


def their_fine_tuning(folder: Path) -> Row:
    """The same recipe, in batches of like length. It keeps no examples back for calibration."""
    import torch
    from sentence_transformers import SentenceTransformer
    from torch.nn.functional import cross_entropy, normalize

    torch.manual_seed(0)
    model = SentenceTransformer(MINILM)
    network: Any = model[0].auto_model

    def fit(support: Texts) -> Predict:
        names, labels = np.unique_inverse(support.labels)
        texts = support.texts + [name.replace("_", " ") for name in names]
        labels, features = np.append(labels, range(len(names))), model.encode(texts)
        means = np.stack([features[labels == x].mean(0) for x in range(len(names))])
        head = torch.nn.Parameter(normalize(torch.tensor(means)))
        network.embeddings.requires_grad_(False)
        groups = [{"params": network.encoder.parameters()}, {"params": [head], "lr": 1e-3}]
        optimizer, steps = torch.optim.AdamW(groups, lr=1e-4, fused=True), 8 * -(-len(texts) // 32)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
        random, lengths = np.random.default_rng(0), np.array(list(map(len, texts)))
        model.train()
        for _ in range(8):
            order = np.argsort(lengths * random.uniform(0.8, 1.2, len(texts)))
            for start in random.permutation(range(0, len(texts), 32)):
                rows = order[start : start + 32]
                found = model(model.tokenize([texts[row] for row in rows]))["sentence_embedding"]
                cross_entropy(10 * found @ normalize(head).T, torch.tensor(labels[rows])).backward()
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        peer = scikit_learn(model.encode(texts), names[labels])
        return lambda texts: peer.predict(model.encode(texts))

    return _scored(folder, fit)


def setfit(folder: Path) -> Row:
    """With the 20 pairs for each text that its paper uses. By default it takes far more."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(MINILM)

    def fit(support: Texts) -> Predict:
        table = Dataset.from_dict({"text": support.texts, "label": support.labels.tolist()})
        quiet = {"report_to": "none", "save_strategy": "no", "show_progress_bar": False}
        settings = TrainingArguments(os.environ["METALEARN_CACHE"], num_iterations=20, **quiet)
        Trainer(model=model, args=settings, train_dataset=table).train()
        return model.predict

    return _scored(folder, fit)


def main(folder: Path, /, only: str = "", out: Path = RESULTS) -> None:
    """Adds to `text_speed.json`. With `only`, it makes just the measurements of such a name."""
    context = multiprocessing.get_context("spawn")
    embedding = our_embedding, their_embedding, bfloat16
    for measure in (*embedding, our_fine_tuning, their_fine_tuning, setfit):
        if only in measure.__name__:
            with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as pool:
                os.environ["METALEARN_CACHE"] = cache
                added("text_speed", {measure.__name__: pool.submit(measure, folder).result()}, out)


if __name__ == "__main__":
    tyro.cli(main)
