"""The error raised for anything that a user can mend."""

NO_MMDET = 'This needs mmdet. In the checkout, run: pip install ".[mmdet]"'
NO_LIBGL = "OpenCV needs display libraries. Run: apt-get install libgl1 libglib2.0-0"


class InputError(ValueError):
    """Bad input. The message names the file or field, and the fix."""
