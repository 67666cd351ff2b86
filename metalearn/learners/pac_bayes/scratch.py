from metalearn.learners.pac_bayes.baselines import scratch as scratch
