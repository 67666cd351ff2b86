"""Each page's Python runs by itself, from top to bottom. So do the commands of the walkthroughs."""

import contextlib
import csv
import functools
import json
import os
import re
import runpy
import shlex
import string
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from metalearn.cli import main
from metalearn.data.readers import glyphs, loading
from metalearn.runs.planning import checked_arguments
from metalearn.runs.reports import one_run
from tests.backbones.tiny import write_checkpoint
from tests.backbones.tiny_texts import write_text_checkpoint
from tests.helpers import TINY_RUN, stripes, write_folders

ROOT = Path(__file__).parents[1]
TUTORIALS = (f"docs/tutorials/{name}.md" for name in ("classifier", "tickets", "research", "grain"))
WALKTHROUGHS = {*TUTORIALS, "docs/your-own.md"}
PAGES = [
    page.relative_to(ROOT).as_posix()
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "```python" in page.read_text()
]
INSTALLING = ("python3 -m venv ", "source ", "pip install ")
drawn_once = functools.cache(glyphs.draw_glyphs)


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(loading, "draw_glyphs", drawn_once)
    monkeypatch.setattr(one_run, "draw_plots", lambda result, metrics: {})


def run_command(line):
    command, _, output = line.partition(" > ")
    program, *arguments = shlex.split(command, comments=True)
    if program == "python":
        runpy.run_path(*arguments, run_name="__main__")
        return
    assert program == "metalearn"
    with contextlib.ExitStack() as stack:
        if output:
            stack.enter_context(contextlib.redirect_stdout(stack.enter_context(open(output, "w"))))
        assert main(arguments) == 0


def blocks_of(page):
    return re.findall(r"```(python|sh|toml)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(page):
    """Does as a reader would: a block that starts with a file's name is saved, and not run."""
    variables = {"__name__": __name__}
    for language, block in blocks_of(page):
        if named := re.match(r"# (\w+\.\w+)\n", block):
            Path(named[1]).write_text(block)
        elif language == "python":
            exec(block, variables)
        elif page in WALKTHROUGHS:
            for line in block.replace("\\\n", "").splitlines():
                if not line.startswith(INSTALLING):
                    run_command(line)
    return variables


def shrink_runs(monkeypatch, **defaults):
    module = import_module("metalearn.runs.run")
    monkeypatch.setattr(module, "checked_arguments", lambda x: checked_arguments(defaults | x))


def check_that_it_learned(variables):
    query = variables["task"].query
    assert (variables["logits"].argmax(-1) == query.targets).mean() > 1.5 / query.num_classes


def check_answers(found):
    truth, is_confident = found["truth"], found["act"]
    is_wrong = np.int32(found["classifier"].predict(found["new"]).labels) != truth
    assert is_confident.mean() > 0.5
    assert is_wrong[is_confident].mean() <= 0.1
    assert found["sets"][np.arange(len(truth)), truth].mean() > 0.9


def check_classifiers(found):
    assert found["model"].error_bound_ < 0.2
    assert found["model"].score(found["X"][300:], found["y"][300:]) > 0.7


def check_devices(found):
    _, first = found["step"](
        found["key"], found["learner"].init(found["key"], found["tasks"]), found["tasks"]
    )
    assert found["info"]["objective"] < first["objective"]
    assert len(found["state"].posteriors.mean["head"]) == 50


def check_extending(found):
    for name, method in {"lion": "lion-fomaml", "tasks": "proto"}.items():
        result = json.loads(Path("runs", name, "result.json").read_text())
        assert result["method"] == method
        assert result["accuracy"]["mean"] > 0.3


def check_information(variables):
    found, noisy = variables["found"], variables["noisy"]
    bound = variables["gap_bounds"](noisy, found.state, found.example_tasks, num_tasks=500)
    assert abs(found.gap.value) < bound["theorem_2"].value == pytest.approx(0.2, abs=0.005)


def check_metric(found):
    assert found["chosen"].accuracy > found["chosen"].plain_accuracy
    np.testing.assert_allclose(np.linalg.norm(found["mapped"], axis=1), 1, atol=1e-4)


CHECKS = {
    "docs/answers.md": check_answers,
    "docs/classifiers.md": check_classifiers,
    "docs/devices.md": check_devices,
    "docs/extending.md": check_extending,
    "docs/information.md": check_information,
    "docs/metric.md": check_metric,
}
"""Any other page must end with a `task` and its `logits`."""


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=() if page == "README.md" else pytest.mark.slow)
        for page in PAGES
        if page not in WALKTHROUGHS
    ],
)
def test_a_page_runs_and_gives_what_it_says(page):
    CHECKS.get(page, check_that_it_learned)(follow(page))


def test_no_page_uses_a_name_that_it_does_not_define(tmp_path):
    for page in PAGES:
        code = (block for language, block in blocks_of(page) if language == "python")
        (tmp_path / f"{page.replace('/', '-')}.py").write_text("".join(code))
    subprocess.check_call([sys.executable, "-m", "ruff", "check", "--isolated", "--select", "F821"])


def test_the_classifier_tutorial_labels_its_new_photos(capsys):
    write_checkpoint(Path("facebook/dinov2-small"), "dinov2")  # A folder wins over the hub.
    follow("docs/tutorials/classifier.md")
    rows = list(csv.DictReader(Path("labels.csv").read_text().splitlines()))
    assert [row["label"] for row in rows] == 2 * ["cucumber"] + 2 * ["lemon"] + 2 * ["tomato"]
    assert "on 36 held-out examples" in capsys.readouterr().out
    assert Path("classifier/confusion.png").is_file()


def test_the_tickets_tutorial_routes_its_inbox(capsys):
    folder = Path(write_text_checkpoint(Path("sentence-transformers/all-MiniLM-L6-v2")))
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    # It must read every letter, or it is refused. They share the embeddings of its few words.
    letters = {start + x: 5 + ord(x) % 18 for start in ("", "##") for x in string.printable}
    tokenizer["model"]["vocab"] |= letters
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    follow("docs/tutorials/tickets.md")
    header, *rows = Path("routed.csv").read_text().splitlines()
    assert (header, len(rows)) == ("input,label,probability,set,confident,familiar,ticket_id", 6)
    assert "Guarantees:" in capsys.readouterr().out
    assert Path("scores/confidence.png").is_file()


def test_in_the_research_tutorial_meta_learning_beats_scratch(monkeypatch):
    shrink_runs(monkeypatch, certify=False, theorems=False, test_tasks=25)
    variables = follow("docs/tutorials/research.md")
    scratch, mine = (
        json.loads(Path("runs", name, "result.json").read_text())["accuracy"]["mean"]
        for name in ("scratch", "mine")
    )
    assert variables["accuracies"].mean() > scratch + 0.05
    assert mine > scratch + 0.25
    assert not variables["certificate"].vacuous
    assert "my_method" in Path("runs/study/comparison.csv").read_text()


@pytest.mark.slow
def test_your_own_data_learner_and_model_run_and_learn(tmp_path, monkeypatch):
    for folder, classes in {"collection": 12, "labelled": 3, "photos": 1}.items():
        images = stripes(classes, 12, seed=classes)
        write_folders(tmp_path / folder, {f"class {i}": each for i, each in enumerate(images)})
    shrink_runs(monkeypatch, **TINY_RUN | {"validation_tasks": 3, "queries": 30})
    check_that_it_learned(follow("docs/your-own.md"))


@pytest.mark.slow
def test_the_grain_tutorial_learns_and_after_a_kill_ends_with_the_same_bits(tmp_path):
    (_, code), _ = blocks_of("docs/tutorials/grain.md")
    assert len(code.splitlines()) < 60
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONPATH": str(ROOT)}

    def objectives(folder, killed_at=None):
        (tmp_path / folder).mkdir(exist_ok=True)
        command, found = [sys.executable, "-u", "-c", code], {}
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as run:
            for step, objective in map(bytes.split, run.stdout):
                found[int(step)] = float(objective)
                if int(step) == killed_at:
                    run.kill()
        assert run.returncode == (-9 if killed_at else 0)
        return found

    whole = objectives("whole")
    assert np.mean([whole[step] for step in range(70, 101, 10)]) < np.log(5) / 2
    objectives("killed", killed_at=30)
    resumed = objectives("killed")
    assert 20 < min(resumed) < 100
    assert resumed.items() <= whole.items()
    ends = (Path(x, "checkpoints/100/manifest/metadata").read_text() for x in ("whole", "killed"))
    assert len({json.loads(end)["digest"] for end in ends}) == 1
