"""The error for mistakes that a user can mend."""


class InputError(ValueError):
    """Bad data or settings. The message names the cause and the remedy."""


class DamagedError(InputError):
    """A folder has checkpoints, but none is whole."""


class OtherRunError(InputError):
    """A folder holds a run that was made from other data, code or settings."""


class NoClassesError(InputError):
    """Data that should be labelled has only inputs."""


class UnfinishedError(RuntimeError):
    """A command did what it could, and some of its work failed."""
