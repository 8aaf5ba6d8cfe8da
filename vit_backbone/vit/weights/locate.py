"""Where in a checkpoint the encoder is."""

import re
import warnings
from typing import NamedTuple

from ...errors import InputError
from .layout import list_briefly
from .sources import Checkpoint, without_wrappers


class Location(NamedTuple):
    path: str  # the keys that lead to the dictionary of tensors
    prefix: str  # the start of the encoder's names in it
    library: str

    @property
    def name(self) -> str:
        return self.path + self.prefix


def locate(checkpoint: Checkpoint, anchors: dict[str, str], prefix: str | None) -> Location:
    """`anchors` holds, for each library, a pattern for one tensor that each of its ViTs has."""
    patterns = {library: re.compile(rf"(.*\.)?{anchor}") for library, anchor in anchors.items()}
    found = [
        Location(path, match[1] or "", library)
        for path, state in checkpoint.states.items()
        for key in state
        for library, pattern in patterns.items()
        if (match := pattern.fullmatch(key))
    ]
    if not found:
        names = [path + key for path, state in checkpoint.states.items() for key in state]
        raise InputError(
            f"{checkpoint.name} holds no ViT: the patch embedding is missing (patch_embed.proj.weight, "
            f"embeddings.patch_embeddings.projection.weight, or our spec_json). "
            f"Its tensors are {list_briefly(names)}."
        )
    usual_path = checkpoint.usual_path
    usual = [place for place in found if place.path == usual_path]
    chosen = (usual or found) if prefix is None else _under(without_wrappers(prefix), found, usual_path)
    if len(chosen) != 1:
        names = sorted(place.name for place in found)
        raise InputError(f"{checkpoint.name} holds a ViT under each of {names}. Pass one as prefix=.")
    # mmengine saves the averaged weights as state_dict, and the raw ones as ema_state_dict.
    others = sorted(place.name for place in found if place != chosen[0] and place.path != "ema_state_dict.")
    if prefix is None and others:
        warnings.warn(
            f"{checkpoint.name} holds several ViTs. The one under {chosen[0].name!r} is loaded; "
            f"pass it, or one of {others}, as prefix=.",
            stacklevel=2,
        )
    return chosen[0]


def _under(prefix: str, found: list[Location], usual_path: str) -> list[Location]:
    """The places that `prefix` means. It may leave out the usual keys, and "model" is not "model_ema"."""
    whole = prefix.removesuffix(".") + "." if prefix else ""
    for fits, start in ((str.__eq__, whole), (str.startswith, whole), (str.startswith, prefix)):
        for path in (usual_path, ""):
            if chosen := [place for place in found if fits(place.name, path + start)]:
                return chosen
    return []
