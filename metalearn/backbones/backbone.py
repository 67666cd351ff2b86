"""A pre-trained model of images or of texts: its module, its weights and its identity."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from flax import traverse_util

from metalearn.backbones.architectures import (
    ARCHITECTURES,
    CAPTION_ARCHITECTURES,
    TEXT_ARCHITECTURES,
    Architecture,
    converted,
)
from metalearn.backbones.checkpoint import CONFIG, PREPROCESSOR, PROCESSOR, Checkpoint
from metalearn.backbones.embedding import Embedder, ImageEmbedder, TextEmbedder
from metalearn.backbones.packing import empty_block
from metalearn.backbones.preprocessing import Preprocessing, Viewing
from metalearn.backbones.tokenising import TOKENIZER, SentenceOptions, Tokeniser, tokenizer_settings
from metalearn.data.dataset import InputKind, as_texts
from metalearn.data.memory import check_memory
from metalearn.data.readers.arrays import checked_inputs
from metalearn.errors import InputError
from metalearn.models.last_blocks import LastBlocks, first_blocks
from metalearn.platforms import whole_blocks
from metalearn.tasks import PyTree

PREFIX = "hf:"
_SIDES = range(28, 1025)
_CAPTION = "a photo of a {}."
_BETWEEN_WORDS = re.compile(r"[\s_]+|(?<=[a-z])(?=[A-Z][a-z])|^\d+\.(?=[^\W\d])")
"""As in `card_lost` and `CardLost`. The number in `056.dog` is no part of the name."""

Inputs = Sequence[str | os.PathLike[str]] | np.ndarray
_Parts = tuple[str, Embedder, Embedder | None]
"""A backbone's digest, its embedder, and that of any captions."""


@dataclass(frozen=True, eq=False)
class Backbone:
    """A pre-trained model of images or of texts, as `load_backbone` gives it.

    Attributes:
        name: The repository, or the folder's absolute path.
        revision: The repository's commit. A folder has none.
        digest: SHA-256 of the weights and of the files that describe the model.
    """

    name: str
    revision: str | None
    digest: str
    _embedder: Embedder = field(repr=False)
    _captions: Embedder | None = field(repr=False)

    @property
    def image_size(self) -> int:
        """The side of the square images that it reads, or 0 if it reads texts."""
        return self._embedder.preprocessing.side if isinstance(self._embedder, ImageEmbedder) else 0

    @property
    def module(self) -> nn.Module:
        """Maps such images, of uint8 or of floats from 0 to 1, or packed tokens, to features."""
        return self._embedder.module

    @property
    def variables(self) -> PyTree:
        """The module's pre-trained variables."""
        return self._embedder.variables()

    @property
    def trunk(self) -> nn.Module:
        """The module bound to its variables, for a learner. It reads `trunk_inputs`."""
        return self.module.bind(self.variables) if self.image_size else self.last_blocks()

    def last_blocks(self, blocks: int | None = None, *, length: float | None = None) -> nn.Module:
        """A trunk whose params are those of the last `blocks`, or of all but the first layer.

        Args:
            length: The length that its features are scaled to, if any.
        """
        side = self.image_size
        inputs = np.zeros((1, side, side, 3), np.uint8) if side else np.zeros((1, 4), np.int32)
        trunk = LastBlocks(self.module, self._first_of(blocks), length)
        return trunk.bound_to(self.variables, inputs)

    def trunk_inputs(
        self, inputs: Inputs, blocks: int | None = None, *, tokens: int | None = None
    ) -> np.ndarray:
        """What `last_blocks(blocks)` reads: pixels, padded tokens, or the earlier blocks' states.

        Args:
            tokens: The most that are kept of a text. Every text costs as much as the longest.
        """
        rows = self._embedder.as_array(self._checked(inputs))
        if tokens and not self.image_size:
            rows = rows[:, : max(tokens, 4)]
        if not (start := self._first_of(blocks)):
            return rows
        apply = jax.jit(partial(first_blocks, self.module, stop=start))
        one = jax.eval_shape(apply, self.variables, rows[:1])
        remedy = "Give fewer inputs or smaller ones, or train all the blocks."
        check_memory(4 * one.size * len(rows), "The first blocks' outputs", remedy)
        states = np.empty((len(rows), *one.shape[1:]), np.float32)
        variables = jax.device_put(self.variables)
        for block in whole_blocks(len(rows), min(len(rows), 32)):
            states[block] = apply(variables, rows[block])
        return states

    def embed(self, inputs: Inputs) -> np.ndarray:
        """The features of some inputs, after this model's preprocessing, as `[inputs, features]`.

        They are image files, a NumPy array of images, or texts. They are read a few at a time, and
        features are cached by content.
        """
        return self._embedder(self._checked(inputs))[0]

    def embed_names(self, names: Sequence[str]) -> np.ndarray | None:
        """The features that some classes' names predict for them, or None if it reads no text."""
        words = list(map(in_words, names))
        if not self.image_size:
            return self._embedder(as_texts(words))[0]
        captions = as_texts(map(_CAPTION.format, words))
        return self._captions(captions)[0] if self._captions else None

    def unknown_shares(self, texts: Sequence[str] | np.ndarray) -> np.ndarray:
        """For each text, the share of it that the model can't read, from 0 to 1."""
        reader = self._captions or self._embedder
        if not isinstance(reader, TextEmbedder):
            return np.ones(len(texts))
        return reader.tokeniser.unknown_shares(texts)

    def with_params(self, params: PyTree) -> Self:
        """The same model with the params that a trunk of it has learned, nested or by path."""
        changed = traverse_util.flatten_dict(jax.device_get(params), sep="/")
        whole = hashlib.sha256(self.digest.encode())
        for path in sorted(changed):
            whole.update(path.encode() + changed[path].tobytes())

        @cache
        def variables() -> PyTree:
            params = traverse_util.flatten_dict(self.variables["params"], sep="/") | dict(changed)
            return self.variables | {"params": traverse_util.unflatten_dict(params, sep="/")}

        name = whole.hexdigest()[:24] + self._embedder.name[24:]
        return replace(self, _embedder=replace(self._embedder, name=name, variables=variables))

    def _checked(self, inputs: Any) -> np.ndarray:
        if self.image_size and not isinstance(inputs, np.ndarray):
            return np.array([Path(file) for file in inputs], object)
        if self.image_size and InputKind.of(inputs) is InputKind.IMAGE_FILES:
            return inputs
        check_kind(self, checked := checked_inputs(inputs, "the call"))
        return checked

    def _first_of(self, blocks: int | None) -> int:
        depth = self.module.depth
        if blocks is not None and not 1 <= blocks <= depth:
            raise InputError(f"{self.name} can train 1 to {depth} blocks, and not {blocks}.")
        return depth - (blocks or depth)


def in_words(class_name: str) -> str:
    """A class's name, as a text model should read it."""
    return _BETWEEN_WORDS.sub(" ", class_name).strip()


def check_kind(backbone: Backbone, inputs: np.ndarray) -> None:
    """Refuses texts for a model of images, and anything else for a model of texts."""
    if (InputKind.of(inputs) is InputKind.TEXTS) == bool(backbone.image_size):
        if backbone.image_size:
            raise InputError(f"{backbone.name} reads images, and these inputs are texts.")
        raise InputError(
            f"{backbone.name} reads texts, and these inputs are not. Give a list of them, or a "
            "table and its --text-column."
        )


def load_backbone(
    name: str | os.PathLike[str],
    *,
    image_size: int | None = None,
    revision: str | None = None,
    crop: bool = True,
    bfloat16: bool = False,
) -> Backbone:
    """A DINOv2, ViT, ResNet or SigLIP checkpoint for images, or a BERT or MPNet one for texts.

    Only its JSON and safetensors files are read.

    Args:
        name: A repository of the Hugging Face hub, or a folder of its files, with or without `hf:`.
        image_size: The side of the square that images are brought to. By default the model's own. A
            smaller one is faster, and less accurate.
        revision: A commit, tag or branch of the repository.
        crop: Whether it keeps only the middle of each image, as it was trained to. False squeezes
            all of it into the square.
        bfloat16: Whether a transformer embeds with products of that type. That is faster where the
            hardware has them, and moves features by about 1%.

    Raises:
        InputError: If the model can't be found or reached, or isn't of those kinds.
    """
    viewing = Viewing(crop, is_complete=True, bfloat16=bfloat16)
    return viewed_backbone(name, image_size, revision, viewing)


def viewed_backbone(
    name: str | os.PathLike[str], image_size: int | None, revision: str | None, viewing: Viewing
) -> Backbone:
    """`load_backbone`, for any way of showing it inputs."""
    checkpoint = Checkpoint.find(os.fspath(name).removeprefix(PREFIX), revision)
    config = checkpoint.read(CONFIG)
    kind = str(config.get("architecture" if "pretrained_cfg" in config else "model_type"))
    if kind not in ARCHITECTURES | TEXT_ARCHITECTURES:
        raise InputError(
            f"{checkpoint.name} has the architecture {kind}, which isn't supported. "
            f"Choose one of: {', '.join(ARCHITECTURES | TEXT_ARCHITECTURES)}."
        )
    if kind in ARCHITECTURES:
        digest, embedder, captions = _of_images(checkpoint, config, kind, image_size, viewing)
    elif image_size:
        raise InputError(f"{checkpoint.name} reads texts. Leave out --image-size.")
    else:
        digest, embedder, captions = _of_texts(checkpoint, config, kind, viewing)
    return Backbone(checkpoint.name, checkpoint.revision, digest, embedder, captions)


def _of_images(
    checkpoint: Checkpoint, config: Any, kind: str, image_size: int | None, viewing: Viewing
) -> _Parts:
    captions, files = CAPTION_ARCHITECTURES.get(kind), [CONFIG]
    with _if_supported(checkpoint, kind):
        if "pretrained_cfg" in config:
            own = Preprocessing.of_timm(config["pretrained_cfg"])
        else:
            # A processor that also reads text saves the one for images inside its own file.
            may_nest = viewing.is_complete and (captions or not checkpoint.has(PREPROCESSOR))
            nested = may_nest and checkpoint.settings(PROCESSOR).get("image_processor")
            files.append(PROCESSOR if nested else PREPROCESSOR)
            processor = nested or checkpoint.read(PREPROCESSOR)
            own = Preprocessing.of_transformers(processor, kind, is_former=viewing.is_former)
        module = ARCHITECTURES[kind].build(config, own)
        reader = captions and captions.build(config, None)
        reading = tokenizer_settings(checkpoint) if captions and viewing.is_complete else {}
    side, patch = image_size or own.side, getattr(module, "patch", 1)
    if (side % patch and side != own.side) or side not in _SIDES:
        raise InputError(
            f"{checkpoint.name} needs an --image-size from {_SIDES[0]} to {_SIDES[-1]} that is a "
            f"multiple of {patch} or its own {own.side}, and not {side}."
        )
    files += checkpoint.weight_files()
    digest, of_captions = checkpoint.digest(files + [TOKENIZER] * bool(captions)), None
    if captions and reader:
        weights = _lazily(checkpoint, kind, captions, reader, empty_block(1, reader.positions))
        lower_case, padding = reading.get("do_lower_case", False), reading.get("pad_token", "</s>")
        padding = padding["content"] if isinstance(padding, dict) else padding
        tokeniser = Tokeniser(checkpoint, reader.positions, lower_case, padding)
        of_captions = TextEmbedder(f"{digest[:24]}-captions", reader, weights, viewing, tokeniser)
    images = jax.ShapeDtypeStruct((1, side, side, 3), np.float32)
    weights = _lazily(checkpoint, kind, ARCHITECTURES[kind], module, images)
    name = f"{digest[:24]}-{side}"
    return digest, ImageEmbedder(name, module, weights, viewing, own.at(side, viewing)), of_captions


def _of_texts(checkpoint: Checkpoint, config: Any, kind: str, viewing: Viewing) -> _Parts:
    with _if_supported(checkpoint, kind):
        hashed = SentenceOptions.of(checkpoint)
        options = hashed.completed(checkpoint) if viewing.is_complete else hashed
        module = TEXT_ARCHITECTURES[kind].build(config, options)
        most = module.positions - module.first_position
        limit, hashed_limit = (min(x.limit or most, most) for x in (options, hashed))
    # Saved features name their digest, so the further settings join it only where they matter.
    further = limit, options.prompt, options.outputs
    files = [CONFIG, TOKENIZER, *options.files, *checkpoint.weight_files()]
    digest = checkpoint.digest(files, "" if further == (hashed_limit, "", None) else str(further))
    tokeniser = Tokeniser(checkpoint, limit, options.lower_case, prompt=options.prompt)
    weights = _lazily(checkpoint, kind, TEXT_ARCHITECTURES[kind], module, empty_block(1, 4))
    return digest, TextEmbedder(digest[:24], module, weights, viewing, tokeniser), None


@contextmanager
def _if_supported(checkpoint: Checkpoint, kind: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"its config lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{checkpoint.name} is a {kind} that isn't supported: {cause}.") from error


def _lazily(*arguments: Any) -> Callable[[], PyTree]:
    return cache(partial(_read_variables, *arguments))


def _read_variables(
    checkpoint: Checkpoint, kind: str, architecture: Architecture, module: nn.Module, inputs: PyTree
) -> PyTree:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    expected = traverse_util.flatten_dict(jax.eval_shape(module.init, jax.random.key(0), inputs))
    variables: dict[tuple[str, ...], Any] = {}
    weights: dict[str, np.ndarray] = {}
    try:
        for path in map(checkpoint.path, checkpoint.weight_files()):
            for name, array in load_file(path).items():
                # A model with a classifier on top has its kind in front of every other name.
                name = name.removeprefix(f"{kind}.").replace("Norm.gamma", "Norm.weight")
                weights[name.replace("Norm.beta", "Norm.bias")] = array
        for place, array_type in expected.items():
            variables[place] = converted(architecture.source, place, weights)
            if variables[place].shape != array_type.shape:
                raise KeyError(f"{'/'.join(place)} of shape {array_type.shape}")
    except SafetensorError as error:
        raise InputError(f"{path} is damaged ({error}). Get it again.") from error
    except KeyError as error:
        raise InputError(f"{path} doesn't fit its config: it has no {error}.") from error
    return traverse_util.unflatten_dict(variables)
