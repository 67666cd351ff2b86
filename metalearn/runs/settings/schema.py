"""Every setting of a run, in groups. Each is a flag, and a key of a flat config file."""

import sys
from dataclasses import dataclass, fields
from typing import Annotated, Any, Literal

from msgspec import Meta

from metalearn.reading import ReadingOptions

_LARGEST = sys.float_info.max
Whole = Annotated[int, Meta(ge=0, lt=2**31, description="a whole number, at least 0 and below 2³¹")]
AtLeast1 = Annotated[
    int, Meta(ge=1, lt=2**31, description="a whole number, at least 1 and below 2³¹")
]
AtLeast2 = Annotated[
    int, Meta(ge=2, lt=2**31, description="a whole number, at least 2 and below 2³¹")
]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST, description="a number of at least 0")]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST, description="a number above 0")]
Probability = Annotated[float, Meta(gt=0, lt=1, description="above 0 and below 1")]
Share = Annotated[float, Meta(ge=0, le=1, description="from 0 to 1")]


@dataclass(frozen=True, kw_only=True)
class Main:
    """What to run."""

    method: str = "lml"
    """The meta-learning method. lml (Localized Meta-Learning) learns to predict each task's prior,
    the weights that it starts from and is held near. ml-a, ml-am and ml-pl learn one prior for all
    tasks. maml, fomaml, reptile, anil, imaml and proto-maml learn starting weights, and
    biased-regularisation weights that tasks are pulled toward. proto, matching and r2d2 learn
    features to compare examples by. With noisy- in front, each of those also bounds its
    generalisation gap. pacoh learns a Gaussian process, for regression. scratch and logistic
    meta-learn nothing. Give your own as pkg.module:name. A method may change the defaults of other
    settings."""
    method_arguments: str = ""
    """If --method names a class or a function of your own: what it is called with, as a JSON
    object. In a config file or in Python, it may be a table."""
    seed: Whole = 0
    """The random seed of the tasks and of the training."""


@dataclass(frozen=True, kw_only=True)
class Data:
    """The examples, and which classes are for training, validation and testing."""

    data: str = "glyphs"
    """The labelled examples: a folder, a table, an .npz file, tfds:NAME for TensorFlow Datasets,
    cifar100, or glyphs, which is synthetic and needs no download."""
    image_size: Whole = 0
    """The side of the square that images are resized to. With 0, arrays keep their size, image
    files become 96 pixels at most, and an hf: trunk takes its own size."""
    crop: bool = True
    """Let an hf: trunk keep only the middle of each image, as it was trained to. --no-crop squeezes
    all of it into the square."""
    split: str = "default"
    """Which classes are for training, validation and testing: cifar-fs, fc100, caltech-256, a JSON
    file, or a folder with a list for each part. default takes the data's own parts, or else deals
    the classes out by their names."""
    folds: Whole = 0
    """For cross-validation, in place of --split: deal the natural tasks, or the classes, into this
    many folds. `metalearn sweep` runs them all, and `metalearn report` pools them."""
    fold: Whole = 0
    """The fold that is tested on, from 0. A fifth of the others' tasks are for validation."""
    rotate_classes: bool = False
    """After the split, add each quarter turn of a class's images as a new class."""


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The new tasks that are scored. Each learns from its support, and is scored on its queries."""

    ways: AtLeast2 | str = 5
    """The number of classes in a test task. With a range such as 5-20, each task draws its own."""
    shots: AtLeast1 | str = 50
    """The examples that a test task learns from (its support), for each class, or a range such as
    1-10. For a natural task it counts all its classes together."""
    queries: AtLeast1 = 15
    """The further examples that a test task is scored on, for each class."""
    test_tasks: AtLeast1 = 200
    """The number of tasks to score."""
    evaluate_on: Literal["test", "val"] = "test"
    """Whether to score the test classes or the validation classes. Tune settings on val."""


@dataclass(frozen=True, kw_only=True)
class Trunk:
    """The trunk: the network that turns inputs into features, below each task's linear head."""

    trunk: str = "conv4"
    """The network that gives the features: conv4, resnet12, mlp or none; a frozen, pre-trained
    backbone such as hf:facebook/dinov2-small or hf:FOLDER; or your own Flax module as
    pkg.module:name. Data that is already vectors gets none by default."""
    filters: AtLeast1 = 32
    """The channels in each layer of conv4. resnet12 has 2 to 20 times as many, and the two layers
    of mlp 8 and 4 times."""
    unit_length: bool = True
    """Centre the trunk's features, and scale each example's to length 1."""
    bfloat16: bool = False
    """Train with bfloat16 products, for speed on accelerators. Nothing is scored with them."""
    adapt_trunk: bool = False
    """Learn the trunk in meta-training, instead of freezing it after pre-training. This is much
    slower, and changes other defaults. It is the default for maml, fomaml, reptile, proto and
    matching, which then skip pre-training."""
    train_backbone: bool = False
    """Meta-train an hf: trunk, with lml, proto, matching, anil or r2d2. This changes other
    defaults, such as --steps to 120. `metalearn adapt RUN` starts from the trained backbone."""
    backbone_blocks: Whole = 0
    """With --train-backbone, train only so many last blocks. The others are computed once."""
    encoder_seed: Whole = 0
    """The random seed of the trunk, the auto-encoder and the anchors. By default it is --seed."""


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """Pre-training: the trunk first learns to classify all the training classes."""

    pretrain_epochs: Whole = 20
    """The passes over the training images in pre-training. 0 skips it."""
    pretrain_batch: AtLeast2 = 128
    """The images in a pre-training step: below 32, or a multiple of 32."""
    pretrain_lr: Positive = 1e-2
    """The highest learning rate of pre-training, which uses AdamW."""
    pretrain_schedule: Literal["one-cycle", "constant"] = "one-cycle"
    """How pre-training's learning rate moves. one-cycle rises, and then falls."""
    pretrain_l2: NonNegative = 0.0
    """The L2 penalty of pre-training: this multiple of the weights is added to their gradient."""
    pretrain_decay: NonNegative = 0.05
    """AdamW's weight decay in pre-training."""
    pretrain_shift: Whole = 2
    """In pre-training, move each image at random by up to this many pixels."""
    pretrain_flip: bool = True
    """In pre-training, mirror half of the images."""


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The metric: a linear map of frozen features, learned on the training classes."""

    metric: bool = False
    """Learn a linear map of the frozen features that brings each class's examples together. It
    whitens them and then trains, as far as that helps the validation classes."""
    metric_steps: Whole = 400
    """The most steps that the metric is trained for. 0 only whitens."""
    metric_lr: Positive = 3e-4
    """Adam's learning rate for the metric."""


@dataclass(frozen=True, kw_only=True)
class Coding:
    """For lml, which reads each example as a code: its weights on reference points, or anchors."""

    embedding: Literal["trunk", "autoencoder"] = "trunk"
    """Which vectors are coded: the trunk's features, or an auto-encoder's, trained for that."""
    autoencoder_epochs: Whole = 100
    """The passes over the images that train the auto-encoder."""
    autoencoder_batch: AtLeast2 = 512
    """The images in one of the auto-encoder's steps: below 32, or a multiple of 32."""
    autoencoder_lr: Positive = 1e-4
    """Adam's learning rate for the auto-encoder."""
    anchors: AtLeast1 = 64
    """The number of anchors, the reference points that each example's code weighs."""
    coder: Literal["closed-form", "sparse", "non-negative"] = "closed-form"
    """How codes are found. closed-form solves one linear system, on anchors from k-means. sparse
    iterates, and also refines the anchors. non-negative does the same, with no weight below 0."""
    locality: Positive = 0.05
    """The penalty on a code's weight on far anchors. A larger one keeps codes more local."""
    anchor_epochs: Whole = 3
    """For the sparse and non-negative coders: the passes over the data that refine the anchors."""
    anchor_batch: AtLeast2 = 256
    """The examples in each step that refines the anchors."""


@dataclass(frozen=True, kw_only=True)
class MetaTraining:
    """Meta-training: the tasks that the method learns from, and for how long."""

    steps: Whole = 4000
    """The number of meta-training steps. A finished run can be resumed with more."""
    task_batch: AtLeast1 = 20
    """The number of tasks in a meta-training step, if there are that many."""
    train_tasks: Whole = 100
    """The number of training tasks, drawn once and then reused. 0 draws fresh ones at every step. A
    noisy method's default is as many as its steps visit."""
    train_ways: AtLeast2 | str = 5
    """The number of classes in a training task. By default it is --ways."""
    train_shots: AtLeast1 | str = 50
    """The examples that a training task learns from, for each class. By default it is --shots."""
    train_queries: Whole = 15
    """The examples that a training task is scored on, for each class. By default it is --queries.
    With 0, it is scored on the examples that it learned from (joint sets)."""
    validate_every: Whole = 0
    """Score validation tasks after every so many steps, and keep the best state. 0 doesn't."""
    validation_tasks: AtLeast1 = 100
    """The number of tasks that each such validation scores."""


@dataclass(frozen=True, kw_only=True)
class Learning:
    """What a built-in method minimises, and how."""

    objective: str = "penalised"
    """What meta-training minimises. lml and ml-a take penalised (the loss, plus penalties on
    distances) or theorem (the formula of the LML paper's bound). lml also takes queries (the loss
    of its prior on held-out examples). ml-am takes the bounds mcallester or seeger."""
    optimizer: Literal["adam", "sgd"] = "adam"
    """The optimiser of meta-training."""
    schedule: Literal["cosine", "constant"] = "cosine"
    """How learning rates move, in meta-training and on a new task. cosine falls to a fiftieth."""
    schedule_steps: AtLeast1 = 4000
    """The step at which the schedule ends. By default it is the run's first --steps."""
    warm_up: Share = 0.0
    """The share of that schedule over which the learning rates first rise from zero."""
    head_lr: Positive = 0.1
    """Meta-training's learning rate for heads, what predicts their priors, and particles."""
    trunk_lr: NonNegative = 1e-4
    """Meta-training's learning rate for the trunk, or for the linear map that maml and its
    relatives learn on a frozen one."""
    transductive: bool = False
    """With --adapt-trunk, normalise a task's queries by their own statistics. Each prediction then
    depends on the other queries, so nothing is certified."""


@dataclass(frozen=True, kw_only=True)
class PacBayes:
    """For lml, ml-a, ml-am, ml-pl and scratch, which hold a task's weights near a prior."""

    batch_size: Whole = 0
    """How many of a task's examples each gradient step reads. 0 reads all. With --adapt-trunk the
    default is 32, and for pacoh it is 64."""
    class_means: bool = False
    """Add to lml's prior the head that picks the nearest class mean. In Python, query_trained_lml
    does so by default."""
    class_names: bool = False
    """Add to lml's prior the head that the classes' names predict, if the backbone reads text."""
    complexity_weight: NonNegative = 1.0
    """When the objective is a bound: the weight of its complexity terms, against the loss. At 1 it
    is the formula itself. ml-am changes the default to 3, and ml-pl to 0.003 (0.03 in regression).
    In Python, ml_am and ml_pl both keep 1."""
    hyper_penalty: NonNegative = 3e-3
    """α₁: the penalty on the meta-learned parameters' squared distance from their start."""
    task_penalty: NonNegative = 1.0
    """α₂: the penalty on a training task's squared distance from its prior. New tasks take
    --adapt-penalty, whereas in Python task_penalty serves both. Regression's default is 10."""
    weight_std: Positive = 0.01
    """σ_w: the standard deviation of each weight in a task's prior, and in what it learns. ml-am
    and ml-pl learn theirs, from this start."""
    hyper_std: Positive = 0.01
    """σ_v: the standard deviation of the noise on the meta-learned parameters. Bounds read it, and
    the penalised objective doesn't."""
    scratch_prior: Literal["zero", "nearest-mean"] = "zero"
    """Where scratch starts each head: at zero, or at the head of the nearest class mean."""


@dataclass(frozen=True, kw_only=True)
class Pacoh:
    """For pacoh, whose priors are Gaussian processes."""

    particles: AtLeast1 = 3
    """The number of priors whose predictions are averaged."""
    mean_width: Whole = 32
    """The units in each of two hidden layers of the prior's mean. 0 leaves the mean linear."""
    kernel_width: Whole = 0
    """The units in each of two hidden layers that give the kernel its features. 0 has none."""
    network_std: Positive = 0.5
    """The hyperprior's standard deviation for those layers' weights. Less keeps them simpler."""
    temperature: Positive = 1.0
    """τ: how much the training tasks count against the hyperprior."""


@dataclass(frozen=True, kw_only=True)
class Centring:
    """A first round of meta-training, for the certificate from the training tasks."""

    centre_tasks: Whole = 0
    """First meta-train on this many other tasks, and start from the result. The certificate from
    the training tasks, environment_kl_kl, then pays only for the distance from there. 0 skips this
    round."""
    centre_steps: AtLeast1 = 2000
    """The number of meta-training steps on the --centre-tasks."""
    centre_penalty: NonNegative = 3e-3
    """The --hyper-penalty of that first round. The main round is held near its result."""


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How lml, ml-a, ml-am, ml-pl, scratch and logistic learn a new task."""

    adapt_steps: Whole = 200
    """The most gradient steps on a new task. With --adapt-trunk the default is 100."""
    adapt_head_lr: NonNegative = 0.1
    """Adam's learning rate for a new task's linear head. 0 leaves the task to `Adaptation`'s own
    optimiser, which solves a head by L-BFGS. That is the default for classes on a frozen trunk,
    unless the objective is a bound."""
    adapt_trunk_lr: NonNegative = 1e-4
    """With --adapt-trunk, Adam's learning rate for a new task's trunk."""
    adapt_penalty: NonNegative = 0.35
    """The penalty on a new task's squared distance from its prior, unless the objective is a bound.
    The default is 3 with --objective queries, 1 for logistic, and 0.1 for scratch on an hf: trunk;
    in regression it is 10, or 1 for scratch. Python's defaults differ: lml and ml_a adapt with
    their task_penalty of 1, and query_trained_lml with 10."""


@dataclass(frozen=True, kw_only=True)
class InnerLoop:
    """How maml and its relatives learn one task."""

    inner_steps: Whole = 1
    """The number of gradient steps within a training task. The default is 5 with --adapt-trunk, as
    in Python's InnerLoop; imaml, biased-regularisation and regression have their own."""
    test_inner_steps: Whole = 1
    """The number of gradient steps within a new task. By default it is --inner-steps."""
    inner_lr: Positive = 30.0
    """The size of each gradient step within a task. The default suits a frozen trunk. With
    --adapt-trunk it is 0.1, as in Python's InnerLoop; biased-regularisation and regression have
    their own."""
    learn_step_sizes: bool = False
    """Meta-learn a step size for each weight, from --inner-lr, as Meta-SGD does."""
    inner_clip_norm: NonNegative = 0.0
    """The length that each gradient within a task is clipped to. 0 doesn't clip."""
    clip_examples: bool = False
    """Clip each example's gradient to --inner-clip-norm, and not their mean. With --train-queries
    0, that gives a noisy method a tighter bound."""
    inner_noise: NonNegative = 0.0
    """The standard deviation of the noise that is added to each step within a task. With
    --train-queries 0, a noisy method's bound needs it, and --inner-clip-norm."""
    strength: Positive = 0.05
    """λ: how hard biased-regularisation and imaml pull each task toward the learned weights, or
    r2d2's penalty. r2d2, and biased-regularisation in regression, learn it from this start."""


@dataclass(frozen=True, kw_only=True)
class Noise:
    """For the noisy methods. Noise bounds their gap: new tasks' error less the training tasks'."""

    clip_norm: NonNegative = 1.0
    """The length that each task's update of the shared weights is clipped to. 0 doesn't clip, which
    is Python's default, and can leave the bound on the gap infinite."""
    noise: NonNegative = 0.0
    """In place of --target-bound: the standard deviation of the noise on each mean update."""
    target_bound: NonNegative = 0.0
    """Add just enough noise for this bound on the expected gap, after --schedule-steps steps. It is
    by Theorem 2 of Jose and Simeone, before any term that --train-queries 0 adds. A noisy method's
    default is 0.19."""
    target_tasks: Whole = 0
    """The number of training tasks that --target-bound counts on. By default it is those that
    --schedule-steps steps visit. 0 takes all of --train-tasks."""
    target_batch: AtLeast1 = 1
    """The number of tasks in a step that --target-bound counts on. By default it is all of them.
    With 1, the noise is that of Lemma 4, which is more."""
    update_penalty: NonNegative = 0.0
    """Each task also descends on this times the squared distance of its update from a moving
    average of the noised ones."""
    sgld: bool = False
    """Train by stochastic gradient Langevin dynamics, with --head-lr as step and variance."""
    average_iterates: bool = False
    """Start new tasks from the mean of the weights over all steps, and not from the last."""
    average_from: Whole = 0
    """With --average-iterates, the number of first steps that the mean leaves out."""


@dataclass(frozen=True, kw_only=True)
class Guarantees:
    """Certificates, which bound the error; the forecast; and a noisy method's gap."""

    certify: bool = True
    """Give certificates: bounds on the error of each test task, and of tasks to come."""
    forecast: bool = True
    """Forecast the error of a new task that is like the test tasks, and save what `metalearn adapt
    --forecast` needs. By default it is on if --certify is."""
    forecast_tasks: Whole = 200
    """The tasks on which the forecast learns to guess an error. By default it is --test-tasks."""
    chosen_among: AtLeast1 = 1
    """How many settings were compared on validation tasks, to choose these. The guarantees allow
    for that choice. A study's [tune] sets it."""
    delta: Probability = 0.05
    """δ: the chance that a certificate or a forecast is wrong."""
    coverage: Probability = 0.9
    """The share of the sets of labels, or of the intervals, that should hold the truth."""
    loss_cap: NonNegative = 0.0
    """For regression: the most that one example's squared error counts for in a bound. With 0 there
    is no cap, and so no certificate."""
    prior_fraction: Share = 0.5
    """The share of a task's examples that builds its PAC-Bayes prior. The rest are certified."""
    fit_prior: bool = True
    """Centre the certificate's prior on a fit to that share of the examples, and not on the prior
    that the method predicts from it."""
    prior_noise: Positive = 0.005
    """The standard deviation of the certificate's prior, relative to its head's rows' length."""
    certificate_form: Literal["catoni", "kl"] = "catoni"
    """The formula of a task's PAC-Bayes certificate: Catoni's, or Seeger's kl form."""
    catoni_tradeoff: NonNegative = 0.0
    """The constant c in Catoni's formula, which weighs the error against the distance from the
    prior. 0 picks it from the number of examples."""
    certify_head_only: bool = False
    """With --adapt-trunk, hold the trunk fixed in the PAC-Bayes certificate. Its error is then
    exact and quick, and needs no draws."""
    certificate_draws: AtLeast1 = 5000
    """With --adapt-trunk, the draws of the weights that a certificate's error is sampled on."""
    certificate_steps: Whole = 60
    """The number of gradient steps that lower a task's PAC-Bayes certificate."""
    environment_draws: AtLeast1 = 2000
    """The random draws for environment_kl_kl, the certificate from the training tasks."""
    kl_cap: Positive = 10.0
    """In that certificate, how far a task may move from its prior: the largest KL, in nats."""
    theorems: bool = False
    """For lml and ml-a, also give the value of the LML paper's theorem. It is not a certificate."""
    gap_tasks: AtLeast1 = 2000
    """The most training tasks, and fresh ones, that a noisy method's gap is measured on."""


@dataclass(frozen=True, kw_only=True)
class Machine:
    """How the work is done. These change a result by rounding at most."""

    devices: Whole = 0
    """The number of CPU cores or accelerators that share the tasks, in each process. 0 takes all
    the accelerators, or up to eight cores."""
    chunk_size: Whole = 0
    """The number of tasks that a device works on at a time. Lower it to save memory. 0 picks it for
    the platform and the size of the tasks."""
    remat: bool = False
    """Recompute the steps within a task in place of storing them, which saves memory in maml."""
    checkpoint_every: AtLeast1 = 500
    """The number of gradient steps between checkpoints, from which a stopped run resumes."""
    tensorboard: bool = False
    """Also write the training curves for TensorBoard, in OUT/tensorboard."""


@dataclass(frozen=True, kw_only=True)
class Config(
    Machine,
    Guarantees,
    Noise,
    InnerLoop,
    Adaptation,
    Centring,
    Pacoh,
    PacBayes,
    Learning,
    MetaTraining,
    Coding,
    Metric,
    Pretraining,
    Trunk,
    Tasks,
    ReadingOptions,
    Data,
    Main,
):
    """A run's resolved settings: a field for each flag of `metalearn run`, with _ for -."""

    legacy: str = ""
    """No flag: the older rules by which a run from an older release goes on reading its files."""


GROUPS = Config.__bases__[-2::-1]
"""In the order of `metalearn run --help`, after `Main`."""
FIELDS = {field.name: field for field in fields(Config)}

FOLLOWS = {
    "encoder_seed": "seed",
    "train_ways": "ways",
    "train_shots": "shots",
    "train_queries": "queries",
    "test_inner_steps": "inner_steps",
    "forecast": "certify",
    "forecast_tasks": "test_tasks",
}
"""The settings that take another's value, unless they are given."""


def names_in(*groups: Any) -> tuple[str, ...]:
    """The settings of these groups."""
    return tuple(field.name for group in groups for field in fields(group))
