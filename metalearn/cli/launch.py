"""Sets JAX up for the command line. A program that imports the library does this itself."""

import ipaddress
import os
import re
from contextlib import suppress

import jax

from metalearn.errors import InputError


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
