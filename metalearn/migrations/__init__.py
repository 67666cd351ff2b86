"""Reads every released format as the newest. No other package knows the old ones."""
