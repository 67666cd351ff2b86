"""The command line compiles a program once, whatever the seed, and despite a kill."""

import os

import jax
import numpy as np
import pytest
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from metalearn import InputError
from metalearn.cli import launch, main
from tests.helpers import flags, write_vectors


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The folder of the command line's own cache, which stands in for the tests'."""
    monkeypatch.setenv("METALEARN_CACHE", str(tmp_path))
    usual = jax.config.jax_compilation_cache_dir
    forget()
    yield tmp_path / "programs"
    forget()
    jax.config.update("jax_compilation_cache_dir", usual)


@pytest.fixture
def command(monkeypatch):
    """Runs a command, as if in a new process, whose only work is a program for each factor."""

    def run(*factors, **hosts):
        def work(**settings):
            for factor in factors:
                program = jax.jit(lambda x, factor=factor: factor * x)
                assert float(program(np.float32(2))) == 2 * factor
            raise InputError("Done.")

        monkeypatch.setattr("metalearn.runs.run", work)
        forget()
        assert main(flags(**hosts)) == 2

    return run


def forget():
    jax.config.update("jax_compilation_cache_dir", None)
    reset_cache()


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


@pytest.mark.parametrize("length", [0, 100])
def test_a_program_that_a_kill_cut_short_is_replaced(programs, command, length):
    command(3)
    [path] = programs.iterdir()
    os.truncate(path, length)
    command(3, 4)
    assert path.stat().st_size > length
    assert len(stored := stamps(programs)) == 2
    command(3, 4)
    assert stamps(programs) == stored


def test_the_programs_that_were_used_longest_ago_make_room(programs, command, monkeypatch):
    monkeypatch.setattr(launch, "_MOST_BYTES", 25)
    programs.mkdir()
    for name, used in {"a": 3, "b": 1, "c": 2}.items():
        (programs / name).write_bytes(bytes(10))
        os.utime(programs / name, (used, 0))
    command()
    assert sorted(stamps(programs)) == ["a", "c"]


def test_the_autotuning_folder_of_a_gpu_is_trimmed_too(programs, command, monkeypatch):
    monkeypatch.setattr(launch, "_MOST_BYTES", 25)
    (tuning := programs / "xla_gpu_per_fusion_autotune_cache_dir").mkdir(parents=True)
    for used, path in enumerate([programs / "a", tuning / "b", programs / "c", tuning / "d"]):
        path.write_bytes(bytes(10))
        os.utime(path, (used, 0))
    command()
    assert sorted(path.name for path in programs.rglob("?")) == ["c", "d"]


def test_the_programs_are_private_and_another_users_are_not_run(programs, command, monkeypatch):
    programs.mkdir(0o777)
    command(3)
    assert programs.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(os, "getuid", lambda: programs.stat().st_uid + 1)
    command(4)
    assert jax.config.jax_compilation_cache_dir is None
    assert len(stamps(programs)) == 1


def test_several_processes_keep_no_cache(programs, command, monkeypatch):
    monkeypatch.setattr("metalearn.cli.launch.join_processes", lambda *details: None)
    command(3, distributed=True)
    assert jax.config.jax_compilation_cache_dir is None
    assert not programs.exists()


@pytest.mark.slow
@pytest.mark.parametrize("method", ["lml", "noisy-maml"])
def test_another_seed_and_folder_compile_nothing(on_vectors, tmp_path, method):
    support = write_vectors(tmp_path / "support.npz", classes=2, seed=1)
    settings = on_vectors | {"method": method, "certify": True, "gap_tasks": 3}

    def commands(seed):
        run, classifier, events = tmp_path / f"run {seed}", tmp_path / f"classifier {seed}", []
        jax.clear_caches()
        jax.monitoring.register_event_listener(listen := lambda event, **_: events.append(event))
        assert main(flags(out=run, seed=seed, **settings)) == 0
        assert main(flags("adapt", run, support=support, out=classifier, seed=seed)) == 0
        assert main(flags("predict", classifier, inputs=support, seed=seed)) == 0
        jax.monitoring.unregister_event_listener(listen)
        return [event.removeprefix("/jax/compilation_cache/") for event in events]

    commands(seed=1)
    events = commands(seed=12345)
    assert events.count("cache_hits") == events.count("compile_requests_use_cache") > 0
