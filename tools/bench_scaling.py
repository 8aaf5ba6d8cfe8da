"""CPU time and peak memory of reading and scoring, at a usual size and at ten times the frames or boxes."""

import argparse
import gc
import json
import tempfile
import time
import timeit
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from vit_backbone import open_frames
from vit_backbone.datasets.detection.checks import find_warnings
from vit_backbone.datasets.detection.dataset import forget_dataset, open_dataset
from vit_backbone.evaluation.nuscenes import Truth, score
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


def read_afresh(root: Path) -> Job:
    """Both splits and their checks, as `doctor` and training read them."""

    def job() -> object:
        forget_dataset()
        dataset = open_dataset(root)
        splits = {name: dataset.split(name) for name in dataset.groups}
        return list(find_warnings(dataset, splits))

    return job


def corners(boxes: int) -> list[tuple[int, int, int, int]]:
    """Each is another, since a box that is given twice counts once."""
    return [(2 + index % 30, 2 + index // 30, 50, 30) for index in range(boxes)]


def coco(root: Path, frames: int, boxes: int) -> Job:
    images(root / "images", frames)
    shape = {"category_id": 1, "segmentation": [[1.5, 2.5, 9.5, 1.25] * 12]}
    own = [shape | {"bbox": [x, y, right - x, bottom - y]} for x, y, right, bottom in corners(boxes)]
    content = {
        "images": [{"id": index, "file_name": f"{index}.png"} for index in range(frames)],
        "annotations": [{"image_id": index} | item for index in range(frames) for item in own],
        "categories": [{"id": 1, "name": "car"}],
    }
    (root / "train.json").write_text(json.dumps(content))
    return read_afresh(root)


def label_files(
    root: Path, frames: int, suffix: str, text: str, folders: tuple[str, ...] = ("images", "labels")
) -> Job:
    images(root / folders[0], frames)
    (root / folders[1]).mkdir()
    for index in range(frames):
        (root / folders[1] / f"{index}{suffix}").write_text(text)
    return read_afresh(root)


def voc_text(boxes: int) -> str:
    edges = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>car</name><bndbox>{edges.format(*box)}</bndbox></object>" for box in corners(boxes)
    )
    return f"<annotation>{''.join(objects)}</annotation>"


def voc(root: Path, frames: int, boxes: int) -> Job:
    return label_files(root, frames, ".xml", voc_text(boxes))


def clips(root: Path, frames: int, boxes: int) -> Job:
    """A folder for every two frames, which are numbered alike, in subfolders whose names say nothing."""
    for index in range(frames // 2):
        (clip := root / f"clip{index}").mkdir()
        label_files(clip, 2, ".xml", voc_text(boxes), ("photos", "boxes"))
    return read_afresh(root)


def yolo(root: Path, frames: int, boxes: int) -> Job:
    (root / "classes.txt").write_text("car")
    return label_files(
        root, frames, ".txt", "".join(f"0 0.5 0.5 {x / 64} {y / 36}\n" for x, y, _, _ in corners(boxes))
    )


def kitti(root: Path, frames: int, boxes: int) -> Job:
    line = "Car 0 0 0 {} {} {} {} 1.5 1.8 4 0 1.6 20 0\n"
    return label_files(root, frames, ".txt", "".join(line.format(*box) for box in corners(boxes)))


def metric(root: Path, frames: int, boxes: int) -> Job:
    rng = np.random.default_rng(0)

    def random_boxes() -> Boxes:
        values = np.c_[rng.uniform(-30, 30, (boxes, 2)), np.ones((boxes, 7))]
        return Boxes.of(values, ["car"] * boxes, rng.random(boxes))

    truths = {str(index): Truth(random_boxes(), np.zeros(2)) for index in range(frames)}
    found = {token: random_boxes() for token in truths}
    return lambda: score(truths, found)


def measure(make: Callable[[Path, int, int], Job], frames: int, boxes: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as scratch:
        job = make(Path(scratch), frames, boxes)
        job()  # imports and caches are not counted
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        # The quickest of three, in CPU time, so that a busy machine disturbs it little.
        return np.array([min(timeit.repeat(job, gc.enable, time.process_time, 3, 1)), peak / 1e6])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=100)
    frames = parser.parse_args().frames
    gc.freeze()  # or a larger run also pays for collections that walk through all of torch
    for make in (rig_file, coco, voc, clips, yolo, kitti, metric):
        usual = measure(make, frames, 30)
        print(f"{make.__name__}: {frames} frames of 30 boxes take {usual[0]:.2f} s and {usual[1]:.1f} MB")
        for name, size in (("frames", (10 * frames, 30)), ("boxes", (frames, 300))):
            print(
                "  10x {}: {:.1f}x the time, {:.1f}x the memory".format(name, *measure(make, *size) / usual)
            )
