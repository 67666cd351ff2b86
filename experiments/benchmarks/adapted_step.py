"""Times LML's adapted-trunk step against `vmap` of Flax's stock layers, and against n.

python -m experiments.benchmarks.adapted_step > experiments/results/adapted_step.json
"""

import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
import tyro
from jax import Array

import metalearn
from metalearn.models import Conv4
from metalearn.training import TaskMap, chunked


class StockConv4(nn.Module):
    """Conv4 from Flax's own layers, in the usual order. It takes the parameters of `Conv4`."""

    filters: int = 32

    @nn.compact
    def __call__(self, images: Array) -> Array:
        convolution = nn.Conv(self.filters, (3, 3), use_bias=False, parent=None)
        norm = nn.BatchNorm(use_running_average=False, parent=None)
        unused = {"mean": jnp.zeros(self.filters), "var": jnp.ones(self.filters)}
        params, hidden = self.variables["params"], images
        for block in range(4):
            convolved = convolution.apply({"params": {"kernel": params[f"kernel_{block}"]}}, hidden)
            variables = {"params": params[f"norm_{block}"], "batch_stats": unused}
            hidden, _ = norm.apply(variables, convolved, mutable=True)
            hidden = nn.max_pool(nn.leaky_relu(hidden), (2, 2), (2, 2))
        return hidden


def workload(*, tasks: int, images: int, filters: int) -> tuple[Any, metalearn.Task]:
    """Conv4's parameters, and a batch of random tasks."""
    image_key, code_key, init_key = jax.random.split(jax.random.key(0), 3)
    support = metalearn.Examples(
        inputs=jax.random.uniform(image_key, (tasks, images, 32, 32, 3)),
        targets=jnp.tile(jnp.arange(images) % 5, (tasks, 1)),
        mask=jnp.ones((tasks, images), bool),
        codes=jax.random.dirichlet(code_key, jnp.ones(64), (tasks, images)),
        num_classes=5,
    )
    params = jax.jit(Conv4(filters).init)(init_key, support.inputs[0])["params"]
    return params, metalearn.Task(jnp.arange(tasks), support)


def stepper(
    model: nn.Module, map_tasks: TaskMap, num_tasks: int, params: Any, batch: metalearn.Task
) -> Callable[[], Any]:
    """A function that takes one more step, and returns the state."""
    learner = metalearn.lml(model, optax.adam(1e-4), num_tasks=num_tasks, map_tasks=map_tasks)
    init_key, step_key = jax.random.split(jax.random.key(1))
    state = jax.jit(learner.init)(init_key, batch, params)
    step = jax.jit(learner.step, donate_argnums=1)

    def advance() -> Any:
        nonlocal state
        state, _ = jax.block_until_ready(step(step_key, state, batch))
        return state

    return advance


def gradient_error(filters: int, params: Any, batch: metalearn.Task) -> float:
    """How far our gradient is from the stock one, as a share of its length."""
    # In float32, rounding flips a few of the pooling's near-ties, which hides smaller differences.
    with jax.enable_x64(True):
        wide = jax.tree.map(lambda leaf: leaf.astype(jnp.float64), params)
        two_tasks = jax.tree.map(lambda leaf: leaf[:2], batch)
        stock, fast = (
            # After one step, Adam's first moment is a tenth of the gradient.
            stepper(model, map_tasks, 2, wide, two_tasks)().posterior_moments[0].mu
            for model, map_tasks in ((StockConv4(filters), jax.vmap), (Conv4(filters), _our_map()))
        )
        return float(optax.tree.norm(optax.tree.sub(fast, stock)) / optax.tree.norm(stock))


def _our_map() -> TaskMap:
    return chunked(1) if jax.default_backend() == "cpu" else jax.vmap


def main(tasks: int = 8, images: int = 32, filters: int = 32, repeats: int = 15) -> dict[str, Any]:
    """Checks that both versions give the same gradients, then times all variants in turn."""
    params, batch = workload(tasks=tasks, images=images, filters=filters)
    if not (error := gradient_error(filters, params, batch)) < 1e-6:
        raise SystemExit(f"The gradients differ by {error:.1e} of their length.")
    variants = {
        "stock": stepper(StockConv4(filters), jax.vmap, 100, params, batch),
        "ours": stepper(Conv4(filters), _our_map(), 100, params, batch),
        "ours_under_vmap": stepper(Conv4(filters), jax.vmap, 100, params, batch),
        "ours_with_1000_tasks": stepper(Conv4(filters), _our_map(), 1000, params, batch),
    }
    for advance in variants.values():
        advance()

    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(repeats):
        for name, advance in variants.items():
            started = time.perf_counter()
            advance()
            times[name].append(time.perf_counter() - started)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    return {
        "device": jax.devices()[0].device_kind,
        "jax": jax.__version__,
        "relative_gradient_error_in_float64": error,
        "median_seconds": medians,
        "speed_up": medians["stock"] / medians["ours"],
    }


if __name__ == "__main__":
    print(json.dumps(tyro.cli(main), indent=2))
