"""Every use of OpenMMLab's private names. Check this file when mmengine changes."""

from torch import nn


def swaps_channels(preprocessor: nn.Module) -> bool | None:
    """Whether a data preprocessor turns BGR into RGB, or None if it is of a kind that does not say."""
    return getattr(preprocessor, "_channel_conversion", None)
