"""Brings a picture to a backbone's size, with the very roundings of the backbone's own library."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

_LONGEST_RATIO = 50
_STRETCHED_FROM = 384
"""From this size on, a processor with a `crop_pct` doesn't crop."""


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Scales the shorter edge to `edge` and crops a square of `side`, or with no edge stretches."""

    side: int
    edge: int | None
    resample: Image.Resampling
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rounds_crop: bool = False

    @classmethod
    def of_transformers(cls, config: Mapping[str, Any]) -> Self:
        """From a `preprocessor_config.json`."""
        side, edge = _side(config["size"]), None
        if config.get("crop_pct") and side < _STRETCHED_FROM:
            edge = int(side / config["crop_pct"])
        elif config.get("do_center_crop"):
            if "shortest_edge" not in config["size"]:
                raise ValueError("it crops after stretching")
            side, edge = _side(config["crop_size"]), side
        normalises = config.get("do_normalize", True)
        return cls(
            side=side,
            edge=edge,
            resample=Image.Resampling(config.get("resample", Image.Resampling.BILINEAR)),
            mean=tuple(config["image_mean"]) if normalises else (0.0,) * 3,
            std=tuple(config["image_std"]) if normalises else (1.0,) * 3,
        )

    @classmethod
    def of_timm(cls, config: Mapping[str, Any]) -> Self:
        """From the `pretrained_cfg` in timm's `config.json`."""
        if config.get("crop_mode", "center") != "center":
            raise ValueError(f"its crop_mode is {config['crop_mode']}")
        side = config["input_size"][-1]
        return cls(
            side=side,
            edge=int(side / config["crop_pct"]),
            resample=Image.Resampling[config["interpolation"].upper()],
            mean=tuple(config["mean"]),
            std=tuple(config["std"]),
            rounds_crop=True,
        )

    def at(self, side: int) -> Self:
        """The same view of a picture, at another size."""
        return replace(self, side=side, edge=self.edge and self.edge * side // self.side)

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """[side, side, 3] bytes."""
        picture = picture.convert("RGB")
        if self.edge is None:
            return np.asarray(picture.resize((self.side,) * 2, self.resample))
        # Resizing all of a thin strip could take gigabytes.
        shorter = min(picture.size)
        picture = self._middle(picture, [min(x, _LONGEST_RATIO * shorter) for x in picture.size])
        width, height = (self.edge * length // shorter for length in picture.size)
        resized = picture.resize((width, height), self.resample)
        return np.asarray(self._middle(resized, [self.side] * 2))

    def _middle(self, picture: Image.Image, size: list[int]) -> Image.Image:
        spare = (whole - kept for whole, kept in zip(picture.size, size, strict=True))
        left, top = (round(x / 2) if self.rounds_crop else x // 2 for x in spare)
        return picture.crop((left, top, left + size[0], top + size[1]))


def _side(size: int | Mapping[str, int]) -> int:
    (side,) = {size} if isinstance(size, int) else {x for x in size.values() if x is not None}
    return side
