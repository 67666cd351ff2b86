"""Arrays that don't belong together are refused, and not broadcast."""

import inspect

import numpy as np
import pytest

from metalearn import bounds

PER_TASK = {
    "errors": np.full(3, 0.1),
    "task_kls": np.ones(3),
    "sq_distances": np.ones(3),
    "num_samples": np.full(3, 20),
    "class_counts": np.full((3, 2), 10),
    "mean_code_sq_norms": np.ones((3, 2)),
}
TWO_LEVEL = [
    *("ml_pl", "ml_am_mcallester", "ml_am_seeger", "catoni_two_level", "environment_kl_kl"),
    *("ml_a_sound", "ml_a_printed", "lml_sound", "lml_printed"),
]


@pytest.mark.parametrize("name", TWO_LEVEL)
def test_every_array_must_have_the_same_tasks(name):
    bound = getattr(bounds, name)
    needed = [p.name for p in inspect.signature(bound).parameters.values() if p.default is p.empty]
    arguments = {name: PER_TASK.get(name, 0.5) for name in needed}
    assert np.isfinite(bound(**arguments).total)
    for name in set(needed) & set(PER_TASK):
        for wrong in (
            np.resize(PER_TASK[name], (5, *PER_TASK[name].shape[1:])),
            PER_TASK[name][:, None],
        ):
            with pytest.raises(ValueError, match=r"shape|must be"):
                bound(**arguments | {name: wrong})
    with pytest.raises(ValueError, match="num_tasks is 2"):
        bound(**arguments, num_tasks=2)


def test_a_row_and_a_column_are_not_summed_as_a_table():
    row, column = np.ones(3), np.ones((3, 1))
    with pytest.raises(ValueError, match="entry by entry"):
        bounds.gaussian_kl(posterior_mean=row, prior_mean=column, posterior_std=1.0, prior_std=1.0)
    with pytest.raises(ValueError, match="entry by entry"):
        bounds.clipped_information(clip_norm=1, step_sizes=row, noise_stds=column, dim=2)
    with pytest.raises(ValueError, match="mean over runs"):
        bounds.second_moment_information(
            second_moments=row * column, step_sizes=1, noise_stds=1, dim=2
        )
