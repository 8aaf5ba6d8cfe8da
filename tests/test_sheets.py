"""The pictures of `doctor`, `demo` and `predict`, for rigs of few cameras."""

from dataclasses import replace

import numpy as np
from helpers import random_frame

from vit_backbone import BEVGrid
from vit_backbone.geometry.boxes import Boxes
from vit_backbone.viz import lettering, views
from vit_backbone.viz.canvas import BACKGROUND
from vit_backbone.viz.overhead import SIDE
from vit_backbone.viz.sheets import calibration_sheet, detection_sheet


def test_few_cameras_get_the_room_of_three():
    frame = random_frame(0, 3).resized((36, 64))
    sizes = [views.thumbnails(frame.select(range(count))).rig.sizes[0] for count in (1, 2, 3)]
    assert sizes == [(756, 1344), (378, 672), (252, 448)]


def test_a_long_title_is_drawn_to_its_end():
    upright = random_frame(0, 1).resized((64, 24))
    title = "This warning is far wider than the picture of one upright camera, and it ends in "
    first, second = (
        detection_sheet(upright, Boxes.of(), BEVGrid(32), title + end) for end in ("yes.", "no.")
    )
    assert (first != second).any() and (first[:20, : -SIDE - 4][:, -3:] == BACKGROUND).all()


def test_the_calibration_picture_outlines_ignored_regions():
    frame = random_frame(0, 1).resized((378, 672))
    frame = replace(frame, images=(0 * frame.images[0],), annotations=Boxes.of())
    marked = replace(frame, ignored_regions=([[99.75, 24.75, 199.75, 49.75]],))
    rows, columns = np.nonzero((calibration_sheet(marked) != calibration_sheet(frame)).any(-1)[20:])
    np.testing.assert_allclose(
        [columns.min(), rows.min(), columns.max(), rows.max()], [200, 50, 400, 100], atol=2
    )


def test_names_stay_distinct_whatever_the_fonts_lack():
    names = [
        "细胞",
        "细菌",
        "🐟",
        "🐠",
        "a\ud800",
        "a\ud801",
        "\U0010fffd",
        "\U0010fffc",
        "a\0",
        "a",
        "é",
        "e",
    ]
    assert len({lettering.render(name).tobytes() for name in names}) == len(names)
    assert lettering.render("é").shape == lettering.render("e").shape  # a letter, and not its code
