"""Which picture of each of a rig file's cameras belongs to each frame."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from .pairing import nearest_pictures, out_of_step, usual_step
from .rig_camera import RigCamera
from .trust import Trust


class Pairs(NamedTuple):
    pictures: np.ndarray  # [frames, cameras]: indices into each camera's pictures
    seconds: np.ndarray | None = None  # [frames]
    left_out: tuple[float, ...] = ()  # the moments at which only some cameras took a picture


def pair_by_name(cameras: dict[str, RigCamera], trust: Trust) -> Pairs:
    counts = {name: len(camera.paths) for name, camera in cameras.items()}
    if len(set(counts.values())) > 1:
        raise InputError(
            f"images are paired in name order, so these counts must be equal: {counts}. "
            + next(_slips(cameras), "Give each camera's `times` to pair them by time.")
        )
    trust.refuse("trust_pairing", (f"the cameras are out of step: {slip}" for slip in _slips(cameras)))
    return Pairs(np.arange(max(counts.values()))[:, None].repeat(len(cameras), 1))


def _slips(cameras: dict[str, RigCamera]) -> Iterator[str]:
    """A list of images is paired as its author meant, so only folders are compared."""
    folders = [(name, camera.paths) for name, camera in cameras.items() if not camera.is_listed]
    for name, other in folders[1:]:
        first_name, first = folders[0]
        for place in out_of_step(first, other)[:1]:
            yield (
                f"in frame {place}, {first[place].name} of {first_name} is paired with {other[place].name} "
                f"of {name}. Remove the images that only some cameras have, or give each camera's `times`, "
                "or its `images` as a list."
            )


def pair_by_time(cameras: dict[str, RigCamera], moments: np.ndarray | None, rate: float | None) -> Pairs:
    """At `moments`, or else wherever all cameras have a picture, at most `rate` times a second."""
    times = {name: camera.times for name, camera in cameras.items() if camera.times is not None}
    if untimed := set(cameras) - set(times):
        raise InputError(f"the cameras pair by time, and {min(untimed)} has none. Give its `times`.")
    _check_starts({n: own for n, own in times.items() if not {"start", "times"} & set(cameras[n].keys)})
    seconds = max(times.values(), key=lambda own: round(usual_step(own), 3)) if moments is None else moments
    pictures = np.column_stack([nearest_pictures(own, seconds) for own in times.values()])
    if moments is not None:
        for frame, camera in np.argwhere(pictures < 0)[:1]:
            name = list(times)[camera]
            raise InputError(
                f"frame {frame} is at {moments[frame]:.3f} s, when {name} took no picture. It recorded from "
                f"{times[name][0]:.3f} to {times[name][-1]:.3f} s. Check `seconds` and `start`."
            )
        for frame in np.flatnonzero((pictures[1:] == pictures[:-1]).all(1))[:1]:
            raise InputError(f"frames {frame} and {frame + 1} get the same pictures. List fewer frames.")
        return Pairs(pictures, seconds)
    kept = np.flatnonzero((pictures >= 0).all(1))
    if not len(kept):
        spans = ", ".join(f"{name} from {own[0]:.3f} to {own[-1]:.3f} s" for name, own in times.items())
        raise InputError(f"the cameras never took pictures together: {spans}. Check `start` and `times`.")
    left_out = tuple(np.delete(seconds, kept).tolist())
    if rate is not None:  # the first picture of each period. Half a step allows for jitter
        periods = (seconds[kept] - seconds[kept[0]] + min(usual_step(seconds), 1 / rate) / 2) * rate
        kept = kept[np.unique(periods.astype(int), return_index=True)[1]]
    return Pairs(pictures[kept], seconds[kept], left_out)


def _check_starts(videos: dict[str, np.ndarray]) -> None:
    """Videos with no `start` began together only if they also ended together."""
    if len(videos) > 1:
        lengths = {name: round(float(own[-1]), 3) for name, own in videos.items()}
        if np.ptp(list(lengths.values())) > 1.5 * max(map(usual_step, videos.values())):
            raise InputError(
                f"the videos differ in length, so they may not have begun together: {lengths} seconds. Give "
                "each camera's `start`, the time of its first picture. It is 0 for all if they did."
            )
