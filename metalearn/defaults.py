"""Defaults that `--help` shows, and that must therefore be known without importing JAX."""

DEFAULT_TRUNK = "hf:facebook/dinov2-small"
"""The backbone for images in `adapt` and `embed`, which need no run."""
DEFAULT_TEXT_TRUNK = "hf:sentence-transformers/all-MiniLM-L6-v2"
"""The backbone for texts, in runs too."""
