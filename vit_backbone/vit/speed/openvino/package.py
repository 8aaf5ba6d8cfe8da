"""The openvino package, imported with its telemetry off."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....errors import InputError

Node = Any  # one output of an operation in a graph


@contextmanager
def without_telemetry() -> Iterator[None]:
    """OpenVINO reports its import and each conversion, unless it cannot import its telemetry package."""
    telemetry = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["openvino_telemetry"]
        if telemetry is not None:
            sys.modules["openvino_telemetry"] = telemetry


try:
    with without_telemetry():
        import openvino as ov
        import openvino.opset13 as op
except ImportError as error:
    raise InputError('OpenVINO is not installed. In the checkout, run: pip install ".[openvino]"') from error

__all__ = ["Node", "op", "ov", "without_telemetry"]
