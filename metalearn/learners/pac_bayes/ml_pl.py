from metalearn.learners.pac_bayes.baselines import ml_pl as ml_pl
