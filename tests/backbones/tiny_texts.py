"""Tiny checkpoints that read texts, with seeded random weights, and what PyTorch makes of them.

To record those again, with the `bench` extra: python -m tests.backbones.tiny_texts
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from tests.backbones.tiny import COLOURS, write_pictures

RECORDED = Path(__file__).parents[1] / "reference/text_backbones.json"
TOPICS = ("card", "loan", "rain", "song", "taxi", "soup")
FILLERS = ("a", "of", "photo", "my", "the", "please", "now", "is", "where", "new", "old", "help")
WORDS = ("[CLS]", "[PAD]", "</s>", "[UNK]", "[MASK]", *TOPICS, *FILLERS)
TEXTS = ["where is my card", "", "  NEW song?  ", "雨", "the old taxi " * 15, "soup " * 200]
LIMIT = 80
SIZES = {"hidden_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
SIZES |= {"intermediate_size": 20, "layer_norm_eps": 1e-6, "vocab_size": len(WORDS)}
TEXT = SIZES | {"max_position_embeddings": 90}
BERT = TEXT | {"model_type": "bert", "type_vocab_size": 2}
CONFIGS = {
    "bert": (BERT, "mean_tokens", True),
    "bert-cls": (BERT, "cls_token", False),
    "bert-max": (BERT, "max_tokens", False),
    "mpnet": (
        TEXT | {"model_type": "mpnet", "relative_attention_num_buckets": 32},
        "mean_tokens",
        True,
    ),
    "siglip": (
        {"model_type": "siglip", "text_config": SIZES | {"max_position_embeddings": 12}}
        | {"vision_config": SIZES | {"image_size": 32, "patch_size": 8}},
        None,
        True,
    ),
}
PROMPTS = {"prompts": {"q": "Please help "}, "default_prompt_name": "q"}
VARIANTS = {
    "bert-saved-anew": {
        "sentence_bert_config.json": {"max_seq_length": None},
        "tokenizer_config.json": {"model_max_length": 30},
    },
    "bert-prompted": {"config_sentence_transformers.json": PROMPTS},
    "bert-truncated": {"config_sentence_transformers.json": {"truncate_dim": 5}},
    "siglip-2": {"tokenizer_config.json": {"pad_token": "[PAD]", "do_lower_case": True}},
    "siglip-nested": {
        "processor_config.json": {
            "image_processor": {"image_processor_type": "SiglipImageProcessor"}
            | {"size": {"height": 37, "width": 37}}
        }
    },
}
"""What each changes in the files of the checkpoint that its name starts with."""


def change_files(folder, changes):
    for file, changed in changes.items():
        content = json.loads((folder / file).read_text()) if (folder / file).exists() else {}
        (folder / file).write_text(json.dumps(content | changed))
    return folder


def write_variant(folder, name, shapes=None):
    write_text_checkpoint(folder, name.partition("-")[0], shapes)
    if name == "siglip-2":  # Its tokenizer.json keeps capitals.
        change_files(folder, {"tokenizer.json": {"normalizer": None}})
    return change_files(folder, VARIANTS[name])


def write_text_checkpoint(folder, name="bert", shapes=None):
    """All words but the topics are alike, and outweigh positions and layers."""
    kind = CONFIGS[name][0]["model_type"]
    shapes = shapes or json.loads(RECORDED.read_text())["shapes"][kind]
    _write_configs(folder, name)

    def array(key, shape):
        values = np.random.RandomState(zlib.crc32(key.encode())).normal(size=shape)
        if "word_emb" in key:
            topics = np.linalg.qr((values - values.mean(1, keepdims=True)).T)[0].T * 6
            return np.where(np.isin(WORDS, TOPICS)[:, None], topics, topics[0] + 0.15 * values)
        if "position_emb" in key or "type_emb" in key:
            return 0.1 * values
        if "relative" in key or "token_emb" in key:
            return values
        if len(shape) > 1:
            return 0.3 * values / np.sqrt(values[0].size)
        return 0.05 * values if key.endswith("bias") else np.exp(0.1 * values)

    weights = {key: array(key, shape).astype(np.float32) for key, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


def tickets(each, seed=0, topics=TOPICS[:3]):
    """Distinct texts, each with its topic among some fillers, and their labels."""
    random = np.random.RandomState(seed)
    labels = np.repeat(topics, each)
    texts = [" ".join(random.permutation([x, *random.choice(FILLERS, 5)])) for x in labels]
    return texts, labels


def _write_configs(folder, name):
    config, pooling, normalises = CONFIGS[name]
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    tokenizer = Tokenizer(models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A </s>" if pooling else "$A </s>", special_tokens=[("[CLS]", 0), ("</s>", 2)]
    )
    tokenizer.enable_truncation(8)  # Real files carry settings that their libraries override.
    tokenizer.save(str(folder / "tokenizer.json"))
    layers = {"Transformer": "", "Pooling": "1_Pooling"} | {"Normalize": "2_Normalize"}
    listed = [
        {"idx": x, "name": str(x), "path": path, "type": f"sentence_transformers.models.{kind}"}
        for x, (kind, path) in enumerate(layers.items())
    ]
    modes = {f"pooling_mode_{x}": x == pooling for x in ("cls_token", "mean_tokens", "max_tokens")}
    reader = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"}
    files = {"config.json": config, "tokenizer_config.json": reader}
    if pooling:
        files["modules.json"] = listed[: 2 + normalises]
        files["1_Pooling/config.json"] = {"word_embedding_dimension": 32, **modes}
        files["sentence_bert_config.json"] = {"max_seq_length": LIMIT, "do_lower_case": False}
    else:
        reader |= {"pad_token": "</s>", "model_max_length": 12}
        size = {"size": {"height": 32, "width": 32}, "resample": 3, **COLOURS}
        files["preprocessor_config.json"] = {"image_processor_type": "SiglipImageProcessor", **size}
    for file, content in files.items():
        (folder / file).write_text(json.dumps(content))


def _record(root):
    import transformers

    from experiments.in_pytorch import original_features, original_text_features

    shapes, features = {}, {}
    for name, (config, *_) in CONFIGS.items():
        _write_configs(scratch := root / "shapes" / name, name)
        model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(scratch))
        model.save_pretrained(scratch)
        weights = load_file(scratch / "model.safetensors")
        own = shapes[config["model_type"]] = {key: list(x.shape) for key, x in weights.items()}
        folder = str(write_text_checkpoint(root / name, name, own))
        texts = [f"a photo of a {x}." for x in TOPICS] if name == "siglip" else TEXTS
        features[name] = original_text_features(folder, texts)
    for side in (None, 48):
        features[f"siglip {side}"] = original_features(folder, write_pictures(root), side)
    for name in VARIANTS:
        kind = name.partition("-")[0]
        folder = str(write_variant(root / name, name, shapes[kind]))
        if name == "siglip-nested":
            features[name] = original_features(folder, write_pictures(root))
        else:
            captions = [f"a photo of a {x}." for x in TOPICS]
            features[name] = original_text_features(folder, TEXTS if kind == "bert" else captions)
    features = {name: x[:, :8].astype(float).round(6).tolist() for name, x in features.items()}
    RECORDED.write_text(json.dumps({"shapes": shapes, "features": features}) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _record(Path(scratch))
