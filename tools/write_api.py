"""Write docs/reference/api.md from the signatures and docstrings of the public names."""

import inspect
import itertools
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import vit_backbone
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.models.bev.records import Prediction, Targets
from vit_backbone.models.fusion.sequence import TokenSequence
from vit_backbone.openmmlab import ViTBackbone
from vit_backbone.vit.tokens import Tokens

PAGE = Path(__file__).parents[1] / "docs/reference/api.md"
_INTRODUCTION = """# API

Each name is imported from `vit_backbone`, and `ViTBackbone` from `vit_backbone.openmmlab`. `Tokens`,
`TokenSequence`, `Prediction`, `Targets` and `Boxes` are handed to you, and need no import. The page is
made from the docstrings, by `tools/write_api.py`.
"""
_SECTIONS = {  # by the start of a module's name; the first that fits
    "vit.": "The ViT",
    "models.backbones": "Backbones",
    "models.cameras": "Camera tokens",
    "models.bev": "BEV models and their parts",
    "models.fusion": "Joining tokens",
    "models.vlm": "Vision-language models",
    "geometry": "Frames and rigs",
    "": "Loading, and the rest",
}
_RESULTS = (Tokens, TokenSequence, Prediction, Targets, Boxes)
# Members that only the package's own modules call.
_INTERNAL = re.compile(
    "apply|bev_of|checked|chunks|default_parts|depth_of|grid_bound|is_exact|positions_in_blocks|quarter_ends|"
    "sources|window_of|with_rays|without_rays"
)


def _call(name: str, function: Any) -> str:
    """The signature, without its annotations."""
    try:
        signature = inspect.signature(function)
    except ValueError:  # an exception
        return name
    kept = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    kept = [x for x in kept if x.name not in ("unread", "stray")]  # these only raise an error
    return name + str(inspect.Signature(kept)).replace("<factory>", "...")


def _text(owner: Any) -> str:
    """A docstring as Markdown. Its `Args` become a list."""
    text = inspect.cleandoc(owner.__doc__ or "")
    text = re.sub(r"\n {8}", " ", text).replace("Args:\n", "")
    text, _, returned = text.partition("Returns:\n")
    text += f"Returns: {' '.join(returned.split())}" if returned else ""
    return re.sub(r"^ {4}([\w*, ]+): ", r"- `\1`: ", text, flags=re.MULTILINE)


def _fields(record: type) -> str:
    """Each field, with the comment beside it."""
    found = re.findall(r"^ {4}(\w+): [^#\n]*(?:# (.*))?$", inspect.getsource(record), re.MULTILINE)
    return "\n".join(f"- `{name}`" + (f": {note}" if note else "") for name, note in found)


def _entry(name: str, value: Any) -> Iterator[str]:
    call = "" if value in _RESULTS else f"```text\n{_call(name, value)}\n```"
    yield from (f"### {name}", call, _text(value))
    if value in (*_RESULTS, vit_backbone.CameraTokens):
        yield _fields(value)
    ours = [x for x in getattr(value, "__mro__", ()) if x.__module__.startswith("vit_backbone")]
    for key in dict.fromkeys(key for owner in ours for key in vars(owner) if not key.startswith("_")):
        if _INTERNAL.fullmatch(key) or key in getattr(value, "__annotations__", ()):
            continue
        member = inspect.getattr_static(value, key)
        if isinstance(member, property | cached_property) and member.__doc__:
            yield f"**`.{key}`** {_text(member)}"
        elif callable(method := getattr(value, key)) and method.__doc__:
            owner = name if isinstance(member, classmethod) else ""
            yield f"**`{owner}.{_call(key, method)}`** {_text(method)}"


def api_page() -> str:
    public = {name: getattr(vit_backbone, name) for name in vit_backbone.__all__}
    public |= {value.__name__: value for value in (ViTBackbone, *_RESULTS)}

    def section(name: str) -> int:
        module = public[name].__module__.removeprefix("vit_backbone.")
        return next(index for index, start in enumerate(_SECTIONS) if module.startswith(start))

    parts = [_INTRODUCTION.strip()]
    for index, names in itertools.groupby(sorted(public, key=section), section):
        parts.append(f"## {list(_SECTIONS.values())[index]}")
        parts += [part for name in names for part in _entry(name, public[name]) if part]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(api_page(), "utf-8")
