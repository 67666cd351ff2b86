"""Learners of Gaussian priors and posteriors: LML and its baselines."""
