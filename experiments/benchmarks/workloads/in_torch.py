"""The workloads, in eager PyTorch."""

import math
import os
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from experiments.benchmarks.workloads import common
from experiments.benchmarks.workloads.common import Job

Tensors = dict[str, Tensor]

_LOOPED = 10
"""A loop over 1,000 small tasks or runs is timed on this many."""


def build(workload: str, version: str, *, exact: bool) -> Job:
    """One version of one workload."""
    if exact:  # Checks run side by side.
        torch.set_num_threads(1)
        torch.backends.cudnn.allow_tf32 = False
    is_double = exact and workload not in common.PRETRAINED
    torch.set_default_dtype(torch.float64 if is_double else torch.float32)
    torch.set_default_device(os.environ.get("BENCHMARK_DEVICE", "cpu"))
    arrays = common.inputs(workload, exact=exact)
    if workload == "text_training":
        return Job(_text_training(arrays["texts"].tolist(), exact))
    data = {name: torch.as_tensor(x) for name, x in arrays.items()}
    if workload == "backbone":
        return Job(_backbone(data["photos"], int(version.removeprefix("batches_of_"))))
    if workload in _STEPS:
        for name in (name for name in data if name.endswith("_x")):
            images = data[name].permute(0, 1, 4, 2, 3)
            data[name] = images if version == "channels_last" else images.contiguous()
        make, steps = _STEPS[workload]
        step = make(data, version, exact)
        return Job(lambda: np.array([step() for _ in range(steps if exact else 1)]))

    work = _frozen_tasks if workload == "frozen_tasks" else _noisy_runs
    total = len(data["support_x"])
    count, size = {"loop": (_LOOPED, 1), "chunked": (total, 100), "batched": (total, total)}[
        version
    ]

    def run() -> np.ndarray:
        rows = (slice(first, first + size) for first in range(0, count, size))
        return torch.cat([work(data, each, exact) for each in rows]).cpu().numpy()

    return Job(run, share=count / total)


def _first_weights(data: Tensors) -> list[Tensor]:
    """Each block's kernel, scale and bias, and then the head."""
    weights = []
    for block in range(4):
        kernel = data[f"kernel_{block}"].permute(3, 2, 0, 1).contiguous()
        weights += [kernel, torch.ones(len(kernel)), torch.zeros(len(kernel))]
    return [*weights, torch.zeros(common.WAYS, common.FEATURES + 1)]


def _loss(
    weights: Sequence[Tensor], images: Tensor, labels: Tensor, by_hand: bool = False
) -> Tensor:
    return _head_loss(weights[-1], _features(weights, images, by_hand), labels)


def _head_loss(head: Tensor, features: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(functional.linear(features, head[:, :-1], head[:, -1]), labels)


def _features(weights: Sequence[Tensor], images: Tensor, by_hand: bool = False) -> Tensor:
    hidden = images
    for block in range(4):
        kernel, scale, bias = weights[3 * block : 3 * block + 3]
        hidden = functional.conv2d(hidden, kernel, padding=1)
        if by_hand:
            variance, mean = torch.var_mean(hidden, (0, 2, 3), correction=0, keepdim=True)
            gain = scale[:, None, None] * (variance + 1e-5).rsqrt()
            hidden = torch.addcmul(bias[:, None, None] - mean * gain, hidden, gain)
        else:
            hidden = functional.batch_norm(hidden, None, None, scale, bias, training=True)
        hidden = functional.leaky_relu(functional.max_pool2d(hidden, 2))
    return hidden.permute(0, 2, 3, 1).flatten(1)


def _class_means(codes: Tensor, labels: Tensor) -> Tensor:
    members = functional.one_hot(labels, common.WAYS).to(codes.dtype)
    return members.mT @ codes / members.sum(1)[..., None]


def _noisy(weights: Tensor, exact: bool) -> Tensor:
    return weights if exact else weights.add(torch.randn_like(weights), alpha=common.WEIGHT_STD)


def _lml_step(data: Tensors, version: str, exact: bool) -> Callable[[], float]:
    first = _first_weights(data)
    sizes, flat = [each.numel() for each in first], torch.cat([each.flatten() for each in first])
    images, labels = data["support_x"], data["support_y"]
    centre = flat[: -sizes[-1]]
    trunk = centre.clone().requires_grad_()
    predictor = torch.zeros(common.ANCHORS, common.FEATURES + 1, requires_grad=True)
    # Adam skips parameters that have no gradient, so only the batch's posteriors cost anything.
    posteriors = [flat.clone().requires_grad_() for _ in range(common.NUM_TASKS)]
    optimizer = torch.optim.Adam([trunk, predictor, *posteriors], common.RATE, fused=True)
    batch = posteriors[: len(images)]

    def task_loss(row: Tensor, images: Tensor, labels: Tensor) -> Tensor:
        weights = [part.view_as(like) for part, like in zip(row.split(sizes), first, strict=True)]
        return _loss(weights, images, labels)

    def step() -> float:
        optimizer.zero_grad()
        rows = torch.stack(batch)
        heads = _class_means(data["codes"], labels) @ predictor
        priors = torch.cat([trunk.expand(len(batch), -1), heads.flatten(1)], 1)
        hyper = (trunk - centre).square().sum() + predictor.square().sum()
        objective = common.TASK_PENALTY / labels.shape[1] * (rows - priors).square().sum()
        objective = objective + len(batch) / common.NUM_TASKS * common.HYPER_PENALTY * hyper
        if version == "vmap":
            objective = objective + torch.vmap(task_loss)(_noisy(rows, exact), images, labels).sum()
        objective.backward()
        total = objective.item()
        for row, x, y in zip(batch, images, labels, strict=True) if version != "vmap" else ():
            (loss := task_loss(_noisy(row, exact), x, y)).backward()
            total += loss.item()
        optimizer.step()
        return total

    return step


def _maml_step(data: Tensors, version: str, exact: bool) -> Callable[[], float]:
    start = [each.requires_grad_() for each in _first_weights(data)]
    optimizer = torch.optim.Adam(start, common.RATE, fused=True)
    tasks = [data[name] for name in ("support_x", "support_y", "query_x", "query_y")]

    def slopes(weights: list[Tensor], images: Tensor, labels: Tensor) -> Sequence[Tensor]:
        if version == "vmap":
            # Under torch.func, batch_norm's second derivative fails the check of the numbers.
            return torch.func.grad(_loss)(weights, images, labels, True)
        return torch.autograd.grad(_loss(weights, images, labels), weights, create_graph=True)

    def task_loss(support_x: Tensor, support_y: Tensor, query_x: Tensor, query_y: Tensor) -> Tensor:
        weights = start
        for _ in range(common.INNER_STEPS):
            pairs = zip(weights, slopes(weights, support_x, support_y), strict=True)
            weights = [each.sub(slope, alpha=common.INNER_RATE) for each, slope in pairs]
        return _loss(weights, query_x, query_y) / len(tasks[0])

    def step() -> float:
        optimizer.zero_grad()
        total = 0.0
        for task in [tasks] if version == "vmap" else zip(*tasks, strict=True):
            loss = torch.vmap(task_loss)(*task).sum() if version == "vmap" else task_loss(*task)
            loss.backward()
            total += loss.item()
        optimizer.step()
        return total

    return step


def _pretraining_step(data: Tensors, version: str, exact: bool) -> Callable[[], float]:
    first = [*_first_weights(data)[:-1], torch.zeros(common.CLASSES, common.FEATURES + 1)]
    weights = [each.requires_grad_() for each in first]
    optimizer = torch.optim.AdamW(weights, common.RATE, weight_decay=common.DECAY, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        total, groups = 0.0, list(zip(data["support_x"], data["support_y"], strict=True))
        for images, labels in groups:
            features = _features(weights, images)
            features = common.FEATURE_SCALE * functional.normalize(features - features.mean(0))
            (loss := _head_loss(weights[-1], features, labels) / len(groups)).backward()
            total += loss.item()
        optimizer.step()
        return total

    return step


def _noisy_conv4(data: Tensors, version: str, exact: bool) -> Callable[[], float]:
    weights, size = _first_weights(data)[:-1], int(version.removeprefix("vmap_of_"))
    images = torch.cat([data["support_x"], data["query_x"]], 1)

    def task_loss(weights: list[Tensor], hidden: Tensor) -> Tensor:
        for block in range(4):  # The queries are normalised by the support's statistics.
            kernel, scale, bias = weights[3 * block : 3 * block + 3]
            hidden = functional.conv2d(hidden, kernel, padding=1)
            support = hidden[: common.WAYS]
            variance, mean = torch.var_mean(support, (0, 2, 3), correction=0, keepdim=True)
            gain = scale[:, None, None] * (variance + 1e-5).rsqrt()
            hidden = torch.addcmul(bias[:, None, None] - mean * gain, hidden, gain)
            hidden = functional.leaky_relu(functional.max_pool2d(hidden, 2))
        support, query = hidden.flatten(1).split(common.WAYS)
        logits = -(query[:, None] - support).square().sum(-1)
        return -logits.log_softmax(1).diagonal().mean()

    each = torch.vmap(torch.func.grad_and_value(task_loss), (None, 0), chunk_size=size)

    def step() -> float:
        slopes, losses = each(weights, images)
        rows = torch.cat([slope.flatten(1) for slope in slopes], 1)
        lengths = rows.norm(dim=1, keepdim=True).clamp(min=common.NOISY_CLIP)
        move = (rows * (common.NOISY_CLIP / lengths)).mean(0)
        move = move if exact else move.add(torch.randn_like(move), alpha=common.NOISY_STD)
        for weight, part in zip(weights, move.split([x.numel() for x in weights]), strict=True):
            weight -= part.view_as(weight)
        return losses.mean().item()

    return step


def _text_training(texts: list[str], exact: bool) -> Callable[[], np.ndarray]:
    from transformers import AutoModel, AutoTokenizer

    model = AutoModel.from_pretrained(common.MINILM, add_pooling_layer=False, use_kernels=False)
    model.train(not exact)
    model.embeddings.requires_grad_(False).LayerNorm.requires_grad_(True)
    weights = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(weights, common.TEXT_RATE, fused=True)
    whole = AutoTokenizer.from_pretrained(common.MINILM)(texts, padding=True)
    batch = {name: torch.tensor(x)[:, : common.TEXT_TOKENS] for name, x in whole.items()}
    ways = common.TEXT_WAYS

    def step() -> np.ndarray:
        optimizer.zero_grad()
        sums = (model(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1)
        features = common.TEXT_LENGTH * functional.normalize(sums)
        logits = -(features[ways:, None] - features[:ways]).square().sum(-1)
        (loss := functional.cross_entropy(logits, torch.arange(2 * ways) % ways)).backward()
        if exact:
            slope = torch.cat([each.grad.flatten() for each in weights]).double().norm()
            return np.array([loss.item(), slope.item()])
        optimizer.step()
        return np.array(loss.item())

    return step


_STEPS = {
    "noisy_conv4": (_noisy_conv4, 3),
    "lml_step": (_lml_step, 4),
    "maml_step": (_maml_step, 2),
    "pretraining_step": (_pretraining_step, 3),
}
"""What makes each workload's step, and how many steps are compared."""


def _backbone(photos: Tensor, batch_size: int) -> Callable[[], np.ndarray]:
    from transformers import AutoImageProcessor, AutoModel

    model = AutoModel.from_pretrained(common.BACKBONE, use_kernels=False).eval()
    processor = AutoImageProcessor.from_pretrained(common.BACKBONE, backend="pil")
    mean, std = torch.tensor(processor.image_mean), torch.tensor(processor.image_std)
    margin = (photos.shape[1] - common.BACKBONE_SIDE) // 2

    @torch.inference_mode()
    def features(batch: Tensor) -> Tensor:
        pixels = (batch[:, margin:-margin, margin:-margin] / 255 - mean) / std
        return model(pixels.permute(0, 3, 1, 2)).last_hidden_state[:, 0]

    return lambda: torch.cat([features(batch) for batch in photos.split(batch_size)]).cpu().numpy()


def _frozen_tasks(data: Tensors, rows: slice, exact: bool) -> Tensor:
    def losses(heads: Tensor, part: str) -> Tensor:
        logits = torch.baddbmm(heads[..., -1:], heads[..., :-1], data[f"{part}_x"][rows].mT)
        return functional.cross_entropy(logits, data[f"{part}_y"][rows], reduction="none").mean(1)

    labels = data["support_y"][rows]
    priors = _class_means(data["codes"][rows], labels) @ data["predictor"]
    heads = priors.clone().requires_grad_()
    optimizer = torch.optim.Adam([heads], common.ADAPT_RATE, fused=True)
    for _ in range(common.ADAPT_STEPS):
        optimizer.zero_grad()
        penalty = common.TASK_PENALTY / labels.shape[1] * (heads - priors).square().sum()
        (losses(_noisy(heads, exact), "support").sum() + penalty).backward()
        optimizer.step()
    return losses(heads.detach(), "query")


def _noisy_runs(data: Tensors, rows: slice, exact: bool) -> Tensor:
    def slope(weights: Tensor, part: str) -> Tensor:
        inputs, targets = data[f"{part}_x"][rows], data[f"{part}_y"][rows, ..., 0]
        weights = weights.detach().requires_grad_()
        chances = (inputs * weights[:, :, None]).sum(-1).sigmoid()
        return torch.autograd.grad((chances - targets).square().mean(-1).sum(), weights)[0]

    def shortened(vectors: Tensor, limit: float) -> Tensor:
        return vectors * (limit / vectors.norm(dim=-1, keepdim=True).clamp(min=limit))

    runs, tasks, _, dim = data["support_x"][rows].shape
    noise = 1e-30 if exact else common.RUN_RATE
    signal = math.pow(common.RUN_RATE / noise, 2) / dim
    shared, sums = torch.zeros(runs, dim), torch.zeros(2, runs)
    for _ in range(common.RUN_STEPS):
        weights = shared[:, None].expand(-1, tasks, -1)
        weights = shortened(weights - common.RUN_INNER_RATE * slope(weights, "support"), 1.0)
        updates = -shortened(slope(weights, "query"), common.RUN_CLIP)
        mean = updates.mean(1)
        variance = (updates - mean[:, None]).square().sum((1, 2)) / (tasks - 1)
        sums[0] += dim / 2 * (signal * mean.square().sum(1)).log1p()
        sums[1] += tasks * dim / 2 * (signal * variance / (tasks * (tasks - 1))).log1p()
        shared = shared + common.RUN_RATE * mean + noise * torch.randn_like(shared)
    return torch.cat([shared, 1e-5 * sums.T], 1)
