from . import backbones as backbones
from . import bounds as bounds
from . import classifiers as classifiers
from . import coding as coding
from . import data as data
from . import errors as errors
from . import evaluation as evaluation
from . import learners as learners
from . import models as models
from . import tasks as tasks
from . import training as training
from .classifiers.estimator import FewShotClassifier as FewShotClassifier
from .errors import InputError as InputError
from .evaluation import calibrate_forecast as calibrate_forecast
from .evaluation import certify as certify
from .evaluation import certify_holdout as certify_holdout
from .learners.gradient_based.anil import anil as anil
from .learners.gradient_based.biased_regularisation import (
    biased_regularisation as biased_regularisation,
)
from .learners.gradient_based.biased_regularisation import biased_ridge as biased_ridge
from .learners.gradient_based.comparing import matching as matching
from .learners.gradient_based.comparing import proto as proto
from .learners.gradient_based.imaml import imaml as imaml
from .learners.gradient_based.maml import fomaml as fomaml
from .learners.gradient_based.maml import maml as maml
from .learners.gradient_based.maml import reptile as reptile
from .learners.gradient_based.noisy import noisy as noisy
from .learners.gradient_based.noisy import noisy_fomaml as noisy_fomaml
from .learners.gradient_based.noisy import noisy_maml as noisy_maml
from .learners.gradient_based.noisy import noisy_reptile as noisy_reptile
from .learners.gradient_based.proto_maml import proto_maml as proto_maml
from .learners.gradient_based.r2d2 import r2d2 as r2d2
from .learners.pac_bayes.baselines import ml_a as ml_a
from .learners.pac_bayes.baselines import ml_am as ml_am
from .learners.pac_bayes.baselines import ml_pl as ml_pl
from .learners.pac_bayes.baselines import scratch as scratch
from .learners.pac_bayes.lml import lml as lml
from .learners.pacoh import pacoh as pacoh
from .tasks import Breakdown as Breakdown
from .tasks import Examples as Examples
from .tasks import Gaussian as Gaussian
from .tasks import Task as Task

__all__: list[str]
__version__: str
