"""A whole study from one file: its grid of runs, their tuning, and where they are run."""
