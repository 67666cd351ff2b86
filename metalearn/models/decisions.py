"""From logits to a class. Predictions, accuracies and certificates all follow this one rule."""

import jax.numpy as jnp
import numpy as np
from jax import Array


def predicted_class(logits: Array | np.ndarray) -> Array | np.ndarray:
    """The class with the largest logit. A tie goes to the first of the tied classes."""
    return logits.argmax(-1)


def zero_one_loss(logits: Array, targets: Array) -> Array:
    """1 where the largest logit is not the target's. A tie goes to the first of the tied classes.

    NaN logits are wrong. A target that is no class gives NaN.

    Args:
        logits: `[..., classes]`, each input's score for each class.
        targets: `[...]`, each input's class number.

    Examples:
        >>> zero_one_loss(jnp.zeros((2, 3)), jnp.array([0, 1])).tolist()
        [0.0, 1.0]
    """
    if jnp.ndim(targets) != jnp.ndim(logits) - 1:
        raise ValueError(
            f"Logits of shape {logits.shape} need one class number for each row, "
            f"not targets of shape {targets.shape}."
        )
    is_wrong = (predicted_class(logits) != targets) | jnp.isnan(logits).any(-1)
    return jnp.where((targets >= 0) & (targets < logits.shape[-1]), is_wrong.astype(float), jnp.nan)
