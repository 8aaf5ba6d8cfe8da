"""The fallbacks for which mmcv has no CPU kernel, against torch's dense layers, scipy and shapely."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from test_ops import gradients
from torch.testing import assert_close

import vit_backbone.openmmlab  # noqa: F401

# Whole numbers and right angles make the shared edges and corners on which polygon clipping tends to fail.
_PLACE, _SIDE = st.integers(-2, 2), st.integers(1, 4)
BOXES = st.tuples(_PLACE, _PLACE, _SIDE, _SIDE, st.sampled_from([0, np.pi / 2, np.pi, np.pi / 4, 0.3]))


@given(st.lists(BOXES, min_size=1, max_size=6))
def test_rotated_overlaps_of_boxes_that_touch(oracle, boxes):
    oracle("shapely")
    import shapely
    from mmcv.ops import box_iou_rotated

    shapes = [
        shapely.affinity.rotate(
            shapely.box(x - w / 2, y - h / 2, x + w / 2, y + h / 2), turn, use_radians=True
        )
        for x, y, w, h, turn in boxes
    ]
    shared = [[shapely.intersection(a, b, grid_size=1e-7).area / a.area for b in shapes] for a in shapes]
    tensor = torch.tensor(boxes).float()
    assert_close(box_iou_rotated(tensor, tensor, "iof"), torch.tensor(shared), atol=1e-5, rtol=0)


def test_the_differentiable_overlap_has_true_gradients():
    from mmcv.ops import diff_iou_rotated_3d

    a = torch.rand(1, 6, 7, dtype=torch.float64) + torch.tensor([0, 0, 0, 1, 1, 1, 0])
    b = (a + torch.rand_like(a) / 2).requires_grad_()
    assert torch.autograd.gradcheck(lambda b: diff_iou_rotated_3d(a, b), b, atol=1e-4)
    assert_close(diff_iou_rotated_3d(a, a), torch.ones(1, 6).double())
    assert not diff_iou_rotated_3d(a, b + torch.eye(7)[0] * 9).any()


@pytest.mark.parametrize(
    "name, options",
    [
        ("SubMConv3d", dict(kernel_size=3, padding=1)),
        ("SparseConv3d", dict(kernel_size=3, stride=2, padding=(0, 1, 1))),
        ("SparseConv3d", dict(kernel_size=(3, 1, 1), stride=(2, 1, 1))),
        ("SparseConv2d", dict(kernel_size=3, dilation=2, padding=2)),
        ("SparseConvTranspose3d", dict(kernel_size=3, stride=2, padding=1)),
    ],
)
def test_a_sparse_convolution_is_a_dense_one(name, options):
    from mmcv import ops

    shape = (5, 6, 7)[-int(name[-2]) :]
    filled = torch.rand(2, *shape) < 0.2
    voxels = filled.nonzero()[torch.randperm(int(filled.sum()))].int()
    features = torch.randn(len(voxels), 3, requires_grad=True)
    layer = getattr(ops, name)(3, 4, bias=False, **options)
    sparse = ops.SparseConvTensor(features, voxels, shape, 2)
    found = layer(sparse).dense()

    steps = {key: value for key, value in options.items() if key != "kernel_size"}
    if "Transpose" in name:
        wanted = F.conv_transpose3d(sparse.dense(), layer.weight.movedim((-2, -1), (0, 1)), **steps)
    else:
        wanted = getattr(F, f"conv{name[-2:]}")(
            sparse.dense(), layer.weight.movedim((-1, -2), (0, 1)), **steps
        )
    wanted = wanted * filled[:, None] if "SubM" in name else wanted
    assert_close(found, wanted)
    assert_close(gradients(found, features, layer.weight), gradients(wanted, features, layer.weight))


def test_an_inverse_sparse_convolution_returns_to_the_first_voxels():
    from mmcv import ops

    filled = torch.rand(1, 5, 7, 7) < 0.2
    sparse = ops.SparseConvTensor(torch.randn(int(filled.sum()), 3), filled.nonzero().int(), (5, 7, 7), 1)
    coarse = ops.SparseConv3d(3, 4, 3, 2, 1, indice_key="down")(sparse)
    up = ops.SparseInverseConv3d(4, 2, 3, indice_key="down", bias=False)
    wanted = F.conv_transpose3d(coarse.dense(), up.weight.movedim((-2, -1), (0, 1)), stride=2, padding=1)
    assert_close(up(coarse).dense(), wanted * filled)


@pytest.mark.parametrize("reduction", ["max", "mean", "sum"])
def test_points_are_pooled_by_voxel(reduction):
    from mmcv.ops import dynamic_scatter

    features, cells = torch.randn(80, 4, requires_grad=True), torch.randint(-1, 3, (80, 3)).int()
    found, voxels = dynamic_scatter(features, cells, reduction)
    assert voxels.tolist() == sorted(map(list, {tuple(cell) for cell in cells.tolist() if min(cell) >= 0}))
    pool = getattr(torch, reduction.replace("max", "amax"))
    wanted = torch.stack([pool(features[(cells == voxel).all(1)], 0) for voxel in voxels])
    assert_close(found, wanted)
    assert_close(gradients(found, features), gradients(wanted, features))


def test_sampling_and_neighbours_match_scipy():
    from mmcv import ops

    clouds, centres = torch.rand(2, 60, 3), 1.5 * torch.rand(2, 12, 3)
    sampled, balls = ops.furthest_point_sample(clouds, 9), ops.ball_query(0, 0.4, 5, clouds, centres)
    assert_close(ops.furthest_point_sample_with_dist(torch.cdist(clouds, clouds), 9), sampled)
    distances, nearest = ops.three_nn(centres, clouds)
    for index, cloud in enumerate(clouds.numpy()):
        chosen = sampled[index].tolist()
        assert chosen == [0] + [cdist(cloud, cloud[chosen[:n]]).min(1).argmax() for n in range(1, 9)]
        inside = [
            ball or [0] for ball in KDTree(cloud).query_ball_point(centres[index], 0.4, return_sorted=True)
        ]
        assert balls[index].tolist() == [(ball + ball[:1] * 5)[:5] for ball in inside]
        np.testing.assert_allclose(
            [distances[index], nearest[index]], KDTree(cloud).query(centres[index], 3), 1e-5
        )


def test_gathering_and_interpolating_are_indexing():
    from mmcv import ops

    features, at = torch.randn(2, 4, 9, requires_grad=True), torch.randint(9, (2, 5, 3)).int()
    weights, grouped = (
        torch.rand(2, 5, 3),
        torch.stack([cloud[:, places] for cloud, places in zip(features, at)]),
    )
    for found, wanted in [
        (ops.grouping_operation(features, at), grouped),
        (ops.gather_points(features, at.flatten(1)), grouped.flatten(2)),
        (ops.three_interpolate(features, at, weights), torch.einsum("bcnk,bnk->bcn", grouped, weights)),
    ]:
        assert_close(found, wanted)
        given = torch.randn_like(found)
        assert_close(*(torch.autograd.grad(x, features, given, retain_graph=True) for x in (found, wanted)))


def test_a_point_belongs_to_the_first_box_that_holds_it():
    from mmcv.ops import points_in_boxes_part

    boxes = torch.tensor([[[0.0, 0, 0, 2, 2, 2, 0], [0, 0, 0, 6, 1, 2, 0]]])
    points = torch.tensor([[[0.0, 0, 1], [2, 0, 1], [0, 2, 1]]])
    assert points_in_boxes_part(points, boxes).tolist() == [[0, 1, -1]]
