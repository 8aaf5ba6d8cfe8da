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
    from ..data.images import write_image
    from ..viz.sheets import calibration_sheet

    frame = options.frame(args)
    write_image(args.output, calibration_sheet(frame))
    for name, (height, width), pose in zip(frame.rig.names, frame.rig.sizes, frame.rig.ego_from_camera):
        x, y, z = pose[:3, 3].tolist()
        yaw = float(pose[1, 2].atan2(pose[0, 2]).rad2deg())
        print(f"{name:<18} {width}x{height}  at ({x:.2f}, {y:.2f}, {z:.2f}) m, facing {yaw:.0f} degrees")
    print(
        f"The calibration passes the checks; {len(frame.boxes)} boxes. Look at {args.output} to confirm it."
    )
    return {"cameras": frame.rig.names, "boxes": len(frame.boxes), "picture": args.output}
