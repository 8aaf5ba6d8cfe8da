from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import random_frame, random_rig, scramble, small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils.data import DataLoader

from vit_backbone import BEVCrossAttention, BEVGrid, InputError, Lens, MultiCameraEncoder
from vit_backbone.models.backbones.features import ViTFeatures
from vit_backbone.models.backbones.frozen import FrozenBackbone
from vit_backbone.vit.images import normalize
from vit_backbone.vit.spec import IMAGENET_MEAN, IMAGENET_STD


def test_defaults_and_camera_embeddings():
    encoder, images = (
        MultiCameraEncoder(small_vit(), cameras=list("abcdef"), global_query=True),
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


def plain_samples(frames):
    """What a user's own dataset would give: every sample padded to the same cameras and size."""
    for frame in frames:
        count = len(frame.rig)
        sample = dict(images=torch.full((4, 3, 64, 72), torch.nan), mask=torch.arange(4) < count)
        sample |= dict(intrinsics=torch.zeros(4, 3, 3), ego_from_camera=torch.zeros(4, 4, 4))
        sample["image_sizes"] = torch.tensor([*frame.rig.sizes, *[(0, 0)] * (4 - count)])
        sample["intrinsics"][:count], sample["ego_from_camera"][:count] = (
            frame.rig.intrinsics,
            frame.rig.ego_from_camera,
        )
        for slot, image in zip(sample["images"], frame.images):
            slot[:, : image.shape[1], : image.shape[2]] = normalize(image, IMAGENET_MEAN, IMAGENET_STD)
        yield sample


def pinhole_frame(seed, count):
    frame = random_frame(seed, count)
    return replace(frame, rig=frame.rig._with(lenses=(Lens(),) * count))


@given(st.integers(0, 1000), st.lists(st.integers(1, 4), min_size=1, max_size=3))
def test_tensors_from_a_dataloader_give_what_each_frame_gives_alone(seed, counts):
    frames = [pinhole_frame(seed + index, count) for index, count in enumerate(counts)]
    encoder = MultiCameraEncoder(small_vit(), 16, cameras=(), rays=True, global_query=True)
    attention = scramble(BEVCrossAttention(16, BEVGrid(6, 1), heads=2))
    out = encoder(**next(iter(DataLoader(list(plain_samples(frames)), batch_size=3))))
    for index, (frame, grid) in enumerate(zip(frames, attention(out))):
        alone = encoder.encode_frames([frame])
        found = out.tokens[index, out.mask[index]], out.query[index], grid
        assert_close(found, (alone.tokens[0], alone.query[0], attention(alone)[0]), atol=1e-3, rtol=0)
    assert not out.tokens[~out.mask].any()


@pytest.mark.parametrize(
    "name, entry, step", [("intrinsics", (0, 2), 0.05), ("ego_from_camera", (1, 3), 2e-3)]
)
@pytest.mark.parametrize("rays", [False, True])
def test_gradients_reach_the_calibration_and_are_right(name, entry, step, rays):
    batch = next(iter(DataLoader(list(plain_samples([pinhole_frame(3, 2)])))))
    encoder, attention = (
        MultiCameraEncoder(small_vit(), 16, cameras=(), rays=rays),
        BEVCrossAttention(16, BEVGrid(6, 2)),
    )
    weights, nudge = torch.randn(16, 6, 6), torch.zeros_like(batch[name])
    nudge[(0, 1, *entry)] = step

    def loss(matrices):
        return (attention(encoder(**batch | {name: matrices})) * weights).sum()

    (gradient,) = torch.autograd.grad(loss(batch[name].requires_grad_()), batch[name])
    slope = (loss(batch[name] + nudge) - loss(batch[name] - nudge)) / (2 * step)
    assert slope.abs() > 0.01 and gradient.isfinite().all() and not gradient[0, 2:].any()
    assert_close(gradient[(0, 1, *entry)], slope, rtol=0.05, atol=0)


@pytest.mark.parametrize(
    "change, message",
    [
        (
            lambda b: dict(ego_from_camera=b["ego_from_camera"].mT),
            r"ego_from_camera\[0, 0\] must be a rotation",
        ),
        (lambda b: dict(intrinsics=b["intrinsics"].mT), r"intrinsics\[0, 0\] must be"),
        (lambda b: dict(intrinsics=b["intrinsics"] / torch.tensor([[64], [64], [1]])), "in pixels"),
        (lambda b: dict(intrinsics=b["intrinsics"][0]), r"\[1, 4, 3, 3\]"),
        (lambda b: dict(intrinsics=b["intrinsics"].half()), "float32"),
        (lambda b: dict(ego_from_camera=None), "ego_from_camera must be a tensor"),
        (lambda b: dict(mask=None, image_sizes=None), r"intrinsics\[0, 2\].*Mask a slot"),
        (lambda b: dict(mask=b["mask"][0]), "mask must be"),
        (lambda b: dict(image_sizes=2 * b["image_sizes"]), "Mend image_sizes"),
        (lambda b: dict(rig=random_frame(0, 4).rig), "calibration once"),
    ],
)
def test_mistakes_in_plain_tensors_are_named(change, message):
    batch = next(iter(DataLoader(list(plain_samples([pinhole_frame(3, 2)])))))
    with pytest.raises(InputError, match=message):
        MultiCameraEncoder(small_vit(), 16, cameras=())(**batch | change(batch))


def test_intrinsics_of_larger_images_warn():
    rig = pinhole_frame(0, 1).rig
    with pytest.warns(UserWarning, match="scale the intrinsics"):
        MultiCameraEncoder(small_vit(), 16, cameras=())(
            torch.zeros(1, 1, 3, 16, 16),
            intrinsics=rig.intrinsics[None],
            ego_from_camera=rig.ego_from_camera[None],
        )


def test_any_rig_is_accepted_by_default():
    assert MultiCameraEncoder(small_vit(), 8).encode_frames([random_frame(0, 3)]).features.shape[1] == 3


def test_the_feature_cache_mends_a_cut_entry_and_keeps_to_its_bound(tmp_path):
    images, entry = torch.randn(8, 3, 16, 16), 128 + 2 * 2 * 32 * 2
    (tmp_path / "mine.npy").write_text("mine")
    for _ in range(2):  # the second backbone's entries replace the first's
        inner = ViTFeatures(small_vit())
        cached, wanted = FrozenBackbone(inner, tmp_path, 5.5 * entry / 1e9), inner(images).half().float()
        assert_close(cached(images), wanted)
        entries = list(tmp_path.glob("*/*.npy"))
        assert len(entries) == 5 and len({path.parent for path in entries}) == 1
    for path, length in zip(entries, (0, 60, 200)):
        path.write_bytes(path.read_bytes()[:length])
    assert_close(FrozenBackbone(inner, tmp_path)(images), wanted, atol=5e-3, rtol=0)
    assert {path.stat().st_size for path in entries} == {entry} and (tmp_path / "mine.npy").exists()


@pytest.mark.parametrize("how", ["parent", "inner", "assign", "in place", "speed", "data"])
def test_the_feature_cache_follows_a_change_of_the_backbone(how, tmp_path):
    inner, other, frame = ViTFeatures(small_vit()), ViTFeatures(small_vit()), random_frame(0, 1)
    encoder = MultiCameraEncoder(FrozenBackbone(inner, tmp_path), 8, cameras=()).train()
    before = encoder.encode_frames([frame]).tokens
    if how == "parent":
        encoder.load_state_dict(encoder.state_dict() | other.state_dict(prefix="backbone.inner."))
    elif how in ("inner", "assign"):
        inner.load_state_dict(other.state_dict(), assign=how == "assign")
    elif how == "in place":
        inner.vit.norm.bias.add_(1)
    elif how == "speed":
        inner.vit.speed = 0.2
    else:
        inner.vit.norm.bias.data.add_(1)  # as weight averaging does
        encoder.eval()
    after, encoder.backbone.cache = encoder.encode_frames([frame]).tokens, None
    assert_close(after, encoder.encode_frames([frame]).tokens, atol=1e-2, rtol=0)
    assert (after - before).abs().max() > 0.1


def test_mistakes_are_named():
    encoder, rig = (
        MultiCameraEncoder(small_vit(), 32, cameras=list("abcdef")),
        random_rig(np.random.default_rng(0), 1),
    )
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


def test_the_feature_cache_holds_full_precision_features_under_autocast(tmp_path):
    inner, images = ViTFeatures(small_vit()), torch.randn(2, 3, 16, 16)
    with torch.autocast("cpu", torch.bfloat16):
        FrozenBackbone(inner, tmp_path)(images)
    assert torch.equal(FrozenBackbone(inner, tmp_path)(images), inner(images).half().float())
