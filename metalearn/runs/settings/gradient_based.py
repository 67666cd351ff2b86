"""The settings of the gradient-based methods, and of their noise."""

from dataclasses import dataclass

from metalearn.runs.settings.setting import setting

_NOISY = "a noisy method, such as --method noisy-maml"


@dataclass(frozen=True, kw_only=True)
class InnerLoop:
    """How maml and its relatives learn one task."""

    inner_steps: int = setting(
        1,
        "The number of gradient steps within a training task. The default is 5 with --adapt-trunk, "
        "as in Python's InnerLoop; imaml, biased-regularisation and regression have their own.",
        trains="meta",
        least=0,
    )
    test_inner_steps: int = setting(
        1,
        "The number of gradient steps within a new task. By default it is --inner-steps.",
        least=0,
        follows="inner_steps",
    )
    inner_lr: float = setting(
        30.0,
        "The size of each gradient step within a task. The default suits a frozen trunk. With "
        "--adapt-trunk it is 0.1, as in Python's InnerLoop; biased-regularisation and regression "
        "have their own.",
        trains="meta",
        above=0,
    )
    learn_step_sizes: bool = setting(
        False,
        "Meta-learn a step size for each weight, from --inner-lr, as Meta-SGD does.",
        trains="meta",
        needs="--method maml or noisy-maml",
    )
    inner_clip_norm: float = setting(
        0.0,
        "The length that each gradient within a task is clipped to. 0 doesn't clip.",
        trains="meta",
        least=0,
    )
    clip_examples: bool = setting(
        False,
        "Clip each example's gradient to --inner-clip-norm, and not their mean. With "
        "--train-queries 0, that gives a noisy method a tighter bound.",
        trains="meta",
    )
    inner_noise: float = setting(
        0.0,
        "The standard deviation of the noise that is added to each step within a task. With "
        "--train-queries 0, a noisy method's bound needs it, and --inner-clip-norm.",
        trains="meta",
        least=0,
    )
    strength: float = setting(
        0.05,
        "λ: how hard biased-regularisation and imaml pull each task toward the learned weights, or "
        "r2d2's penalty. r2d2, and biased-regularisation in regression, learn it from this start.",
        trains="meta",
        above=0,
    )


@dataclass(frozen=True, kw_only=True)
class Noise:
    """For the noisy methods. Noise bounds their gap: new tasks' error less the training tasks'."""

    clip_norm: float = setting(
        1.0,
        "The length that each task's update of the shared weights is clipped to. 0 doesn't clip, "
        "which is Python's default, and can leave the bound on the gap infinite.",
        trains="meta",
        least=0,
    )
    noise: float = setting(
        0.0,
        "The standard deviation of the noise that is added to each step's mean update. It takes "
        "the place of --target-bound.",
        trains="meta",
        least=0,
        needs=_NOISY,
    )
    target_bound: float = setting(
        0.0,
        "Add just enough noise for this bound on the expected gap, after --schedule-steps steps. "
        "It is by Theorem 2 of Jose and Simeone, before any term that --train-queries 0 adds. A "
        "noisy method's default is 0.19.",
        trains="meta",
        least=0,
        needs=_NOISY,
    )
    target_tasks: int = setting(
        0,
        "The number of training tasks that --target-bound counts on. By default it is those that "
        "--schedule-steps steps visit. 0 takes all of --train-tasks.",
        trains="meta",
        least=0,
    )
    target_batch: int = setting(
        1,
        "The number of tasks in a step that --target-bound counts on. By default it is all of "
        "them. With 1, the noise is that of Lemma 4, which is more.",
        trains="meta",
        least=1,
    )
    update_penalty: float = setting(
        0.0,
        "Each task also descends on this times the squared distance of its update from a moving "
        "average of the noised ones.",
        trains="meta",
        least=0,
        needs=_NOISY,
    )
    sgld: bool = setting(
        False,
        "Train by stochastic gradient Langevin dynamics: plain steps of size --head-lr, with noise "
        "of that variance.",
        trains="meta",
        needs=_NOISY,
    )
    average_iterates: bool = setting(
        False,
        "Start new tasks from the mean of the weights over all steps, and not from the last.",
        trains="meta",
    )
    average_from: int = setting(
        0,
        "With --average-iterates, the number of first steps that the mean leaves out.",
        trains="meta",
        least=0,
    )
