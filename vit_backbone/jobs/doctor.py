"""What is installed, what works, and how to mend the rest. Every check runs the real thing."""

import importlib.metadata
from collections.abc import Callable
from typing import NamedTuple

import torch

from ..errors import NO_LIBGL
from ..models.vit import DEFAULT_WEIGHTS, ViT
from ..vit.spec import ViTSpec

_PACKAGES = (
    "vit-backbone torch torchvision numpy opencv-python opencv-python-headless mmengine onedl-mmengine "
    "mmcv mmcv-lite onedl-mmcv mmdet onedl-mmdetection mmdet3d timm transformers"
)
_EXTRA = 'In the checkout, run: pip install ".[mmdet]"'


class Check(NamedTuple):
    name: str
    status: str  # "ok", "absent" for an optional part, or "broken"
    detail: str


def versions() -> dict[str, str]:
    found = {}
    for name in _PACKAGES.split():
        try:
            found[name] = importlib.metadata.version(name)
        except importlib.metadata.PackageNotFoundError:
            continue
    return found


def _encoder() -> str:
    devices = ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]
    for device in devices:
        ViT(ViTSpec.of_size("tiny", depth=1)).to(device)(torch.zeros(1, 3, 40, 56, device=device))
    return f"runs on {' and '.join(devices)}, {torch.get_num_threads()} threads"


def _weights() -> str:
    ViT.from_pretrained()
    return f"{DEFAULT_WEIGHTS} loads"


def _opencv() -> str:
    import cv2

    return f"version {cv2.__version__} imports"


def _openmmlab(name: str) -> Callable[[], str]:
    def check() -> str:
        from ..openmmlab import health

        return getattr(health, name)()

    return check


def run_checks() -> list[Check]:
    installed = versions()
    plan = [
        ("encoder", _encoder, "Reinstall torch.", ()),
        ("weights", _weights, "", ()),
        ("OpenCV", _opencv, "Run: pip install --force-reinstall opencv-python", ()),
        ("mmengine", _openmmlab("registry"), "Run: pip install -U mmengine", ()),
        (
            "mmcv ops",
            _openmmlab("mmcv_ops"),
            "Run: pip uninstall mmcv mmcv-lite. " + _EXTRA,
            ("mmcv", "mmcv-lite", "onedl-mmcv"),
        ),
        ("mmdet", _openmmlab("detector"), _EXTRA, ("mmdet", "onedl-mmdetection")),
    ]
    checks = []
    for name, run, fix, optional in plan:
        if optional and not set(optional) & set(installed):
            checks.append(Check(name, "absent", f"only 2D detectors need it. {_EXTRA}"))
            continue
        try:
            checks.append(Check(name, "ok", run()))
        except Exception as error:  # a broken install can raise anything
            fix = NO_LIBGL if "libGL" in str(error) or "libglib" in str(error) else fix
            checks.append(Check(name, "broken", f"{str(error).rstrip('.')}. {fix}".strip()))
    if {"mmcv", "mmcv-lite"} <= set(installed):
        fix = "mmcv and mmcv-lite overwrite each other. Uninstall both, then install one."
        checks.append(Check("mmcv files", "broken", fix))
    return checks
