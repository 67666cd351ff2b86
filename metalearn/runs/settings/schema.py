"""Every setting of a run, in groups. Each is a flag, and a key of a flat config file."""

from dataclasses import dataclass, fields
from typing import Any, Literal

from metalearn.runs.settings.gradient_based import InnerLoop, Noise
from metalearn.runs.settings.setting import setting


@dataclass(frozen=True, kw_only=True)
class Main:
    """What to run."""

    method: str = setting(
        "lml",
        "The meta-learning method. lml (Localized Meta-Learning) learns to predict each task's "
        "prior, the weights that it starts from and is held near. ml-a, ml-am and ml-pl learn one "
        "prior for all tasks. maml, fomaml, reptile, anil, imaml and proto-maml learn starting "
        "weights, and biased-regularisation weights that tasks are pulled toward. proto, matching "
        "and r2d2 learn features to compare examples by. With noisy- in front, each of those also "
        "bounds its generalisation gap. "
        "pacoh learns a Gaussian process, for regression. scratch and logistic meta-learn nothing. "
        "Give your own as pkg.module:name. A method may change the defaults of other settings.",
        trains="meta",
    )
    method_arguments: str = setting(
        "",
        "If --method names a class or a function of your own: what it is called with, as a JSON "
        "object. In a config file or in Python, it may be a table.",
        trains="meta",
    )
    seed: int = setting(
        0, "The random seed of the tasks and of the training.", trains="meta", least=0, below=2**31
    )


@dataclass(frozen=True, kw_only=True)
class Data:
    """The examples, and which classes are for training, validation and testing."""

    data: str = setting(
        "glyphs",
        "The labelled examples: a folder, a table, an .npz file, tfds:NAME for TensorFlow "
        "Datasets, cifar100, or glyphs, which is synthetic and needs no download.",
    )
    image_size: int = setting(
        0,
        "The side of the square that images are resized to. With 0, arrays keep their size, image "
        "files become 96 pixels at most, and an hf: trunk takes its own size.",
        least=0,
    )
    crop: bool = setting(
        True,
        "Let an hf: trunk keep only the middle of each image, as it was trained to. --no-crop "
        "squeezes all of it into the square.",
    )
    split: str = setting(
        "default",
        "Which classes are for training, validation and testing: cifar-fs, fc100, caltech-256, a "
        "JSON file, or a folder with a list for each part. default takes the data's own parts, or "
        "else deals the classes out by their names.",
    )
    folds: int = setting(
        0,
        "For cross-validation, in place of --split: deal the natural tasks, or the classes, into "
        "this many folds. `metalearn sweep` runs them all, and `metalearn report` pools them.",
        least=0,
    )
    fold: int = setting(
        0,
        "The fold that is tested on, from 0. A fifth of the others' tasks are for validation.",
        least=0,
    )
    rotate_classes: bool = setting(
        False, "After the split, add each quarter turn of a class's images as a new class."
    )


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How folders, tables and arrays are read."""

    label_column: str = setting(
        "", "The column of class labels, if it isn't called label, class or category."
    )
    target_column: str = setting(
        "", "For regression: the column of numbers to predict, in place of labels."
    )
    task_column: str = setting(
        "",
        "The column that says which task each row is of, such as a user or a site. These natural "
        "tasks then take the place of tasks that are drawn from classes.",
    )
    group_column: str = setting(
        "",
        "The column that says which rows belong together. adapt holds out whole groups, such as "
        "patients. In a run they are groups of related classes, and each of the forecast's "
        "calibration tasks is drawn from one.",
    )
    order_column: str = setting(
        "",
        "The column of numbers or dates that puts a natural task's rows in time order. Each task "
        "then learns from its first rows, and is scored on later ones.",
        trains="meta",
    )
    text_column: str = setting(
        "",
        "The column of texts to classify, if a table has several, or has numbers too. Several, "
        "with commas between them, are read as one text.",
    )
    ignore_columns: str = setting("", "A table's columns to leave out, with commas between them.")
    column_types: str = setting(
        "",
        "What some columns hold, if the guess is wrong, as in zip=category,size=decimal-comma. The "
        "types are number, decimal-point, decimal-comma, category, text, vector, image, date and "
        "id. legacy and legacy-7 read as run folders of formats 1 to 5, and 6 and 7, did.",
    )
    skip_damaged: bool = setting(False, "Leave out the images that can't be read, and list them.")
    class_depth: int = setting(
        0,
        "How many levels of folders make up a class, such as 2 for alphabet/letter. 0 takes one "
        "level.",
        least=0,
    )
    min_class_size: int = setting(
        0, "Leave out the classes that have fewer examples than this.", least=0
    )
    min_task_size: int = setting(
        0, "Leave out the natural tasks that have fewer examples than this.", least=0
    )
    parts: Literal["auto", "separate", "joined", "legacy"] = setting(
        "auto",
        "For data that comes in parts such as train and test. separate says that they hold "
        "different classes, and takes them as the split. joined pools them. auto decides by the "
        "classes' names. legacy reads as run folders of formats 1 and 2 did.",
    )


@dataclass(frozen=True, kw_only=True)
class Tasks:
    """The new tasks that are scored. Each learns from its support, and is scored on its queries."""

    ways: int | str = setting(
        5,
        "The number of classes in a test task. With a range such as 5-20, each task draws its own.",
        least=2,
    )
    shots: int | str = setting(
        50,
        "The examples that a test task learns from (its support), for each class, or a range such "
        "as 1-10. For a natural task it counts all its classes together.",
        least=1,
    )
    queries: int = setting(
        15, "The further examples that a test task is scored on, for each class.", least=1
    )
    test_tasks: int = setting(200, "The number of tasks to score.", least=1)
    evaluate_on: Literal["test", "val"] = setting(
        "test", "Whether to score the test classes or the validation classes. Tune settings on val."
    )


@dataclass(frozen=True, kw_only=True)
class Trunk:
    """The trunk: the network that turns inputs into features, below each task's linear head."""

    trunk: str = setting(
        "conv4",
        "The network that gives the features: conv4, resnet12, mlp or none; a frozen, pre-trained "
        "backbone such as hf:facebook/dinov2-small or hf:FOLDER; or your own Flax module as "
        "pkg.module:name. Data that is already vectors gets none by default.",
        trains="trunk",
    )
    filters: int = setting(
        32,
        "The channels in each layer of conv4. resnet12 has 2 to 20 times as many, and the two "
        "layers of mlp 8 and 4 times.",
        trains="trunk",
        least=1,
    )
    unit_length: bool = setting(
        True, "Centre the trunk's features, and scale each example's to length 1.", trains="trunk"
    )
    bfloat16: bool = setting(
        False,
        "Train with bfloat16 products, which accelerators are faster at. Scores and certificates "
        "never use them.",
        trains="trunk",
    )
    adapt_trunk: bool = setting(
        False,
        "Learn the trunk in meta-training, instead of freezing it after pre-training. This is much "
        "slower, and changes other defaults. It is the default for maml, fomaml, reptile, proto "
        "and matching, which then skip pre-training.",
        trains="meta",
    )
    encoder_seed: int = setting(
        0,
        "The random seed of the trunk, the auto-encoder and the anchors. By default it is --seed.",
        least=0,
        below=2**31,
        follows="seed",
    )


@dataclass(frozen=True, kw_only=True)
class Pretraining:
    """Pre-training: the trunk first learns to classify all the training classes."""

    pretrain_epochs: int = setting(
        20,
        "The passes over the training images in pre-training. 0 skips it.",
        trains="trunk",
        least=0,
    )
    pretrain_batch: int = setting(
        128,
        "The images in a pre-training step: below 32, or a multiple of 32.",
        trains="trunk",
        least=2,
    )
    pretrain_lr: float = setting(
        1e-2,
        "The highest learning rate of pre-training, which uses AdamW.",
        trains="trunk",
        above=0,
    )
    pretrain_schedule: Literal["one-cycle", "constant"] = setting(
        "one-cycle",
        "How pre-training's learning rate moves. one-cycle rises, and then falls.",
        trains="trunk",
    )
    pretrain_l2: float = setting(
        0.0,
        "The L2 penalty of pre-training: this multiple of the weights is added to their gradient.",
        trains="trunk",
        least=0,
    )
    pretrain_decay: float = setting(
        0.05, "AdamW's weight decay in pre-training.", trains="trunk", least=0
    )
    pretrain_shift: int = setting(
        2,
        "In pre-training, move each image at random by up to this many pixels.",
        trains="trunk",
        least=0,
    )
    pretrain_flip: bool = setting(
        True, "In pre-training, mirror half of the images.", trains="trunk"
    )


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The metric: a linear map of frozen features, learned on the training classes."""

    metric: bool = setting(
        False,
        "Learn a linear map of the frozen features that brings each class's examples together. It "
        "whitens them and then trains, as far as that helps the validation classes.",
        trains="metric",
    )
    metric_steps: int = setting(
        400,
        "The most steps that the metric is trained for. 0 only whitens.",
        trains="metric",
        least=0,
    )
    metric_lr: float = setting(
        3e-4, "Adam's learning rate for the metric.", trains="metric", above=0
    )


@dataclass(frozen=True, kw_only=True)
class Coding:
    """For lml, which reads each example as a code: its weights on reference points, or anchors."""

    embedding: Literal["trunk", "autoencoder"] = setting(
        "trunk",
        "Which vectors are coded: the trunk's features, or those of an auto-encoder that is "
        "trained for the purpose.",
        trains="anchors",
    )
    autoencoder_epochs: int = setting(
        100,
        "The passes over the images that train the auto-encoder.",
        trains="autoencoder",
        least=0,
    )
    autoencoder_batch: int = setting(
        512,
        "The images in one of the auto-encoder's steps: below 32, or a multiple of 32.",
        trains="autoencoder",
        least=2,
    )
    autoencoder_lr: float = setting(
        1e-4, "Adam's learning rate for the auto-encoder.", trains="autoencoder", above=0
    )
    anchors: int = setting(
        64,
        "The number of anchors, the reference points that each example's code weighs.",
        trains="anchors",
        least=1,
    )
    coder: Literal["closed-form", "sparse", "non-negative"] = setting(
        "closed-form",
        "How codes are found. closed-form solves one linear system, on anchors from k-means. "
        "sparse iterates, and also refines the anchors. non-negative does the same, with no weight "
        "below 0.",
        trains="anchors",
    )
    locality: float = setting(
        0.05,
        "The penalty on a code's weight on far anchors. A larger one keeps codes more local.",
        trains="anchors",
        above=0,
    )
    anchor_epochs: int = setting(
        3,
        "For the sparse and non-negative coders: the passes over the data that refine the anchors.",
        trains="anchors",
        least=0,
    )
    anchor_batch: int = setting(
        256,
        "For the sparse and non-negative coders: the examples in each step that refines the "
        "anchors.",
        trains="anchors",
        least=2,
    )


@dataclass(frozen=True, kw_only=True)
class MetaTraining:
    """Meta-training: the tasks that the method learns from, and for how long."""

    steps: int = setting(
        4000, "The number of meta-training steps. A finished run can be resumed with more.", least=0
    )
    task_batch: int = setting(
        20,
        "The number of tasks in a meta-training step, if there are that many.",
        trains="meta",
        least=1,
    )
    train_tasks: int = setting(
        100,
        "The number of training tasks, drawn once and then reused. 0 draws fresh ones at every "
        "step. A noisy method's default is as many as its steps visit.",
        trains="meta",
        least=0,
    )
    train_ways: int | str = setting(
        5,
        "The number of classes in a training task. By default it is --ways.",
        trains="meta",
        least=2,
        follows="ways",
    )
    train_shots: int | str = setting(
        50,
        "The examples that a training task learns from, for each class. By default it is --shots.",
        trains="meta",
        least=1,
        follows="shots",
    )
    train_queries: int = setting(
        15,
        "The examples that a training task is scored on, for each class. By default it is "
        "--queries. With 0, it is scored on the examples that it learned from (joint sets).",
        least=0,
        follows="queries",
    )
    validate_every: int = setting(
        0,
        "Score tasks of the validation classes after every so many steps, and keep the best state. "
        "0 keeps the last state.",
        trains="meta",
        least=0,
    )
    validation_tasks: int = setting(
        100, "The number of tasks that each such validation scores.", least=1
    )


@dataclass(frozen=True, kw_only=True)
class Learning:
    """What a built-in method minimises, and how."""

    objective: str = setting(
        "penalised",
        "What meta-training minimises. lml and ml-a take penalised (the loss, plus penalties on "
        "distances) or theorem (the formula of the LML paper's bound). lml also takes queries (the "
        "loss of its prior on held-out examples). ml-am takes the bounds mcallester or seeger.",
        trains="meta",
    )
    optimizer: Literal["adam", "sgd"] = setting(
        "adam", "The optimiser of meta-training.", trains="meta"
    )
    schedule: Literal["cosine", "constant"] = setting(
        "cosine",
        "How the learning rates move, in meta-training and on a new task. cosine falls to a "
        "fiftieth.",
        trains="meta",
    )
    schedule_steps: int = setting(
        4000,
        "The meta-training step at which the cosine schedule ends. By default it is the --steps "
        "that the run was first given.",
        trains="meta",
        least=1,
    )
    head_lr: float = setting(
        0.1,
        "Meta-training's learning rate for linear heads, for what predicts their priors, and for "
        "pacoh's particles.",
        trains="meta",
        above=0,
    )
    trunk_lr: float = setting(
        1e-4,
        "Meta-training's learning rate for the trunk, or for the linear map that maml and its "
        "relatives learn on a frozen one.",
        trains="meta",
        least=0,
    )
    transductive: bool = setting(
        False,
        "With --adapt-trunk, normalise a task's queries by their own statistics. Each prediction "
        "then depends on the other queries, so nothing is certified.",
    )


@dataclass(frozen=True, kw_only=True)
class PacBayes:
    """For lml, ml-a, ml-am, ml-pl and scratch, which hold a task's weights near a prior."""

    batch_size: int = setting(
        0,
        "How many of a task's examples each gradient step reads. 0 reads all. With --adapt-trunk "
        "the default is 32, and for pacoh it is 64.",
        trains="meta",
        least=0,
    )
    class_means: bool = setting(
        False,
        "Add to lml's prior the head that picks the nearest class mean. In Python, "
        "query_trained_lml does so by default.",
        trains="meta",
        needs="--method lml, and Theorem 2 doesn't cover it",
    )
    class_names: bool = setting(
        False,
        "Add to lml's prior the head that the classes' names predict. It needs a backbone that "
        "reads text.",
        trains="meta",
        needs="--method lml, and Theorem 2 doesn't cover it",
    )
    complexity_weight: float = setting(
        1.0,
        "When the objective is a bound: the weight of its complexity terms, against the loss. At 1 "
        "it is the formula itself. ml-am changes the default to 3, and ml-pl to 0.003 (0.03 in "
        "regression). In Python, ml_am and ml_pl both keep 1.",
        trains="meta",
        least=0,
    )
    hyper_penalty: float = setting(
        3e-3,
        "α₁: the penalty on the squared distance of the meta-learned parameters from where they "
        "started.",
        trains="meta",
        least=0,
    )
    task_penalty: float = setting(
        1.0,
        "α₂: the penalty on a training task's squared distance from its prior. New tasks take "
        "--adapt-penalty, whereas in Python task_penalty serves both. Regression's default is 10.",
        trains="meta",
        least=0,
    )
    weight_std: float = setting(
        0.01,
        "σ_w: the standard deviation of each weight in a task's prior, and in what it learns. "
        "ml-am and ml-pl learn theirs, from this start.",
        trains="meta",
        above=0,
    )
    hyper_std: float = setting(
        0.01,
        "σ_v: the standard deviation of the noise on the meta-learned parameters. Bounds read it, "
        "and the penalised objective doesn't.",
        trains="meta",
        above=0,
    )
    scratch_prior: Literal["zero", "nearest-mean"] = setting(
        "zero",
        "Where scratch starts each task's head: at zero, or at the head that picks the nearest "
        "class mean.",
        needs="--method scratch and a frozen trunk",
    )


@dataclass(frozen=True, kw_only=True)
class Pacoh:
    """For pacoh, whose priors are Gaussian processes."""

    particles: int = setting(
        3, "The number of priors whose predictions are averaged.", trains="meta", least=1
    )
    mean_width: int = setting(
        32,
        "The units in each of two hidden layers of the prior's mean. 0 leaves the mean linear.",
        trains="meta",
        least=0,
    )
    kernel_width: int = setting(
        0,
        "The units in each of two hidden layers that give the kernel its features. With 0, it "
        "compares the inputs.",
        trains="meta",
        least=0,
    )
    network_std: float = setting(
        0.5,
        "The hyperprior's standard deviation for those layers' weights. A smaller one keeps them "
        "simpler.",
        trains="meta",
        above=0,
    )
    temperature: float = setting(
        1.0, "τ: how much the training tasks count against the hyperprior.", trains="meta", above=0
    )


@dataclass(frozen=True, kw_only=True)
class Centring:
    """A first round of meta-training, for the certificate from the training tasks."""

    centre_tasks: int = setting(
        0,
        "First meta-train on this many other tasks, and start from the result. The certificate "
        "from the training tasks, environment_kl_kl, then pays only for the distance from there. 0 "
        "skips this round.",
        trains="meta",
        least=0,
        needs="--method lml, ml-a, ml-am or ml-pl, with stored posteriors",
    )
    centre_steps: int = setting(
        2000, "The number of meta-training steps on the --centre-tasks.", trains="meta", least=1
    )
    centre_penalty: float = setting(
        3e-3,
        "The --hyper-penalty of the round on the --centre-tasks. --hyper-penalty itself then holds "
        "the main round near its result.",
        trains="meta",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class Adaptation:
    """How lml, ml-a, ml-am, ml-pl, scratch and logistic learn a new task."""

    adapt_steps: int = setting(
        200,
        "The number of gradient steps on a new task. With --adapt-trunk the default is 100.",
        least=0,
    )
    adapt_head_lr: float = setting(
        0.1, "Adam's learning rate for a new task's linear head.", above=0
    )
    adapt_trunk_lr: float = setting(
        1e-4, "With --adapt-trunk, Adam's learning rate for a new task's trunk.", least=0
    )
    adapt_penalty: float = setting(
        0.35,
        "The penalty on a new task's squared distance from its prior, unless the objective is a "
        "bound. The default is 3 with --objective queries, 1 for logistic, and 0.1 for scratch on "
        "an hf: trunk; in regression it is 10, or 1 for scratch. Python's defaults differ: lml and "
        "ml_a adapt with their task_penalty of 1, and query_trained_lml with 10.",
        least=0,
    )


@dataclass(frozen=True, kw_only=True)
class Guarantees:
    """Certificates, which bound the error; the forecast; and a noisy method's gap."""

    certify: bool = setting(
        True,
        "Give certificates: bounds on the error that hold with a stated probability, for each test "
        "task and for tasks to come.",
    )
    forecast: bool = setting(
        True,
        "Forecast the error of a new task that is like the test tasks, and save what `metalearn "
        "adapt --forecast` needs. By default it is on if --certify is.",
        follows="certify",
    )
    forecast_tasks: int = setting(
        200,
        "The number of tasks on which the forecast learns to guess an error from a task's "
        "examples. By default it is --test-tasks.",
        least=0,
        follows="test_tasks",
    )
    chosen_among: int = setting(
        1,
        "How many settings were compared on validation tasks, to choose these. The guarantees "
        "allow for that choice. A study's [tune] sets it.",
        least=1,
    )
    delta: float = setting(
        0.05, "δ: the chance that a certificate or a forecast is wrong.", above=0, below=1
    )
    coverage: float = setting(
        0.9,
        "The share of the sets of labels, or of a regression's intervals, that should hold the "
        "truth. Their size is reported.",
        above=0,
        below=1,
    )
    loss_cap: float = setting(
        0.0,
        "For regression: the most that one example's squared error counts for in a bound. With 0 "
        "there is no cap, and so no certificate.",
        least=0,
    )
    prior_fraction: float = setting(
        0.5,
        "The share of a task's examples that builds the prior of its PAC-Bayes certificate. The "
        "error is certified on the rest.",
        least=0,
        most=1,
    )
    fit_prior: bool = setting(
        True,
        "Centre the certificate's prior on a fit to that share of the examples, and not on the "
        "prior that the method predicts from it.",
    )
    prior_noise: float = setting(
        0.005,
        "The standard deviation of the certificate's prior, relative to the length of its head's "
        "rows.",
        above=0,
    )
    certificate_form: Literal["catoni", "kl"] = setting(
        "catoni", "The formula of a task's PAC-Bayes certificate: Catoni's, or Seeger's kl form."
    )
    catoni_tradeoff: float = setting(
        0.0,
        "The constant c in Catoni's formula, which weighs the error against the distance from the "
        "prior. 0 picks it from the number of examples.",
        least=0,
    )
    certify_head_only: bool = setting(
        False,
        "With --adapt-trunk, hold the trunk fixed in the PAC-Bayes certificate. Its error is then "
        "exact and quick, and needs no draws.",
    )
    certificate_draws: int = setting(
        5000,
        "With --adapt-trunk, how many random draws of the weights a certificate's error is sampled "
        "on.",
        least=1,
    )
    certificate_steps: int = setting(
        60, "The number of gradient steps that lower a task's PAC-Bayes certificate.", least=0
    )
    environment_draws: int = setting(
        2000,
        "The number of random draws for environment_kl_kl, the certificate for new tasks of the "
        "training classes.",
        least=1,
    )
    kl_cap: float = setting(
        10.0,
        "In the certificate from the training tasks (environment_kl_kl), how far a task may move "
        "from its prior: the largest KL divergence, in nats.",
        above=0,
    )
    theorems: bool = setting(
        True,
        "For lml and ml-a, also give the value of the LML paper's theorem. It is not a "
        "certificate.",
    )
    gap_tasks: int = setting(
        2000,
        "The most training tasks, and fresh ones, that a noisy method's gap is measured on.",
        least=1,
    )


@dataclass(frozen=True, kw_only=True)
class Machine:
    """How the work is done. These change a result by rounding at most."""

    devices: int = setting(
        0,
        "The number of CPU cores or accelerators that share the tasks, in each process. 0 takes "
        "all the accelerators, or up to eight cores.",
        least=0,
    )
    chunk_size: int = setting(
        0,
        "The number of tasks that a device works on at a time. Lower it to save memory. 0 picks it "
        "for the platform and the size of the tasks.",
        least=0,
    )
    remat: bool = setting(
        False,
        "Recompute the steps within a task in place of storing them, which saves memory in maml.",
    )
    checkpoint_every: int = setting(
        500,
        "The number of gradient steps between checkpoints, from which a stopped run resumes.",
        least=1,
    )
    tensorboard: bool = setting(
        False, "Also write the training curves for TensorBoard, in OUT/tensorboard."
    )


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
