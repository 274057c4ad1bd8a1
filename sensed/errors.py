"""Failures that reach the user as one message, with the remedy and without a traceback."""


class InputError(ValueError):
    """Bad arguments or input: exit status 2."""


class RunError(RuntimeError):
    """A failure while running: exit status 1."""
