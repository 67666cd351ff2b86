from .adapting import Classifier as Classifier
from .adapting import PredictedValues as PredictedValues
from .adapting import Predictions as Predictions
from .adapting import adapt as adapt
from .embedding import embed as embed
from .loading import TrainedRun as TrainedRun
from .loading import load as load
from .methods.method import Method as Method
from .pipeline import Sweep as Sweep
from .pipeline import resolve as resolve
from .pipeline import run as run
from .reports.report import report as report
from .settings import Config as Config
from .sweeps.sweep import sweep as sweep
from .transfer import score as score

__all__: list[str]
