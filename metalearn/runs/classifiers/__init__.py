"""A classifier for one task: learning it from a run, saving it, and predicting."""
