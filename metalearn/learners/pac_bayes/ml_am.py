from metalearn.learners.pac_bayes.baselines import STARTING_HYPER_STD as STARTING_HYPER_STD
from metalearn.learners.pac_bayes.baselines import STARTING_WEIGHT_STD as STARTING_WEIGHT_STD
from metalearn.learners.pac_bayes.baselines import ml_am as ml_am
