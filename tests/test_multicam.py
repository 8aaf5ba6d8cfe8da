import numpy as np
import pytest
import torch
from helpers import random_frame, random_rig, small_vit
from torch.testing import assert_close

from vit_backbone import BEVCrossAttention, BEVGrid, InputError, MultiCameraEncoder
from vit_backbone.multicam.backbones import ViTFeatures
from vit_backbone.multicam.cache import FrozenBackbone


def test_defaults_and_camera_embeddings():
    encoder, images = (
        MultiCameraEncoder(small_vit(), global_query=True),
        torch.randn(2, 1, 3, 16, 24).expand(2, 6, 3, 16, 24),
    )
    out = encoder(images)
    assert out.tokens.shape == (2, 36, 256) and out.mask.all() and out.query.shape == (2, 256)
    assert_close(
        out.maps[0][4] - out.maps[0][1],
        (encoder.camera_embedding[4] - encoder.camera_embedding[1]).expand(2, 3, 256),
    )


def test_masking_equals_removing_and_order_does_not_matter():
    frame = random_frame(0, 4)
    encoder = MultiCameraEncoder(small_vit(), 32, cameras=frame.rig.names, rays=True, global_query=True)
    attention = BEVCrossAttention(32, BEVGrid(8, 1))
    images = [image.float() / 255 for image in frame.images]
    images[1] = torch.full_like(images[1], torch.nan)
    masked = encoder([images], frame.rig, torch.tensor([[True, False, True, True]]))
    removed = encoder([[images[i] for i in (3, 0, 2)]], frame.rig.select([3, 0, 2]))
    assert_close(masked.maps[0][2], removed.maps[0][0])
    assert_close(masked.query, removed.query)
    assert_close(attention(masked), attention(removed), atol=1e-4, rtol=0)


def test_rays_tell_poses_apart():
    frame, encoder = random_frame(0, 1), MultiCameraEncoder(small_vit(), 32, cameras=(), rays=True)
    out = encoder.encode_frames([frame, frame.moved(np.diag([-1.0, -1, 1, 1]))])
    assert (out.tokens[0] - out.tokens[1]).norm(dim=1).min() > 0.1


def test_mistakes_are_named():
    encoder, rig = MultiCameraEncoder(small_vit(), 32), random_rig(np.random.default_rng(0), 1)
    with pytest.raises(InputError, match="cam0.*calibrated for"):
        encoder(torch.zeros(1, 1, 3, 8, 8), rig)
    with pytest.raises(InputError, match="cameras=rig.names"):
        encoder(torch.zeros(1, 1, 3, *rig.sizes[0]), rig)
    with pytest.raises(InputError, match="no camera left"):
        encoder(torch.zeros(1, 6, 3, 8, 8), mask=torch.zeros(1, 6, dtype=torch.bool))
    with pytest.raises(InputError, match="calibration"):
        BEVCrossAttention(32, BEVGrid(4, 1))(encoder(torch.zeros(1, 6, 3, 8, 8)))


def test_the_feature_cache_is_keyed_by_pixels_and_weights(tmp_path):
    images, calls = torch.randn(3, 3, 16, 16), []
    for _ in range(2):
        inner = ViTFeatures(small_vit())
        expected, cached = inner(images), FrozenBackbone(inner, tmp_path)
        inner.register_forward_hook(lambda _, inputs, out: calls.append(len(out)))
        cached(images[:2])
        assert_close(cached(images), expected, atol=3e-3, rtol=0)
    assert calls == [2, 1, 2, 1]
