"""How the library complains."""

import warnings


class InputError(ValueError):
    """A file, table or argument cannot be used; the message names the cause."""


class DataWarning(UserWarning):
    """Something in the data was skipped or assumed."""


def warn(message: str) -> None:
    warnings.warn(message, DataWarning, stacklevel=3)
