"""From a user's files to a `Dataset`. `loading.py` picks the reader for a path."""
