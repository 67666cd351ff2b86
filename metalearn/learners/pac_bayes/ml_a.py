from metalearn.learners.pac_bayes.baselines import ml_a as ml_a
