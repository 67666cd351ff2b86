"""The interface that all meta-learners share, and the parts to build your own from.

The usual learners, such as `lml` and `maml`, are at the top of `metalearn`. Each is a `Learner`:
four pure functions, `init`, `step`, `adapt` and `predict`.

- A `PacBayesLearner` learns a Gaussian prior for each task. Swap its `PriorPredictor` (`lcc_prior`,
  `global_prior` and others), its objective (`penalised_loss`, `bound_objective` and others), or
  its `Adaptation`.
- A `GradientLearner` learns weights that all tasks share. An `InnerLoop` says how one task moves
  away from them. `gradient_learner` makes one from any such function.
- `query_trained_lml`, `metric_learner` and `LogisticRegression` are further whole learners.
"""

from metalearn.learners.gradient_based.base_learners import InnerProblem
from metalearn.learners.gradient_based.comparing import learned_metric, metric_learner
from metalearn.learners.gradient_based.inner_loop import InnerLoop
from metalearn.learners.gradient_based.learner import GradientLearner, gradient_learner
from metalearn.learners.gradient_based.noisy import NoisyState, sgld_noise, tail_average
from metalearn.learners.interface import Learner
from metalearn.learners.logistic import LogisticRegression
from metalearn.learners.optimizers import trunk_and_head
from metalearn.learners.pac_bayes.bound_objectives import (
    bound_objective,
    theorem_1_objective,
    theorem_2_objective,
)
from metalearn.learners.pac_bayes.learner import Adaptation, PacBayesLearner, PacBayesState
from metalearn.learners.pac_bayes.objectives import ObjectiveInputs, penalised_loss
from metalearn.learners.pac_bayes.priors import (
    PriorPredictor,
    empirical_prior,
    global_prior,
    lcc_prior,
    named_prior,
    nearest_mean_prior,
)
from metalearn.learners.pac_bayes.query_trained import query_trained_lml
from metalearn.learners.solver import ridge_head

__all__ = [
    "Adaptation",
    "GradientLearner",
    "InnerLoop",
    "InnerProblem",
    "Learner",
    "LogisticRegression",
    "NoisyState",
    "ObjectiveInputs",
    "PacBayesLearner",
    "PacBayesState",
    "PriorPredictor",
    "bound_objective",
    "empirical_prior",
    "global_prior",
    "gradient_learner",
    "lcc_prior",
    "learned_metric",
    "metric_learner",
    "named_prior",
    "nearest_mean_prior",
    "penalised_loss",
    "query_trained_lml",
    "ridge_head",
    "sgld_noise",
    "tail_average",
    "theorem_1_objective",
    "theorem_2_objective",
    "trunk_and_head",
]
