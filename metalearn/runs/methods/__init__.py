"""The table of methods."""

import inspect
from typing import Any

from metalearn.errors import InputError
from metalearn.runs import own_code
from metalearn.runs.methods.gradient_based import BIASED, METRIC, NOISY, PLAIN
from metalearn.runs.methods.logistic import LOGISTIC
from metalearn.runs.methods.method import Method
from metalearn.runs.methods.own import method_around
from metalearn.runs.methods.pac_bayes import LML, ML_A, ML_AM, ML_PL, SCRATCH
from metalearn.runs.own_code import imported, made

METHODS = {
    method.name: method
    for method in (LML, ML_A, ML_AM, ML_PL, SCRATCH, LOGISTIC, *PLAIN, *NOISY, *METRIC, BIASED)
}


def find_method(choice: Any) -> tuple[Method, own_code.Description | None]:
    """The method for a name, a `Method` or a learner, and its description if it is the user's."""
    if isinstance(choice, str):
        if choice in METHODS:
            return METHODS[choice], None
        if ":" not in choice:
            raise InputError(
                f"There is no method {choice!r}. Choose from: {', '.join(METHODS)}. "
                "Or give your own, as pkg.module:name."
            )
        choice = imported(choice, "--method")
    if inspect.isclass(choice) or inspect.isfunction(choice):
        choice = made(choice, "--method")
    method = choice if isinstance(choice, Method) else method_around(choice)
    if method.name in METHODS:
        raise InputError(f"A built-in method is called {method.name}. Give yours another name.")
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
