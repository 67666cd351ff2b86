import json
import sys
import tomllib

import filelock
import jax
import numpy as np
import pytest

from metalearn.cli import main
from metalearn.runs import Config, load, run
from metalearn.runs.folder import RunFolder
from metalearn.runs.run import make_run
from metalearn.runs.sources import find_source
from metalearn.runs.train import task_order
from tests.helpers import (
    contents,
    fingerprint,
    flags,
    refusal,
    write_images,
    write_vectors,
)


def test_the_run_folder_holds_what_is_promised(original):
    result = json.loads((original / "result.json").read_text())
    assert (result["format"], result["method"]) == (8, "lml")
    assert [len(names) for names in result["data"]["classes"].values()] == [8, 2, 2]
    for name in ("accuracy", "prior_accuracy"):
        assert len(result[name]["per_task"]) == 3
        assert result[name]["mean"] == pytest.approx(np.mean(result[name]["per_task"]))
    assert tomllib.loads((original / "config.toml").read_text())["train_shots"] == 4
    logged = [(line["stage"], line["step"]) for line in RunFolder(original).metrics()]
    assert logged == [("trunk", 10), ("trunk", 20), ("meta", 10), ("meta", 20)]
    assert all(
        (original / name).read_bytes()[1:4] == b"PNG" for name in ("accuracy.png", "training.png")
    )


def test_a_library_call_is_silent_unless_routine_lines_are_logged(
    finished, settings, capsys, caplog
):
    with caplog.at_level("WARNING", "metalearn.training.progress"):
        run(out=finished, **settings)
    assert (capsys.readouterr(), caplog.messages) == (("", ""), [])


def test_the_saved_config_repeats_the_run_and_the_table_goes_to_stdout(original, tmp_path, capsys):
    assert main(flags(config=original / "config.toml", out=tmp_path, checkpoint_every=7)) == 0
    assert fingerprint(tmp_path) == fingerprint(original)
    mean = json.loads((tmp_path / "result.json").read_text())["accuracy"]["mean"]
    assert f"{mean:.1%}" in capsys.readouterr().out


@pytest.mark.slow
def test_more_steps_keep_the_saved_schedule(finished, settings, tmp_path):
    run(out=finished, **settings | {"steps": 30})
    run(out=tmp_path / "unbroken", **settings | {"steps": 30, "schedule_steps": 20})
    assert fingerprint(finished) == fingerprint(tmp_path / "unbroken")


def test_evaluation_and_machine_settings_may_change(finished, original, settings):
    changes = {"test_tasks": 5, "chunk_size": 2, "devices": 2, "checkpoint_every": 3}
    result = run(out=finished, **settings | changes)
    before = json.loads((original / "result.json").read_text())
    assert result["accuracy"]["per_task"][:3] == pytest.approx(before["accuracy"]["per_task"])
    assert len(result["accuracy"]["per_task"]) == 5
    assert result["platform"] == before["platform"] | {"devices": 2}
    assert RunFolder(finished).metrics() == RunFolder(original).metrics()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"task_penalty": 9}, "--task-penalty was 1.0 and is now 9.0"),
        ({"shots": 5}, "--train-shots (which follows --shots) was 4 and is now 5"),
        ({"pretrain_epochs": 3}, "--pretrain-epochs was 2 and is now 3"),
        ({"anchors": 4}, "--anchors was 3"),
        ({"seed": 1}, "--seed was 0"),
        ({"method": "scratch"}, "--method was lml and is now scratch"),
        ({"steps": 10}, "--steps is 10, but 20 are done"),
    ],
)
def test_a_changed_training_setting_is_refused_by_name(finished, settings, capsys, change, message):
    before = contents(finished)
    assert message in refusal(capsys, out=finished, **settings | change)
    assert contents(finished) == before


def test_changed_data_is_refused(finished, settings, tmp_path, capsys):
    other = write_images(tmp_path / "stripes.npz", count=13)
    assert "the data's digest was" in refusal(capsys, out=finished, **settings | {"data": other})
    classes = RunFolder(finished).record().data.classes
    classes["val"].append(classes["train"].pop())
    (split := tmp_path / "split.json").write_text(json.dumps(classes))
    assert "other training classes" in refusal(capsys, out=finished, split=split, **settings)


def test_reused_stages_give_the_same_run_without_training(original, settings, tmp_path):
    run(out=tmp_path, reuse=original, **settings)
    assert not (tmp_path / "checkpoints" / "trunk").exists()
    assert fingerprint(tmp_path).items() < fingerprint(original).items()


@pytest.mark.slow
def test_only_matching_stages_are_reused(original, settings, tmp_path, capsys, caplog):
    message = refusal(capsys, out=tmp_path, reuse=original, **settings | {"filters": 3})
    assert "--filters was 2 and is now 3" in message
    run(out=tmp_path, reuse=original, **settings | {"anchors": 4, "seed": 5, "encoder_seed": 0})
    printed = caplog.text
    assert "trunk: reused" in printed
    assert "Not reused, anchors: --anchors was 3" in printed


@pytest.mark.slow
def test_every_method_sees_the_same_test_tasks(original, settings, tmp_path):
    variants = [
        {"method": "scratch", "train_tasks": 0},
        {"method": "ml-a", "train_tasks": 3},
        {"method": "lml", "adapt_trunk": True, "train_ways": 3},
    ]
    first = load(original)
    for variant in variants:
        result = run(
            out=(out := tmp_path / variant["method"]), reuse=original, **settings | variant
        )
        assert result["first_task"] == first.result["first_task"]
        episodes = (each.tasks().episodes(np.arange(3)) for each in (first, load(out)))
        assert jax.tree.all(jax.tree.map(np.array_equal, *episodes))


@pytest.mark.slow
def test_a_sweep_encodes_once_and_changes_no_result(original, settings, tmp_path, capsys):
    encodings = {}

    def one_run(name, **changes):
        make_run(settings | changes | {"out": tmp_path / name, "reuse": original}, encodings)

    one_run("other", locality=1.0)
    one_run("first")
    capsys.readouterr()
    one_run("again")
    assert "encode" not in capsys.readouterr().err
    assert fingerprint(tmp_path / "again").items() < fingerprint(original).items()


def test_training_tasks_are_a_fixed_set_unless_fresh_ones_are_asked_for():
    def distinct(train_tasks):
        config = Config(train_tasks=train_tasks, task_batch=3, steps=50)
        return np.unique(task_order(jax.random.key(0), config)).tolist()

    assert distinct(7) == list(range(7))
    assert distinct(0) == list(range(150))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"method": "ml-am", "train_tasks": 1}, "at least 2, or 0"),
        ({"method": "ml-am", "train_tasks": 1}, "at least 2"),
        ({"method": "ml-am", "objective": "theorem"}, "Choose from: mcallester, seeger"),
        ({"objective": "theorem"}, "--coder non-negative"),
        ({"method": "lnl"}, "Choose from: lml"),
        ({"method": "ml-a", "train_ways": 3}, "must equal --ways"),
        ({"ways": 1}, "--ways must be a whole number, at least 2"),
        ({"head_lr": "nan"}, "--head-lr must be a number"),
        ({"ways": 3}, "test classes: 3-way tasks need 3 classes"),
        ({"shots": 10}, "' has 12 examples"),
        ({"embedding": "autoencoder"}, "32×32 or 96×96"),
        ({"anchors": 999}, "only 96 examples"),
        ({"pretrain_batch": 40}, "multiple"),
        ({"data": "absent.npz"}, "no data file"),
        ({"split": "cifar-fs"}, "that the data lacks"),
        ({"devices": 999}, "--devices is 999"),
        ({"config": "absent.toml"}, "Can't read the config file"),
        ({"reuse": "absent"}, "needs a run folder"),
        ({"trunk": "none", "adapt_trunk": True}, "no trunk to adapt"),
        ({"train_tasks": 2 * 10**9}, "The learner's state would take"),
        ({"filters": 10**6}, "Lower --filters"),
        ({"steps": 10**12}, "below 2³¹"),
        ({"image_size": 10**6}, "a smaller --image-size"),
    ],
)
def test_mistakes_are_explained_before_anything_is_written(
    settings, tmp_path, capsys, change, message
):
    assert message in refusal(capsys, out=tmp_path / "run", **settings | change)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flag", "name", "content", "message"),
    [
        ("config", "c.toml", "test_task = 3", "Did you mean 'test_tasks'"),
        ("config", "c.toml", "delta = 1.5", "--delta must be above 0 and below 1"),
        ("split", "s.json", '{"train": ["a"], "val": [], "test": ["a "]}', "in train and test"),
        (
            "data",
            "d.npz",
            {"x": np.array([[1], [np.nan]]), "y": [0, 1]},
            "Row 1 of d.npz holds NaN",
        ),
    ],
)
def test_mistakes_in_files_are_explained_before_anything_is_written(
    settings, tmp_path, capsys, flag, name, content, message
):
    path = tmp_path / name
    path.write_text(content) if isinstance(content, str) else np.savez(path, **content)
    assert message in refusal(capsys, out=tmp_path / "run", **settings | {flag: path})
    assert list(tmp_path.iterdir()) == [path]


def test_folders_that_are_busy_foreign_or_newer_are_left_alone(
    finished, settings, tmp_path, capsys
):
    before = contents(finished)
    with filelock.FileLock(finished / ".lock"):
        assert "Another run" in refusal(capsys, out=finished, **settings)
    assert contents(finished) == before
    assert "holds files but no run" in refusal(capsys, out=tmp_path, **settings)
    assert [path.name for path in tmp_path.iterdir()] == ["finished"]
    (finished / "run.json").write_text('{"format": 99}')
    before = contents(finished)
    assert "has format 99" in refusal(capsys, out=finished, **settings)
    assert contents(finished) == before


def test_classes_are_rotated_after_the_split(settings):
    sources = (
        find_source(settings | {"rotate_classes": turns, "data": str(settings["data"])})
        for turns in (False, True)
    )
    plain, turned = ([source.examples(part) for part in ("train", "test")] for source in sources)
    for before, after in zip(plain, turned, strict=True):
        assert len(after.class_names) == 4 * len(before.class_names)
        upside_down = after.select([f"{before.class_names[1]} at 180°"]).inputs
        np.testing.assert_array_equal(upside_down, before.inputs[before.labels == 1, ::-1, ::-1])
    assert not set(turned[0].class_names) & set(turned[1].class_names)


def test_rotation_needs_square_images_and_a_new_folder(finished, settings, tmp_path, capsys):
    rotated = settings | {"rotate_classes": True}
    assert "--rotate-classes was False" in refusal(capsys, out=finished, **rotated)
    vectors = write_vectors(tmp_path / "vectors.npz")
    assert "square images" in refusal(capsys, out=tmp_path / "new", **rotated | {"data": vectors})


@pytest.mark.parametrize(
    "first",
    ["import metalearn.runs.run", "from metalearn.runs import run", "import metalearn"],
)
def test_the_module_run_never_hides_the_function(first, monkeypatch):
    monkeypatch.delattr("metalearn.runs")
    for name in ("metalearn.runs", "metalearn.runs.run"):
        monkeypatch.delitem(sys.modules, name)
    names = {}
    exec(f"{first}\nimport metalearn.runs.run\nfrom metalearn.runs import run", names)
    assert names["run"] is names["metalearn"].runs.run is sys.modules["metalearn.runs.run"].run
