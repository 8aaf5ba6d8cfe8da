"""Learning which maps a backbone returns, by running it."""

import copy
import importlib
import itertools
import math
import operator
from typing import Any, NamedTuple

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS

from ...errors import InputError
from ..configs import kind

RESNETS = ("ResNet", "ResNetV1c", "ResNetV1d", "ResNeXt", "Res2Net", "ResNeSt")
_SIDE = 256  # of the trial image, unless the backbone states an img_size


class Stages(NamedTuple):
    channels: tuple[int, ...]
    strides: tuple[int, ...]
    frozen: bool  # no parameter of the backbone learns


def stages_of(backbone: dict, scope: str | None, imports: list[str], takes_dict: bool = False) -> Stages:
    """`scope` is the library whose registry names it, and `imports` are the config's `custom_imports`.

    mmdet3d's models turn a dict of maps into a list themselves, which `takes_dict` says.
    """
    name = kind(backbone)
    if backbone.get("in_channels", 3) != 3:
        raise InputError(
            f"its {name} takes {backbone['in_channels']} channels, and pretrained ViTs take RGB."
        )
    failed_imports = [message for module in imports if (message := _import(module))]
    try:
        shapes, size, frozen = _run(backbone, scope, takes_dict)
    except Exception as error:  # anyone's code
        if name in RESNETS and "depth" in backbone:  # then its library need not be installed
            return _resnet_stages(backbone)
        raise InputError(
            f"swap runs the backbone to learn its maps, and {name} does not run on an RGB image here: "
            f"{_one_line(error)}. {' '.join(failed_imports)} Run swap where the config can be trained, "
            "with its project on PYTHONPATH.".replace(".  ", ". ")
        ) from error
    if not shapes or any(len(shape) != 4 for shape in shapes):
        raise InputError(
            f"its {name} does not return a list of maps [batch, channels, H, W], which is what ViTBackbone "
            "returns. Start from a config of the same model with another backbone."
        )
    strides = tuple(2 ** round(math.log2(size[0] / shape[2])) for shape in shapes)
    for shape, stride in zip(shapes, strides):
        if stride < 1 or any(abs(cells - side / stride) > 1 for cells, side in zip(shape[2:], size)):
            raise InputError(
                f"its {name} turns a {size[0]}x{size[1]} image into a {shape[2]}x{shape[3]} map, and "
                "ViTBackbone's strides are powers of two. Start from a config with another backbone."
            )
    return Stages(tuple(shape[1] for shape in shapes), strides, frozen)


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}".rstrip(".")


def _import(module: str) -> str:
    """Why it failed, if it did. A project's ops may be missing though its backbone needs none of them."""
    try:
        importlib.import_module(module)
    except Exception as error:
        return f"Importing {module} failed: {_one_line(error)}."
    return ""


def _run(
    backbone: dict, scope: str | None, takes_dict: bool
) -> tuple[list[tuple[int, ...]], tuple[int, int], bool]:
    """The shapes of its outputs, the image's size, and whether it is frozen."""
    fields: dict[str, Any] = {"_scope_": scope, **copy.deepcopy(backbone)}
    if fields.get("pretrained") is True:  # timm would download weights
        fields["pretrained"] = False
    stated = fields.get("img_size") or _SIDE
    size = (stated, stated) if isinstance(stated, int) else (stated[0], stated[-1])
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        model = revert_sync_batchnorm(MODELS.build(fields))
        model.train()  # which is where most backbones freeze their stages
        frozen = not any(parameter.requires_grad for parameter in model.parameters())
        model.eval()
        maps = model(torch.zeros(1, 3, *size))
    maps = list(maps.values()) if takes_dict and isinstance(maps, dict) else maps
    shapes = [tuple(getattr(x, "shape", ())) for x in maps] if isinstance(maps, list | tuple) else []
    return shapes, size, frozen


def _resnet_stages(resnet: dict) -> Stages:
    count = resnet.get("num_stages", 4)
    base = resnet.get("base_channels", 64) * (resnet.get("expansion") or (4 if resnet["depth"] >= 50 else 1))
    steps = list(itertools.accumulate(resnet.get("strides", (1, 2, 2, 2))[:count], operator.mul))
    classifier = "mmpretrain" in f"{resnet['type']}{resnet.get('_scope_')}"  # returns only C5 by default
    indices = resnet.get("out_indices", (3,) if classifier else range(count))
    return Stages(
        tuple(base * 2**index for index in indices),
        tuple(4 * steps[index] for index in indices),
        resnet.get("frozen_stages", -1) >= count,
    )
