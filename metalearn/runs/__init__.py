"""What the command line does, from Python. Only these names are public.

A *run* meta-trains a method and scores it on new tasks, and keeps all that in a folder.

- `run` makes one, and `sweep` a whole study of them. `resolve` gives their settings as a `Config`,
  and a `Method` puts your own learner behind those.
- `load` opens a run as a `TrainedRun`, `score` tries it on other data, and `report` compares runs.
- `adapt` learns a `Classifier` from your own examples, with or without a run.
- `embed` gives a pre-trained model's features of images.
"""

import sys
from types import ModuleType

from metalearn.lazy import names_of_stub

# The names in `__init__.pyi` are imported when first used, so that flags are read without JAX.
__getattr__, __dir__, __all__ = names_of_stub(__name__, __file__)


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing the module `run` would otherwise put it in the place of the function."""
        if not (name == "run" and isinstance(value, ModuleType)):
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
