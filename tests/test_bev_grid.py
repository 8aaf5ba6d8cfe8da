"""Grids that are rectangular, and not centred on the car."""

import numpy as np
import pytest
import torch
from helpers import (
    ATTENTION,
    LIFT_SPLAT,
    QUERIES,
    VEHICLES,
    learn_by_heart,
    random_frame,
    small_bev,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import BEVGrid, InputError
from vit_backbone.geometry.poses import yaw_pose
from vit_backbone.models.bev.lift_splat import splat
from vit_backbone.models.bev.vehicle_head import vehicle_mask
from vit_backbone.viz.overhead import Overhead

ranges = st.builds(lambda low, size: (low, low + size), st.integers(-20, 10), st.integers(2, 30))


@given(ranges, ranges, st.data())
def test_a_point_has_one_place_in_the_map_the_history_and_the_picture(x_range, y_range, data):
    grid = BEVGrid(cell=0.5, x_range=x_range, y_range=y_range)
    row, column = (data.draw(st.integers(1, count - 1)) for count in grid.shape)
    point = torch.tensor([x_range[0] + column / 2 + 0.25, y_range[0] + row / 2 + 0.25, 0])
    assert_close(grid.centres().view(*grid.shape, 2)[row, column], point[:2])
    assert grid.in_cells(point[:2]).tolist() == [column, row]
    assert_close(grid.from_unit(grid.to_unit(point[:2])), point[:2])
    outside = torch.tensor([[x_range[1] + 0.1, point[1], 0], [point[0], y_range[0] - 0.1, 0]])
    bev = splat(torch.ones(1, 1, 1), torch.cat([point[None], outside])[None, None], torch.ones(1, 1, 3), grid)
    assert bev[0, 0].nonzero().tolist() == [[row, column]]
    moved = grid.align(bev[0], yaw_pose(0.5, 0.5, 0))
    assert moved[0, row - 1, column - 1] == pytest.approx(1, abs=1e-3)
    above = Overhead.around(grid)
    above.paint_mask(bev[0, 0].numpy(), grid)
    x, y = above.pixels(point.numpy()).round().astype(int)
    assert above.image[y, x, 2] >= above.image[..., 2].max() - 12 > 80


@pytest.mark.parametrize(
    "fields",
    [dict(view=LIFT_SPLAT, cell=0.5), dict(head=[QUERIES, VEHICLES], view=ATTENTION | dict(temporal=True))],
)
@pytest.mark.slow
def test_a_model_learns_boxes_on_a_grid_beside_the_car(fields):
    frame = random_frame(4, 3).moved(yaw_pose(9, -3, 0))
    model = small_bev(x_range=[0, 21], y_range=[-11, 5], **fields)
    learn_by_heart(model, frame, 220)
    found, vehicles, grid = map(model.detect([frame])[0].get, ("boxes", "vehicles", "grid"))
    assert np.abs(found.values[:3, None, :2] - frame.annotations.values[:, :2]).max(-1).min(0).max() < 0.5
    assert ((vehicles > 0.5) == vehicle_mask(frame.annotations, grid)).mean() > 0.95


@pytest.mark.parametrize("edges", [(5, 5), (9, 1), (0, 4.3), (0,), 7, (0, np.inf), ("a", "b")])
def test_a_bad_range_is_named(edges):
    with pytest.raises(InputError, match="y_range"):
        BEVGrid(cell=1, reach=8, y_range=edges)
