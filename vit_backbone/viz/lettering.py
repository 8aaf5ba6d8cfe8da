"""Text as pixels, in matplotlib's own font or one of this computer's. OpenCV's fonts have few scripts."""

from collections.abc import Iterator
from functools import lru_cache
from string import ascii_letters, digits

import numpy as np
from PIL import Image, ImageDraw, ImageFont

HEIGHT = 18
_BASELINE = 14
_SIZE = 13


def _font_files() -> Iterator[str]:
    """The regular fonts, but for matplotlib's for formulas, and its Last Resort with one sign a script."""
    from matplotlib.font_manager import findfont, fontManager

    yield findfont("DejaVu Sans")
    for font in sorted(fontManager.ttflist, key=lambda font: font.fname):
        if (font.style, font.weight) == ("normal", 400) and not font.name.startswith(
            ("Last Resort", "STIX", "cm")
        ):
            yield font.fname


@lru_cache(1024)
def _font_for(characters: frozenset[str]) -> tuple[ImageFont.FreeTypeFont, frozenset[str]]:
    """The first font that lacks the fewest of them, and those that it lacks."""
    from matplotlib.ft2font import FT2Font

    found = []
    for path in _font_files():
        try:
            font, letters = ImageFont.truetype(path, _SIZE), FT2Font(path)
        except (OSError, RuntimeError):  # removed since matplotlib listed it, or not scalable
            continue
        if letters.get_char_index(ord("a")):
            found.append((font, frozenset(c for c in characters if not letters.get_char_index(ord(c)))))
        if found and not found[-1][1]:
            break
    return min(found, key=lambda candidate: len(candidate[1]))


def render(text: str) -> np.ndarray:
    """How much ink each pixel has, from 0 to 1, as [HEIGHT, width].

    A character that the font lacks is written as its code, such as <7EC6>, so that names stay distinct.
    """
    text = " ".join(text.encode(errors="backslashreplace").decode().split())
    font, lacking = _font_for(frozenset(text).difference(ascii_letters, digits))
    text = "".join(f"<{ord(character):04X}>" if character in lacking else character for character in text)
    image = Image.new("L", (int(font.getlength(text)) + 1, HEIGHT))
    ImageDraw.Draw(image).text((0, _BASELINE), text, 255, font, anchor="ls")
    return np.asarray(image) / 255
