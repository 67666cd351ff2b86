"""Every setting of a run, in groups. Each is a flag, and a key of a flat config file."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

DEFAULT_TRUNK = "hf:facebook/dinov2-small"
"""Of `adapt` and `embed`, which need no run."""
_NOISY = "a noisy method, such as --method noisy-maml"


def setting(
    default: Any,
    help: str,
    *,
    trains: str | None = None,
    follows: str | None = None,
    needs: str | None = None,
    **limits: float,
) -> Any:
    """A field.

    Args:
        default: Its value, unless a method has its own.
        help: What `--help` says.
        trains: The stage whose result it changes.
        follows: The setting whose value it takes, unless it is given.
        needs: For a switch that is too important to ignore: the methods that have it, in words.
        **limits: Any of `least`, `above`, `most` and `below`.
    """
    about = {"help": help, "trains": trains, "follows": follows, "needs": needs}
    return field(default=default, metadata=about | limits)


@dataclass(frozen=True, kw_only=True)
class Main:
    """What to run."""

    method: str = setting(
        "lml",
        "lml, ml-a, ml-am, ml-pl, scratch, logistic, matching, proto, biased-regularisation; or "
        "maml, fomaml, reptile, and each of "
        "these three with noisy- in front; or your own, as pkg.module:name. A method has its own "
        "defaults for other settings.",
        trains="meta",
    )
    seed: int = setting(0, "Seeds the tasks and the training.", trains="meta", least=0, below=2**31)


@dataclass(frozen=True, kw_only=True)
class Data:
    """The examples, and which classes are for what."""

    data: str = setting(
        "glyphs", "A folder, a table, an .npz file, tfds:NAME, cifar100, or the synthetic glyphs."
    )
    image_size: int = setting(
        0,
        "Resize images to this square. 0 keeps arrays, and brings files to 96 at most; or it is a "
        "backbone's own size.",
        least=0,
    )
    split: str = setting(
        "default",
        "cifar-fs, fc100, caltech-256, a JSON file or a folder of lists; or the data's own.",
    )
    rotate_classes: bool = setting(False, "After the split, add each quarter turn as a new class.")


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How folders, tables and arrays are read."""

    label_column: str = setting("", "The labels, if they aren't called label, class or category.")
    target_column: str = setting("", "In their place: a number to predict, by regression.")
    task_column: str = setting("", "Each value of this column is a natural task.")
    ignore_columns: str = setting("", "Columns to leave out, with commas between them.")
    class_depth: int = setting(0, "Levels of folders that make up a class; 0 is one.", least=0)
    min_class_size: int = setting(0, "Leave out classes with fewer examples.", least=0)
    min_task_size: int = setting(0, "Leave out natural tasks with fewer examples.", least=0)
    parts: Literal["auto", "separate", "joined", "legacy"] = setting(
        "auto",
        "Whether parts such as train and test hold separate classes, or are joined. legacy reads "
        "as runs of formats 1 and 2 did.",
    )


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The tasks that are scored."""

    ways: int = setting(5, "Classes in a test task.", least=2)
    shots: int = setting(
        50, "Support examples of each class in a test task, or of a natural task.", least=1
    )
    queries: int = setting(15, "Query examples of each class in a test task.", least=1)
    test_tasks: int = setting(200, "Tasks to score.", least=1)
    evaluate_on: Literal["test", "val"] = setting("test", "The classes to score. Tune on val.")


@dataclass(frozen=True, kw_only=True)
class Trunk:
    """The network that turns inputs into features."""

    trunk: str = setting(
        "conv4",
        "conv4, resnet12, mlp or none; a frozen backbone such as hf:facebook/dinov2-small or "
        "hf:FOLDER; or your own Flax module as pkg.module:name. Vectors get none by default.",
        trains="trunk",
    )
    filters: int = setting(
        32,
        "Conv4's width. ResNet-12 has 2× to 20× this, and the MLP 8× and 4×.",
        trains="trunk",
        least=1,
    )
    unit_length: bool = setting(True, "Centre features and scale them to length 1.", trains="trunk")
    bfloat16: bool = setting(
        False, "Train with bfloat16 products. Scores and certificates never do.", trains="trunk"
    )
    adapt_trunk: bool = setting(False, "Learn the trunk, instead of freezing it.", trains="meta")
    encoder_seed: int = setting(
        0,
        "Seeds the trunk, auto-encoder and anchors; follows --seed.",
        least=0,
        below=2**31,
        follows="seed",
    )


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """The trunk's training as a classifier of the training classes."""

    pretrain_epochs: int = setting(20, "0 leaves the trunk random.", trains="trunk", least=0)
    pretrain_batch: int = setting(128, "Images in a step.", trains="trunk", least=2)
    pretrain_lr: float = setting(1e-2, "Adam's highest learning rate.", trains="trunk", above=0)
    pretrain_schedule: Literal["one-cycle", "constant"] = setting(
        "one-cycle", "Of the learning rate.", trains="trunk"
    )
    pretrain_l2: float = setting(0.0, "Weights added to their gradient.", trains="trunk", least=0)
    pretrain_decay: float = setting(0.05, "AdamW's weight decay.", trains="trunk", least=0)
    pretrain_shift: int = setting(
        2, "Move images by up to this many pixels.", trains="trunk", least=0
    )
    pretrain_flip: bool = setting(True, "Mirror half of the images.", trains="trunk")


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A map of frozen features that is learned on the training classes."""

    metric: bool = setting(
        False, "Whiten, then learn a map, as far as that helps validation classes.", trains="metric"
    )
    metric_steps: int = setting(400, "The most to try; 0 only whitens.", trains="metric", least=0)
    metric_lr: float = setting(3e-4, "Adam's learning rate.", trains="metric", above=0)


@dataclass(frozen=True, kw_only=True)
class Coding:
    """Local coordinate coding, for LML."""

    embedding: Literal["trunk", "autoencoder"] = setting(
        "trunk", "What is coded.", trains="anchors"
    )
    autoencoder_epochs: int = setting(100, "Passes over the images.", trains="autoencoder", least=0)
    autoencoder_batch: int = setting(512, "Images in a step.", trains="autoencoder", least=2)
    autoencoder_lr: float = setting(1e-4, "Adam's learning rate.", trains="autoencoder", above=0)
    anchors: int = setting(64, "C, the number of anchors.", trains="anchors", least=1)
    coder: Literal["closed-form", "sparse", "non-negative"] = setting(
        "closed-form", "The last two refine the k-means anchors by alternation.", trains="anchors"
    )
    locality: float = setting(0.05, "The price of far anchors.", trains="anchors", above=0)
    anchor_epochs: int = setting(3, "Passes of the alternation.", trains="anchors", least=0)
    anchor_batch: int = setting(256, "Points in a round of it.", trains="anchors", least=2)


@dataclass(frozen=True, kw_only=True)
class MetaTraining:
    """The training tasks, and how long to learn from them."""

    steps: int = setting(4000, "Meta-training steps. A run can be resumed with more.", least=0)
    task_batch: int = setting(
        20, "Tasks in a step, if there are that many.", trains="meta", least=1
    )
    train_tasks: int = setting(
        100,
        "The size of the fixed set of tasks; 0 draws fresh ones. A noisy method's default is as "
        "many as its steps visit.",
        trains="meta",
        least=0,
    )
    train_ways: int = setting(
        5, "Of a training task; follows --ways.", trains="meta", least=2, follows="ways"
    )
    train_shots: int = setting(
        50, "Of a training task; follows --shots.", trains="meta", least=1, follows="shots"
    )
    train_queries: int = setting(
        15, "Of a training task; follows --queries. 0 gives joint sets.", least=0, follows="queries"
    )
    validate_every: int = setting(
        0,
        "Score validation tasks every so many steps, and keep the best state. 0 doesn't.",
        trains="meta",
        least=0,
    )
    validation_tasks: int = setting(100, "Tasks to score each time.", least=1)


@dataclass(frozen=True, kw_only=True)
class Learning:
    """What a built-in method minimises, and how."""

    objective: str = setting(
        "penalised",
        "lml, ml-a: penalised or theorem; lml also queries. ml-am: mcallester or seeger.",
        trains="meta",
    )
    optimizer: Literal["adam", "sgd"] = setting("adam", "Of meta-training.", trains="meta")
    schedule: Literal["cosine", "constant"] = setting(
        "cosine", "Of the learning rates, in meta-training and adaptation.", trains="meta"
    )
    schedule_steps: int = setting(
        4000, "Where the cosine ends; follows a run's first --steps.", trains="meta", least=1
    )
    head_lr: float = setting(0.1, "For heads and the prior predictor.", trains="meta", above=0)
    trunk_lr: float = setting(1e-4, "For a trunk or an adapter.", trains="meta", least=0)
    transductive: bool = setting(False, "Normalise an adapted trunk's queries by one another.")


@dataclass(frozen=True, kw_only=True)
class PacBayes:
    """For lml, ml-a, ml-am, ml-pl and scratch."""

    batch_size: int = setting(0, "A task's examples in a step; 0 is all.", trains="meta", least=0)
    class_means: bool = setting(
        False,
        "Add the nearest-mean head to LML's prior.",
        trains="meta",
        needs="--method lml, and Theorem 2 doesn't cover it",
    )
    complexity_weight: float = setting(
        1.0, "On a bound's complexity terms.", trains="meta", least=0
    )
    hyper_penalty: float = setting(3e-3, "α₁, on the shared parameters.", trains="meta", least=0)
    task_penalty: float = setting(
        1.0, "α₂, on the distance from the prior.", trains="meta", least=0
    )
    weight_std: float = setting(0.01, "σ_w, the noise on the weights.", trains="meta", above=0)
    hyper_std: float = setting(0.01, "σ_v, the noise on shared parameters.", trains="meta", above=0)
    scratch_prior: Literal["zero", "nearest-mean"] = setting(
        "zero", "Where scratch's head starts.", needs="--method scratch and a frozen trunk"
    )


@dataclass(frozen=True, kw_only=True)
class Centring:
    """A first round of meta-training, which the environment's certificate needs."""

    centre_tasks: int = setting(
        0,
        "First train on this many other tasks, and centre the hyperprior on the result. 0 doesn't.",
        trains="meta",
        least=0,
        needs="--method lml, ml-a, ml-am or ml-pl, with stored posteriors",
    )
    centre_steps: int = setting(2000, "Steps of that first round.", trains="meta", least=1)
    centre_penalty: float = setting(
        3e-3, "Its α₁. --hyper-penalty then holds the second round near it.", trains="meta", least=0
    )


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How those methods learn a new task."""

    adapt_steps: int = setting(200, "Gradient steps on a new task.", least=0)
    adapt_head_lr: float = setting(0.1, "For the head.", above=0)
    adapt_trunk_lr: float = setting(1e-4, "For an adapted trunk.", least=0)
    adapt_penalty: float = setting(
        0.35, "α₂ on a new task, for logistic and the penalised and queries objectives.", least=0
    )


@dataclass(frozen=True, kw_only=True)
class InnerLoop:
    """How maml, fomaml, reptile and biased-regularisation learn one task."""

    inner_steps: int = setting(1, "Gradient steps within a training task.", trains="meta", least=0)
    test_inner_steps: int = setting(
        1, "Within a new task; follows --inner-steps.", least=0, follows="inner_steps"
    )
    inner_lr: float = setting(30.0, "Their step size.", trains="meta", above=0)
    inner_clip_norm: float = setting(
        0.0, "Clips their gradients; 0 doesn't.", trains="meta", least=0
    )
    inner_noise: float = setting(0.0, "ρ, the noise on each of them.", trains="meta", least=0)
    strength: float = setting(
        0.05, "λ of biased-regularisation. Regression learns it from there.", trains="meta", above=0
    )


@dataclass(frozen=True, kw_only=True)
class Noise:
    """For the noisy methods."""

    clip_norm: float = setting(
        1.0, "L: clips each task's update; 0 doesn't.", trains="meta", least=0
    )
    noise: float = setting(
        0.0, "γ/β, the noise on the mean update.", trains="meta", least=0, needs=_NOISY
    )
    target_bound: float = setting(
        0.0,
        "Picks the noise for this Lemma 4 at --schedule-steps, less any within-task term.",
        trains="meta",
        least=0,
        needs=_NOISY,
    )
    target_tasks: int = setting(
        0,
        "The N in that bound; follows the training tasks that --schedule-steps visit. "
        "0 is all of --train-tasks.",
        trains="meta",
        least=0,
    )
    sgld: bool = setting(
        False, "Plain steps of β = --head-lr, with noise √β.", trains="meta", needs=_NOISY
    )
    average_iterates: bool = setting(False, "Output the iterates' mean.", trains="meta")


@dataclass(frozen=True, kw_only=True)
class Guarantees:
    """Certificates, the forecast, and a noisy method's gap."""

    certify: bool = setting(True, "Certify each test task and the environment.")
    forecast: bool = setting(
        True,
        "Forecast a new task's error, and keep what that takes; follows --certify.",
        follows="certify",
    )
    forecast_tasks: int = setting(
        200,
        "Tasks to fit its error predictor on; follows --test-tasks.",
        least=0,
        follows="test_tasks",
    )
    delta: float = setting(
        0.05, "The chance that a certificate or a forecast is wrong.", above=0, below=1
    )
    loss_cap: float = setting(
        0.0,
        "For regression's bounds: the most that a squared error counts for; 0 is no cap.",
        least=0,
    )
    prior_fraction: float = setting(0.5, "The share of the support for the prior.", least=0, most=1)
    fit_prior: bool = setting(True, "Adapt to that share before certifying on the rest.")
    prior_noise: float = setting(0.005, "The prior's deviation, relative to its head.", above=0)
    certificate_form: Literal["catoni", "kl"] = setting("catoni", "The single-task bound.")
    catoni_tradeoff: float = setting(0.0, "Catoni's c; 0 picks it from the sample count.", least=0)
    certify_head_only: bool = setting(False, "Hold an adapted trunk fixed, for an exact error.")
    certificate_draws: int = setting(5000, "Monte-Carlo draws of an adapted trunk.", least=1)
    certificate_steps: int = setting(60, "Gradient steps on a task's certificate.", least=0)
    environment_draws: int = setting(
        2000, "Monte-Carlo draws for the certificate of the training environment.", least=1
    )
    kl_cap: float = setting(10.0, "The largest KL that a task may spend in that one.", above=0)
    theorems: bool = setting(True, "For lml and ml-a, evaluate the paper's theorem.")
    gap_tasks: int = setting(2000, "Training and fresh episodes to measure the gap on.", least=1)


@dataclass(frozen=True, kw_only=True)
class Machine:
    """These change a result by rounding at most."""

    devices: int = setting(0, "Cores or accelerators in each process; 0 picks them.", least=0)
    chunk_size: int = setting(0, "Tasks at a time on a device; 0 picks by platform.", least=0)
    remat: bool = setting(False, "Recompute MAML's inner steps, to save memory.")
    checkpoint_every: int = setting(500, "Gradient steps between checkpoints.", least=1)
    tensorboard: bool = setting(False, "Also write the curves as events, in OUT/tensorboard.")


@dataclass(frozen=True, kw_only=True)
class Config(
    Machine,
    Guarantees,
    Noise,
    InnerLoop,
    Adaptation,
    Centring,
    PacBayes,
    Learning,
    MetaTraining,
    Coding,
    Metric,
    Pretraining,
    Trunk,
    Tasks,
    Reading,
    Data,
    Main,
):
    """A run's resolved settings: a field for each flag of `metalearn run`, with _ for -.

    A field's metadata gives its `help`, the stage that it `trains`, and the setting it `follows`.
    """


FIELDS = {field.name: field for field in fields(Config)}


def names_in(*groups: Any) -> tuple[str, ...]:
    """The settings of these groups."""
    return tuple(field.name for group in groups for field in fields(group))
