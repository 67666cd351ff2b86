"""From a checkpoint's config to a Flax module, and from its PyTorch weights to the module's."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from metalearn.backbones.preprocessing import Preprocessing
from metalearn.models.resnet import ResNet
from metalearn.models.vision_transformer import VisionTransformer

Config = Mapping[str, Any]
Path = tuple[str, ...]


class Architecture(NamedTuple):
    """`build` makes the module. `source` names the PyTorch layer or array of a Flax one."""

    build: Callable[[Config, Preprocessing], nn.Module]
    source: Callable[[str], str]


_TIMM_DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_USUAL = {
    "num_channels": 3,
    "qkv_bias": True,
    "use_swiglu_ffn": False,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
"""Options that the modules have only one value of."""
_OUTSIDE_BLOCKS = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "norm": "layernorm",
}
_ATTENTION = {name: f"attention.attention.{name}" for name in ("query", "key", "value")} | {
    "output": "attention.output.dense"
}
_DINO_BLOCK = _ATTENTION | {
    "norm1": "norm1",
    "norm2": "norm2",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
    "scale1": "layer_scale1.lambda1",
    "scale2": "layer_scale2.lambda1",
}
_VIT_BLOCK = _ATTENTION | {
    "norm1": "layernorm_before",
    "norm2": "layernorm_after",
    "up": "intermediate.dense",
    "down": "output.dense",
}
_ARRAYS = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def converted(source: Callable[[str], str], path: Path, weights: Mapping[str, Any]) -> np.ndarray:
    """The array for a path of (collection, layer) or (collection, layer, array), but its shape."""
    name = ".".join([source(path[1]), *(_ARRAYS[array] for array in path[2:])])
    array = np.asarray(weights[name], np.float32)
    if path[-1] != "kernel":
        return array.squeeze()
    # PyTorch has [out, in, height, width], where Flax has [height, width, in, out].
    kernel = array.transpose(*range(2, array.ndim), 1, 0)
    return kernel.reshape(-1, len(array)) if path[1] == "patches" else kernel


def _check_usual(config: Config, activation: str) -> None:
    for name, usual in (_USUAL | {"hidden_act": activation}).items():
        if config.get(name, usual) != usual:
            raise ValueError(f"its {name} is {config[name]}")


def _transformer(config: Config, preprocessing: Preprocessing) -> nn.Module:
    _check_usual(config, "gelu")
    is_dino, width = config["model_type"] == "dinov2", config["hidden_size"]
    return VisionTransformer(
        width=width,
        hidden_width=int(width * config["mlp_ratio"]) if is_dino else config["intermediate_size"],
        depth=config["num_hidden_layers"],
        heads=config["num_attention_heads"],
        patch=config["patch_size"],
        grid=config["image_size"] // config["patch_size"],
        epsilon=config["layer_norm_eps"],
        scales_branches=is_dino,
        mean=preprocessing.mean,
        std=preprocessing.std,
    )


def _in_transformer(block: Mapping[str, str]) -> Callable[[str], str]:
    def source(layer: str) -> str:
        number, _, part = layer.partition("_")
        return _OUTSIDE_BLOCKS.get(layer) or f"encoder.layer.{number}.{block[part]}"

    return source


def _resnet(config: Config, preprocessing: Preprocessing) -> nn.Module:
    _check_usual(config, "relu")
    sizes = config["embedding_size"], tuple(config["hidden_sizes"]), tuple(config["depths"])
    is_bottleneck = config["layer_type"] == "bottleneck"
    return ResNet(*sizes, is_bottleneck, preprocessing.mean, preprocessing.std)


def _in_resnet(layer: str) -> str:
    kind = "normalization" if layer.endswith("_norm") else "convolution"
    if layer.startswith("stem"):
        return f"embedder.embedder.{kind}"
    stage, block, part = layer.split("_")[:3]
    place = part if part == "shortcut" else f"layer.{part}"
    return f"encoder.stages.{stage}.layers.{block}.{place}.{kind}"


def _timm_resnet(config: Config, preprocessing: Preprocessing) -> nn.Module:
    if config.get("model_args"):
        raise ValueError("it has model_args")
    is_bottleneck = (name := config["architecture"]) not in {"resnet18", "resnet34"}
    widths = (256, 512, 1024, 2048) if is_bottleneck else (64, 128, 256, 512)
    return ResNet(
        64, widths, _TIMM_DEPTHS[name], is_bottleneck, preprocessing.mean, preprocessing.std
    )


def _in_timm_resnet(layer: str) -> str:
    kind = "bn" if layer.endswith("_norm") else "conv"
    if layer.startswith("stem"):
        return f"{kind}1"
    stage, block, part = layer.split("_")[:3]
    if part == "shortcut":
        return f"layer{int(stage) + 1}.{block}.downsample.{1 if kind == 'bn' else 0}"
    return f"layer{int(stage) + 1}.{block}.{kind}{int(part) + 1}"


ARCHITECTURES = {
    "dinov2": Architecture(_transformer, _in_transformer(_DINO_BLOCK)),
    "vit": Architecture(_transformer, _in_transformer(_VIT_BLOCK)),
    "resnet": Architecture(_resnet, _in_resnet),
    **dict.fromkeys(_TIMM_DEPTHS, Architecture(_timm_resnet, _in_timm_resnet)),
}
"""By the `model_type` of a config, or by timm's `architecture`."""
