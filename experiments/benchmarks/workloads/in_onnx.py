"""The workloads on texts, in ONNX Runtime on the CPU."""

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from experiments.benchmarks.workloads import common
from experiments.benchmarks.workloads.common import Job


def build(workload: str, version: str, *, exact: bool) -> Job:
    """Batches of texts of like length, and then a linear head."""
    texts = common.inputs(workload, exact=exact)["texts"].tolist()
    session = onnxruntime.InferenceSession(
        hf_hub_download(common.MINILM_IN_ONNX, "onnx/model.onnx"),
        providers=["CPUExecutionProvider"],
    )
    tokenizer = Tokenizer.from_file(hf_hub_download(common.MINILM, "tokenizer.json"))
    tokenizer.no_padding()
    size, head = int(version.removeprefix("batches_of_")), np.ones((384, 2), np.float32)

    def run() -> np.ndarray:
        tokens = [tokenizer.encode(text).ids for text in texts]
        order, features = np.argsort(list(map(len, tokens))), np.empty((len(texts), 384), "f")
        for start in range(0, len(texts), size):
            rows = order[start : start + size]
            ids = np.zeros((len(rows), len(tokens[rows[-1]])), np.int64)
            for place, row in enumerate(rows):
                ids[place, : len(tokens[row])] = tokens[row]
            given = {"input_ids": ids, "attention_mask": ids.clip(max=1), "token_type_ids": 0 * ids}
            features[rows] = (session.run(None, given)[0] * (ids > 0)[..., None]).sum(1)
        features /= np.linalg.norm(features, axis=1, keepdims=True)
        odds = np.exp(features @ head)
        return features if exact else odds / odds.sum(1, keepdims=True)

    return Job(run)
