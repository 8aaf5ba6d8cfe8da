"""Time and peak memory of reading and scoring, at a usual size and at ten times the frames or boxes."""

import json
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from vit_backbone import open_frames
from vit_backbone.data.detection import read_split
from vit_backbone.data.metric import Truth, score
from vit_backbone.geometry.boxes import Boxes

Job = Callable[[], object]


def images(folder: Path, count: int) -> None:
    folder.mkdir()
    Image.new("RGB", (64, 36)).save(folder / "0.png")
    for index in range(1, count):
        (folder / f"{index}.png").hardlink_to(folder / "0.png")


def rig_file(root: Path, frames: int, boxes: int) -> Job:
    images(root / "front", frames)
    pose = [0, 0, 1, 1, -1, 0, 0, 0, 0, -1, 0, 1.5]
    camera = {"images": "front", "intrinsics": [50, 0, 32, 0, 50, 18, 0, 0, 1], "ego_from_camera": pose}
    box = {"label": "car", "centre": [9, 0, 1], "length": 4, "width": 2, "height": 2, "yaw": 0}
    content = {"cameras": {"front": camera}, "frames": [{"boxes": [box] * boxes}] * frames}
    (root / "rig.json").write_text(json.dumps(content))
    return lambda: sum(len(record.annotations) for record in open_frames(root))


def coco(root: Path, frames: int, boxes: int) -> Job:
    images(root / "images", frames)
    content = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(frames)],
        "annotations": [
            {"image_id": i // boxes, "category_id": 1, "bbox": [1, 1, 9, 9]} for i in range(frames * boxes)
        ],
        "categories": [{"id": 1, "name": "car"}],
    }
    (root / "train.json").write_text(json.dumps(content))
    return lambda: read_split(root, "train")


def metric(root: Path, frames: int, boxes: int) -> Job:
    rng = np.random.default_rng(0)

    def some() -> Boxes:
        values = np.c_[rng.uniform(-30, 30, (boxes, 2)), np.ones((boxes, 7))]
        return Boxes.of(values, ["car"] * boxes, rng.random(boxes))

    truths = {str(index): Truth(some(), np.zeros(2)) for index in range(frames)}
    found = {token: some() for token in truths}
    return lambda: score(truths, found)


def measure(make: Callable[[Path, int, int], Job], frames: int, boxes: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        job = make(Path(scratch), frames, boxes)
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        start = time.process_time()
        job()
        return np.array([time.process_time() - start, peak / 1e6])


if __name__ == "__main__":
    for make in (rig_file, coco, metric):
        usual = measure(make, 100, 30)
        print(f"{make.__name__}: 100 frames of 30 boxes take {usual[0]:.2f} s and {usual[1]:.1f} MB")
        for name, size in (("frames", (1000, 30)), ("boxes", (100, 300))):
            print(
                "  10x {}: {:.1f}x the time, {:.1f}x the memory".format(name, *measure(make, *size) / usual)
            )
