"""A pre-trained image model: its module, its weights, its preprocessing and its identity."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from metalearn.backbones.architectures import ARCHITECTURES, converted
from metalearn.backbones.checkpoint import CONFIG, PREPROCESSOR, WEIGHTS, Checkpoint
from metalearn.backbones.embedding import Embedder
from metalearn.backbones.preprocessing import Preprocessing
from metalearn.data.readers.arrays import checked_inputs
from metalearn.errors import InputError
from metalearn.tasks import PyTree

PREFIX = "hf:"
_SIDES = range(28, 1025)


@dataclass(frozen=True, eq=False, kw_only=True)
class Backbone:
    """A pre-trained image model, as `load_backbone` gives it.

    Attributes:
        name: The repository, or the folder's absolute path.
        revision: The repository's commit. A folder has none.
        digest: SHA-256 of the weights and of the files that describe the model.
        image_size: The side of the square images that it reads.
        module: Maps such images, of uint8 or of floats from 0 to 1, to features.
    """

    name: str
    revision: str | None
    digest: str
    image_size: int
    module: nn.Module = field(repr=False)
    _preprocessing: Preprocessing = field(repr=False)
    _read_variables: Callable[[], PyTree] = field(repr=False)

    @cached_property
    def variables(self) -> PyTree:
        """The module's pre-trained variables."""
        return self._read_variables()

    @property
    def trunk(self) -> nn.Module:
        """The module bound to its variables, for a learner or for `runs.run(trunk=...)`."""
        return self.module.bind(self.variables)

    def embed(self, images: Sequence[str | os.PathLike[str]] | np.ndarray) -> np.ndarray:
        """The features of some images, after this model's preprocessing, as `[images, features]`.

        Images are read a few at a time, and features are cached by content.

        Args:
            images: A list of image files, or a NumPy array of images.
        """
        if not isinstance(images, np.ndarray):
            return self._embedder(np.array([Path(file) for file in images], object))[0]
        return self._embedder(checked_inputs(images, "the call"))[0]

    @cached_property
    def _embedder(self) -> Embedder:
        """It is kept, since it holds the compiled programs."""
        return embedder(self)


def embedder(backbone: Backbone) -> Embedder:
    """The backbone's stream from images to features."""
    name = f"{backbone.digest[:24]}-{backbone.image_size}"
    return Embedder(name, backbone.module, lambda: backbone.variables, backbone._preprocessing)


def load_backbone(
    name: str | os.PathLike[str], *, image_size: int | None = None, revision: str | None = None
) -> Backbone:
    """A DINOv2, ViT or ResNet checkpoint. Only its JSON and safetensors files are read.

    Args:
        name: A repository of the Hugging Face hub, or a folder of its files, with or without `hf:`.
        image_size: The side of the square that images are brought to. By default the model's own. A
            smaller one is faster, and less accurate.
        revision: A commit, tag or branch of the repository.

    Raises:
        InputError: If the model can't be found or reached, or isn't of those kinds.
    """
    checkpoint = Checkpoint.find(os.fspath(name).removeprefix(PREFIX), revision)
    config = checkpoint.read(CONFIG)
    is_timm = "pretrained_cfg" in config
    kind = str(config.get("architecture" if is_timm else "model_type"))
    if kind not in ARCHITECTURES:
        raise InputError(
            f"{checkpoint.name} has the architecture {kind}, which isn't supported. "
            f"Choose one of: {', '.join(ARCHITECTURES)}."
        )
    processor = config["pretrained_cfg"] if is_timm else checkpoint.read(PREPROCESSOR)
    try:
        own = (Preprocessing.of_timm if is_timm else Preprocessing.of_transformers)(processor)
        module = ARCHITECTURES[kind].build(config, own)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"its config lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{checkpoint.name} is a {kind} that isn't supported: {cause}.") from error
    side, patch = image_size or own.side, getattr(module, "patch", 1)
    if side % patch or side not in _SIDES:
        raise InputError(
            f"{checkpoint.name} needs an --image-size from {_SIDES[0]} to {_SIDES[-1]} that is a "
            f"multiple of {patch}, such as {own.side}, and not {side}."
        )
    return Backbone(
        name=checkpoint.name,
        revision=checkpoint.revision,
        digest=checkpoint.digest([CONFIG, WEIGHTS] if is_timm else [CONFIG, PREPROCESSOR, WEIGHTS]),
        image_size=side,
        module=module,
        _preprocessing=own.at(side),
        _read_variables=lambda: _read_variables(checkpoint.path(WEIGHTS), kind, module, side),
    )


def _read_variables(path: Path, kind: str, module: nn.Module, side: int) -> PyTree:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    images = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    expected = traverse_util.flatten_dict(jax.eval_shape(module.init, jax.random.key(0), images))
    variables: dict[tuple[str, ...], Any] = {}
    try:
        # A model with a classifier on top has its kind in front of every other name.
        weights = {name.removeprefix(f"{kind}."): array for name, array in load_file(path).items()}
        for place, array_type in expected.items():
            variables[place] = converted(ARCHITECTURES[kind].source, place, weights)
            if variables[place].shape != array_type.shape:
                raise KeyError(f"{'/'.join(place)} of shape {array_type.shape}")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Get it again.") from error
    except KeyError as error:
        raise InputError(f"{path} doesn't fit its config: it has no {error}.") from error
    return traverse_util.unflatten_dict(variables)
