"""The image towers of vision-language models."""

import pytest
import torch
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from test_weights import GRIDS, assert_parity, clip, hidden, resizing
from tiny_vlms import SMOLVLM, tiny_vlm
from torch.testing import assert_close

from vit_backbone import InputError, ViT

SIGLIP = dict(model_type="siglip_vision_model", vision_use_head=False)
TOWERS = {
    "idefics3": ("idefics3", {}, lambda model: hidden(model.vision_model)),
    "smolvlm": ("smolvlm", {}, lambda model: hidden(model.vision_model)),
    "paligemma": ("paligemma", SIGLIP, lambda model: resizing(model.vision_tower)),
    "gemma3": ("gemma3", SIGLIP, lambda model: resizing(model.vision_tower)),
    "llava": ("llava", {}, lambda model: clip(model.vision_tower)),
    "llava with siglip": ("llava", SIGLIP, lambda model: resizing(model.vision_tower)),
}


@pytest.mark.parametrize("name", TOWERS)
def test_a_tower_matches_transformers_at_every_size(name, tmp_path):
    kind, tower, tokens = TOWERS[name]
    model = tiny_vlm(kind, tower)
    model.save_pretrained(tmp_path)
    assert_parity(ViT.from_pretrained(tmp_path), tokens(model.model))
    (tmp_path / "model.safetensors").unlink()  # in memory, the tensors have other names
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_parity(ViT.from_pretrained(tmp_path), tokens(model.model), GRIDS[3:4])


@pytest.fixture(scope="module", params=[26, 27, 32])  # the sides of Idefics3's and SmolVLM's tables
def bucketed(request, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("tower"), tiny_vlm("idefics3", {"image_size": 8 * request.param})
    model.save_pretrained(folder)
    return ViT.from_pretrained(folder), hidden(model.model.vision_model)


def test_buckets_round_as_in_transformers_for_every_length(bucketed):
    assert_parity(*bucketed, [(1, side) for side in range(1, 100)])


@given(rows=st.integers(1, 12), columns=st.integers(1, 12))
@torch.no_grad()
def test_an_image_in_a_padded_batch_gets_its_own_buckets(bucketed, rows, columns):
    (vit, reference), images = bucketed, torch.randn(1, 3, 96, 96)
    ours = vit(images, image_grids=torch.tensor([[rows, columns]])).patches.unflatten(1, (12, 12))
    theirs = reference(images[..., : 8 * rows, : 8 * columns])
    assert_close(ours[:, :rows, :columns].flatten(1, 2), theirs, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    "kind, tower",
    [("llava", dict(model_type="pixtral")), ("idefics3", dict(hidden_act="relu"))],
    ids=["rotary positions", "another activation"],
)
def test_a_tower_that_would_differ_is_refused(kind, tower, tmp_path):
    tiny_vlm(kind, tower).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="holds no ViT|not supported"):
        ViT.from_pretrained(tmp_path)


@pytest.mark.slow
def test_smolvlms_own_weights():
    model = tf.AutoModelForImageTextToText.from_pretrained(SMOLVLM, dtype=torch.float32)
    vit = ViT.from_pretrained(SMOLVLM)
    assert vit.mean == vit.std == (0.5, 0.5, 0.5)
    for size in [(512, 512), (256, 448)]:
        coarse = torch.rand(1, 3, 16, 16)
        images = vit.normalize(torch.nn.functional.interpolate(coarse, size, mode="bilinear"))
        with torch.no_grad():
            theirs = model.model.vision_model(images).last_hidden_state
            assert_close(vit(images).patches, theirs, atol=1e-3, rtol=0)
