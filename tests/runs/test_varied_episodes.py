import jax
import numpy as np
import pytest

from metalearn import InputError, runs
from metalearn.cli import main
from tests.helpers import flags, write_clusters, write_sites


@pytest.mark.parametrize(
    ("given", "kept"), [("5-20", "5-20"), (" 5 - 20", "5-20"), ([5, 20], "5-20"), ((7, 7), 7)]
)
def test_a_range_has_one_spelling_and_training_follows_it(given, kept):
    config = runs.resolve(ways=given, shots=given)
    assert {config.ways, config.shots, config.train_ways, config.train_shots} == {kept}


@pytest.mark.parametrize("given", ["20-5", "1-5", "5-", "five", [2, 3, 4], [2.5, 4], 2.5, True])
def test_what_is_no_range_is_refused(given):
    with pytest.raises(InputError, match="--ways must"):
        runs.resolve(ways=given)


def test_data_that_has_no_such_tasks_is_refused(tmp_path, on_vectors):
    with pytest.raises(InputError, match="9-way tasks need"):
        runs.run(out=tmp_path / "run", **on_vectors | {"ways": "2-9"})
    sites = {"data": write_sites(tmp_path / "sites.csv"), "task_column": "site"}
    with pytest.raises(InputError, match="no range"):
        runs.run(
            out=tmp_path / "run", **sites, target_column="price", method="scratch", shots="2-5"
        )


@pytest.mark.slow
@pytest.mark.plots
def test_a_run_scores_its_varied_tasks_and_withholds_what_is_for_one_size(tmp_path, on_vectors):
    (config := tmp_path / "run.toml").write_text("shots = [1, 6]\n")
    settings = {name: value for name, value in on_vectors.items() if name != "shots"}
    settings |= {"data": write_clusters(tmp_path / "data.npz"), "ways": "2-6", "test_tasks": 12}
    settings |= {"certify": True, "theorems": True, "config": config}
    assert main(flags(out=tmp_path / "run", **settings)) == 0

    run = runs.load(tmp_path / "run")
    tasks, result = run.tasks().tasks(np.arange(12)), run.result
    assert len({*tasks.support.class_mask.sum(1).tolist()}) > 2

    @jax.jit
    @jax.vmap
    def logits(task):
        adapted = run.learner.adapt(run.adaptation_key(task.id), run.state, task.support)
        return run.learner.predict(adapted, task.query.inputs)

    is_right = logits(tasks).argmax(-1) == tasks.query.targets
    expected = np.mean(is_right, 1, where=tasks.query.mask)
    np.testing.assert_allclose(result["accuracy"]["per_task"], expected, atol=1e-6)
    to_come = result["environment_certificates"]
    assert (
        to_come["unseen_classes"]["bound"]
        >= to_come["heldout_tasks"]["bound"]
        > 1 - expected.mean()
    )
    withheld = [result[f"no_{x}"] for x in ("forecast", "theorems")]
    assert all("one size" in x for x in [*withheld, to_come["environment_kl_kl"]["no_certificate"]])


@pytest.mark.slow
def test_fixed_test_tasks_keep_their_certificates_after_varied_training(tmp_path, on_vectors):
    settings = on_vectors | {"method": "noisy-maml", "adapt_trunk": False, "train_shots": "1-4"}
    result = runs.run(out=tmp_path, **settings | {"certify": True, "forecast": False})
    assert "holdout_certificate" in result
    assert result["information"]["bounds"]["lemma_4"]["value"] > 0
