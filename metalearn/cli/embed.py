"""`metalearn embed`."""

from dataclasses import dataclass
from typing import Any

from metalearn.cli.common import say
from metalearn.runs.settings import schema
from metalearn.runs.settings.setting import setting


@dataclass(frozen=True, kw_only=True)
class Embed:
    """Write a pre-trained model's features of images or texts, with their names and any classes."""

    data: str
    """A folder of images or a table of texts, with or without classes; or what `run` takes."""
    out: str
    """The .npz file to write."""
    trunk: str | None = setting(
        None,
        "The pre-trained model (backbone): hf:NAME on the Hugging Face hub, or hf:FOLDER. By "
        "default it is DINOv2-small for images, and MiniLM for texts.",
    )
    image_size: int | None = setting(
        None,
        "The side that images are resized to, by default the backbone's own. Smaller is faster, "
        "and less accurate.",
    )
    crop: bool = setting(
        True,
        "Let the backbone keep only the middle of each image, as it was trained to. --no-crop "
        "squeezes all of it into the square.",
    )
    reading: schema.ReadingOptions

    def execute(self, typed: dict[str, Any]) -> None:
        from metalearn.runs import embed
        from metalearn.training import default_devices

        default_devices()
        arrays = embed(
            self.data,
            trunk=self.trunk,
            out=self.out,
            image_size=self.image_size,
            crop=self.crop,
            **vars(self.reading),
        )
        count, width = arrays["x"].shape
        say(f"Wrote {width} features of each of {count:,} inputs to {self.out}.")
