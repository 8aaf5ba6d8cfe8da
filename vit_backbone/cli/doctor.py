"""Check the installation, or with PATH a dataset's calibration."""

import argparse
from typing import Any

from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=options.FRAME_HELP)
    parser.add_argument(
        "-o", "--output", default="calibration.png", help="the picture for PATH (%(default)s)"
    )
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    return _calibration(args) if args.path else _installation()


def _installation() -> dict[str, Any]:
    from ..jobs.doctor import run_checks, versions

    print("Installed: " + ", ".join(f"{name} {version}" for name, version in versions().items()))
    checks = run_checks()
    for check in checks:
        print(f"{check.status:<7} {check.name:<10} {check.detail}")
    ok = all(check.status != "broken" for check in checks)
    return {"ok": ok, "versions": versions(), "checks": [check._asdict() for check in checks]}


def _calibration(args: argparse.Namespace) -> dict[str, Any]:
    from ..data.frames import frame_at, open_frames
    from ..data.frames.checks import check_frames
    from ..data.images import write_image
    from ..viz.sheets import calibration_sheet

    records = open_frames(args.path, split=args.split, box_layout=args.box_layout)
    frame = frame_at(records, args.frame or 0, args.path)
    report = check_frames(records)
    write_image(args.output, calibration_sheet(frame))
    for name, (height, width), pose in zip(frame.rig.names, frame.rig.sizes, frame.rig.ego_from_camera):
        x, y, z = pose[:3, 3].tolist()
        yaw = float(pose[1, 2].atan2(pose[0, 2]).rad2deg())
        print(f"{name:<18} {width}x{height}  at ({x:.2f}, {y:.2f}, {z:.2f}) m, facing {yaw:.0f} degrees")
    boxes = ", ".join(f"{count:,} {label}" for label, count in report.labels.items()) or "none"
    print(f"Frames: {len(records):,}. Scenes: {report.scenes:,}. Boxes: {boxes}.")
    for warning in report.warnings:
        print(f"Warning: {warning}")
    verdict = "See the warnings above." if report.warnings else "Every frame passes the checks."
    print(f"{verdict} Look at {args.output} to confirm the calibration.")
    shown = {"cameras": frame.rig.names, "boxes": len(frame.boxes), "picture": args.output}
    return shown | {"frames": len(records), "labels": report.labels, "warnings": report.warnings}
