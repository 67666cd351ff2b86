"""docs/papers.md covers both papers, and names only what exists."""

import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/papers.md").read_text()
NUMBERED = {
    "Localized Meta-Learning": {
        "Theorem": "1 2 3 4",
        "Lemma": "1 2 3",
        "Algorithm": "1",
        "Figure": "2 3 4 5",
    },
    "Information-theoretic bounds": {
        "Theorem": "1 2 3 4",
        "Lemma": "1 2 3 4 A1 A2",
        "Figure": "4 5 7",
    },
}


@pytest.mark.parametrize("paper", NUMBERED)
def test_every_numbered_result_has_a_full_row(paper):
    section = PAGE.split(f"\n## {paper}\n")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (\w+ A?\d+)(?: \| [^|]+){3} \|$", section, re.MULTILINE)
    expected = {f"{kind} {n}" for kind, numbers in NUMBERED[paper].items() for n in numbers.split()}
    assert expected <= set(rows)


def exists(name):
    if name.endswith(".py"):
        return (ROOT / "experiments" / name).is_file()
    try:
        pkgutil.resolve_name(f"metalearn.{name}")
    except AttributeError:
        return False
    return True


def test_every_function_and_script_in_the_tables_exists():
    tables = "".join(line for line in PAGE.splitlines() if line.startswith("|"))
    names = set(re.findall(r"`([^`]+)`", tables)) - {"loss_range"}
    assert len(names) > 40
    assert sorted(name for name in names if not exists(name)) == []
