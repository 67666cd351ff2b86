"""From a checkpoint's config to a Flax module, and from its PyTorch weights to the module's."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from metalearn.backbones.preprocessing import Preprocessing
from metalearn.backbones.tokenising import SentenceOptions
from metalearn.models.resnet import ResNet
from metalearn.models.siglip import SiglipImages, SiglipTexts
from metalearn.models.text_transformer import TextTransformer
from metalearn.models.vision_transformer import VisionTransformer

Config = Mapping[str, Any]
Path = tuple[str, ...]


class Architecture(NamedTuple):
    """One kind of model.

    Attributes:
        build: Makes the module, from the config and an image model's `Preprocessing` or a text
            model's `SentenceOptions`.
        source: Names the PyTorch layer or array of a Flax one.
    """

    build: Callable[[Config, Any], nn.Module]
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
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "vision_use_head": True,
}
"""Options that the modules have only one value of."""
_OUTSIDE_BLOCKS = {
    "patches": "embeddings.patch_embeddings.projection",
    "class_token": "embeddings.cls_token",
    "positions": "embeddings.position_embeddings",
    "norm": "layernorm",
}
_QKV = ("query", "key", "value")
_ATTENTION = {name: f"attention.attention.{name}" for name in _QKV} | {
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
_TEXT_BLOCK = {"up": "intermediate.dense", "down": "output.dense", "norm2": "output.LayerNorm"}
_BERT_BLOCK = _TEXT_BLOCK | {name: f"attention.self.{name}" for name in _QKV}
_BERT_BLOCK |= {"output": "attention.output.dense", "norm1": "attention.output.LayerNorm"}
_MPNET_BLOCK = _TEXT_BLOCK | {name: f"attention.attn.{name[0]}" for name in (*_QKV, "output")}
_MPNET_BLOCK |= {"norm1": "attention.LayerNorm"}
_OUTSIDE_TEXT_BLOCKS = {
    "words": "embeddings.word_embeddings.weight",
    "types": "embeddings.token_type_embeddings.weight",
    "positions": "embeddings.position_embeddings.weight",
    "distances": "encoder.relative_attention_bias.weight",
    "norm": "embeddings.LayerNorm",
}
_SIGLIP_BLOCK = {name: f"self_attn.{name[0]}_proj" for name in _QKV} | {
    "output": "self_attn.out_proj",
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "up": "mlp.fc1",
    "down": "mlp.fc2",
}
_OUTSIDE_SIGLIP_IMAGES = {
    "patches": "embeddings.patch_embedding",
    "norm": "post_layernorm",
    "probe": "head.probe",
    **{f"pool_{name}": f"head.attention.in_proj#{third}" for third, name in enumerate(_QKV)},
    "pool_output": "head.attention.out_proj",
    "pool_norm2": "head.layernorm",
    "pool_up": "head.mlp.fc1",
    "pool_down": "head.mlp.fc2",
}
_OUTSIDE_SIGLIP_TEXTS = {
    "words": "embeddings.token_embedding.weight",
    "norm": "final_layer_norm",
    "head": "head",
}
_SIGLIP_DEFAULTS = {
    "hidden_size": 768,
    "intermediate_size": 3072,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "layer_norm_eps": 1e-6,
    "image_size": 224,
    "patch_size": 16,
    "vocab_size": 32000,
    "max_position_embeddings": 64,
}
"""Its configs leave out what is as in the base model."""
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
    name, _, third = re.sub(r"(#\d)\.(\w+)", r"_\2\1", name).partition("#")
    array = np.asarray(weights[name], np.float32)
    if third:  # PyTorch's own attention keeps its query, key and value in one array.
        array = np.split(array, 3)[int(third)]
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


def _in_transformer(
    block: Mapping[str, str], outside: Mapping[str, str] = _OUTSIDE_BLOCKS, blocks: str = "layer"
) -> Callable[[str], str]:
    def source(layer: str) -> str:
        number, _, part = layer.partition("_")
        return outside.get(layer) or f"encoder.{blocks}.{number}.{block[part]}"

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


def _siglip_tower(config: Config) -> dict[str, Any]:
    _check_usual(config, "gelu_pytorch_tanh")
    return _sizes(_SIGLIP_DEFAULTS | dict(config))


def _siglip_images(config: Config, preprocessing: Preprocessing) -> nn.Module:
    own = _SIGLIP_DEFAULTS | config["vision_config"]
    sizes: Any = _siglip_tower(own) | {"mean": preprocessing.mean, "std": preprocessing.std}
    patch = own["patch_size"]
    return SiglipImages(**sizes, patch=patch, grid=own["image_size"] // patch)


def _siglip_texts(config: Config, options: None) -> nn.Module:
    own = _SIGLIP_DEFAULTS | config["text_config"]
    tables = {"vocabulary": own["vocab_size"], "positions": own["max_position_embeddings"]}
    outputs = own.get("projection_size") or own["hidden_size"]
    return SiglipTexts(**_siglip_tower(own), **tables, outputs=outputs)


def _in_siglip(tower: str, outside: Mapping[str, str]) -> Callable[[str], str]:
    outside = {"positions": "embeddings.position_embedding.weight", **outside}
    source = _in_transformer(_SIGLIP_BLOCK, outside, "layers")
    return lambda layer: f"{tower}.{source(layer)}"


def _text_transformer(config: Config, options: SentenceOptions) -> nn.Module:
    _check_usual(config, "gelu")
    is_mpnet = config["model_type"] == "mpnet"
    return TextTransformer(
        **_sizes(config),
        vocabulary=config["vocab_size"],
        positions=config["max_position_embeddings"],
        first_position=2 if is_mpnet else 0,
        token_types=0 if is_mpnet else config["type_vocab_size"],
        distance_buckets=config["relative_attention_num_buckets"] if is_mpnet else 0,
        pooling=options.pooling,
        normalises=options.normalises,
        outputs=min(options.outputs or config["hidden_size"], config["hidden_size"]),
    )


def _sizes(config: Config) -> dict[str, Any]:
    return {
        "width": config["hidden_size"],
        "hidden_width": config["intermediate_size"],
        "depth": config["num_hidden_layers"],
        "heads": config["num_attention_heads"],
        "epsilon": config["layer_norm_eps"],
    }


TEXT_ARCHITECTURES = {
    "bert": Architecture(_text_transformer, _in_transformer(_BERT_BLOCK, _OUTSIDE_TEXT_BLOCKS)),
    "mpnet": Architecture(_text_transformer, _in_transformer(_MPNET_BLOCK, _OUTSIDE_TEXT_BLOCKS)),
}
"""By the `model_type` of a config."""
CAPTION_ARCHITECTURES = {
    "siglip": Architecture(_siglip_texts, _in_siglip("text_model", _OUTSIDE_SIGLIP_TEXTS))
}
"""The other half of those image models that also read texts."""
ARCHITECTURES = {
    "siglip": Architecture(_siglip_images, _in_siglip("vision_model", _OUTSIDE_SIGLIP_IMAGES)),
    "dinov2": Architecture(_transformer, _in_transformer(_DINO_BLOCK)),
    "vit": Architecture(_transformer, _in_transformer(_VIT_BLOCK)),
    "resnet": Architecture(_resnet, _in_resnet),
    **dict.fromkeys(_TIMM_DEPTHS, Architecture(_timm_resnet, _in_timm_resnet)),
}
"""By the `model_type` of a config, or by timm's `architecture`."""
