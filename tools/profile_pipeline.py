"""Where the time goes from a frame's image files to 3D boxes, in the demo's BEV model."""

import argparse
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from vit_backbone import open_frames
from vit_backbone.cli import options
from vit_backbone.formats.heads import load_head
from vit_backbone.models.bev.augmentation import fit

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help=options.FRAME_HELP)
    options.add_size(parser, "448x798")
    options.add_speed(parser)
    args = parser.parse_args()
    model, record = load_head(), open_frames(args.path)[0]
    times: dict[str, list[float]] = defaultdict(list)
    model.encoder.backbone.vit.speed = args.speed

    def stage(name: str, run: Callable[..., Any], *inputs: Any) -> Any:
        start, result = time.perf_counter(), run(*inputs)
        times[name].append(time.perf_counter() - start)
        return result

    with torch.no_grad():
        for _ in range(4):
            frame = stage("resizing", fit, stage("decoding", record.load), args.size)
            tokens = stage("encoder", model.encode, [frame])
            bev = stage("view transform, with depth", model.lift, tokens)
            stage("trunk and head", lambda x: model.heads[0].predict(model.trunk(x)), bev)
    medians = {name: statistics.median(values[1:]) for name, values in times.items()}
    for name, seconds in medians.items():
        print(f"{name:<28}{seconds:7.3f} s {seconds / sum(medians.values()):5.0%}")
