"""Brings a picture to a backbone's size, with the very roundings of the backbone's own library."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from PIL import Image

_LONGEST_RATIO = 50
_STRETCHED_FROM = 384
"""From this size on, a processor with a `crop_pct` doesn't crop."""
_BICUBIC = Image.Resampling.BICUBIC
_DEFAULTS: dict[str, dict[str, Any]] = {
    "vit": {"size": 224},
    "siglip": {"size": 224, "resample": _BICUBIC},
    "convnext": {"size": 384, "resample": _BICUBIC, "crop_pct": 224 / 256},
    "bit": {
        **{"size": 224, "resample": _BICUBIC, "do_center_crop": True, "crop_size": 224},
        "image_mean": (0.48145466, 0.4578275, 0.40821073),
        "image_std": (0.26862954, 0.26130258, 0.27577711),
    },
}
"""What each of the processors of `transformers` takes for the keys that its config lacks."""
_USUAL_PROCESSORS = {"dinov2": "bit", "resnet": "convnext"}


class Viewing(NamedTuple):
    """How a backbone is shown its inputs. A saved folder keeps this, and so its features.

    Attributes:
        crop: Whether it may keep only the middle.
        is_former: Whether it is as for classifiers of formats 1 to 7, and runs of 1 to 5. Those
            took no defaults from the kind of processor, and didn't stretch a 16-bit image's levels.
        is_complete: Whether it follows prompts, the settings of tokenisers, `processor_config.json`
            and all of a 16-bit image. Classifiers of formats to 9, and runs to 7, didn't.
        bfloat16: Whether a transformer's dense layers multiply in that type.
    """

    crop: bool = True
    is_former: bool = False
    is_complete: bool = False
    bfloat16: bool = False


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """Scales the shorter edge to `edge` and crops a square of `side`, or with no edge stretches.

    Attributes:
        squeezes: Whether both edges are scaled to `edge`.
    """

    side: int
    edge: int | None
    resample: Image.Resampling
    mean: tuple[float, ...]
    std: tuple[float, ...]
    rounds_crop: bool = False
    squeezes: bool = False

    @classmethod
    def of_transformers(
        cls, given: Mapping[str, Any], kind: str, *, is_former: bool = False
    ) -> Self:
        """From the `preprocessor_config.json` of a model of some `kind`."""
        named = str(
            given.get("image_processor_type") or given.get("feature_extractor_type")
        ).lower()
        processor = next(
            (x for x in _DEFAULTS if named.startswith(x)), _USUAL_PROCESSORS.get(kind, kind)
        )
        config: dict[str, Any] = {
            "resample": Image.Resampling.BILINEAR,
            "image_mean": 0.5,
            "image_std": 0.5,
        }
        config |= {} if is_former else _DEFAULTS[processor]
        config |= {name: value for name, value in given.items() if value is not None}
        side, edge, squeezes = _side(size := config["size"]), None, False
        if config.get("crop_pct") and side < _STRETCHED_FROM:
            edge = int(side / config["crop_pct"])
        elif config.get("do_center_crop"):
            is_edge = processor == "bit" if isinstance(size, int) else "shortest_edge" in size
            side, edge, squeezes = _side(config["crop_size"]), side, not is_edge
        mean, std = config["image_mean"], config["image_std"]
        if not config.get("do_normalize", True):
            mean, std = 0.0, 1.0
        # The models divide bytes by 255 themselves.
        factor = (
            255 * config.get("rescale_factor", 1 / 255) if config.get("do_rescale", True) else 255
        )
        mean, std = (np.broadcast_to(x, 3) / (1 if is_former else factor) for x in (mean, std))
        return cls(
            side=side,
            edge=edge,
            resample=Image.Resampling(config["resample"]),
            mean=tuple(mean.tolist()),
            std=tuple(std.tolist()),
            squeezes=squeezes,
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

    def at(self, side: int, viewing: Viewing) -> Self:
        """The same view of a picture at another size, or the whole picture."""
        edge = self.edge * side // self.side if self.edge and viewing.crop else None
        return replace(self, side=side, edge=edge)

    def share_cropped(self, height: int, width: int) -> float:
        """How much of a picture of this size is never seen."""
        shape = 1 if self.squeezes else min(height, width) / max(height, width)
        return 1 - shape * min(self.side / self.edge, 1) ** 2 if self.edge else 0

    def __call__(self, picture: Image.Image) -> np.ndarray:
        """[side, side, 3] bytes."""
        picture = picture.convert("RGB")
        if self.edge is None:
            return np.asarray(picture.resize((self.side,) * 2, self.resample))
        if self.squeezes:
            picture = picture.resize((self.edge,) * 2, self.resample)
        shorter = min(picture.size)
        if max(picture.size) > (longest := _LONGEST_RATIO * shorter):
            # Resizing all of a thin strip could take gigabytes.
            picture = self._middle(picture, [min(x, longest) for x in picture.size])
        width, height = (self.edge * length // shorter for length in picture.size)
        resized = picture.resize((width, height), self.resample)
        return np.asarray(self._middle(resized, [self.side] * 2))

    def _middle(self, picture: Image.Image, size: list[int]) -> Image.Image:
        spare = (whole - kept for whole, kept in zip(picture.size, size, strict=True))
        left, top = (round(x / 2) if self.rounds_crop else x // 2 for x in spare)
        return picture.crop((left, top, left + size[0], top + size[1]))


def _side(size: Any) -> int:
    """From one number, a list of two, or a dict of them."""
    sides = {*np.ravel([*size.values()] if isinstance(size, Mapping) else size).tolist()} - {None}
    if len(sides) != 1:
        raise ValueError(f"its size {size} is not a square")
    return sides.pop()
