"""Turns texts into tokens, and finds how a checkpoint pools them, as sentence-transformers does."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from metalearn.backbones.checkpoint import Checkpoint
from metalearn.errors import InputError
from metalearn.text import counted

TOKENIZER = "tokenizer.json"
_MODULES, _SETTINGS = "modules.json", "sentence_bert_config.json"
_POOLING = {"cls_token": "cls", "mean_tokens": "mean", "max_tokens": "max"}
_FOLLOWED = {"max_seq_length", "do_lower_case", "unpad_inputs"}
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_LETTERS_IN_A_TOKEN = 100
"""No token is longer, so the rest of a huge text needn't be read."""

logger = logging.getLogger(__name__)


class SentenceOptions(NamedTuple):
    """What a checkpoint says of its texts. A plain BERT says nothing, and gets mean pooling.

    Attributes:
        limit: The most tokens that it reads of a text, if it has a limit of its own.
        files: The files that say all that.
        prompt: What goes before each text.
        outputs: How many of its first features it keeps, if not all.
    """

    pooling: Any = "mean"
    normalises: bool = False
    limit: int | None = None
    lower_case: bool = False
    files: tuple[str, ...] = ()
    prompt: str = ""
    outputs: int | None = None

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        """Raises `ValueError` for a kind of pooling, or a further layer, that isn't supported."""
        if not checkpoint.has(_MODULES):
            return cls()
        layers = {x["type"].rpartition(".")[2]: x["path"] for x in checkpoint.read(_MODULES, list)}
        if others := layers.keys() - {"Transformer", "Pooling", "Normalize"}:
            raise ValueError(f"it has a {min(others)} layer")
        pooling = checkpoint.read(file := f"{layers['Pooling']}/config.json")
        settings = checkpoint.settings(_SETTINGS)
        files = (_MODULES, file, *[_SETTINGS] * checkpoint.has(_SETTINGS))
        chosen = (x.removeprefix("pooling_mode_") for x in pooling if pooling[x] is True)
        modes = "+".join(_POOLING.get(x, x) for x in chosen if x != "include_prompt")
        if (mode := pooling.get("pooling_mode", modes)) not in _POOLING.values():
            raise ValueError(f"its pooling is {mode}")
        limit, lower_case = settings.get("max_seq_length"), settings.get("do_lower_case", False)
        return cls(mode, "Normalize" in layers, limit, lower_case, files)

    def completed(self, checkpoint: Checkpoint) -> Self:
        """With what its tokeniser and its model's own settings say. It raises as `of` does."""
        tokenizer = tokenizer_settings(checkpoint)
        limit = self.limit or tokenizer.get("model_max_length")
        if not self.files:
            return self._replace(limit=limit)
        for name, value in checkpoint.settings(_SETTINGS).items():
            if value and name not in _FOLLOWED and value != _USUAL_SETTINGS.get(name):
                raise ValueError(f"its {name} is {value}")
        model = checkpoint.settings("config_sentence_transformers.json")
        prompt = model["prompts"][key] if (key := model.get("default_prompt_name")) else ""
        if prompt and not checkpoint.read(self.files[1]).get("include_prompt", True):
            raise ValueError("its pooling leaves out the prompt")
        return self._replace(limit=limit, prompt=prompt or "", outputs=model.get("truncate_dim"))


def tokenizer_settings(checkpoint: Checkpoint) -> dict[str, Any]:
    """Raises `ValueError` for a tokeniser that cuts or pads a text at its start."""
    settings = checkpoint.settings("tokenizer_config.json")
    for name in ("truncation_side", "padding_side"):
        if settings.get(name) == "left":
            raise ValueError(f"its {name} is left")
    return settings


@dataclass(frozen=True)
class Tokeniser:
    """A checkpoint's tokeniser. With a `padding` token, every text is filled up to the `limit`."""

    checkpoint: Checkpoint
    limit: int
    lower_case: bool = False
    padding: str | None = None
    prompt: str = ""

    def __call__(self, texts: Iterable[str]) -> list[list[int]]:
        """Each text's tokens. It warns of those that are cut short."""
        most, texts = _LETTERS_IN_A_TOKEN * self.limit, [text.strip() for text in texts]
        tokens = [self._encoded(self.prompt + text).ids for text in texts]
        if cut := sum(
            len(x) > self.limit or len(y) > most for x, y in zip(tokens, texts, strict=True)
        ):
            logger.warning(
                "Cut %s of %s short, as %s reads only the first %d tokens of each.",
                *(f"{cut:,}", counted(len(texts), "text"), self.checkpoint.name, self.limit),
            )
        # The last token marks the end, so it is kept.
        tokens = [[*x[:-1][: self.limit - 1], *x[-1:]] for x in tokens]
        filler = [] if self.padding is None else [self._tokenizer.token_to_id(self.padding)]
        if None in filler:
            raise InputError(f"The {TOKENIZER} of {self.checkpoint.name} lacks {self.padding}.")
        return [x + filler * (self.limit - len(x)) for x in tokens]

    def unknown_shares(self, texts: Iterable[str]) -> np.ndarray:
        """For each text, the share of its letters and signs that become the unknown token.

        One token may stand for a whole sentence in an unknown script, so tokens aren't counted.
        """
        name = getattr(self._tokenizer.model, "unk_token", None) or "<unk>"
        unknown, shares = self._tokenizer.token_to_id(name), []
        for text in texts:
            found = self._encoded(text.strip())
            sizes = np.array([end - start for start, end in found.offsets[: self.limit]])
            is_unknown = np.array([x == unknown for x in found.ids[: self.limit]], bool)
            shares.append(sizes[is_unknown].sum() / max(sizes.sum(), 1))
        return np.array(shares)

    def _encoded(self, text: str) -> Any:
        start = text[: _LETTERS_IN_A_TOKEN * self.limit]
        return self._tokenizer.encode(start.lower() if self.lower_case else start)

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer

        path = self.checkpoint.path(TOKENIZER)
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # The library raises nothing more exact.
            raise InputError(f"{path} is damaged ({error}). Get it again.") from error
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
