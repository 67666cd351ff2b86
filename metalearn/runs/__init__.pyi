from .adapting import adapt as adapt
from .classifier import Classifier as Classifier
from .classifier import PredictedValues as PredictedValues
from .classifier import Predictions as Predictions
from .embedding import embed as embed
from .finished import TrainedRun as TrainedRun
from .finished import load as load
from .methods.method import Method as Method
from .planning import resolve as resolve
from .reports import report as report
from .run import run as run
from .settings import Config as Config
from .sweeps.sweep import sweep as sweep
from .transfer import score as score

__all__: list[str]
