"""The table of trunks: how inputs become features."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import flax.linen as nn
import jax
from flax import nnx
from jax.typing import DTypeLike

from metalearn.backbones.backbone import PREFIX
from metalearn.errors import InputError
from metalearn.models import MLP, Conv4, ResNet12
from metalearn.models.network import unbound
from metalearn.runs import own_code
from metalearn.runs.own_code import imported, made
from metalearn.runs.settings import Config
from metalearn.tasks import PyTree

STARTING_WEIGHTS = "starting weights"
_LEAST_SIDE = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Trunk:
    """One entry of the table. A run saves the trunk's params and statistics, and never its code.

    Attributes:
        name: Its `--trunk`.
        build: The module, from the settings and the dtype of its products.
        check: Raises `InputError` for settings, or a shape of one input, that can't work.
        defaults: Settings that differ from `Config`'s and the method's.
        variables: Pre-trained ones to start from.
        is_empty: Whether it only passes its inputs on.
    """

    name: str
    build: Callable[[Config, DTypeLike | None], nn.Module]
    check: Callable[[Config, tuple[int, ...]], None] = lambda config, shape: None
    defaults: Mapping[str, Any] = field(default_factory=dict)
    variables: PyTree = None
    is_empty: bool = False


def _check_images(config: Config, shape: tuple[int, ...]) -> None:
    if len(shape) == 1:
        raise InputError(
            f"The data holds feature vectors, and --trunk {config.trunk} needs images. Give "
            "--trunk none or --trunk mlp."
        )
    height, width, channels = shape
    if min(height, width) < _LEAST_SIDE:
        remedy = f"Use --image-size {_LEAST_SIDE} or --trunk mlp."
        if height <= 4 < channels:
            remedy = "Put the channels last, with x.transpose(0, 2, 3, 1)."
        raise InputError(
            f"--trunk {config.trunk} needs images of at least {_LEAST_SIDE}×{_LEAST_SIDE}, "
            f"not {height}×{width}. {remedy}"
        )


def _widths(config: Config, *multiples: int) -> tuple[int, ...]:
    return tuple(multiple * config.filters for multiple in multiples)


_BUILT_IN = (
    Trunk(
        name="conv4", build=lambda config, dtype: Conv4(config.filters, dtype), check=_check_images
    ),
    Trunk(
        name="resnet12",
        build=lambda config, dtype: ResNet12(_widths(config, 2, 5, 10, 20), dtype=dtype),
        check=_check_images,
    ),
    Trunk(name="mlp", build=lambda config, dtype: MLP(_widths(config, 8, 4), dtype=dtype)),
    Trunk(
        name="none",
        build=lambda config, dtype: MLP((), dtype=dtype),
        defaults={"adapt_trunk": False, "pretrain_epochs": 0},
        is_empty=True,
    ),
)
TRUNKS = {trunk.name: trunk for trunk in _BUILT_IN}


def find_trunk(choice: Any) -> tuple[Trunk, own_code.Description | None]:
    """The trunk for a name or a Flax module, and its description if it is the user's."""
    if isinstance(choice, str):
        if choice in TRUNKS:
            return TRUNKS[choice], None
        if choice.startswith(PREFIX):
            return replace(TRUNKS["none"], name=choice), None
        if ":" not in choice:
            raise InputError(
                f"--trunk must be one of {', '.join(TRUNKS)}, hf:NAME, or your own as "
                f"pkg.module:name, not {choice!r}."
            )
        choice = imported(choice, "--trunk")
    if inspect.isclass(choice) or inspect.isfunction(choice):
        choice = made(choice, "--trunk")
    if not isinstance(choice, nn.Module | nnx.Module):
        raise InputError(
            f"--trunk must be a Linen or NNX module, not a {type(choice).__name__}. Give trained "
            "Linen variables as module.bind(variables)."
        )
    return _own_trunk(choice)


def _own_trunk(given: nn.Module | nnx.Module) -> tuple[Trunk, own_code.Description]:
    module, variables = unbound(given)
    is_nnx = isinstance(given, nnx.Module)
    description = own_code.describe(given if is_nnx else module)
    if is_nnx or variables is not None:
        weights = nnx.state(given, nnx.Not(nnx.RngState)) if is_nnx else variables
        description[STARTING_WEIGHTS] = f"digest {own_code.digest_of(weights)}"
    trunk = Trunk(
        name=type(given).__name__,
        build=lambda config, dtype: module,
        check=_check_own,
        defaults={} if variables is None else {"pretrain_epochs": 0},
        variables=jax.device_get(variables),
    )
    return trunk, description


def _check_own(config: Config, shape: tuple[int, ...]) -> None:
    if config.bfloat16:
        raise InputError("--bfloat16 is for the built-in trunks. Set your module's own dtype.")
