"""Bounds as small differentiable functions of arrays. None is clipped.

They compute in float32 unless JAX's 64-bit mode is on: report values from inside
`with jax.enable_x64(True):`. A formula is only as good as its inputs, so for a certificate use
`metalearn.evaluation`.
"""

from metalearn.bounds.bernoulli import BernoulliAnalysis, bernoulli_analysis
from metalearn.bounds.divergences import binary_kl, gaussian_kl, hyper_kl, kl_inverse
from metalearn.bounds.forecast import task_forecast, tasks_needed
from metalearn.bounds.gibbs import gibbs_error_linear_head
from metalearn.bounds.held_out import heldout_tasks, unseen_classes
from metalearn.bounds.information import (
    itmi_bound,
    joint_itmi_bound,
    joint_mi_bound,
    mi_bound,
    task_ismi_bound,
    task_mi_bound,
)
from metalearn.bounds.legendre import (
    inverse_dual,
    sub_exponential_inverse_dual,
    sub_gamma_inverse_dual,
    sub_gaussian_inverse_dual,
)
from metalearn.bounds.lml_paper import (
    class_mean_error,
    coding_error,
    lml_printed,
    lml_sound,
    ml_a_printed,
    ml_a_sound,
    prior_predictor_error,
    vector_mcdiarmid,
)
from metalearn.bounds.noisy_iterates import (
    clipped_information,
    noise_for_bound,
    noisy_iterates_bound,
    noisy_reptile_bound,
    second_moment_information,
    task_variance_information,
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
    "BernoulliAnalysis",
    "bernoulli_analysis",
    "binary_kl",
    "catoni",
    "catoni_tight",
    "catoni_two_level",
    "class_mean_error",
    "clipped_information",
    "coding_error",
    "environment_kl_kl",
    "gaussian_kl",
    "gibbs_error_linear_head",
    "heldout_tasks",
    "hyper_kl",
    "inverse_dual",
    "itmi_bound",
    "joint_itmi_bound",
    "joint_mi_bound",
    "kl_inverse",
    "lml_printed",
    "lml_sound",
    "maurer",
    "mcallester",
    "mi_bound",
    "ml_a_printed",
    "ml_a_sound",
    "ml_am_mcallester",
    "ml_am_seeger",
    "ml_pl",
    "noise_for_bound",
    "noisy_iterates_bound",
    "noisy_reptile_bound",
    "prior_predictor_error",
    "second_moment_information",
    "seeger",
    "seeger_relaxed",
    "sub_exponential_inverse_dual",
    "sub_gamma_inverse_dual",
    "sub_gaussian_inverse_dual",
    "task_certificate",
    "task_forecast",
    "task_ismi_bound",
    "task_mi_bound",
    "task_variance_information",
    "tasks_needed",
    "unseen_classes",
    "vector_mcdiarmid",
]
