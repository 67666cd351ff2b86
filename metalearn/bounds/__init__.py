"""Bounds as small differentiable functions of arrays. None is clipped.

They compute in float32 unless JAX's 64-bit mode is on: report values from inside
`with jax.enable_x64(True):`. A formula is only as good as its inputs, so for a certificate use
`metalearn.evaluation`.
"""

from metalearn.bounds.divergences import binary_kl, gaussian_kl, hyper_kl, kl_inverse
from metalearn.bounds.gibbs import gibbs_error_linear_head
from metalearn.bounds.held_out import heldout_tasks, unseen_classes
from metalearn.bounds.lml_paper import (
    coding_error,
    lml_printed,
    lml_sound,
    ml_a_printed,
    ml_a_sound,
    prior_predictor_error,
)
from metalearn.bounds.single_task import (
    catoni,
    catoni_tight,
    maurer,
    mcallester,
    seeger,
    seeger_relaxed,
    task_certificate,
)
from metalearn.bounds.two_level import (
    catoni_two_level,
    environment_kl_kl,
    ml_am_mcallester,
    ml_am_seeger,
    ml_pl,
)

__all__ = [
    "binary_kl",
    "catoni",
    "catoni_tight",
    "catoni_two_level",
    "coding_error",
    "environment_kl_kl",
    "gaussian_kl",
    "gibbs_error_linear_head",
    "heldout_tasks",
    "hyper_kl",
    "kl_inverse",
    "lml_printed",
    "lml_sound",
    "maurer",
    "mcallester",
    "ml_a_printed",
    "ml_a_sound",
    "ml_am_mcallester",
    "ml_am_seeger",
    "ml_pl",
    "prior_predictor_error",
    "seeger",
    "seeger_relaxed",
    "task_certificate",
    "unseen_classes",
]
