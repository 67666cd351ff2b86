"""Streams images or texts through a backbone, a block at a time, on all cores or devices."""

import hashlib
import math
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from metalearn.backbones.packing import Block, packed_blocks, row_length
from metalearn.backbones.preprocessing import Preprocessing, Viewing
from metalearn.backbones.tokenising import Tokeniser
from metalearn.data.cache import FeatureCache
from metalearn.data.dataset import InputKind, fingerprints
from metalearn.data.memory import check_memory, concatenated, spilled
from metalearn.data.readers.images import as_pictures, check_files, picture_of, read_bytes
from metalearn.errors import InputError
from metalearn.platforms import by_platform, cpu_count
from metalearn.tasks import PyTree

_VERSION = 1
"""Raise this when features change, to leave the cached ones behind."""
_MOST_THREADS = 16
_IMAGES_FOR_A_DEVICE, _BLOCKS_FOR_A_DEVICE = 256, 64
"""Each device compiles its own program, which fewer inputs would not repay."""
_TOKENS_IN_A_CPU_BLOCK = 512
_SHORT_ROWS = (16, 32, 64)


Progress = Callable[[int, int], None]
"""Called with the inputs done, and how many of those weren't in the cache."""


class Batches(NamedTuple):
    """The steps of a training.

    Attributes:
        members: `[steps, outputs]`, the input that each of the module's outputs is for, or -1.
        data: Arrays that hold the inputs.
        take: From those and a step's number to what the module reads.
    """

    members: np.ndarray
    data: PyTree
    take: Callable[[PyTree, Any], PyTree]


@dataclass(eq=False)
class Embedder(ABC):
    """A module and its weights, as a stream from one kind of input to features.

    Attributes:
        name: With the `viewing`, it names the cached features.
        variables: Reads the weights. It is called only once an input isn't in the cache.
    """

    noun: ClassVar[str]

    name: str
    module: nn.Module
    variables: Callable[[], PyTree]
    viewing: Viewing

    def __post_init__(self) -> None:
        self._lock = threading.Lock()
        self._programs: dict[Any, Any] = {}
        self._placed: dict[Any, PyTree] = {}

    @abstractmethod
    def __call__(
        self, inputs: np.ndarray, progress: Progress = lambda *_: None, *, cache: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the `fingerprints` of what they came from.

        Without the `cache`, no feature is read from the disk or written to it.
        """

    @abstractmethod
    def batches(self, inputs: np.ndarray, orders: Sequence[np.ndarray], size: int) -> Batches:
        """Steps of about `size` inputs each, which go through each epoch's order in turn."""

    @abstractmethod
    def as_array(self, inputs: np.ndarray) -> np.ndarray:
        """The pixels or the padded tokens, with a row for each input."""

    def _features(self, device: Any, block: PyTree) -> np.ndarray:
        shape = jax.tree.leaves(block)[0].shape
        with self._lock, jax.default_matmul_precision("highest"), jax.enable_x64(False):
            if device not in self._placed:
                self._placed[device] = jax.device_put(self._weights(), device)
            if (device, shape) not in self._programs:
                lowered = _apply.lower(self.module, self._placed[device], block)
                self._programs[device, shape] = lowered.compile()
        features = np.asarray(self._programs[device, shape](self._placed[device], block))
        if not np.isfinite(features).all():
            raise InputError("The backbone gave features that aren't finite. Check its weights.")
        return features

    def _weights(self) -> PyTree:
        def narrowed(path: Any, leaf: Any) -> Any:
            is_dense = path[-1].key == "kernel" and leaf.ndim == 2
            return leaf.astype(jax.numpy.bfloat16) if is_dense and self.viewing.bfloat16 else leaf

        return jax.tree.map_with_path(narrowed, self.variables())

    def _rows(self, count: int) -> np.ndarray:
        sizes = vars(self.module)
        width = sizes.get("outputs") or sizes.get("width") or sizes["widths"][-1]
        row = [("fingerprint", "<u8"), ("features", "<f4", width)]
        if (rows := spilled([count], row)) is not None:
            return rows
        check_memory(4 * width * count, "The features", f"Give fewer {self.noun}s at a time.")
        return np.empty(count, row)

    @contextmanager
    def _workers(self, cache: bool) -> Iterator[tuple[FeatureCache, ThreadPoolExecutor]]:
        name = f"{self.name}-{tuple(self.viewing)}-{_VERSION}"
        with closing(FeatureCache(name if cache else None)) as kept:
            pool = ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS))
            try:
                yield kept, pool
            finally:
                pool.shutdown(cancel_futures=True)


@dataclass(eq=False)
class TextEmbedder(Embedder):
    """Sorts texts by length into a few shapes of block, and packs each block full."""

    noun = "text"

    tokeniser: Tokeniser

    def __call__(
        self, inputs: np.ndarray, progress: Progress = lambda *_: None, *, cache: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        features = concatenated([self._rows(len(inputs))["features"]])
        tokens = self.tokeniser(inputs)
        copies = defaultdict(list)
        for row, own in enumerate(tokens):
            copies[_key(np.array(own, "<i4").tobytes())].append(row)
        keys, by_length, new = {rows[0]: key for key, rows in copies.items()}, defaultdict(list), 0
        with self._workers(cache) as (kept, pool):
            for row, key in keys.items():
                if (cached := kept.get(key)) is None:
                    by_length[row_length(len(tokens[row]), self.tokeniser.limit)].append(row)
                else:
                    features[copies[key]] = np.frombuffer(cached, "<f4")
            blocks = self._blocks(tokens, by_length, may_shrink=not cache)
            done = len(inputs) - sum(len(copies[keys[x]]) for y in blocks for x in y.members)
            devices = jax.local_devices()[: max(1, len(blocks) // _BLOCKS_FOR_A_DEVICE)]
            each = pool.map if blocks[1:] else map
            found = each(self._features, cycle(devices), [block.packed for block in blocks])
            for block, rows_found in zip(blocks, found, strict=True):
                values = dict(zip(map(keys.__getitem__, block.members), rows_found, strict=False))
                for key, value in values.items():
                    features[copies[key]], new = value, new + len(copies[key])
                kept.put({key: value.astype("<f4").tobytes() for key, value in values.items()})
                progress(done + new, new)
        return features, fingerprints(inputs)

    def _blocks(
        self, tokens: list[list[int]], by_length: dict[int, list[int]], *, may_shrink: bool
    ) -> list[Block]:
        """A server's few texts get one short row. Elsewhere that would not repay its compiling."""
        size = by_platform(cpu=_TOKENS_IN_A_CPU_BLOCK, accelerator=8192)
        if may_shrink and (total := sum(map(len, tokens))) <= _SHORT_ROWS[-1]:
            size = next(x for x in _SHORT_ROWS if x >= total)
            by_length = {size: [row for rows in by_length.values() for row in rows]}
        return [
            block
            for length, rows in by_length.items()
            for block in packed_blocks(tokens, rows, max(size // length, 1), length)
        ]

    def as_array(self, inputs: np.ndarray) -> np.ndarray:
        tokens = self.tokeniser(inputs)
        rows = np.full((len(tokens), max(4, *map(len, tokens))), -1, np.int32)  # See `capacity`.
        for row, own in zip(rows, tokens, strict=True):
            row[: len(own)] = own
        return rows

    def batches(self, inputs: np.ndarray, orders: Sequence[np.ndarray], size: int) -> Batches:
        sizes = list(map(len, tokens := self.tokeniser(inputs)))
        length = row_length(max(sizes), self.tokeniser.limit)
        rows = math.ceil(min(size, len(sizes)) * np.mean(sizes) / length)
        blocks = [x for order in orders for x in packed_blocks(tokens, order, rows, length)]
        members = np.full((len(blocks), blocks[0].packed.capacity), -1)
        for step, block in enumerate(blocks):
            members[step, : len(block.members)] = block.members
        data = jax.tree.map(lambda *steps: np.stack(steps), *(block.packed for block in blocks))
        return Batches(members, data, lambda data, step: jax.tree.map(lambda x: x[step], data))


@dataclass(eq=False)
class ImageEmbedder(Embedder):
    """Each thread reads, decodes and encodes its own block, so that none waits for another."""

    noun = "image"

    preprocessing: Preprocessing

    def __call__(
        self, inputs: np.ndarray, progress: Progress = lambda *_: None, *, cache: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        rows, new = self._rows(len(inputs)), 0
        if InputKind.of(inputs) is InputKind.IMAGE_FILES:
            check_files([(_name(place, file), file) for place, file in enumerate(inputs)])
        starts = range(0, len(inputs), self._block)
        devices = jax.local_devices()[: max(1, len(inputs) // _IMAGES_FOR_A_DEVICE)]
        with self._workers(cache) as (kept, pool):

            def fill(start: int, device: Any) -> int:
                block = slice(start, start + self._block)
                return self._fill(rows[block], inputs[block], kept, device)

            for start, encoded in zip(starts, pool.map(fill, starts, cycle(devices)), strict=True):
                progress(min(start + self._block, len(inputs)), new := new + encoded)
        return concatenated([rows["features"]]), rows["fingerprint"].copy()

    def as_array(self, inputs: np.ndarray) -> np.ndarray:
        needed = 3 * self.preprocessing.side**2 * len(inputs)
        check_memory(needed, "The images to train on", "Give fewer, or lower --image-size.")
        return np.stack([self._pixels(image, _content(image)) for image in inputs])

    def batches(self, inputs: np.ndarray, orders: Sequence[np.ndarray], size: int) -> Batches:
        pixels = self.as_array(inputs)
        order, size = np.concatenate(orders), min(size, len(inputs))
        members = np.pad(order, (0, -len(order) % size), constant_values=-1).reshape(-1, size)
        return Batches(members, (pixels, members), lambda data, step: data[0][data[1][step]])

    @property
    def _block(self) -> int:
        return by_platform(cpu=_images_in_a_cpu_block(self.preprocessing.side), accelerator=32)

    def _pixels(self, image: Any, content: bytes) -> np.ndarray:
        if not isinstance(image, Path | bytes):
            return self.preprocessing(as_pictures(image[None])[0])
        levels = {"stretches": not self.viewing.is_former, "is_complete": self.viewing.is_complete}
        return self.preprocessing(picture_of(_name(None, image), content, **levels))

    def _fill(self, rows: np.ndarray, images: np.ndarray, cache: FeatureCache, device: Any) -> int:
        pixels: dict[int, np.ndarray] = {}
        keys = []
        for place, image in enumerate(images):
            keys.append(_key(content := _content(image)))
            if (cached := cache.get(keys[place])) is not None:
                rows[place] = np.frombuffer(cached, rows.dtype)[0]
            else:
                pixels[place] = self._pixels(image, content)
        if not pixels:
            return 0
        # Every block is a whole one, so that one compiled program serves them all.
        places, block = list(pixels), np.stack(list(pixels.values()))
        padded = block[np.arange(self._block).clip(max=len(block) - 1)]
        features = self._features(device, padded)[: len(block)]
        rows["features"][places], rows["fingerprint"][places] = features, fingerprints(block)
        cache.put({keys[place]: rows[place].tobytes() for place in places})
        return len(places)


@partial(jax.jit, static_argnums=0)
def _apply(module: nn.Module, variables: PyTree, block: PyTree) -> Any:
    """A backbone that is loaded again has an equal module, and so finds its programs here."""
    return module.apply(variables, block)


def _content(image: Any) -> bytes:
    if isinstance(image, Path | bytes):
        return read_bytes(image)
    return f"{image.shape}{image.dtype}".encode() + image.tobytes()


def _key(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=20).digest()


def _images_in_a_cpu_block(side: int) -> int:
    """Each call repacks all the weights, so it needs about the pixels of four images of 224."""
    return min(max(4 * 224**2 // side**2, 4), 16)


def _name(row: int | None, file: Path | bytes) -> str:
    if isinstance(file, Path):
        return str(file)
    return "an image in the table" if row is None else f"the image in row {row + 1:,}"
