"""Run one six-camera frame through every stage, and draw it."""

import argparse
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..datasets.images import check_image_name, write_drawing
from ..datasets.scenes.example import generated_frames
from ..files import PathLike
from ..formats.heads import DEMO_HEAD, DEMO_PLANNER, load_head
from ..geometry.boxes import Boxes
from ..geometry.frame import Frame
from ..load import load_with_notice
from ..models.bev.cross_attention import BEVCrossAttention
from ..models.bev.grid import BEVGrid
from ..models.bev.records import THRESHOLD
from ..models.cameras.encoder import MultiCameraEncoder
from ..models.fusion.adapter import TokenAdapter
from ..models.fusion.navigation import COMMANDS, CommandEncoder
from ..vit.model import ViT
from ..viz.canvas import tile
from ..viz.sheets import detection_sheet, token_sheet
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", nargs="?", help=f"{options.FRAME_HELP} (default: a generated scene)")
    parser.add_argument("-o", "--output", default="demo.png", help="the picture (%(default)s)")
    parser.add_argument("--seed", type=options.natural, default=0, help="picks the generated scene")
    parser.add_argument(
        "--checkpoint", help="a head file to find boxes with; photographs get none without it"
    )
    options.add_weights(parser)
    options.add_size(parser, "336x602")
    options.add_frame(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    stages = []

    def report(row: dict[str, Any]) -> None:
        stages.append(row)
        print(f"{row['stage']:<16} {row['shape']!s:<22} {row['seconds']:6.2f} s  {row['note']}", flush=True)

    generated = not args.path or options.is_generated(args.path)
    heads = args.checkpoint or (DEMO_HEAD if generated else None), DEMO_PLANNER if generated else None
    run_demo(
        options.frame(args) if args.path else None,
        args.seed,
        args.weights,
        args.size,
        args.output,
        report,
        *heads,
    )
    return {"stages": stages, "picture": args.output}


Stage = dict[str, Any]


@torch.inference_mode()
def run_demo(
    real: Frame | None,
    seed: int,
    weights: str,
    size: tuple[int, int],
    output: str,
    report: Callable[[Stage], None],
    head: PathLike | None,
    planner: PathLike | None,
) -> None:
    @contextmanager
    def stage(name: str) -> Iterator[Stage]:
        row: Stage = {"stage": name}
        start = time.perf_counter()
        yield row
        report(row | {"seconds": time.perf_counter() - start})

    check_image_name(output)
    with stage("weights") as row:
        vit = ViT.from_pretrained(weights)
        row.update(shape=[vit.spec.depth, vit.spec.width], note=f"blocks and width of {weights}")
    with stage("images") as row:
        frame, previous, state = (real, None, None) if real else generated_frames(seed)
        resized = frame.resized(size)
        images = vit.normalize(resized.images)[None]
        row.update(shape=list(images.shape), note="" if real else "a generated scene")
    with stage("patch tokens") as row:
        out = vit(images)
        row.update(shape=list(out.patches.shape), note=f"grid {out.grid[0]}x{out.grid[1]}")

    untrained = "untrained: shape and time only"
    with stage("camera tokens") as row:
        encoder = MultiCameraEncoder(vit, rays=True, global_query=True)
        tokens = encoder(images, resized.rig)
        row.update(shape=list(tokens.tokens.shape), note=f"with the ViT again; {untrained}")
    with stage("BEV queries") as row:
        row.update(shape=list(BEVCrossAttention(256, BEVGrid(32, 1))(tokens).shape), note=untrained)
    with stage("with navigation") as row:
        adapter = TokenAdapter(256, {"vision": 256, "navigation": 32})
        sequence = adapter({"vision": tokens.tokens, "navigation": CommandEncoder(32)("left")})
        row.update(shape=list(sequence.tokens.shape), note=untrained)

    boxes, vehicles, grid, paths = Boxes.of(), None, BEVGrid(32), {}
    title = "No boxes: name a head for photographs with --checkpoint"
    if head is not None:
        with stage("3D boxes") as row:
            model, notice = load_with_notice(head)
            (found,) = model.detect([frame], [previous])
            boxes, vehicles, grid = found.boxes[found.boxes.scores >= THRESHOLD], found.vehicles, found.grid
            row.update(shape=list(boxes.values.shape), note=notice or "from a trained head")
            title = notice or "Detections"
    if planner is not None:
        with stage("planned paths") as row:
            waypoints = load_head(planner).alternatives(frame, COMMANDS, state).numpy()
            row.update(shape=list(waypoints.shape), note="from a trained head")
            paths = dict(zip(COMMANDS, waypoints))
            title = "Detections, and the path for each command, on " + (
                "a generated scene" if real else "an unseen generated scene"
            )
    with stage("picture") as row:
        maps = out.patches[0].unflatten(1, out.grid)
        sheets = [
            detection_sheet(frame, boxes, grid, title, vehicles, paths),
            token_sheet(resized, maps, vit.spec.patch),
        ]
        write_drawing(output, picture := tile(sheets, 1))
        row.update(shape=list(picture.shape), note=output)
