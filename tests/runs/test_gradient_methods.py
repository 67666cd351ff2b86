import json

import optax
import pytest

from metalearn.bounds import noisy_iterates_bound
from metalearn.cli import main
from metalearn.runs import load, run
from metalearn.runs.components import build_learner
from metalearn.runs.train import visited_tasks
from tests.helpers import fingerprint, flags, plan_for, resolve

NOISY = {"method": "noisy-maml", "train_tasks": 50, "gap_tasks": 60}


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", ["fomaml", "reptile", "matching", "proto", "anil", "imaml", "r2d2", "proto-maml"]
)
def test_methods_learn_in_a_run(original, settings, tmp_path, method):
    frozen = {"method": method, "adapt_trunk": False, "train_tasks": 0, "certify": True}
    result = run(out=tmp_path, reuse=original, **settings | frozen)
    assert result["accuracy"]["mean"] > 0.6
    assert not {"prior_accuracy", "certificate", "information"} & set(result)
    assert list(result["environment_certificates"]) == ["heldout_tasks", "unseen_classes"]


@pytest.mark.slow
def test_maml_learns_a_trunk_from_nothing(settings, tmp_path):
    result = run(
        out=tmp_path,
        **settings
        | {"method": "maml", "pretrain_epochs": 0, "inner_steps": 2, "test_inner_steps": 20},
    )
    assert (result["settings"]["adapt_trunk"], result["accuracy"]["mean"] > 0.6) == (True, True)


@pytest.mark.slow
def test_a_noisy_run_meets_its_target_and_its_sums_survive_a_resume(
    original, settings, tmp_path, capsys
):
    shared = settings | NOISY | {"reuse": original, "target_bound": 0.3, "schedule_steps": 20}
    assert main(flags(out=tmp_path / "unbroken", details=True, **shared)) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for words in (
        "Theorem 2 bound",
        "estimate, from one run",
        "the expected gap",
        "is not covered",
    ):
        assert words in printed
    information = json.loads((tmp_path / "unbroken" / "result.json").read_text())["information"]
    bounds = {name: bound["value"] for name, bound in information["bounds"].items()}
    assert 0 < bounds["second_moment"] <= bounds["lemma_4"] > 0.4
    assert bounds["theorem_2"] <= 0.3
    # The noise is chosen for any dimension, so a model this small gets a little more than it needs.
    assert bounds["theorem_2"] > 0.29
    errors = {
        name: information[name]["mean"] for name in ("train_error", "fresh_error", "start_error")
    }
    assert information["gap"]["mean"] == pytest.approx(
        errors["fresh_error"] - errors["train_error"]
    )
    assert information["gain"]["mean"] == pytest.approx(
        errors["start_error"] - errors["fresh_error"], abs=1e-9
    )

    halfway = run(out=tmp_path / "resumed", **shared | {"steps": 10})["information"]["bounds"]
    # Half the steps gather half the information, about half as many tasks.
    assert (halfway["theorem_2"]["value"], information["num_tasks"]) == (
        pytest.approx(bounds["theorem_2"]),
        40,
    )
    run(out=tmp_path / "resumed", **shared)
    assert fingerprint(tmp_path / "resumed") == fingerprint(tmp_path / "unbroken")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "finite"),
    [
        (
            {
                "method": "noisy-reptile",
                "sgld": True,
                "train_queries": 0,
                "inner_noise": 9.0,
                "inner_clip_norm": 0.1,
            },
            True,
        ),
        ({"method": "noisy-fomaml", "train_queries": 0}, False),
    ],
)
def test_joint_sets_add_the_within_task_term(original, settings, tmp_path, capsys, change, finite):
    assert main(flags(out=tmp_path, reuse=original, details=True, **settings | NOISY | change)) == 0
    information = json.loads((tmp_path / "result.json").read_text())["information"]
    assert information["sets"] == "joint"
    for bound in information["bounds"].values():
        assert (bound["terms"]["within_task"] != "inf") == (bound["value"] != "inf") == finite
    assert "within task" in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"train_tasks": 0}, "needs a fixed set"),
        ({"noise": 1.0, "target_bound": 0.1}, "Give only one"),
        ({"clip_norm": 0}, "Without clipping"),
        ({"method": "maml", "noise": 1.0}, "needs a noisy method"),
        ({"train_queries": 9}, "train classes: Class"),
    ],
)
def test_mistakes_are_explained(settings, tmp_path, capsys, change, message):
    assert main(flags(out=tmp_path, **settings | NOISY | change)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("change", [{}, {"steps": 70}, {"adapt_trunk": True}, {"task_batch": 7}])
def test_the_defaults_visit_every_task_that_they_declare(change):
    config = resolve({"method": "noisy-maml"} | change)
    assert len(visited_tasks(config)) == config.train_tasks == config.target_tasks


def test_a_run_with_the_former_defaults_keeps_them_and_is_bounded_for_what_it_visited():
    former = {
        "method": "noisy-maml",
        "train_tasks": 100_000,
        "task_batch": 50,
        "schedule_steps": 1000,
        "steps": 1000,
        "clip_norm": 1.0,
    }
    config = (plan := plan_for({"method": "noisy-maml"}, former)).config
    assert (config.train_tasks, config.task_batch, len(visited_tasks(config))) == (
        100_000,
        50,
        50_000,
    )
    noise = build_learner(plan).outer.noise_std
    bound = noisy_iterates_bound(
        clip_norm=1,
        step_sizes=1,
        noise_stds=noise,
        dim=1189,
        num_tasks=50_000,
        variance=0.25,
        repeats=1000,
    )
    assert bound.total == pytest.approx(0.268, abs=5e-4)


@pytest.mark.parametrize(
    ("tasks", "steps", "batch"), [(89, 94, 89), (150, 122, 75), (10**5, 1000, 100)]
)
def test_few_tasks_get_few_steps_and_batches_that_visit_them_all(tasks, steps, batch):
    config = resolve({"method": "noisy-proto", "train_tasks": tasks})
    assert (config.steps, config.schedule_steps, config.task_batch) == (steps, steps, batch)
    assert (config.target_tasks, config.target_batch) == (tasks, batch)


@pytest.mark.slow
def test_any_method_is_noisy_with_its_whole_trunk_a_penalty_and_a_tail_average(settings, tmp_path):
    more = {
        "adapt_trunk": True,
        "update_penalty": 0.01,
        "average_iterates": True,
        "average_from": 5,
    }
    result = run(out=tmp_path, **settings | NOISY | more | {"method": "noisy-r2d2"})
    state = load(tmp_path).state
    assert "change" not in state.weights["trunk"]  # That would be an adapter on a frozen one.
    assert optax.tree.norm(optax.tree.sub(state.average, state.weights)) > 0
    assert optax.tree.norm(state.centre) > 0
    assert result["information"]["bounds"]["theorem_2"]["value"] == pytest.approx(0.19, abs=1e-4)
