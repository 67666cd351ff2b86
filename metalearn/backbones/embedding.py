"""Streams images through a backbone, a block at a time, on all cores or devices."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from joblib import cpu_count

from metalearn.backbones.feature_cache import FeatureCache
from metalearn.backbones.preprocessing import Preprocessing
from metalearn.data.dataset import InputKind, fingerprints
from metalearn.data.memory import check_memory
from metalearn.data.readers.images import as_pictures, check_files, picture_of, read_bytes
from metalearn.errors import InputError
from metalearn.platforms import by_platform
from metalearn.tasks import PyTree

_VERSION = 1
"""Raise this when features change, to leave the cached ones behind."""
_MOST_THREADS = 16
_IMAGES_FOR_A_DEVICE = 256
"""Each device compiles its own program, which fewer images would not repay."""


class Embedder:
    """Each thread reads, decodes and encodes its own block, so that none waits for another."""

    def __init__(
        self,
        name: str,
        module: nn.Module,
        variables: Callable[[], PyTree],
        preprocessing: Preprocessing,
    ) -> None:
        self._name, self._variables, self._preprocessing = name, variables, preprocessing
        self._module, self._devices = module, jax.local_devices()
        self._block = by_platform(cpu=_images_in_a_cpu_block(preprocessing.side), accelerator=32)
        self._lock = threading.Lock()
        self._programs: dict[Any, Callable[[np.ndarray], Any]] = {}

    def __call__(
        self, images: np.ndarray, progress: Callable[[int, int], None] = lambda done, new: None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The features, and the `fingerprints` of the pixels that they came from.

        Args:
            images: An array of images, or one of paths or of files' content.
            progress: Called with the images done, and how many of those weren't in the cache.
        """
        width = self._width()
        check_memory(4 * width * len(images), "The features", "Give fewer images at a time.")
        if InputKind.of(images) is InputKind.IMAGE_FILES:
            check_files([(_name(place, file), file) for place, file in enumerate(images)])
        rows = np.empty(len(images), [("fingerprint", "<u8"), ("features", "<f4", width)])
        starts, new = range(0, len(images), self._block), 0
        devices = self._devices[: max(1, len(images) // _IMAGES_FOR_A_DEVICE)]

        with closing(FeatureCache(f"{self._name}-{_VERSION}")) as cache:

            def fill(start: int) -> int:
                block = slice(start, start + self._block)
                device = devices[start // self._block % len(devices)]
                return self._fill(rows[block], images[block], cache, device)

            pool = ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS))
            try:
                for start, encoded in zip(starts, pool.map(fill, starts), strict=True):
                    progress(min(start + self._block, len(images)), new := new + encoded)
            finally:
                pool.shutdown(cancel_futures=True)
        return np.ascontiguousarray(rows["features"]), rows["fingerprint"].copy()

    def _fill(self, rows: np.ndarray, images: np.ndarray, cache: FeatureCache, device: Any) -> int:
        pixels: dict[int, np.ndarray] = {}
        keys = []
        for place, image in enumerate(images):
            is_file = isinstance(image, Path | bytes)
            content = (
                read_bytes(image)
                if is_file
                else f"{image.shape}{image.dtype}".encode() + image.tobytes()
            )
            keys.append(hashlib.blake2b(content, digest_size=20).digest())
            if (cached := cache.get(keys[place])) is not None:
                rows[place] = np.frombuffer(cached, rows.dtype)[0]
            else:
                picture = (
                    picture_of(_name(None, image), content)
                    if is_file
                    else as_pictures(image[None])[0]
                )
                pixels[place] = self._preprocessing(picture)
        if not pixels:
            return 0
        # Every block is a whole one, so that one compiled program serves them all.
        places, block = list(pixels), np.stack(list(pixels.values()))
        padded = block[np.arange(self._block).clip(max=len(block) - 1)]
        features = np.asarray(self._program(device, padded)(padded))[: len(block)]
        if not np.isfinite(features).all():
            raise InputError("The backbone gave features that aren't finite. Check its weights.")
        rows["features"][places], rows["fingerprint"][places] = features, fingerprints(block)
        cache.put({keys[place]: rows[place].tobytes() for place in places})
        return len(places)

    def _program(self, device: Any, block: np.ndarray) -> Callable[[np.ndarray], Any]:
        """The weights are read, and the program compiled, only once an image isn't in the cache."""
        with self._lock, jax.default_matmul_precision("highest"):
            if device not in self._programs:
                variables = jax.device_put(self._variables(), device)
                compiled = jax.jit(self._module.apply).lower(variables, block).compile()
                self._programs[device] = lambda block: compiled(variables, block)
            return self._programs[device]

    def _width(self) -> int:
        return getattr(self._module, "width", None) or self._module.widths[-1]


def _images_in_a_cpu_block(side: int) -> int:
    """Each call repacks all the weights, so it needs about the pixels of four images of 224."""
    return min(max(4 * 224**2 // side**2, 4), 16)


def _name(row: int | None, file: Path | bytes) -> str:
    if isinstance(file, Path):
        return str(file)
    return "an image in the table" if row is None else f"the image in row {row + 1:,}"
