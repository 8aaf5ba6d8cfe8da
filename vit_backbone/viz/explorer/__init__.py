"""The explorer: one page that holds its pictures, its numbers and its script."""

import base64
import io
import json
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

_SCRIPTS = ("numbers.js", "modes.js", "drawing.js", "page.js")  # each uses those before it


def packed(values: Tensor) -> str:
    """The values' bytes, deflated, as text."""
    return base64.b64encode(zlib.compress(values.contiguous().numpy().tobytes(), 4)).decode()


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def jpeg_url(rgb: np.ndarray) -> str:
    Image.fromarray(rgb).save(file := io.BytesIO(), "jpeg", quality=85)
    return data_url(file.getvalue(), "jpeg")


def render_page(data: dict[str, Any]) -> str:
    """Users' names travel only in the JSON, where no `<` is left to end the script, and are set as text."""
    page, style, *scripts = (
        Path(__file__).with_name(name).read_text("utf-8") for name in ("page.html", "page.css", *_SCRIPTS)
    )
    page = page.replace("/*style*/", style).replace("/*script*/", "\n".join(scripts))
    return page.replace("/*data*/", json.dumps(data).replace("<", "\\u003c"))
