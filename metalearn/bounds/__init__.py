"""Bounds as small differentiable functions of arrays. None is clipped.

They compute in float32 unless JAX's 64-bit mode is on: report values from inside
`with jax.enable_x64(True):`. A formula is only as good as its inputs, so for a certificate use
`metalearn.evaluation`. Most return a `Breakdown`: a `total`, and its `terms` by name.

Everywhere, `delta` is δ, the chance that a bound is wrong. `num_samples` is m, a task's number of
samples, and `num_tasks` is n or N. KL divergences and informations are in nats.

**PAC-Bayes bounds** hold with probability 1 − δ over the draw of the data. A *prior* is a
distribution over weights that is fixed before the samples are seen, and a *posterior* one that is
learned from them. The *Gibbs error* is the mean error of weights drawn from the posterior, and the
*risk* is that error on new inputs. One level up, the *hyperprior* and the *hyperposterior* are
distributions over the parameters that all tasks share, before and after meta-training. The
*environment* is the distribution that tasks come from.

- For one task: `seeger`, `catoni` and their relatives, and `task_certificate`.
- For a new task, from the training tasks: `catoni_two_level`, `environment_kl_kl`, `ml_pl` and the
  `ml_am_` bounds. The `_printed` and `_sound` functions are the theorems of *Localized
  Meta-Learning: A PAC-Bayes Analysis for Meta-Learning Beyond Global Prior*, as published and as
  repaired.

**Held-out tasks** bound any method's error: `heldout_tasks`, `unseen_classes` and `task_forecast`.
For held-out groups and capped losses there is `bounded_mean`.

**Each answer** of any learner can have a guarantee, from examples that its fit never saw.

- For sets of labels and intervals: `set_scores`, `conformal_threshold` and `grouped_threshold`.
- For answering only when confident: `confidence_candidates` and `confidence_threshold`.

**Mutual-information bounds** are on the expected *gap*, the test loss less the training loss. They
come from Jose and Simeone, *Information-Theoretic Generalization Bounds for Meta-Learning and
Applications*. U is what meta-training outputs, W what is learned within a task, and Z the data.
With *separate sets*, meta-training scores a task on other examples than it adapted to. With *joint
sets*, it uses the same ones for both.

- From given informations: `mi_bound`, `itmi_bound` and their `task_` and `joint_` forms.
- For noisy gradient steps: `noisy_iterates_bound` and the functions that end in `_information`.
- For unbounded losses: `inverse_dual` and its closed forms.
"""

from metalearn.bounds.bernoulli import BernoulliAnalysis, bernoulli_analysis
from metalearn.bounds.conformal import (
    conformal_rank,
    conformal_threshold,
    grouped_threshold,
    set_scores,
    task_forecast,
    tasks_needed,
)
from metalearn.bounds.divergences import binary_kl, gaussian_kl, hyper_kl, kl_inverse
from metalearn.bounds.gibbs import gibbs_error_linear_head
from metalearn.bounds.held_out import bounded_mean, heldout_tasks, unseen_classes
from metalearn.bounds.information import (
    inverse_dual,
    itmi_bound,
    joint_itmi_bound,
    joint_mi_bound,
    mi_bound,
    sub_exponential_inverse_dual,
    sub_gamma_inverse_dual,
    sub_gaussian_inverse_dual,
    task_ismi_bound,
    task_mi_bound,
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
from metalearn.bounds.selective import (
    confidence_candidates,
    confidence_threshold,
    selective_evidence,
)
from metalearn.bounds.single_task import (
    catoni,
    catoni_tight,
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
    "bounded_mean",
    "catoni",
    "catoni_tight",
    "catoni_two_level",
    "class_mean_error",
    "clipped_information",
    "coding_error",
    "confidence_candidates",
    "confidence_threshold",
    "conformal_rank",
    "conformal_threshold",
    "environment_kl_kl",
    "gaussian_kl",
    "gibbs_error_linear_head",
    "grouped_threshold",
    "heldout_tasks",
    "hyper_kl",
    "inverse_dual",
    "itmi_bound",
    "joint_itmi_bound",
    "joint_mi_bound",
    "kl_inverse",
    "lml_printed",
    "lml_sound",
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
    "selective_evidence",
    "set_scores",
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
