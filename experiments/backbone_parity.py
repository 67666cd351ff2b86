"""The largest difference between our features and PyTorch's, from the same inputs.

pip install ".[bench]"
python -m experiments.backbone_parity photos/ intents/clinc150/test.csv
"""

import re
from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row
from experiments.in_pytorch import original_features, original_text_features
from experiments.intents import BACKBONES, Texts, added
from metalearn.backbones import load_backbone

SIGLIP = "google/siglip-base-patch16-224"
CASES = [
    ("facebook/dinov2-small", None),
    ("facebook/dinov2-small", 112),
    ("google/vit-base-patch16-224", None),
    ("timm/resnet18.a1_in1k", None),
    ("microsoft/resnet-50", None),
    (SIGLIP, None),
]
_ODD_TEXTS = ["", "Où est ma carte? 我的卡在哪里 🙂", "a long text " * 40, "a longer one " * 300]


def _compared(ours: np.ndarray | None, theirs: np.ndarray) -> Row:
    difference, largest = np.abs(ours - theirs).max(), np.abs(theirs).max()
    return {"largest_difference": float(difference), "largest_feature": float(largest)}


def main(photos: Path, table: Path, /, only: str = "", out: Path = RESULTS) -> Row:
    """Adds to `backbone_parity.json`, for the JPEG files in a folder and a table's first texts.

    With `only`, it measures the backbones whose names have that pattern in them.
    """
    files, texts = sorted(photos.rglob("*.jpg")), Texts.read(table)
    found: Row = {"files": len(files)}
    for name, side in (case for case in CASES if re.search(only, case[0])):
        backbone = load_backbone(name, image_size=side)
        theirs = original_features(name, files, side)
        found[f"{name} at {backbone.image_size}"] = _compared(backbone.embed(files), theirs)
    if re.search(only, SIGLIP):
        names = [name.replace("_", " ") for name in sorted(set(texts.labels))[:8]]
        theirs = original_text_features(SIGLIP, [f"a photo of a {name}." for name in names])
        found[f"{SIGLIP} at names"] = _compared(load_backbone(SIGLIP).embed_names(names), theirs)
    some = texts.texts[:100] + _ODD_TEXTS
    for name in (name for name in BACKBONES if re.search(only, name)):
        theirs = original_text_features(name, some)
        found[f"{name} at texts"] = _compared(load_backbone(name).embed(some), theirs)
    return added("backbone_parity", found, out)


if __name__ == "__main__":
    tyro.cli(main)
