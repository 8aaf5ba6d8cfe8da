"""What released programs rely on. Add to public.json when the surface grows, and never take from it."""

import argparse
import inspect
import json
from pathlib import Path

from mmengine import registry

import vit_backbone
import vit_backbone.openmmlab
from vit_backbone.bev.spec import BEVSpec
from vit_backbone.cli import build_parser
from vit_backbone.files import shipped_configs
from vit_backbone.fusion.planner import PlannerSpec

PINNED = Path(__file__).with_name("public.json")
METHODS = ("from_pretrained", "save_pretrained", "forward", "attention")


def arguments(function):
    return [] if function is vit_backbone.InputError else list(inspect.signature(function).parameters)


def surface():
    found = {"BEVDetector keys": arguments(BEVSpec), "WaypointPlanner keys": arguments(PlannerSpec)}
    for name in vit_backbone.__all__:
        found[name] = arguments(value := getattr(vit_backbone, name))
        for method in (getattr(value, own) for own in METHODS if hasattr(value, own)):
            if method.__module__.startswith("vit_backbone"):
                found[f"{name}.{method.__name__}"] = arguments(method)
    for kind in ("MODELS", "DATASETS", "METRICS", "OPTIM_WRAPPER_CONSTRUCTORS"):
        for name, value in getattr(registry, kind).module_dict.items():
            if value.__module__.startswith("vit_backbone"):
                found[f"{kind}.{name}"] = arguments(value)
    commands = next(a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        found[f"vit-backbone {name}"] = [
            flag for a in parser._actions[1:] for flag in a.option_strings or [a.dest]
        ]
    root = shipped_configs()
    return found | {"configs": sorted(path.relative_to(root).as_posix() for path in root.glob("*/*.py"))}


def test_the_public_surface_is_the_pinned_one():
    now = surface()
    for name, parts in json.loads(PINNED.read_text()).items():
        assert set(parts.split()) <= set(now[name]), name
