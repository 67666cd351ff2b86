"""Sets JAX up for the command line. A program that imports the library does this itself."""

import ipaddress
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
    jax.distributed.initialize(
        coordinator,
        processes,
        process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if _is_loopback(host) else None,
    )


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    return host == "localhost"
