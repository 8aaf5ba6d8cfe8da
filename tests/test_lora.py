"""Low-rank adapters: only they learn, and merging them keeps what peft computes."""

import copy
import sys

import pytest
import torch
from helpers import scramble, small_vit, write_classes
from torch.testing import assert_close

from vit_backbone import BEVDetector, InputError, ViT, config_path, load_model
from vit_backbone.models.backbones.vit_backbone import ViTBackbone

IMAGES = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def adapted(**settings):
    vit = small_vit()
    vit.add_lora(**settings)
    return scramble(vit)


@torch.no_grad()
def assert_same(vit, other):
    assert_close(vit(IMAGES).patches, other(IMAGES).patches, atol=1e-4, rtol=0)


def test_only_the_adapters_of_free_blocks_learn(tiny_weights):
    lora = dict(rank=2, layers=["fc1"])
    backbone = ViTBackbone(tiny_weights, vit=dict(lora=lora), frozen_blocks=1, with_cp=True, out_channels=4)
    assert_same(backbone.vit, ViT.from_pretrained(tiny_weights))
    sum(level.square().sum() for level in backbone(IMAGES)).backward()
    learning = {name: p.grad for name, p in backbone.vit.named_parameters() if p.requires_grad}
    assert list(learning) == [f"blocks.1.fc1.lora_{part}.default.weight" for part in "AB"]
    assert learning["blocks.1.fc1.lora_B.default.weight"].abs().max() > 0


def test_merging_gives_a_plain_model_with_the_same_tokens(tmp_path, monkeypatch):
    vit = adapted(rank=4, alpha=6, layers=("qkv", "proj", "fc1", "fc2"))
    merged = copy.deepcopy(vit)
    merged.merge_lora()
    assert_same(merged, vit)
    assert merged.state_dict().keys() == small_vit().state_dict().keys()
    assert all(p.requires_grad for p in merged.parameters())
    merged.add_lora()
    assert_same(merged, vit)

    vit.save_pretrained(tmp_path)
    monkeypatch.setitem(sys.modules, "peft", None)
    assert_same(ViT.from_pretrained(tmp_path), vit)
    with pytest.raises(InputError, match="LoRA needs peft"):
        small_vit().add_lora()


@pytest.mark.parametrize("stored", [None, dict(rank=4)])
@pytest.mark.parametrize("own", [None, dict(rank=4), dict(rank=4, alpha=1), dict(rank=2, alpha=8)])
def test_a_checkpoint_keeps_its_tokens_whatever_the_adapters(stored, own):
    source, target = (small_vit() if lora is None else adapted(**lora) for lora in (stored, own))
    target.load_state_dict(source.state_dict())
    assert_same(target, source)
    if stored == own:  # a resumed run
        assert_close(target.state_dict(), source.state_dict(), atol=0, rtol=0)


def test_a_missing_adapter_is_named():
    state = adapted().state_dict()
    del state["blocks.1.proj.lora_B.default.weight"]
    with pytest.raises(InputError, match="blocks.1.proj.lora_B.default.weight is missing"):
        small_vit().load_state_dict(state)


@torch.no_grad()
def test_the_fast_mode_keeps_adapters_merged_or_not():
    vit, without = adapted(alpha=32), small_vit()
    without.load_state_dict(
        {k.replace("base_layer.", ""): v for k, v in vit.state_dict().items() if k != "spec_json"}, False
    )
    images = IMAGES[..., :4, :4].repeat_interleave(32, 2).repeat_interleave(32, 3)
    exact, vit.speed = vit(images).patches, "fast"
    live = vit(images).patches
    vit.merge_lora()
    found = (live, vit(images).patches, without(images).patches)
    cosines = [torch.cosine_similarity(tokens, exact, dim=-1).mean() for tokens in found]
    assert min(cosines[:2]) > 0.95 and cosines[2] < 0.85


def test_training_from_a_config_then_predicting_with_merged_weights(cli, tiny_weights, tmp_path):
    model = dict(pretrained=tiny_weights, vit=dict(lora=dict(rank=2)), image_size=(28, 28))
    (tmp_path / "lora.py").write_text(
        f"_base_ = {config_path('classification/folder_vit-s.py')!r}\nmodel = {model!r}\n"
        "train_cfg = dict(max_epochs=1)\ntrain_dataloader = dict(num_workers=0)\n"
        "val_dataloader = dict(num_workers=0)\noptim_wrapper = dict(paramwise_cfg=dict(vit_lr_mult=100))\n"
    )
    cli("train", "lora.py", "--data", write_classes(tmp_path / "data"), "--work-dir", "run")
    vit = load_model("run/epoch_1.pth", "run/lora.py").vit
    start = ViT.from_pretrained(tiny_weights).state_dict()
    changed = {key for key, value in vit.named_parameters() if not torch.equal(value, start[key])}
    assert changed == {f"blocks.{index}.{layer}.weight" for index in (0, 1) for layer in ("qkv", "proj")}
    assert_same(ViT.from_pretrained("run/epoch_1.pth"), vit)


@pytest.mark.parametrize(
    "lora, message",
    [
        (8, r"vit.lora must be a dict"),
        (dict(r=8), "vit.lora has no field r. It has rank"),
        (dict(rank=0), "rank must be"),
        (dict(layers=["query"]), "layers must be a list from"),
    ],
)
def test_bad_settings(lora, message, tiny_weights):
    with pytest.raises(InputError, match=message):
        ViTBackbone(tiny_weights, vit=dict(lora=lora))


def test_adapters_in_a_frozen_backbone_are_refused():
    with pytest.raises(InputError, match="freeze_backbone=False"):
        BEVDetector(["car"], dict(type="ViTFeatures", vit=dict(lora={})), freeze_backbone=True)
