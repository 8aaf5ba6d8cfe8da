"""Ids that follow objects from frame to frame: a Kalman filter on the ground for each."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...geometry.boxes import Boxes
from ...geometry.frame import LONGEST_GAP
from .motion import FASTEST, SURE

# The standard deviation of a box's centre, as metres and a share of its distance. A camera gives the
# direction of an object far better than its distance.
_ALONG, _ACROSS = (0.3, 0.06), (0.3, 0.01)
_ACCELERATION = 3.0  # m/s², a standard deviation: brisk braking
_OWN_SPEED = 10.0  # m/s, likewise: what the vehicle's own motion adds where there are no ego poses
_GATE = 11.8  # the squared Mahalanobis distance within which 99.7% of true matches lie


@dataclass(frozen=True)
class _Tracks:
    ids: np.ndarray
    labels: np.ndarray
    states: np.ndarray  # [count, 4]: position and velocity in the present ego frame
    covariances: np.ndarray  # [count, 4, 4]
    unseen: np.ndarray  # seconds since each was last matched
    established: np.ndarray  # whether a sure box has been part of it

    def __getitem__(self, which: np.ndarray) -> "_Tracks":
        return _Tracks(*(column[which] for column in vars(self).values()))

    def __add__(self, other: "_Tracks") -> "_Tracks":
        return _Tracks(*map(np.concatenate, zip(vars(self).values(), vars(other).values())))


class Tracker:
    """Numbers the boxes of one drive. A number is never given to a second object.

    A track that loses its object waits for up to 2 seconds, unless it never had a sure box.
    """

    def __init__(self) -> None:
        self._count = 0
        self.forget()

    def forget(self) -> None:
        self._tracks = _new_tracks(Boxes.of(), own_speed=0)

    def __call__(self, boxes: Boxes, seconds: float, ego_from_previous: np.ndarray | None) -> Boxes:
        """`seconds` have passed since the last call. Without the ego motion, tracks move with the vehicle."""
        tracks = _advanced(self._tracks, seconds, ego_from_previous)
        tracks, noise = tracks[tracks.unseen <= LONGEST_GAP], _position_noise(boxes)
        track_of = _match(tracks, boxes, noise, is_lost=tracks.unseen > seconds)
        matched, ids = track_of >= 0, np.empty(len(boxes), np.int64)
        ids[matched], ids[~matched] = tracks.ids[track_of[matched]], self._count + np.arange((~matched).sum())
        self._count += int((~matched).sum())
        boxes = replace(boxes, ids=ids)
        self._tracks = (
            _corrected(tracks[track_of[matched]], boxes[matched], noise[matched])
            + tracks[tracks.established & ~np.isin(tracks.ids, ids)]
            + _new_tracks(boxes[~matched], _OWN_SPEED * (ego_from_previous is None))
        )
        return boxes


def _position_noise(boxes: Boxes) -> np.ndarray:
    """Covariances [count, 2, 2], long along the line of sight."""
    distance = np.linalg.norm(boxes.values[:, :2], axis=1)[:, None, None]
    away = boxes.values[:, :2, None] / distance.clip(1e-6)
    along, across = ((metres + share * distance) ** 2 for metres, share in (_ALONG, _ACROSS))
    return across * np.eye(2) + (along - across) * away * away.transpose(0, 2, 1)


def _new_tracks(boxes: Boxes, own_speed: float) -> _Tracks:
    """At rest, as most objects are, but they may be moving along their length."""
    count, (length, yaw) = len(boxes), boxes.values[:, [3, 6]].T
    ahead = (FASTEST / 2 * length * np.stack([np.cos(yaw), np.sin(yaw)])).T[:, :, None]
    covariances = np.zeros((count, 4, 4))
    covariances[:, :2, :2] = _position_noise(boxes)
    covariances[:, 2:, 2:] = ahead * ahead.transpose(0, 2, 1) + np.diag([1 + own_speed**2, 1 + own_speed])
    states = np.pad(boxes.values[:, :2], ((0, 0), (0, 2)))
    return _Tracks(boxes.ids, boxes.labels, states, covariances, np.zeros(count), boxes.scores >= SURE)


def _advanced(tracks: _Tracks, seconds: float, ego_from_previous: np.ndarray | None) -> _Tracks:
    motion = np.eye(4) if ego_from_previous is None else ego_from_previous
    step, push = np.kron([[1, seconds], [0, 1]], motion[:2, :2]), np.array([seconds**2 / 2, seconds])
    return replace(
        tracks,
        states=tracks.states @ step.T + [*motion[:2, 3], 0, 0],
        covariances=step @ tracks.covariances @ step.T
        + _ACCELERATION**2 * np.kron(np.outer(push, push), np.eye(2)),
        unseen=tracks.unseen + seconds,
    )


def _match(tracks: _Tracks, boxes: Boxes, noise: np.ndarray, is_lost: np.ndarray) -> np.ndarray:
    """Each box's track, or -1. As in ByteTrack, sure boxes choose first, and only they revive a track."""
    track_of, sure = np.full(len(boxes), -1), boxes.scores >= SURE
    for are_sure, are_established in ((True, True), (False, True), (True, False), (False, False)):
        (rows,) = np.nonzero((sure == are_sure) & (track_of < 0))
        free = ~np.isin(np.arange(len(tracks.ids)), track_of) & (are_sure | ~is_lost)
        (columns,) = np.nonzero((tracks.established == are_established) & free)
        costs = _costs(tracks[columns], boxes[rows], noise[rows])
        for row, column in zip(*linear_sum_assignment(costs)):
            if costs[row, column] < 0:
                track_of[rows[row]] = columns[column]
    return track_of


def _costs(tracks: _Tracks, boxes: Boxes, noise: np.ndarray) -> np.ndarray:
    """[boxes, tracks]: 0 for a pair that cannot be one object, and the lower, the likelier that it is."""
    x, y = np.moveaxis(boxes.values[:, None, :2] - tracks.states[:, :2], -1, 0)
    (xx, xy), (_, yy) = np.moveaxis(noise[:, None] + tracks.covariances[:, :2, :2], (2, 3), (0, 1))
    volume = xx * yy - xy**2
    squared = (yy * x**2 - 2 * xy * x * y + xx * y**2) / volume
    possible = (squared < _GATE) & (boxes.labels[:, None] == tracks.labels)
    return np.where(possible, -np.exp(-squared / 2) / np.sqrt(volume), 0)


def _corrected(tracks: _Tracks, boxes: Boxes, noise: np.ndarray) -> _Tracks:
    gain = tracks.covariances[:, :, :2] @ np.linalg.inv(tracks.covariances[:, :2, :2] + noise)
    return replace(
        tracks,
        states=tracks.states + (gain @ (boxes.values[:, :2] - tracks.states[:, :2])[..., None])[..., 0],
        covariances=tracks.covariances - gain @ tracks.covariances[:, :2],
        unseen=np.zeros(len(boxes)),
        established=tracks.established | (boxes.scores >= SURE),
    )
