"""Check the installation, or with PATH a dataset: 2D labels, or every frame's calibration."""

import argparse
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..errors import NO_LIBGL
from ..vit.model import DEFAULT_WEIGHTS, ViT
from ..vit.spec import ViTSpec
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"labelled images, a token folder, {options.FRAME_HELP}")
    parser.add_argument("-o", "--output", help="the picture (calibration.png, or samples.png for 2D labels)")
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    return _dataset(args) if args.path else _installation()


def _installation() -> dict[str, Any]:
    print("Installed: " + ", ".join(f"{name} {version}" for name, version in versions().items()))
    checks = run_checks()
    for check in checks:
        print(f"{check.status:<7} {check.name:<10} {check.detail}")
    ok = all(check.status != "broken" for check in checks)
    return {"ok": ok, "versions": versions(), "checks": [check._asdict() for check in checks]}


def _dataset(args: argparse.Namespace) -> dict[str, Any]:
    from ..viz.inspection import inspect_data

    path = Path(args.path).expanduser()
    report = inspect_data(path, args.output, args.frame or 0, args.split, args.box_layout)
    if "cameras" in report:
        _print_frames(report)
    if "tokens" in report:
        print("Tokens of {weights}, blocks {blocks}, speed {speed}.".format(**report["tokens"]))
    if "splits" in report:
        _print_splits(report)
    for warning in report["warnings"]:
        print(f"Warning: {warning}")
    checked, shown = ("frame", "calibration") if "cameras" in report else ("image", "boxes")
    verdict = "See the warnings above." if report["warnings"] else f"Every {checked} passes the checks."
    if "tokens" in report:
        print(f"{verdict} {report['picture']} shows the rig, on grey, since tokens have no pixels.")
    else:
        print(f"{verdict} Look at {report['picture']} to confirm the {shown}.")
    return report


def _print_frames(report: dict[str, Any]) -> None:
    for name, mount in report["mounts"].items():
        (height, width), (x, y, z), yaw = mount["size"], mount["position"], mount["yaw_degrees"]
        print(f"{name:<18} {width}x{height}  at ({x:.2f}, {y:.2f}, {z:.2f}) m, facing {yaw:.0f} degrees")
    boxes = ", ".join(f"{count:,} {label}" for label, count in report["labels"].items()) or "none"
    print(f"Frames: {report['frames']:,}. Scenes: {report['scenes']:,}. Boxes: {boxes}.")


def _print_splits(report: dict[str, Any]) -> None:
    splits = report["splits"].values()

    def row(title: str, values: list[Any]) -> None:
        print(*(f"{value:>8}" for value in values), "", title)

    print(f"{report['format']} labels, {len(report['classes'])} classes.")
    for name, split in report["splits"].items():
        print(f"{name}: {split['from']}")
    row("", list(report["splits"]))
    for key in (
        "images",
        "images_with_no_boxes",
        "boxes",
        "ignored_boxes",
        "ignored_regions",
        "dropped_boxes",
    ):
        if any(split[key] for split in splits):
            row(key.replace("_", " "), [split[key] for split in splits])
    for size, meaning in (("small", "under 32x32"), ("medium", "under 96x96"), ("large", "the rest")):
        row(f"{size} boxes ({meaning})", [split["box_sizes"][size] for split in splits])
    row("median side of a box, in pixels", [split["box_sides"].get("median", "") for split in splits])
    for name in report["classes"]:
        row(f"of class {name}", [split["boxes_by_class"][name] for split in splits])
    for pair, count in report["overlap"].items():
        print(f"{pair} share {count} images, and {report['copies'][pair]} more as copies.")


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
        from ..engine import health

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
