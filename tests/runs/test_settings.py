from pathlib import Path

import jax
import numpy as np
import pytest

from metalearn import InputError, cli
from metalearn.learners.interface import task_keys
from metalearn.runs.plan import STREAMS, stream_key
from metalearn.runs.settings import read_config_file
from metalearn.training.loop import step_keys
from tests.helpers import resolve

CONFIGS = sorted((Path(__file__).parents[2] / "experiments" / "configs").glob("*.toml"))


def test_only_typed_flags_override_a_file(monkeypatch):
    def stop(**settings):
        assert settings == {"config": "c.toml", "ways": 5, "adapt_trunk": False, "head_lr": 0.5}
        raise InputError("checked")

    monkeypatch.setattr("metalearn.runs.run", stop)
    assert (
        cli.main(["run", "--config", "c.toml", "--ways=5", "--no-adapt-trunk", "--head_lr", ".5"])
        == 2
    )


def test_followers_take_their_leaders_value_unless_given():
    config = resolve({"ways": 7, "shots": 2, "train_shots": 9, "seed": 3, "steps": 11})
    assert (config.train_ways, config.train_shots, config.encoder_seed) == (7, 9, 3)
    assert config.schedule_steps == 11


def test_a_config_file_may_come_from_windows(tmp_path):
    (tmp_path / "c.toml").write_bytes('\ufefftest-tasks = 3\r\nmethod = " ml-a"\r\n'.encode())
    config = resolve(read_config_file(tmp_path / "c.toml"))
    assert (config.test_tasks, config.method) == (3, "ml-a")


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"shot": 1}, "Did you mean 'shots'"),
        ({"shots": 1.5}, "whole number"),
        ({"shots": True}, "whole number"),
        ({"adapt_trunk": "no"}, "true or false"),
        ({"coder": "lasso"}, "one of closed-form"),
    ],
)
def test_bad_settings_are_explained(chosen, message):
    with pytest.raises(InputError, match=message):
        resolve(chosen)


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"class_means": True, "method": "ml-a"}, "needs --method lml"),
        ({"class_means": True, "adapt_trunk": True}, "frozen trunk"),
        ({"objective": "queries", "adapt_trunk": True}, "frozen trunk"),
        ({"objective": "queries", "train_queries": 0}, "at least 1"),
        ({"objective": "queries", "method": "ml-a"}, "has no objective"),
    ],
)
def test_the_options_beyond_the_paper_say_what_they_need(chosen, message):
    with pytest.raises(InputError, match=message):
        resolve(chosen)


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.name)
def test_shipped_configs_are_valid(path):
    settings = read_config_file(path)
    config = resolve(settings)
    assert all(getattr(config, name) == value for name, value in settings.items())


def test_all_derived_keys_differ():
    """Follows the tree of keys from three seeds, through streams and steps, down to tasks."""
    level = jax.numpy.stack(
        [stream_key(resolve({"seed": seed}), name) for seed in range(3) for name in STREAMS]
    )
    keys = [level, level := jax.vmap(lambda key: jax.random.split(key, 3))(level).ravel()]
    over_steps = jax.vmap(jax.vmap(step_keys, (None, 0)), (0, None))
    sample_keys, level = over_steps(level, np.arange(20))
    keys += [sample_keys, level, *jax.vmap(task_keys, (0, None))(level.ravel(), np.arange(20))]
    data = np.concatenate([jax.random.key_data(part.ravel()) for part in keys])
    assert len(np.unique(data, axis=0)) == len(data) > 30_000


def test_a_pac_bayes_method_takes_fewer_steps_on_fresh_tasks():
    found = [resolve(x) for x in ({}, {"train_tasks": 0}, {"train_tasks": 0, "steps": 7})]
    assert [(x.steps, x.schedule_steps) for x in found] == [(4000, 4000), (1000, 1000), (7, 7)]


def test_an_older_runs_config_file_keeps_its_way_of_reading(tmp_path):
    (path := tmp_path / "config.toml").write_text('parts = "legacy"\ncolumn_types = "legacy"')
    config = resolve({"config": path})
    assert (config.parts, config.column_types, config.legacy) == ("auto", "", "parts numbers")
    with pytest.raises(InputError, match="one of auto, separate, joined"):
        resolve({"parts": "legacy"})


def test_numpys_numbers_become_pythons_and_must_be_finite():
    config = resolve({"shots": np.int64(3), "head_lr": np.float32(0.5), "trunk_lr": 1})
    assert [*map(repr, (config.shots, config.head_lr, config.trunk_lr))] == ["3", "0.5", "1.0"]
    for value in (np.inf, np.nan):
        with pytest.raises(InputError, match="must be a number"):
            resolve({"trunk_lr": value})
