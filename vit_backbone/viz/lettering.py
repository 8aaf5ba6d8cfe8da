"""Text in any script, as pixels. OpenCV's fonts draw a question mark for most scripts."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

HEIGHT = 18
_BASELINE = 14
_SIZE = 13
# GNU Unifont has nearly every living script. It is drawn for 16 pixels, and does not join letters.
_FALLBACK, _FALLBACK_SIZE = str(Path(__file__).with_name("fonts") / "unifont.woff"), 16


def _font_files() -> Iterator[str]:
    """matplotlib's own font, then the upright fonts of this computer."""
    import matplotlib

    matplotlib_data = Path(matplotlib.get_data_path())
    yield str(matplotlib_data / "fonts" / "ttf" / "DejaVuSans.ttf")
    from matplotlib.font_manager import fontManager

    upright = {font.fname for font in fontManager.ttflist if font.style == "normal" and font.weight == 400}
    yield from sorted(
        p for p in upright if not Path(p).is_relative_to(matplotlib_data) and "LastResort" not in p
    )


@lru_cache(1024)
def _font_for(characters: frozenset[str]) -> ImageFont.FreeTypeFont:
    from matplotlib.ft2font import FT2Font

    for path in _font_files():
        try:
            font = FT2Font(path)
            if all(font.get_char_index(ord(character)) for character in characters):
                return ImageFont.truetype(path, _SIZE)
        except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
            continue
    return ImageFont.truetype(_FALLBACK, _FALLBACK_SIZE)


def render(text: str) -> np.ndarray:
    """How much ink each pixel has, from 0 to 1, as [HEIGHT, width]."""
    text = " ".join(text.encode(errors="replace").decode().split())
    font = _font_for(frozenset(character for character in text if not character.isascii()) | {"a", "0"})
    image = Image.new("L", (int(font.getlength(text)) + 1, HEIGHT))
    ImageDraw.Draw(image).text((0, _BASELINE), text, 255, font, anchor="ls")
    return np.asarray(image) / 255
