"""The time from a frame's image files to 3D boxes, and how many of the cars within 30 m are found."""

import argparse
import time

import numpy as np

from vit_backbone import load_model, open_frames
from vit_backbone.cli import options
from vit_backbone.evaluation.nuscenes import Truth, recall_and_precision
from vit_backbone.load import set_speed
from vit_backbone.models.bev.records import THRESHOLD

_REACH = 30  # metres

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help=options.FRAME_HELP)
    parser.add_argument("--checkpoint", default="real_vit-s", help="a BEV model (%(default)s)")
    parser.add_argument("--size", type=options.image_size, help="in place of the model's image size")
    parser.add_argument("--limit", type=options.positive, help="stop after this many frames")
    options.add_speed(parser, None)
    options.add_engine(parser)
    args = parser.parse_args()
    model, records = load_model(args.checkpoint), open_frames(args.path)[: args.limit]
    model.image_size, clock, rows, truths, found = args.size or model.image_size, [], [], [], []
    (vit,) = set_speed(model, args.checkpoint, args.speed)
    vit.engine = args.engine
    model.detect([records[0].load()])  # kernels are chosen, and graphs compiled, in the first call
    vit.register_forward_pre_hook(lambda *_: clock.append(-time.perf_counter()))
    vit.register_forward_hook(lambda *_: clock.append(time.perf_counter()))
    stream = model.stream()
    for record in records:
        clock.clear()
        start, frame, read = time.perf_counter(), record.load(), time.perf_counter()
        boxes, end = stream(frame).boxes, time.perf_counter()
        rows.append([end - start, read - start, sum(clock)])
        truths.append(Truth.of(frame))
        found.append(boxes if frame.world_from_ego is None else boxes.moved(frame.world_from_ego))
    whole, reading, encoding = np.median(rows, 0)
    print(f"speed={vit.speed!r}: {whole:.2f} s a frame; reading {reading:.2f} s, the ViT {encoding:.2f} s")
    recall, precision = recall_and_precision(truths, found, "car", THRESHOLD, _REACH)
    print(f"cars in {len(records)} frames: recall {recall:.1%}, precision {precision:.1%}")
