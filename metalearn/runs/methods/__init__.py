"""The table of methods."""

import inspect
import json
from typing import Any

from metalearn.errors import InputError
from metalearn.runs import own_code
from metalearn.runs.methods.gradient_based import GRADIENT_BASED
from metalearn.runs.methods.method import Method
from metalearn.runs.methods.noisy import with_noise
from metalearn.runs.methods.own import method_around
from metalearn.runs.methods.pac_bayes import LML, LOGISTIC, ML_A, ML_AM, ML_PL, PACOH, SCRATCH
from metalearn.runs.own_code import imported, made

_PLAIN = LML, ML_A, ML_AM, ML_PL, SCRATCH, LOGISTIC, *GRADIENT_BASED, PACOH
METHODS = {method.name: method for method in (*_PLAIN, *map(with_noise, GRADIENT_BASED))}


def find_method(choice: Any, arguments: str = "") -> tuple[Method, own_code.Description | None]:
    """The method for a name, a `Method` or a learner, and its description if it is the user's.

    A class or a function is first called, with any `arguments` that `--method-arguments` gives.
    """
    if isinstance(choice, str):
        if choice in METHODS and not arguments:
            return METHODS[choice], None
        if ":" not in choice and choice not in METHODS:
            raise InputError(
                f"There is no method {choice!r}. Choose from: {', '.join(METHODS)}. "
                "Or give your own, as pkg.module:name."
            )
        choice = METHODS.get(choice) or imported(choice, "--method")
    if inspect.isclass(choice) or inspect.isfunction(choice):
        choice = made(choice, "--method", json.loads(arguments or "{}"))
    elif arguments:
        raise InputError(
            "--method-arguments needs --method to name a class or a function of your own, which "
            "is called with them."
        )
    method = choice if isinstance(choice, Method) else method_around(choice)
    return method, own_code.describe(choice)


def with_objective(method: Method, objective: str | None) -> Method:
    """The method itself, or the other one that `--objective` makes of it."""
    choices = {method.defaults.get("objective", ""): method, **method.objectives}
    if objective is None or ("" in choices and objective not in choices):
        return method
    if objective not in choices:
        raise InputError(
            f"{method.name} has no objective {objective!r}. Choose from: {', '.join(choices)}."
        )
    return choices[objective]
