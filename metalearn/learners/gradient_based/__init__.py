"""Learners of shared weights, plain or noisy: MAML, Reptile and the metric methods."""
