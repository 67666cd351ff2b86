"""The settings: their schema, and the checks on their values."""

from metalearn.runs.settings.schema import FIELDS, Config, names_in
from metalearn.runs.settings.values import all_checked, checked, flag, read_config_file

__all__ = ["FIELDS", "Config", "all_checked", "checked", "flag", "names_in", "read_config_file"]
