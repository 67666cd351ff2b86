"""Refuses a run that can't work, before any long work starts."""

import logging
import math

import jax

from metalearn.data.memory import check_memory
from metalearn.encoders import ArrayEncoder
from metalearn.errors import InputError
from metalearn.evaluation.information import is_noisy
from metalearn.models.autoencoders import LAYERS
from metalearn.runs.backbone import backbone_trunk
from metalearn.runs.components import Components, build_learner
from metalearn.runs.methods.method import tasks_per_step
from metalearn.runs.plan import Plan
from metalearn.runs.pretrain import GROUP_SIZE
from metalearn.runs.settings import flag
from metalearn.runs.sources import Source
from metalearn.runs.train import centring_plan
from metalearn.tasks import PyTree

_WIDEST_METRIC = 4096

logger = logging.getLogger(__name__)


def check_data(plan: Plan, source: Source) -> None:
    """Refuses data that is too small, or of the wrong shape, for the settings."""
    config, stages = plan.config, plan.stages
    _check_settings(plan)
    if config.train_backbone:
        backbone_trunk(plan)  # It refuses more blocks than there are.
    for part in sorted({"train", config.evaluate_on, *(["val"] if plan.validates else [])}):
        if part != "train" or "meta" in stages:
            source.check(part, plan.ranges(part))
    if config.metric:
        _check_metric(plan, source)
    if plan.centres and not source.has_class_pool:
        raise InputError(
            "--centre-tasks serves a certificate that needs episodes from a pool of classes, and "
            "these tasks are of another kind. Leave it out."
        )
    if source.encoder_part != "train":
        _check_noisy_on_natural_tasks(plan, source)
    shape = source.record.inputs.shape
    if "autoencoder" in stages:
        _check_autoencoder(shape)
    plan.trunk.check(config, shape)
    if (count := len(source.examples(source.encoder_part).labels)) == 0:
        raise InputError("The split has no training classes. Give it some.")
    sizes = {
        "pretrain_batch": config.pretrain_epochs > 0 and not plan.trunk.is_empty,
        "autoencoder_batch": "autoencoder" in stages,
        "anchors": "anchors" in stages,
        "anchor_batch": "anchors" in stages and config.coder != "closed-form",
    }
    for name, is_used in sizes.items():
        if is_used and getattr(config, name) > count:
            raise InputError(
                f"{flag(name)} is {getattr(config, name)}, but the encoder has only {count} "
                "examples to learn from. Lower it."
            )


def checked_shapes(plan: Plan, source: Source) -> Components:
    """The shapes of the run's components, if this machine has room for them."""
    config, shapes = plan.config, Components.shapes(plan, source.record.inputs)
    _warn_of_scale(plan, source.record.inputs)
    if config.metric and (width := len(shapes.stages["metric"].metric.matrix)) > _WIDEST_METRIC:
        raise InputError(
            f"--metric takes up to {_WIDEST_METRIC:,} features, and these are {width:,}. Give a "
            "trunk with fewer, or a smaller --image-size."
        )
    parts = {*plan.parts_learned_from(source.record), config.evaluate_on}
    examples = sum(len(source.examples(part).labels) for part in parts)
    may_stay_on_disk = source.has_class_pool and not (config.metric or config.class_names)
    for each in (plan, *([centring_plan(plan)] if plan.centres else [])):
        _check_sizes(shapes.replace(plan=each), examples, held=0 if may_stay_on_disk else examples)
    return shapes


def _check_settings(plan: Plan) -> None:
    for name in plan.settings_read & {"pretrain_batch", "autoencoder_batch"}:
        if (size := getattr(plan.config, name)) > GROUP_SIZE and size % GROUP_SIZE:
            raise InputError(
                f"{flag(name)} must be below {GROUP_SIZE} or a multiple of it, not {size}."
            )
    if plan.validates and is_noisy(build_learner(plan)):
        raise InputError(
            "A noisy method's bounds don't hold for a state that validation has chosen. "
            "Leave out --validate-every, or use the method without noise."
        )


def _check_metric(plan: Plan, source: Source) -> None:
    if not source.record.classes["train"]:
        raise InputError("--metric needs a data set with training and validation classes.")
    for part in ("train", "val"):
        source.check(part, plan.shape("train")._replace(queries=1))


def _check_noisy_on_natural_tasks(plan: Plan, source: Source) -> None:
    if not plan.shape("train").queries or getattr(build_learner(plan), "joint", False):
        raise InputError(
            "On natural tasks a noisy method needs queries: its bound for joint sets is for tasks "
            "of one size. Give --train-queries above 0."
        )
    source.check(plan.config.evaluate_on, plan.shape("train"))  # The gap is measured on those.


def _check_autoencoder(shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        raise InputError(
            "The data holds feature vectors, and --embedding autoencoder needs images."
        )
    if not (shape[0] == shape[1] and shape[0] in LAYERS):
        raise InputError(
            f"The auto-encoders read 32×32 or 96×96 images, not {shape[0]}×{shape[1]}. "
            "Set --image-size, or use --embedding trunk."
        )


def _warn_of_scale(plan: Plan, inputs: ArrayEncoder) -> None:
    """Only features that reach no network are scaled before anything is learned from them."""
    largest = max(map(abs, inputs.range))
    is_scaled = plan.trunk.is_empty and plan.config.unit_length and not plan.config.adapt_trunk
    if not is_scaled and not 1e-3 < largest < 1e4:
        logger.warning(
            "The largest input is %g, and these settings learn well only near 1. Rescale the data.",
            largest,
        )


def _check_sizes(shapes: Components, examples: int, held: int) -> None:
    """Refuses settings whose arrays can't fit in memory, where `held` examples must be."""

    def size(tree: PyTree) -> int:
        return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))

    plan, config = shapes.plan, shapes.plan.config
    state, batch = shapes.state_shapes(), tasks_per_step(config)
    example = size(shapes.example_shapes(ways=1, count=1))
    order = 8 * max(config.steps * batch, config.train_tasks, config.pretrain_epochs * examples)
    # A gradient-based learner holds one update for each task of a batch.
    copies = batch * size(state.weights) if hasattr(state, "weights") else 0
    for needed, what, names in (
        (size(shapes.stages), "The encoder", "--filters or --anchors"),
        (size(state) + copies, "The learner's state", "--train-tasks, --task-batch or --filters"),
        (held * example, "The encoded examples", "--image-size, --filters or --anchors"),
        (order, "The order of the batches", "--steps, --train-tasks or --pretrain-epochs"),
        (
            1000 * max(config.test_tasks, config.gap_tasks),
            "The scores",
            "--test-tasks or --gap-tasks",
        ),
    ):
        first_round = ", or else --centre-tasks or --centre-steps" if plan.centres else ""
        check_memory(needed, what, f"Lower {names}{first_round}.")
