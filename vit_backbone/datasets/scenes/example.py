"""The generated frame that commands use when they are given none."""

import itertools

import numpy as np

from ...geometry.frame import Frame
from ..drives import ego_state
from .capture import STREAMS, Scene
from .world import FRAME_STEP, make_world


def generated_frames(seed: int) -> tuple[Frame, Frame, np.ndarray | None]:
    """A frame just before a crossroads, the frame before it, and the ego state. No dataset has the scene."""
    worlds = (make_world((seed, STREAMS["demo"], number), 3) for number in itertools.count())
    world = next(
        w for w in worlds if all(w.arms) and -10 < w.route[-1, 0] < -7.5 and w.scene_from_ego(0)[0, 3] < -14
    )
    scene = Scene(seed, "demo", world.seed[-1], 3)
    frame, before = scene.frame(2), scene.frame(1)
    return frame, before, ego_state(frame.world_from_ego, before.world_from_ego, FRAME_STEP)
