"""The whole path on one frame: tokens, BEV queries, navigation, boxes, and a picture."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..bev.cross_attention import BEVCrossAttention
from ..bev.grid import BEVGrid
from ..bev.trained import DEMO_NOTICE, load_head
from ..data.images import check_image_name, write_image
from ..data.scenes.capture import Scene
from ..fusion.adapter import TokenAdapter
from ..fusion.navigation import CommandEncoder
from ..geometry.frame import Frame
from ..multicam.encoder import MultiCameraEncoder
from ..viz.canvas import tile
from ..viz.sheets import detection_sheet, token_sheet
from ..weights.pretrained import ViT

Stage = dict[str, Any]
THRESHOLD = 0.3


def generated_frames(seed: int) -> tuple[Frame, Frame]:
    """A frame and the one before it, of a scene that no generated dataset contains."""
    scene = Scene(seed, "demo", 0, 4)
    return scene.frame(2), scene.frame(1)


@torch.inference_mode()
def run_demo(
    real: Frame | None,
    seed: int,
    weights: str,
    size: tuple[int, int],
    output: str,
    report: Callable[[Stage], None],
) -> None:
    @contextmanager
    def stage(name: str) -> Iterator[Stage]:
        row: Stage = {"stage": name}
        start = time.perf_counter()
        yield row
        report(row | {"seconds": time.perf_counter() - start})

    check_image_name(output)
    with stage("weights") as row:
        vit = ViT.from_pretrained(weights)
        row.update(shape=[vit.spec.depth, vit.spec.width], note=f"blocks and width of {weights}")
    with stage("images") as row:
        frame, previous = (real, None) if real else generated_frames(seed)
        resized = frame.resized(size)
        images = vit.normalize(resized.images)[None]
        row.update(shape=list(images.shape), note="" if real else "a generated scene")
    with stage("patch tokens") as row:
        out = vit(images)
        row.update(shape=list(out.patches.shape), note=f"grid {out.grid[0]}x{out.grid[1]}")

    untrained = "untrained: shape and time only"
    with stage("camera tokens") as row:
        encoder = MultiCameraEncoder(vit, cameras=frame.rig.names, rays=True, global_query=True)
        tokens = encoder(images, resized.rig)
        row.update(shape=list(tokens.tokens.shape), note=f"with the ViT again; {untrained}")
    with stage("BEV queries") as row:
        row.update(shape=list(BEVCrossAttention(256, BEVGrid(32, 1))(tokens).shape), note=untrained)
    with stage("with navigation") as row:
        adapter = TokenAdapter(256, {"vision": 256, "navigation": 32})
        sequence = adapter({"vision": tokens.tokens, "navigation": CommandEncoder(32)("left")})
        row.update(shape=list(sequence.tokens.shape), note=untrained)

    with stage("3D boxes") as row:
        model = load_head()
        boxes, vehicles, grid = model.detect([frame], [previous])[0]
        boxes = boxes[boxes.scores >= THRESHOLD]
        row.update(
            shape=list(boxes.values.shape), note=DEMO_NOTICE if real else "from the shipped trained head"
        )
    with stage("picture") as row:
        title = DEMO_NOTICE if real else "Detections on a generated scene that the head has not seen"
        maps = out.patches[0].unflatten(1, out.grid)
        sheets = [
            detection_sheet(frame, boxes, grid.reach, title, vehicles),
            token_sheet(resized, maps, vit.spec.patch),
        ]
        write_image(output, picture := tile(sheets, 1))
        row.update(shape=list(picture.shape), note=output)
