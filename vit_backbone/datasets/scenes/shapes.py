"""The solid blocks that each kind of actor is built from, in units of its own box."""

from typing import NamedTuple

import numpy as np

from .world import Actor

_GLASS, _TYRE, _SKIN = (35, 45, 60), (22, 22, 24), (205, 160, 130)
_HEADLIGHT, _TAIL_LIGHT = (255, 250, 215), (215, 25, 25)
Span = tuple[float, float]


class Face(NamedTuple):
    points: np.ndarray  # [4, 3]
    normal: np.ndarray
    colour: np.ndarray


class Part(NamedTuple):
    bounds: np.ndarray  # [3, 2]
    faces: list[Face]


def _face(
    bounds: np.ndarray, axis: int, end: int, colour: object, u: Span = (0, 1), v: Span = (0, 1)
) -> Face:
    """A rectangle on one side of a block, covering the shares `u` and `v` of that side."""
    shares = np.insert([(u[0], v[0]), (u[1], v[0]), (u[1], v[1]), (u[0], v[1])], axis, end, 1)
    points = bounds[:, 0] + shares * (bounds[:, 1] - bounds[:, 0])
    return Face(points, np.eye(3)[axis] * (2 * end - 1), np.array(colour, float))


def _block(x: Span, y: Span, z: Span, colour: object, windows: Span | None = None, lights: str = "") -> Part:
    bounds = np.array([x, y, z], float)
    sides = [(axis, end) for axis in range(3) for end in (0, 1)]
    faces = [_face(bounds, axis, end, colour) for axis, end in sides]
    if windows:
        faces += [_face(bounds, axis, end, _GLASS, (0.08, 0.92), windows) for axis, end in sides[:4]]
    for end, (name, light) in enumerate((("rear", _TAIL_LIGHT), ("front", _HEADLIGHT))):
        low = 0.55 if z[1] < 0.7 else 0.08
        if name in lights:
            faces += [
                _face(bounds, 0, end, light, u, (low, low * 1.3 + 0.1)) for u in ((0.04, 0.26), (0.74, 0.96))
            ]
    return Part(bounds, faces)


def layers(actor: Actor) -> list[list[Part]]:
    """Parts from the ground up. x and y run from -0.5 to 0.5, and z from 0 to 1."""
    first, second = actor.colours
    whole = (-0.5, 0.5)
    if actor.kind == "tree":
        return [[_block(whole, whole, (0, 0.65), first)], [_block((-3, 3), (-3, 3), (0.65, 1), second)]]
    if actor.kind == "pedestrian":
        legs = [_block((-0.2, 0.2), y, (0, 0.48), second * 0.6) for y in ((-0.36, -0.04), (0.04, 0.36))]
        head = _block((-0.17, 0.2), (-0.17, 0.17), (0.85, 1), (50, 35, 25))
        head.faces.append(_face(np.array([(-0.17, 0.2), (-0.17, 0.17), (0.85, 0.97)]), 0, 1, _SKIN))
        return [legs, [_block((-0.27, 0.27), (-0.45, 0.45), (0.48, 0.85), first)], [head]]
    axle = 0.2 if actor.kind == "car" else 0.16
    wheels = [
        _block(x, y, (0, axle), _TYRE)
        for x in ((-0.38, -0.24), (0.24, 0.38))
        for y in ((-0.5, -0.35), (0.35, 0.5))
    ]
    if actor.kind == "car":
        body = _block(whole, whole, (axle, 0.6), first, lights="front rear")
        return [wheels, [body], [_block((-0.36, 0.2), (-0.44, 0.44), (0.6, 1), first, windows=(0.08, 0.85))]]
    cab = _block((0.24, 0.5), whole, (axle, 0.78), first, windows=(0.55, 0.92), lights="front")
    return [wheels, [cab, _block((-0.5, 0.22), whole, (axle, 1), second, lights="rear")]]
