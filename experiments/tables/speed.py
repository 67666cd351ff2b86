"""The tables of `docs/results/speed.md`."""

from experiments.tables.cells import Table, load

_COMMANDS = {
    "adapt": "`adapt`, on 770 vectors in 77 classes",
    "predict": "`predict`, on one row",
    "texts": "Both, from 640 labelled texts to 1,000 new labels",
    "demo": "The run of `make demo`",
}
_WORKLOADS = {
    "one_text": "One text, through a loaded classifier",
    "many_texts": "2,000 texts",
    "text_training": "A step of meta-training MiniLM, 60 texts",
    "backbone": "DINOv2-small at 112 pixels, 512 images",
    "lml_step": "LML step, adapted Conv4, 8 tasks × 32 images",
    "maml_step": "Second-order MAML step, 4 tasks, 5 shots, 5 inner steps",
    "pretraining_step": "A pre-training step, Conv4, 128 images",
    "noisy_conv4": "A noisy step of a whole Conv4, 400 clipped tasks",
    "noisy_runs": "1,000 runs × 200 noisy steps",
    "frozen_tasks": "1,000 50-shot tasks on frozen features, by 200 Adam steps",
    "solved_tasks": "The same tasks, solved",
}
_FEATURES = {
    "sample": "`adapt`, on a sample of 400 rows",
    "texts": "The same, on 400 of CLINC150's texts",
    "held_out": "With 1,000 rows as `--held-out`",
    "regression": "A regression, on 400 rows",
    "predict": "`predict --each-class`, on 4,000",
    "score": "`score`, on 1,000",
    "suggest": "`suggest`, from 4,000",
}
_PEERS = {"torch": "PyTorch", "onnx": "ONNX Runtime", "jax": "Our Adam"}


def commands() -> Table:
    found = load("commands")
    yield "Command", "Seconds", "Again, with its cache", "Version 0.1.0", "The peer"
    for name, label in _COMMANDS.items():
        ours, others = found[name]["now"], map(found[name].get, ("before", "peer"))
        seconds = (f"{ours[kind]:.1f}" for kind in ("seconds", "again"))
        yield label, *seconds, *(f"{x['seconds']:.1f}" if x else "" for x in others)


def features() -> Table:
    found = load("features")
    yield "Work, at its usual size", "Command", "At ten times", "Python", "At ten times"
    for name, label in _FEATURES.items():
        yield label, *(f"{x:.2f}" for x in found[name]["command"] + found[name]["python"])


def against_pytorch() -> Table:
    found = load("against_pytorch")
    yield "Workload", "Ours", "Peer", "Its best", "Our speed", "With bfloat16", "Our compiling"
    for name, label in _WORKLOADS.items():
        (peer,) = found[name].keys() - {"ours"}
        best = min(version["seconds"] for version in found[name][peer].values())
        ours, *rounded = found[name]["ours"].values()
        yield (
            label,
            f"{ours['seconds']:#.3g}",
            _PEERS[peer],
            f"{best:#.3g}",
            f"{ours['speed']:.2f}×",
            f"{rounded[0]['speed']:.2f}×" if rounded else "",
            f"{ours['compile_seconds']:.0f}",
        )


def bfloat16() -> Table:
    yield "Accuracy from ten shots", "float32", "bfloat16"
    for name, found in load("text_speed")["bfloat16"].items():
        yield name.upper(), *(f"{x:.2%}" for x in found)


def adapted_step() -> Table:
    seconds = load("adapted_step")["median_seconds"]
    yield "With `chunked(1)`", "Under `vmap`", "Under `vmap`, with Flax's stock layers"
    yield [f"{seconds[name]:.3f}" for name in ("ours", "ours_under_vmap", "stock")]


def text_speed() -> Table:
    found = load("text_speed")
    yield "", "Seconds", "Accuracy"
    labels = {
        "our_embedding": "Embedding: ours",
        "their_embedding": "Embedding: `sentence-transformers`",
        "our_fine_tuning": "Fine-tuning: ours",
        "their_fine_tuning": "Fine-tuning: PyTorch, on all the examples",
        "setfit": "SetFit",
    }
    for name, label in labels.items():
        row = found[name]
        accuracy = f"{row['accuracy']:.1%}" if "accuracy" in row else ""
        yield label, f"{row['seconds']:.1f}", accuracy


def large_inputs() -> Table:
    classes, files = load("limits")["adapt"], load("streaming")[-1]
    table = load("tables")["columns"]["loads"][-1]
    yield "Work", "Seconds", "Peak MB"
    for label, seconds, peak in [
        ("`adapt`, on 2,000 classes of 20 vectors", classes["seconds"], classes["peak_mb"]),
        (f"Embedding {files['files']:,} JPEG files", files["seconds"], files["peak_memory_mb"]),
        (
            f"Reading a Parquet table of {table['float32_mb']:.0f} MB",
            table["seconds"],
            table["peak_memory_mb"],
        ),
    ]:
        yield label, f"{seconds:.0f}", f"{peak:,.0f}"
