"""`make check-device`. This process never starts JAX, which would hold on to the device."""

import tempfile
import traceback
from pathlib import Path

import jax

from metalearn.files import write_whole
from metalearn.platforms import describe_platform
from tests.check_device import core
from tests.check_device.report import Report, cells
from tests.check_device.sides import Side

try:
    from tests import processes  # noqa: F401  It makes each new process quick to start.
    from tests.check_device import checks

    NAMES, MISSING = (*core.NAMES, *checks.NAMES), ""
except ModuleNotFoundError as error:
    checks, NAMES, MISSING = None, core.NAMES, error.name


def main(out: Path = Path("runs/check-device.md"), only: tuple[str, ...] = NAMES) -> int:
    """Compares this machine's accelerator with its CPU, and times both.

    Args:
        out: The report.
        only: The core's learners, and the methods, backbones and workloads to check.
    """
    if unknown := set(only) - set(NAMES):
        raise SystemExit(f"There is no check {min(unknown)!r}. Choose from: {' '.join(NAMES)}.")
    with tempfile.TemporaryDirectory() as scratch:
        cpu = Side(Path(scratch, "cpu"), on_cpu=True, devices=1)
        device = Side(Path(scratch, "device"), on_cpu=False, devices=0)
        report = Report(device.call(_platform), cpu.call(_platform), missing=MISSING)
        timed = {"device": device, "CPU": cpu}
        if not report.has_accelerator:
            device, timed = Side(device.home, on_cpu=True, devices=2), {"CPU": cpu}
        print(report.subject(), flush=True)
        data = checks and checks.write_data(Path(scratch, "glyphs.npz"))
        for name in only:
            write_whole(out, report.text(is_finished=False).encode())
            for found in _findings(name, data, device, cpu, timed):
                report.findings.append((name, found))
                print(*cells(name, found), sep="  ", flush=True)
    write_whole(out, report.text(is_finished=True).encode())
    print(f"{report.verdict()} The report is in {out}.")
    return int(report.failures > 0)


def _findings(name, data, device, cpu, timed):
    """An error ends its own check, and is one of the findings."""
    try:
        if name in core.NAMES:
            yield from core.check(name, device, cpu)
        else:
            yield from checks.check(name, data, device, cpu, timed)
    except Exception:
        yield traceback.format_exc().strip()


def _platform():
    return describe_platform(jax.devices())
