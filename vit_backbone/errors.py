"""The error raised for anything that a user can mend."""


class InputError(ValueError):
    """Bad input. The message names the file or field, and the fix."""
