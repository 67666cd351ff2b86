"""Random changes to images, for pre-training."""

import jax
import jax.numpy as jnp
from jax import Array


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
