"""Time the indexing of made-up tables as large as full nuScenes'. Needs 3 GB of disk."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from vit_backbone.datasets.frames.table_index import iter_rows
from vit_backbone.datasets.scenes.write import VERSION_FOLDER, write_scenes

SWEEPS, BOXES = 10, 36  # 7 sensors with 10 sweeps each give 2.6 million rows
OPEN = """
import resource, sys, time
from vit_backbone import open_frames
start = time.perf_counter()
frames = open_frames(sys.argv[1])
boxes = len(frames[-1].annotations)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(f"{len(frames)} frames, {boxes} boxes in the last: {time.perf_counter() - start:.1f} s, {peak:.2f} GB")
"""


def write_table(path: Path, rows: Iterable[str]) -> None:
    with path.open("w") as file:
        count = sum(bool(file.write(("," if index else "[") + row)) for index, row in enumerate(rows))
        file.write("]")
    print(f"{path.name}: {count} rows, {path.stat().st_size / 1e6:.0f} MB")


def template(row: dict, **changes: object) -> str:
    """A row with `%s` for the tokens that vary, laid out as in nuScenes' files."""
    return json.dumps(row | changes, indent=0)


def inflate(folder: Path, frames: int) -> None:
    sample, pose, box = (
        next(iter_rows(folder / f"{t}.json")) for t in ("sample", "ego_pose", "sample_annotation")
    )
    shots = list(iter_rows(folder / "sample_data.json"))
    token = "{:032x}".format
    rows = (template(sample, token=token(i), timestamp=500_000 * i) for i in range(frames))
    write_table(folder / "sample.json", rows)
    links = {"token": "%s", "prev": "%s", "next": "%s", "sample_token": "%s"}
    long_name = "sweeps/CAM_FRONT/n015-2018-07-24-11-22-45+0800__CAM_FRONT__1532402927612460.jpg"
    kinds = [
        template(
            links | {k: v for k, v in shot.items() if k not in links},
            ego_pose_token="%s",
            is_key_frame=not sweep,
            filename=long_name.replace("FRONT", str(camera)),
        )
        for camera, shot in enumerate(shots)
        for sweep in range(SWEEPS + 1)
    ]
    total = range(frames * len(kinds))
    rows = (kinds[i % len(kinds)] % (*[token(i)] * 3, token(i // len(kinds)), token(i)) for i in total)
    write_table(folder / "sample_data.json", rows)
    text = template(pose, token="%s")
    write_table(folder / "ego_pose.json", (text % token(i) for i in total))
    text = template(links | {k: v for k, v in box.items() if k not in links})
    rows = (
        text % (token(i), token(i - BOXES), token(i + BOXES), token(i // BOXES))
        for i in range(frames * BOXES)
    )
    write_table(folder / "sample_annotation.json", rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=34_000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = write_scenes(Path(scratch, "set"), train=1, val=0, frames=1)
        inflate(root / VERSION_FOLDER, args.frames)
        for label in ("first open", "second open"):
            print(label, end=": ", flush=True)
            subprocess.run(
                [sys.executable, "-c", OPEN, root], check=True, env=os.environ | {"XDG_CACHE_HOME": scratch}
            )
