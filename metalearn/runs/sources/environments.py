"""Tasks from a user's own environment: any object with `sample(key, ids)`."""

from collections.abc import Mapping
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.tree_util import Partial

from metalearn.data import Dataset, Encoder, Environment, Split
from metalearn.data.readers.arrays import checked_inputs
from metalearn.encoders import VectorEncoder, array_encoder
from metalearn.errors import InputError
from metalearn.learners.validity import check_labels
from metalearn.runs import own_code
from metalearn.runs.own_code import in_one_line
from metalearn.runs.plan import Shape
from metalearn.runs.records import DataRecord
from metalearn.runs.settings import schema
from metalearn.runs.sources.source import Encode, Source
from metalearn.tasks import Examples, Task

_SAMPLED_EXAMPLES = 4096


class DrawnTasks(struct.PyTreeNode):
    """An environment's tasks under one key, encoded as they are drawn."""

    key: Array
    sample: Partial
    encoder: Encoder
    queries: int = struct.field(pytree_node=False)

    def tasks(self, ids: Array) -> Task:
        ids = jnp.asarray(ids)
        drawn = self.sample(self.key, ids)
        query = self._encoded(drawn.query) if self.queries else None
        return Task(ids, self._encoded(drawn.support), query)

    def task(self, task_id: Array | int) -> Task:
        return jax.tree.map(lambda leaf: leaf[0], self.tasks(jnp.asarray(task_id)[None]))

    def _encoded(self, examples: Examples) -> Examples:
        examples = examples.zero_padding()
        rows = self.encoder(jax.lax.collapse(examples.inputs, 0, 2))
        inputs, codes = jax.tree.map(lambda x: x.reshape(*examples.mask.shape, *x.shape[1:]), rows)
        return examples.replace(
            inputs=inputs, codes=codes, targets=examples.targets.astype("int32")
        )


class Environments(Source):
    """One environment for all parts, or one for each."""

    def __init__(self, given: Environment | Mapping[str, Environment]) -> None:
        super().__init__()
        parts = given if isinstance(given, Mapping) else dict.fromkeys(Split._fields, given)
        are_sources = all(callable(getattr(each, "sample", None)) for each in parts.values())
        if not (parts and are_sources and parts.keys() <= {*Split._fields}):
            raise InputError(
                "data must be a path, a Dataset, an object with sample(key, ids), or a dict of "
                "such objects under 'train', 'val' and 'test'."
            )
        self._parts, self._name = parts, type(next(iter(parts.values()))).__name__
        self._samples: dict[str, Task] = {}
        self.default_trunk = "none" if isinstance(self.record.inputs, VectorEncoder) else None
        # Labels mean something only within a task, so there is no classifier to pre-train.
        fixed = vars(schema.Data(data=self._name)) | {"pretrain_epochs": 0}
        fixed |= {"task_column": "", "target_column": ""}
        first = self._shape(next(iter(self._parts)))
        tested = self._shape("test") if "test" in self._parts else first
        trained = self._shape("train") if "train" in self._parts else first
        self.fixed_settings = fixed | tested._asdict()
        self.fixed_settings |= {"train_ways": trained.ways, "train_shots": trained.shots}

    def examples(self, part: str) -> Dataset:
        support = self._sample(part).support
        inputs, labels = support.inputs[support.mask], support.targets[support.mask]
        checked = checked_inputs(inputs, self._name)
        if (checked.shape, checked.dtype) != (inputs.shape, inputs.dtype):
            raise InputError(
                f"The tasks of {self._name} have {inputs.dtype} inputs, shaped {inputs.shape[1:]}. "
                "Give float32 vectors, or [height, width, channels] images of uint8 or float32."
            )
        names = tuple(map(str, range(support.num_classes)))
        return Dataset(self._name, checked, np.asarray(labels), names)

    def check(self, part: str, shape: Shape) -> None:
        if shape.queries and self._sample(part).query is None:
            raise InputError(f"The {part} tasks of {self._name} need queries.")
        found, wanted = self.examples(part).inputs.shape[1:], self.record.inputs.shape
        if found != wanted:
            raise InputError(f"The {part} tasks have inputs of shape {found}, and others {wanted}.")

    def tasks(
        self, part: str, key: Array, shape: Shape, encoder: Encoder, encode: Encode
    ) -> DrawnTasks:
        own_key = jax.random.fold_in(key, Split._fields.index(part))
        return DrawnTasks(own_key, self._sampler(part), encoder, shape.queries)

    def first_task_digest(self, tasks: DrawnTasks) -> str:
        return own_code.digest_of(jax.random.bits(tasks.key, (4,), "uint32")) + self._digest("test")

    @cached_property
    def record(self) -> DataRecord:
        first = "train" if "train" in self._parts else next(iter(self._parts))
        return DataRecord(
            name=self._name,
            synthetic=False,
            digest=self._digest("train", "val"),
            inputs=array_encoder(self.examples(first)),
            classes={part: [] for part in Split._fields},
        )

    def _digest(self, *parts: str) -> str:
        """Of what these parts' environments hold, and of a sample of what they draw."""
        given = [part for part in parts if part in self._parts]
        return own_code.digest_of([(self._sampler(part), self._sample(part)) for part in given])

    def _shape(self, part: str) -> Shape:
        tasks = self._sample(part)
        ways, count = tasks.support.num_classes, tasks.support.mask.shape[1]
        queries = 1 if tasks.query is None else tasks.query.mask.shape[1]
        return Shape(ways, -(-count // ways), -(-queries // ways))

    def _sampler(self, part: str) -> Partial:
        """A pytree's arrays stay arguments. Any other object is closed over."""
        if part not in self._parts:
            raise InputError(f"This run needs {part} tasks. Give data[{part!r}] too.")
        environment = self._parts[part]
        if jax.tree_util.all_leaves([environment]):
            return Partial(environment.sample)
        return Partial(type(environment).sample, environment)

    def _sample(self, part: str) -> Task:
        """Tasks that no run trains on or scores: their key is no seed's."""
        if part not in self._samples:
            sample, (key, other_key) = self._sampler(part), jax.random.split(jax.random.key(2**31))
            try:
                one = jax.eval_shape(sample, key, jnp.arange(1))
                count = max(_SAMPLED_EXAMPLES // one.support.mask.shape[1], 1)
                draw = jax.jit(lambda sample, key: sample(key, jnp.arange(count)))
                tasks, others = jax.device_get((draw(sample, key), draw(sample, other_key)))
                check_labels(tasks.support), check_labels(tasks.query)
            except Exception as error:
                raise InputError(
                    f"{self._name}.sample(key, ids) must give a batch of Tasks under jax.jit, "
                    f"but: {in_one_line(error)}."
                ) from error
            targets = tasks.support.targets
            if targets.dtype.kind not in "iu" or targets.ndim != 2 or tasks.support.num_classes < 2:
                raise InputError(
                    f"A run on an environment scores classification, and {self._name} has no "
                    "integer class labels. For regression, give it a data set: "
                    "data.dataset_from_arrays(inputs, targets=..., tasks=...)."
                )
            if own_code.digest_of(tasks) == own_code.digest_of(others):
                raise InputError(
                    f"{self._name}.sample ignores its key, so its tasks are not independent draws, "
                    "and those that are scored could be those that were trained on. Draw each from "
                    "jax.random.fold_in(key, id)."
                )
            self._samples[part] = tasks
        return self._samples[part]
