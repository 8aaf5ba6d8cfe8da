"""Score a planner's head file on any source of frames, beside a car that keeps its velocity."""

import argparse
import sys
from collections.abc import Sequence

import torch
from tqdm import tqdm

from vit_backbone import InputError, WaypointPlanner, open_frames
from vit_backbone.datasets.drives import RecentFrames, plannable, read_drive
from vit_backbone.datasets.frames.checks import check_frames
from vit_backbone.datasets.frames.record import FrameRecord
from vit_backbone.evaluation.planning import constant_velocity, score_plans
from vit_backbone.formats.heads import DEMO_PLANNER, load_head
from vit_backbone.models.fusion.navigation import COMMANDS


@torch.no_grad()
def score_planner(planner: WaypointPlanner, frames: Sequence[FrameRecord]) -> list[dict[str, float]]:
    """The planner's scores, and those of constant velocity."""
    recent, drives, plans = RecentFrames(frames), [], []
    for index in tqdm(plannable(frames), "Planning", delay=2):
        drives.append(read_drive(recent, index))
        paths = planner.alternatives(recent[index].load(), COMMANDS, drives[-1].state)
        plans.append(dict(zip(COMMANDS, paths.numpy())))
    if not drives:
        raise InputError("No scene has ego poses for 3.5 seconds on end, which planning needs.")
    return [score_plans(drives, own) for own in (plans, [constant_velocity(drive) for drive in drives])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="an info file, a nuScenes root or a rig file")
    parser.add_argument("--head", default=DEMO_PLANNER, help="a head file (default: the demo's planner)")
    parser.add_argument("--split", help="one of the source's splits, such as val")
    parser.add_argument("--box-layout", help="what wrote an older info file")
    args = parser.parse_args()
    try:
        frames = open_frames(args.path, split=args.split, box_layout=args.box_layout)
        for warning in check_frames(frames).warnings:
            print(f"Warning: {warning}", file=sys.stderr)
        if not isinstance(planner := load_head(args.head), WaypointPlanner):
            raise InputError(f"{args.head} is a detector's head. Give a planner's.")
        scores, baseline = score_planner(planner, frames)
    except InputError as error:
        parser.error(str(error))
    print(f"{'':<22}{'planner':>10}{'constant velocity':>20}")
    for key, value in scores.items():
        print(f"{key:<22}{value:>10.3f}{baseline[key]:>20.3f}")


if __name__ == "__main__":
    main()
