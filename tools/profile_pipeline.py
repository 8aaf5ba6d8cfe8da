"""The time from a frame's image files to 3D boxes, and how many of the cars within 30 m are found."""

import argparse
import time

import numpy as np

from vit_backbone import load_model, open_frames
from vit_backbone.cli import options
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.load import set_speed

_REACH, _MATCH, _THRESHOLD = 30, 2, 0.3  # metres, metres, and `predict`'s default


def _cars(boxes: Boxes) -> list[np.ndarray]:
    centres = boxes.values[:, :2]
    return list(centres[(boxes.labels == "car") & (np.hypot(*centres.T) < _REACH)])


def _hits(found: list[np.ndarray], wanted: list[np.ndarray]) -> int:
    """Each found car, best first, takes the nearest true one that is left."""
    left = list(wanted)
    for centre in found:
        distances = [np.hypot(*(centre - other)) for other in left]
        if distances and min(distances) < _MATCH:
            left.pop(int(np.argmin(distances)))
    return len(wanted) - len(left)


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
    model.image_size, clock, rows = args.size or model.image_size, [], []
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
        boxes = boxes[np.argsort(-boxes.scores)]
        found, wanted = _cars(boxes[boxes.scores >= _THRESHOLD]), _cars(frame.annotations)
        rows.append([end - start, read - start, sum(clock), _hits(found, wanted), len(wanted), len(found)])
    (whole, reading, encoding), (hits, cars, guesses) = np.median(rows, 0)[:3], np.sum(rows, 0)[3:]
    print(f"speed={vit.speed!r}: {whole:.2f} s a frame; reading {reading:.2f} s, the ViT {encoding:.2f} s")
    print(f"{cars:.0f} cars: recall {hits / max(cars, 1):.1%}, precision {hits / max(guesses, 1):.1%}")
