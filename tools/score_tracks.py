"""Score the tracks in a predictions.json against a source's own ids, with TrackEval's HOTA, MOTA and IDF1."""

import argparse
import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from trackeval.metrics import CLEAR, HOTA, Identity

from vit_backbone import InputError, open_frames
from vit_backbone.datasets.frames.record import FrameRecord
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.geometry.visibility import in_regions

MATCH = 2.0  # metres between centres, as in nuScenes' tracking. It is a similarity of 0.5 here.


def read_boxes(rows: Sequence[dict[str, Any]]) -> Boxes:
    values = [[*x["centre"], x["length"], x["width"], x["height"], x["yaw"], np.nan, np.nan] for x in rows]
    return Boxes.of(values, [x["label"] for x in rows], ids=[x["id"] for x in rows])


def scored_pair(record: FrameRecord, found: Boxes, labels: Sequence[str], reach: float) -> tuple:
    """One frame's true ids, predicted ids and similarities. `labels` starts with the predicted one.

    A box on an object out of reach does not count, nor does one in an ignored region that matches nothing.
    """
    truth = record.annotations[np.isin(record.annotations.labels, labels)]
    found = found[found.labels == labels[0]]
    near = np.linalg.norm(truth.values[:, :2], axis=1) <= reach
    apart = np.linalg.norm(truth.values[:, None, :2] - found.values[:, :2], axis=-1)
    excused = (np.linalg.norm(found.values[:, :2], axis=1) > reach) | (apart[~near] < MATCH).any(0)
    excused |= in_regions(record.rig, record.ignored_regions, found.values)
    kept = (apart[near] < MATCH).any(0) | ~excused
    return truth.ids[near], found.ids[kept], (1 - apart[near][:, kept] / (2 * MATCH)).clip(0)


def as_sequence(frames: Sequence[tuple]) -> dict[str, Any]:
    """TrackEval's form, in which ids count from 0."""
    *sides, similarities = zip(*frames)
    data: dict[str, Any] = {"num_timesteps": len(frames), "similarity_scores": similarities}
    for name, ids in zip(("gt", "tracker"), sides):
        known = np.unique(np.concatenate(ids))
        data[f"{name}_ids"] = [np.searchsorted(known, own) for own in ids]
        data |= {f"num_{name}_ids": len(known), f"num_{name}_dets": sum(map(len, ids))}
    return data


def score_tracks(
    records: Sequence[FrameRecord], predictions: dict[str, Any], labels: Sequence[str], reach: float
) -> dict[str, float]:
    by_token, scenes = {record.token: record for record in records}, defaultdict(list)
    for row in predictions["frames"]:
        if (record := by_token.get(row["token"])) is None or (record.annotations.ids < 0).any():
            raise InputError(f"The source has no frame {row['token']} whose boxes all have ids.")
        scenes[record.scene].append(scored_pair(record, read_boxes(row["boxes"]), labels, reach))
    sequences, results = {name: as_sequence(frames) for name, frames in scenes.items()}, dict[str, Any]()
    for metric in (HOTA(), CLEAR({"PRINT_CONFIG": False}), Identity({"PRINT_CONFIG": False})):
        results |= metric.combine_sequences({name: metric.eval_sequence(x) for name, x in sequences.items()})
    counts = {key: sum(x[f"num_gt_{key}"] for x in sequences.values()) for key in ("dets", "ids")}
    names = {"recall": "CLR_Re", "precision": "CLR_Pr", "id switches": "IDSW"}
    names = {key: key for key in ("HOTA", "DetA", "AssA", "MOTA", "IDF1")} | names
    scores = {ours: float(np.mean(results[theirs])) for ours, theirs in names.items()}
    return scores | {"true boxes": counts["dets"], "true tracks": counts["ids"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="the frames that were predicted, with an id for each box")
    parser.add_argument("predictions", type=Path, help="the predictions.json")
    parser.add_argument(
        "--labels", nargs="+", default=["car"], help="the class to score, then any others that count as it"
    )
    parser.add_argument("--reach", type=float, default=30, help="metres within which objects count (30)")
    args = parser.parse_args()
    try:
        predictions = json.loads(args.predictions.read_bytes())
        scores = score_tracks(open_frames(args.path), predictions, args.labels, args.reach)
    except (InputError, OSError) as error:
        parser.error(str(error))
    for name, value in scores.items():
        print(f"{name:<14}{round(value, 3):g}")


if __name__ == "__main__":
    main()
