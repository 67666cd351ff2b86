"""From settings to a trained state: the plan, each stage, and loading what they left."""
