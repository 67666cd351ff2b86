"""Tiny checkpoints with seeded random weights, and what PyTorch makes of them.

To record those again, with the `bench` extra: python -m tests.backbones.tiny
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from safetensors.numpy import save_file

RECORDED = Path(__file__).parents[1] / "reference/backbones.json"
COLOURS = {"image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
TRANSFORMER = {"hidden_size": 12, "num_attention_heads": 3, "num_hidden_layers": 2}
RESNET = {"model_type": "resnet", "embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 2]}
CROPPED = {"image_processor_type": "ConvNextImageProcessor", "size": 32, "crop_pct": 0.875}
TIMM = {"input_size": [3, 40, 40], "interpolation": "bicubic", "crop_pct": 0.95, "num_classes": 0}
CONFIGS = {
    "dinov2": (
        TRANSFORMER
        | {"model_type": "dinov2", "mlp_ratio": 2, "patch_size": 7, "image_size": 63}
        | {"layer_norm_eps": 1e-6},
        {"image_processor_type": "BitImageProcessor", "do_center_crop": True, "resample": 3}
        | {"size": {"shortest_edge": 40}, "crop_size": {"height": 35, "width": 35}},
    ),
    "vit": (
        TRANSFORMER
        | {"model_type": "vit", "intermediate_size": 20, "patch_size": 8, "image_size": 32}
        | {"layer_norm_eps": 1e-12},
        {"image_processor_type": "ViTImageProcessor", "size": 32},
    ),
    "basic": (RESNET | {"layer_type": "basic"}, CROPPED | {"resample": 3}),
    "bottleneck": (RESNET | {"layer_type": "bottleneck"}, CROPPED | {"resample": 2}),
    "timm": (
        {"architecture": "resnet18", "num_classes": 0}
        | {"pretrained_cfg": TIMM | {"mean": COLOURS["image_mean"], "std": COLOURS["image_std"]}},
        None,
    ),
}
CASES = [*((name, None) for name in CONFIGS), ("dinov2", 70), ("vit", 48)]


def write_checkpoint(folder, name, shapes=None, seed=0):
    shapes = shapes or json.loads(RECORDED.read_text())["shapes"][name]
    _write_configs(folder, name)

    def array(key, shape):
        values = np.random.RandomState(zlib.crc32(key.encode()) ^ seed).normal(size=shape)
        if len(shape) > 1:
            return (
                values
                if "embeddings" in key and "proj" not in key
                else values / np.sqrt(values[0].size)
            )
        return 0.2 * values if key.endswith(("bias", "mean")) else np.exp(0.2 * values)

    weights = {key: array(key, shape).astype(np.float32) for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def write_pictures(folder):
    """Wide, tall and grey, with odd margins to crop."""
    random, files = np.random.RandomState(0), [folder / f"{number}.png" for number in range(3)]
    for file, shape in zip(files, [(50, 77, 3), (94, 61, 3), (23, 31)], strict=True):
        Image.fromarray(random.randint(0, 256, shape).astype(np.uint8)).save(file)
    return files


def _write_configs(folder, name):
    config, processor = CONFIGS[name]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if processor:
        (folder / "preprocessor_config.json").write_text(json.dumps(processor | COLOURS))


def _saved_shapes(folder, name):
    import timm
    import transformers
    from safetensors.numpy import load_file

    if name == "timm":
        weights = timm.create_model("resnet18", num_classes=0).state_dict()
    else:
        _write_configs(folder, name)
        config = transformers.AutoConfig.from_pretrained(folder)
        transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
        weights = load_file(folder / "model.safetensors")
    return {key: list(x.shape) for key, x in weights.items() if "num_batches" not in key}


def _record(root):
    from experiments.in_pytorch import original_features

    shapes = {name: _saved_shapes(root / name, name) for name in CONFIGS}
    files, features = write_pictures(root), {}
    for name, side in CASES:
        found = original_features(
            str(write_checkpoint(root / name, name, shapes[name])), files, side
        )
        features[f"{name} {side}"] = found[:, :16].astype(float).round(6).tolist()
    RECORDED.write_text(json.dumps({"shapes": shapes, "features": features}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _record(Path(scratch))
