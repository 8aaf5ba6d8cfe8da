"""Checks of every frame of a source, which `doctor` and training share."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ...errors import InputError
from ...geometry.plausibility import Doubt, box_doubts, camera_doubts, ego_pose_doubts
from ...geometry.rig import CameraRig
from .record import FrameRecord, FrameSource, naming
from .survey import Survey

_NO_LABEL = ("", "none", "null", "nan", ".nan")  # what a missing value becomes when a script writes text
_LONGEST_STAGGER = 0.3  # seconds between the exposures of one frame


class Report(NamedTuple):
    warnings: list[str]  # one for each kind of likely mistake; it names the first frame, and counts all
    labels: dict[str, int]  # the number of boxes with each label, commonest first
    scenes: int
    with_history: int  # frames that closely follow another one, both with an ego pose


def check_frames(records: Sequence[FrameRecord]) -> Report:
    """Read every frame's calibration, boxes and image headers. Pixels are not decoded.

    Raises InputError at the first frame that cannot be used.
    """
    source = records if isinstance(records, FrameSource) else None
    trusted = source is not None and source.trust_calibration
    survey, first, counts, labels = Survey(), dict[str, str](), Counter[str](), Counter[str]()
    for index in tqdm(range(len(records)), "Checking frames", delay=2):
        record = records[index]
        place = f"frame {index}" if source is None else source.place(index)
        with naming(place), np.errstate(all="ignore"):
            record.check_images()
            _check_labels(record)
            doubts = [*box_doubts(record.annotations), *_shared_images(record), *survey.add(record, place)]
            doubts += [] if trusted else [*camera_doubts(record.rig), *ego_pose_doubts(record.world_from_ego)]
            doubts += [] if trusted else _copied_calibration(record.rig)
            doubts += [] if source is None else _staggered(source.exposure_seconds(index))
        labels.update(record.annotations.labels.tolist())
        for kind, sentence in dict(reversed(doubts)).items():
            first.setdefault(kind, f"{place}: {sentence}")
            counts[kind] += 1
    found = [first[kind] + _in_all(count, len(records)) for kind, count in counts.items()]
    warnings = [*([] if source is None else source.warnings()), *found, *survey.conclusions()]
    return Report(warnings, dict(labels.most_common()), len(survey.scenes), survey.with_history)


def _in_all(count: int, total: int) -> str:
    return f" This concerns {count:,} of the {total:,} frames." if count > 1 else ""


def _check_labels(record: FrameRecord) -> None:
    for index, label in enumerate(record.annotations.labels.tolist()):
        if label.strip().lower() in _NO_LABEL:
            raise InputError(
                f"box {index} has the label {label!r}, which stands for a missing value. "
                "Give the name of its class, or remove the box."
            )


def _shared_images(record: FrameRecord) -> Iterator[Doubt]:
    for path, count in Counter(record.paths).items():
        if count > 1:
            names = " and ".join(name for name, image in zip(record.rig.names, record.paths) if image == path)
            yield "shared image", f"{names} have the same image, {path}. Give each camera its own images."


def _copied_calibration(rig: CameraRig) -> Iterator[Doubt]:
    first_with: dict[bytes, str] = {}
    for name, intrinsics, pose in zip(rig.names, rig.intrinsics.numpy(), rig.ego_from_camera.numpy()):
        if (first := first_with.setdefault(intrinsics.tobytes() + pose.tobytes(), name)) != name:
            yield (
                "copied calibration",
                f"{first} and {name} have the same pose and intrinsics. Give each its own ego_from_camera.",
            )


def _staggered(seconds: dict[str, float]) -> Iterator[Doubt]:
    names = sorted(seconds, key=seconds.__getitem__)
    if names and (spread := seconds[names[-1]] - seconds[names[0]]) > _LONGEST_STAGGER:
        yield (
            "stagger",
            f"the cameras are out of step: by their timestamps, the image of {names[-1]} was taken "
            f"{spread:,.3g} seconds after that of {names[0]}. Give each frame the images of one moment.",
        )
