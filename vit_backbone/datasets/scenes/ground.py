"""A generated scene's ground, seen from above."""

import cv2
import numpy as np

from .world import KERB, VERGE, World

_PIXELS_PER_METRE = 8
_BEYOND_ROUTE = 70  # metres


def _noise(rng: np.random.Generator, side: int, grain: int) -> np.ndarray:
    return cv2.resize(rng.standard_normal((side // grain + 2,) * 2, np.float32), (side, side))


def paint_ground(world: World, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """An RGB texture, and the 3x3 map from its pixels to the scene's x and y."""
    reach = np.ptp(world.route[:, :2], axis=0).max() / 2 + _BEYOND_ROUTE
    corner = (world.route[:, :2].min(0) + world.route[:, :2].max(0)) / 2 - reach
    side = int(2 * reach * _PIXELS_PER_METRE)
    grass = np.array([85, 115, 60]) * rng.uniform(0.75, 1.3, 3)
    texture = np.full((side, side, 3), grass, np.uint8)

    def strip(arm: int, along: tuple[float, float], across: tuple[float, float], colour: np.ndarray) -> None:
        points = np.array([complex(a, b) for a, b in zip(along, across)]) * 1j**arm
        pixels = (np.column_stack([points.real, points.imag]) - corner) * _PIXELS_PER_METRE
        (x0, y0), (x1, y1) = np.sort(pixels, 0).round().clip(0, side).astype(int)
        texture[y0:y1, x0:x1] = colour

    arms, far = np.flatnonzero(world.arms).tolist(), np.abs(corner).max() + 2 * reach
    pavement, asphalt, paint = (
        rng.uniform(*span) + rng.uniform(-6, 6, 3) for span in ((135, 180), (60, 105), (205, 240))
    )
    for half, colour in ((VERGE, pavement), (KERB, asphalt)):
        for arm in arms:
            strip(arm, (-half, far), (-half, half), colour)
    for arm in arms:
        for edge in (-4.0, 3.8):
            strip(arm, (VERGE + 1, far), (edge, edge + 0.2), paint)
        for start in np.arange(VERGE + 2, far, 6):
            strip(arm, (start, start + 3), (-0.1, 0.1), paint)
        for stripe in np.arange(-KERB + 0.6, KERB - 0.6, 1.2):
            strip(arm, (KERB + 0.3, VERGE - 0.3), (stripe, stripe + 0.55), paint)
    shade = 1 + 0.05 * _noise(rng, side, 40) + 0.04 * _noise(rng, side, 3)
    texture = cv2.convertScaleAbs(texture * shade[..., None])
    step = 1 / _PIXELS_PER_METRE
    return texture, np.array([[step, 0, corner[0] + step / 2], [0, step, corner[1] + step / 2], [0, 0, 1]])
