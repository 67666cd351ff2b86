"""From a `Dataset`, or from a formula, to batches of tasks."""
