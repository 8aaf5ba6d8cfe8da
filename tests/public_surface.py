"""Everything that a user's program can name. As a script, it writes the list as JSON."""

import argparse
import dataclasses
import inspect
import json
import sys
from pathlib import Path

from mmengine import registry

import vit_backbone
import vit_backbone.openmmlab
from vit_backbone.bev.augmentation import Augmentation
from vit_backbone.bev.model import Prediction
from vit_backbone.bev.spec import BEVSpec
from vit_backbone.cli import build_parser
from vit_backbone.data.frames.record import FrameRecord
from vit_backbone.data.scenes.write import write_scenes
from vit_backbone.files import shipped_configs
from vit_backbone.fusion.planner import PlannerSpec
from vit_backbone.fusion.sequence import TokenSequence
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.multicam.tokens import CameraTokens
from vit_backbone.vit.tokens import Tokens

CONFIG_KEYS = {
    "BEVDetector keys": BEVSpec,
    "WaypointPlanner keys": PlannerSpec,
    "augmentation keys": Augmentation,
    "generate keys": write_scenes,
}
RESULTS = (Tokens, CameraTokens, TokenSequence, Prediction, Boxes, FrameRecord)
REGISTRIES = ("MODELS", "DATASETS", "METRICS", "OPTIM_WRAPPERS", "OPTIM_WRAPPER_CONSTRUCTORS")


def arguments(function):
    """Such as `size`, `dim=256`, `*clip=False` for one that needs its keyword, and `**` for any others."""
    found = []
    for name, argument in inspect.signature(function).parameters.items():
        if argument.kind in (argument.VAR_KEYWORD, argument.VAR_POSITIONAL):
            found.append("**")
        elif name != "self":
            default = "" if argument.default is argument.empty else f"={argument.default!r}".replace(" ", "")
            found.append("*" * (argument.kind == argument.KEYWORD_ONLY) + name + default)
    return found


def members(cls):
    """The public names that our own classes define, without those of torch's and Python's."""
    ours = [base for base in cls.__mro__ if base.__module__.startswith("vit_backbone")]
    names = {name for base in ours for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    return sorted(name for name in names if not name.startswith("_"))


def flags(parser):
    for action in parser._actions[1:]:
        default = "" if action.default in (None, False, ()) else f"={action.default}".replace(" ", "")
        yield from (flag + default for flag in action.option_strings or [action.dest])
        yield from (f"{action.dest}:{choice}" for choice in action.choices or ())


def surface():
    found = {name: arguments(value) for name, value in CONFIG_KEYS.items()}
    for name in vit_backbone.__all__:
        value = getattr(vit_backbone, name)
        found[name] = [] if value is vit_backbone.InputError else arguments(value)
        if inspect.isclass(value):
            found[f"members of {name}"] = members(value)
            methods = [own for own in members(value) if inspect.isroutine(getattr(value, own, None))]
            found |= {f"{name}.{method}": arguments(getattr(value, method)) for method in methods}
    found |= {f"members of {result.__name__}": members(result) for result in RESULTS}
    for kind in REGISTRIES:
        for name, value in getattr(registry, kind).module_dict.items():
            if value.__module__.startswith("vit_backbone"):
                found[f"{kind}.{name}"] = arguments(value)
    commands = next(a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        found[f"flags of {name}"] = [flag.replace("=cuda", "=cpu") for flag in flags(parser)]
    root = shipped_configs()
    found["paths of configs"] = sorted(path.relative_to(root).as_posix() for path in root.glob("*/*.py"))
    return {name: " ".join(parts) for name, parts in sorted(found.items())}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(surface(), indent=1) + "\n")
