"""A checkpoint's features from its own PyTorch library, to compare ours with."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image


def original_features(name: str, files: Sequence[Path], side: int | None = None) -> np.ndarray:
    """[files, features] from a repository or a folder. Only transformers take another `side`."""
    import torch

    pictures = [Image.open(file).convert("RGB") for file in files]
    with torch.no_grad():
        if "timm" in name:
            return _from_timm(name, pictures)
        return _from_transformers(name, pictures, side)


def original_text_features(name: str, texts: list[str]) -> np.ndarray:
    """[texts, features] from `sentence-transformers`, or from SigLIP's text transformer."""
    import torch
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel, AutoTokenizer

    if "siglip" not in name:
        return SentenceTransformer(name, device="cpu").encode(texts)
    model, tokenizer = AutoModel.from_pretrained(name).eval(), AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
    with torch.no_grad():
        return _unit(model.text_model(tokens["input_ids"]).pooler_output)


def _unit(features: Any) -> np.ndarray:
    return (features / features.norm(dim=1, keepdim=True)).numpy()


def _from_timm(name: str, pictures: list[Image.Image]) -> np.ndarray:
    import timm
    import torch

    place = "local-dir" if Path(name).is_dir() else "hf-hub"
    model: Any = timm.create_model(f"{place}:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    hidden = model.forward_features(torch.stack([transform(picture) for picture in pictures]))
    return model.forward_head(hidden, pre_logits=True).numpy()


def _from_transformers(name: str, pictures: list[Image.Image], side: int | None) -> np.ndarray:
    from transformers import AutoImageProcessor, AutoModel

    model = AutoModel.from_pretrained(name).eval()
    processor = AutoImageProcessor.from_pretrained(name, backend="pil")
    sizes = {}
    if side and processor.do_center_crop:
        edge = processor.size["shortest_edge"] * side // processor.crop_size["height"]
        sizes = {"size": {"shortest_edge": edge}, "crop_size": {"height": side, "width": side}}
    elif side:
        sizes = {"size": {"height": side, "width": side}}
    pixels = processor(pictures, return_tensors="pt", **sizes)["pixel_values"]
    if model.config.model_type == "siglip":
        return _unit(model.vision_model(pixels, interpolate_pos_encoding=True).pooler_output)
    if model.config.model_type == "resnet":
        return model(pixels).pooler_output.flatten(1).numpy()
    options = {"interpolate_pos_encoding": True} if model.config.model_type == "vit" else {}
    return model(pixels, **options).last_hidden_state[:, 0].numpy()
