"""Meta-learning with generalisation guarantees, in functional JAX.

Meta-learning learns from many small tasks, so that a new one needs only a few examples.

- **A classifier.** `FewShotClassifier` is a scikit-learn estimator for texts, images and vectors,
  with a bound on its error.
- **Learners.** `lml`, `maml`, `proto` and the other functions here each build one: four pure
  functions, `init`, `step`, `adapt` and `predict`. They read a `Task`, which is made of `Examples`.
- **Guarantees.** `certify_holdout` and `certify` bound one task's error with a stated probability.
  `calibrate_forecast` forecasts it from other tasks.
- **Whole runs.** `metalearn.runs` does what the command line does, from files to a classifier.
  `metalearn.classifiers` opens a saved one.
- **Building blocks** are in `learners`, `models`, `backbones`, `data`, `coding`, `training`,
  `evaluation` and `bounds`.
"""

from metalearn.lazy import names_of_stub

# The command line must set JAX up before it loads, so the names in `__init__.pyi` wait until used.
_imported, __dir__, _names = names_of_stub(__name__, __file__)
__all__ = [name for name in _names if name not in {"errors", "tasks"}]


def __getattr__(name: str) -> object:
    if name == "__version__":
        from importlib.metadata import version

        return version(__name__)
    return _imported(name)
