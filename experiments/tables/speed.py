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
    yield (
        "Command",
        "Seconds",
        "Again, with its cache",
        "At 987d0cd",
        "Speed against it",
        "The peer",
    )
    for name, label in _COMMANDS.items():
        now, before, peer = (found[name].get(version) for version in ("now", "before", "peer"))
        yield (
            label,
            *(f"{now[kind]:.1f}" for kind in ("seconds", "again")),
            f"{before['seconds']:.1f}" if before else "",
            f"{before['seconds'] / now['seconds']:.2f}×" if before else "",
            f"{peer['seconds']:.1f}" if peer else "",
        )


def second_call() -> Table:
    found = load("commands")["second_call"]
    yield "A second `runs.adapt`", "Seconds", "Programs compiled", "Seconds at 987d0cd", "Programs"
    for name, label in {"certified": "With a certificate", "forecast": "With a forecast"}.items():
        calls = (found[version][name] for version in ("now", "before"))
        yield label, *(cell for x in calls for cell in (f"{x['seconds']:.1f}", f"{x['programs']}"))


def against_pytorch() -> Table:
    found = load("against_pytorch")
    yield (
        f"Workload, on {found['cores']} cores of an {found['cpu']}",
        "Ours",
        "On one device",
        "PyTorch's best",
        "Speed against it",
        "Our compiling",
        "Peak GB, ours and theirs",
    )
    for name, label in _WORKLOADS.items():
        jax, torch, speed = (found[name][key] for key in ("jax", "torch", "speed_against"))
        version, best = min(torch.items(), key=lambda entry: entry[1]["seconds"])
        ours = jax["all_cores"]
        yield (
            label,
            f"{ours['seconds']:#.3g}",
            f"{jax['one_device']['seconds']:#.3g}",
            f"{best['seconds']:#.3g}, `{version}`",
            f"{speed['best']:.2f}×",
            f"{ours['compile_seconds']:.0f}",
            ", ".join(f"{side['peak_memory_mb'] / 1000:.1f}" for side in (ours, best)),
        )


def adapted_step() -> Table:
    found = load("adapted_step")
    seconds = found["median_seconds"]
    yield "The step", "Seconds", "Against the first"
    for name, label in {
        "ours": "With `chunked(1)`",
        "ours_with_1000_tasks": "The same, storing 1,000 tasks' posteriors in place of 100",
        "ours_under_vmap": "Under `vmap`",
        "stock": "Under `vmap`, with Flax's stock layers",
    }.items():
        yield label, f"{seconds[name]:.3f}", f"{seconds[name] / seconds['ours']:.1f}×"
    error = found["relative_gradient_error_in_float64"]
    yield "Relative difference from the stock layers' gradient, in float64", "", f"{error:.0e}"


def scaling() -> Table:
    yield "Training tasks", "Test tasks", "Chunk size", "A step, in ms", "Peak MB"
    for row in load("scaling"):
        sizes = (f"{row[name]:,}" for name in ("train_tasks", "test_tasks", "chunk_size"))
        yield *sizes, f"{row['milliseconds_per_step']:.1f}", f"{row['peak_memory_mb']:,.0f}"


def many_classes() -> Table:
    yield "Classes × examples", "Seconds of `adapt`, with compiling", "Of a compiled `certify`"
    for row in load("growth")["times"]:
        size = f"{row['classes']:,} × {row['rows'] // row['classes']}"
        yield size, f"{row['adapt_seconds']:.1f}", f"{row['certify_seconds']:.2f}"


def one_large_class() -> Table:
    yield "Examples in the largest test class", "Peak MB of a certified run"
    for row in load("growth")["memory"]:
        yield f"{row['largest_class']:,}", f"{row['peak_memory_mb']:,.0f}"


def reading_a_table() -> Table:
    found = load("tables")
    rows = ", ".join(f"{each['rows'] // 1000}" for each in found["vector"]["loads"])
    yield "Layout", f"Seconds for {rows} thousand rows", "Peak MB", "MB as float32", "To refuse it"
    for name, label in {"vector": "One column of vectors", "columns": "384 columns"}.items():
        loads = found[name]["loads"]
        yield (
            label,
            ", ".join(f"{each['seconds']:.1f}" for each in loads),
            *(f"{loads[-1][size]:,.0f}" for size in ("peak_memory_mb", "float32_mb")),
            f"{found[name]['seconds_to_refuse']:.1f} s",
        )
