"""The tables of `docs/results/speed.md`."""

from experiments.tables.cells import Table, load

_COMMANDS = {
    "adapt": "`adapt`, on 770 vectors in 77 classes",
    "predict": "`predict`, on one row",
    "texts": "Both, from 640 labelled texts to 1,000 new labels",
    "demo": "The run of `make demo`",
}
_WORKLOADS = {
    "lml_step": "LML step, adapted Conv4, 8 tasks × 32 images",
    "maml_step": "Second-order MAML step, 4 tasks, 5 shots, 5 inner steps",
    "frozen_tasks": "Adapt and score 1,000 50-shot tasks on frozen features",
    "noisy_runs": "1,000 runs × 200 noisy steps",
    "backbone": "DINOv2-small at 112 pixels, 512 images",
    "pretraining_step": "A pre-training step, Conv4, 128 images",
}


def commands() -> Table:
    found = load("commands")
    yield "Command", "Seconds", "Again, with its cache", "The peer"
    for name, label in _COMMANDS.items():
        ours, peer = found[name]["now"], found[name].get("peer")
        seconds = (f"{ours[kind]:.1f}" for kind in ("seconds", "again"))
        yield label, *seconds, f"{peer['seconds']:.1f}" if peer else ""


def against_pytorch() -> Table:
    found = load("against_pytorch")
    yield (
        f"Workload, on {found['cores']} cores of an {found['cpu']}",
        "Ours",
        "PyTorch's best",
        "Speed against it",
        "Our compiling",
        "Peak GB, ours and theirs",
    )
    for name, label in _WORKLOADS.items():
        jax, torch, speed = (found[name][key] for key in ("jax", "torch", "speed_against"))
        best = min(torch.values(), key=lambda version: version["seconds"])
        ours = jax["all_cores"]
        yield (
            label,
            f"{ours['seconds']:#.3g}",
            f"{best['seconds']:#.3g}",
            f"{speed['best']:.2f}×",
            f"{ours['compile_seconds']:.0f}",
            ", ".join(f"{side['peak_memory_mb'] / 1000:.1f}" for side in (ours, best)),
        )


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
