"""The largest difference between our features and PyTorch's, from the same image files.

pip install ".[bench]"
python -m experiments.backbone_parity photos/
"""

from pathlib import Path

import numpy as np
import tyro

from experiments.figures import RESULTS, Row, write_json
from experiments.in_pytorch import original_features
from metalearn.backbones import load_backbone

CASES = [
    ("facebook/dinov2-small", None),
    ("facebook/dinov2-small", 112),
    ("google/vit-base-patch16-224", None),
    ("timm/resnet18.a1_in1k", None),
    ("microsoft/resnet-50", None),
]


def main(photos: Path, /, out: Path = RESULTS) -> Row:
    """Writes `backbone_parity.json`, for the JPEG files in and below a folder."""
    files = sorted(photos.rglob("*.jpg"))
    found: Row = {"files": len(files)}
    for name, side in CASES:
        backbone, theirs = (
            load_backbone(name, image_size=side),
            original_features(name, files, side),
        )
        found[f"{name} at {backbone.image_size}"] = {
            "largest_difference": float(np.abs(backbone.embed(files) - theirs).max()),
            "largest_feature": float(np.abs(theirs).max()),
        }
    write_json(out / "backbone_parity.json", found)
    return found


if __name__ == "__main__":
    tyro.cli(main)
