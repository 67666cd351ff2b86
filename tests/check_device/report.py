"""The findings, as a page of Markdown."""

import platform
from dataclasses import dataclass, field
from importlib.metadata import distributions

from tests.check_device.findings import Comparison, Timing

_PACKAGES = ("metalearn", "jax", "libtpu", "nvidia-cudnn", "flax", "optax", "orbax", "numpy")
_LINES_OF_AN_ERROR = 40
_HOW_TO_READ = """\
`training` sets the objectives that the device logged beside the CPU's, from the same seed. `killed
and resumed` sets them beside those that it logs again after `kill -9`, and
`resumed` after going back to a checkpoint. These, `features` and
`codes` are the largest difference, as a share of the largest value. The other rows are the mean
difference between the device's scores and those that the CPU gives the same trained state."""


@dataclass
class Report:
    """`findings` holds pairs of a check's name and a `Comparison`, `Timing` or error's text."""

    device: dict
    cpu: dict
    findings: list = field(default_factory=list)
    missing: str = ""

    @property
    def has_accelerator(self):
        return self.device["name"] != "cpu"

    @property
    def failures(self):
        return len(self._of(str)) + sum(not found.passed for _, found in self._of(Comparison))

    def subject(self):
        if self.has_accelerator:
            name, model, count = (self.device[key] for key in ("name", "model", "devices"))
            return f"The device is {count} × {model} ({name}). The CPU is {self.cpu['model']}."
        return (
            "JAX finds no GPU or TPU here, so no accelerator is checked. In its place is the CPU "
            f"({self.cpu['model']}), split into two devices. If this machine has one, use "
            "`make check-device EXTRA=cuda`, or `EXTRA=tpu`."
        )

    def verdict(self):
        checks = len(self._of(Comparison | Timing | str))
        outcome = f"{self.failures} of {checks} checks FAILED"
        outcome = outcome if self.failures else f"All {checks} checks passed"
        outcome += "." if self.has_accelerator else ", on the CPU alone."
        if self.missing:
            outcome += f" Only the core was checked, as {self.missing} isn't installed."
        return outcome

    def text(self, *, is_finished):
        versions = sorted(
            {f"{x.name} {x.version}" for x in distributions() if x.name.startswith(_PACKAGES)}
        )
        parts = [
            "# metalearn on this machine",
            f"**{self.verdict() if is_finished else 'The checks did not finish.'}**",
            self.subject(),
            f"{platform.platform()}, Python {platform.python_version()}, {', '.join(versions)}.",
            "## Against the CPU",
            _HOW_TO_READ,
            self._table(Comparison, "Check", "What", "Difference", "Limit", "Result"),
            "## Seconds for each workload",
            "The first call compiles. The other figure is the median of three later calls.",
            self._table(Timing, "Workload", "On", "First", "Later"),
        ]
        for name, error in self._of(str):
            ending = "\n".join(error.splitlines()[-_LINES_OF_AN_ERROR:])
            parts += [f"## {name} FAILED", f"```text\n{ending}\n```"]
        return "\n\n".join(parts) + "\n"

    def _of(self, kind):
        return [(name, found) for name, found in self.findings if isinstance(found, kind)]

    def _table(self, kind, *headings):
        rows = [headings, ["---"] * len(headings), *(cells(*each) for each in self._of(kind))]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def cells(name, found):
    if isinstance(found, Comparison):
        result = "ok" if found.passed else "FAILED"
        return name, found.what, f"{found.difference:.1e}", f"{found.limit:g}", result
    if isinstance(found, Timing):
        return name, found.what, f"{found.first:.3g} s", f"{found.later:.3g} s"
    return name, "FAILED", found.splitlines()[-1]
