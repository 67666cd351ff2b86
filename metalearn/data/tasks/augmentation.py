"""More images from the same ones: random changes for pre-training, and rotated classes."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from metalearn.data.dataset import Dataset
from metalearn.data.memory import check_memory
from metalearn.errors import InputError


def with_rotated_classes(dataset: Dataset) -> Dataset:
    """Each class, and its quarter turns as three more. Split first, or test classes leak."""
    shape = dataset.inputs.shape[1:]
    if len(shape) != 3 or shape[0] != shape[1]:
        raise InputError(f"--rotate-classes needs square images, not inputs of shape {shape}.")
    check_memory(4 * dataset.inputs.nbytes, "The rotated classes", "Lower --image-size.")
    names = [f"{name} at {90 * turn}°" for turn in range(4) for name in dataset.class_names]
    count = len(dataset.class_names)
    return replace(
        dataset.take(np.tile(np.arange(len(dataset.labels)), 4)),
        inputs=np.concatenate([np.rot90(dataset.inputs, turn, (1, 2)) for turn in range(4)]),
        labels=np.concatenate([dataset.labels + turn * count for turn in range(4)]),
        class_names=tuple(names),
    )


def augment(key: Array, images: Array, *, shift: int, flip: bool) -> Array:
    """Each image moved by up to `shift` pixels each way and, if `flip`, mirrored half the time."""

    def augment_one(key: Array, image: Array) -> Array:
        flip_key, shift_key = jax.random.split(key)
        if flip:
            image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
        padded = jnp.pad(image, [(shift, shift), (shift, shift), (0, 0)], mode="edge")
        top, left = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
        return jax.lax.dynamic_slice(padded, (top, left, 0), image.shape)

    return jax.vmap(augment_one)(jax.random.split(key, len(images)), images)
