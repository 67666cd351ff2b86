"""Sets JAX up for the command line. A program that imports the library does this itself."""

import glob
import ipaddress
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import jax

from metalearn.data.cache import cache_folder
from metalearn.errors import InputError

_MOST_BYTES = 2**30
_UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([^/]+?)'")


def join_processes(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the other processes of a run. Given no details, JAX finds them from the cluster."""
    # JAX would take SIGTERM for itself, and the run needs it to save and exit.
    jax.config.update("jax_enable_preemption_service", False)
    # On JAX 0.12, collectives deadlock if their programs' source locations differ between hosts.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    advice = "Give --coordinator HOST:PORT, --processes and --process-id."
    if (coordinator, processes, process_id) == (None, None, None):
        _check_gpus_of_slurm()
        try:
            jax.distributed.initialize()
        except ValueError as error:
            raise InputError(f"JAX finds no cluster here, such as Slurm. {advice}") from error
        return
    host, _, port = (coordinator or "").rpartition(":")
    if not (host and port.isdecimal()) or processes is None or process_id is None:
        raise InputError(f"A launch by hand needs all three details. {advice}")
    if not 0 <= process_id < processes:
        raise InputError(f"--process-id must be from 0 to {processes - 1}, not {process_id}.")
    is_local = _is_loopback(host)
    # Left alone, all the processes of one machine would take its first GPU.
    has_chosen = {"JAX_LOCAL_DEVICE_IDS", "CUDA_VISIBLE_DEVICES"} & os.environ.keys()
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        local_device_ids=process_id if processes > 1 and is_local and not has_chosen else None,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if is_local else None,
    )


def _check_gpus_of_slurm() -> None:
    """JAX gives the node's task number i its GPU number i, so each task must see enough of them."""
    # Nodes may differ, as in 4(x2),3. With the least, the first task refuses too and doesn't wait.
    counts = re.findall(r"(?:^|,)(\d+)", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    tasks = max(min(map(int, counts), default=0), int(os.environ.get("SLURM_LOCALID", 0)) + 1)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    gpus = 0 if visible in {"", "-1", "NoDevFiles"} else len(visible.split(","))
    if 0 < gpus < tasks and "JAX_LOCAL_DEVICE_IDS" not in os.environ:
        raise InputError(
            f"This node has {tasks} tasks, and this one sees only {gpus} of its GPUs. Give srun "
            f"--ntasks-per-node={tasks} --gpus-per-node={tasks}, and no --gpus-per-task."
        )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"


@contextmanager
def compiled_programs_kept(*, has_peers: bool) -> Iterator[None]:
    """Turns on JAX's persistent compilation cache, unless the user has set it up.

    Several processes get none. JAX lets only the first write it, which alone would then skip
    compiling, and on a GPU the others would wait for its share of the autotuning.
    """
    if has_peers or jax.config.values["jax_compilation_cache_dir"] is not None:
        yield
        return
    folder = cache_folder() / "programs"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        # Whoever can write a program here can run code as this user.
        if folder.stat().st_uid != os.getuid():
            raise PermissionError
        folder.chmod(0o700)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _trim(folder)
    with _damaged_programs_replaced(folder):
        yield


def _trim(folder: Path) -> None:
    """Deletes the programs that were used longest ago.

    JAX's own limit reads the whole folder for each new program. On JAX 0.10, a kill at the wrong
    moment also makes it store no program again.
    """
    # On a GPU, JAX keeps its autotuning results in a folder among the programs.
    files, total = {path: path.stat() for path in folder.rglob("*") if path.is_file()}, 0
    for path in sorted(files, key=lambda path: -files[path].st_atime):
        if (total := total + files[path].st_size) > _MOST_BYTES:
            path.unlink(missing_ok=True)


@contextmanager
def _damaged_programs_replaced(folder: Path) -> Iterator[None]:
    """Of a program that a kill cut short, JAX warns each time. It writes it anew if it is gone."""
    show = warnings.showwarning

    def delete_or_show(message: Warning | str, *details: Any, **named: Any) -> None:
        if not (unreadable := _UNREADABLE.match(str(message))):
            return show(message, *details, **named)
        for path in folder.glob(f"{glob.escape(unreadable[1])}-*"):
            with suppress(OSError):
                path.unlink()

    with warnings.catch_warnings():
        warnings.filterwarnings("always", _UNREADABLE.pattern)
        warnings.showwarning = delete_or_show
        yield
