"""Defaults that `--help` shows, and that must therefore be known without importing JAX."""

DEFAULT_TRUNK = "hf:facebook/dinov2-small"
"""The backbone of `adapt` and `embed`, which need no run."""
