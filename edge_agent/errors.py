"""The errors that reach users. Their text names the cause and, where there is one, the mend."""


class InputError(ValueError):
    """Bad usage, config or input. The command exits 2."""


class RunError(RuntimeError):
    """A failure at run time. The command exits 1."""


class RefusedError(RunError):
    """An operator's action that the alarm's present state does not allow."""
