"""Every key of `paramwise_cfg` takes effect on the ViT, or is refused."""

from unittest.mock import patch

import pytest
from helpers import small_vit
from mmengine.optim import build_optim_wrapper
from torch import nn

import vit_backbone.openmmlab  # noqa: F401
from vit_backbone import InputError


def groups_and_settings(constructor="ViTLayerDecay", **paramwise):
    model = nn.ModuleDict({"backbone": nn.ModuleDict({"vit": small_vit()}), "head": nn.Linear(2, 2)})
    optimizer = dict(type="AdamW", lr=1.0, weight_decay=0.1)
    wrapper = dict(constructor=constructor, optimizer=optimizer, paramwise_cfg=paramwise)
    groups = build_optim_wrapper(model, wrapper).optimizer.param_groups
    names = {id(p): name.removeprefix("backbone.vit.") for name, p in model.named_parameters()}
    members = [[names[id(p)] for p in group["params"]] for group in groups]
    return members, {n: (g["lr"], g["weight_decay"]) for g, own in zip(groups, members) for n in own}


def settings(**paramwise):
    return groups_and_settings(**paramwise)[1]


def test_custom_keys_multiply_the_blocks_rates():
    keys = {"backbone": dict(lr_mult=0.1), "vit.blocks.0.fc1": dict(lr_mult=4, decay_mult=2)}
    found = settings(layer_decay=0.5, vit_lr_mult=1, custom_keys=keys)
    assert found["blocks.1.qkv.weight"] == (0.1, 0.1)
    assert found["blocks.0.qkv.bias"] == (0.05, 0)
    assert found["blocks.0.fc1.weight"] == (2, 0.2)
    assert found["head.weight"] == (1, 0.1)


@pytest.mark.parametrize("key, warns", [("blocks.0", True), ("blocks", False)])
def test_a_rate_for_frozen_weights_alone_is_reported(key, warns):
    (vit := small_vit()).freeze(1)
    paramwise = dict(custom_keys={key: dict(lr_mult=2)})
    wrapper = dict(constructor="ViTLayerDecay", optimizer=dict(type="AdamW", lr=1), paramwise_cfg=paramwise)
    with patch("vit_backbone.engine.layer_decay.print_log") as log:
        build_optim_wrapper(vit, wrapper)
    assert any("is frozen" in call.args[0] for call in log.call_args_list) == warns


def test_without_layer_decay_the_settings_are_mmengines():
    keys = {"positions": dict(lr_mult=3, decay_mult=0), "prefix": dict(decay_mult=2), "fc2.w": dict(lr=7)}
    paramwise = dict(custom_keys=keys, norm_decay_mult=0.5, bias_decay_mult=0.25, bias_lr_mult=2)
    theirs = settings(constructor="DefaultOptimWrapperConstructor", **paramwise)
    assert settings(layer_decay=1, vit_lr_mult=1, **paramwise) == theirs


def test_keys_that_change_nothing_keep_the_groups_of_stored_optimisers():
    keys = {name: dict(decay_mult=0.0) for name in ("norm", "absolute_pos_embed", "cls_token")}
    assert groups_and_settings(custom_keys=keys, norm_decay_mult=0) == groups_and_settings()
    assert groups_and_settings(bias_lr_mult=2, vit_bias_lr_mult=1)[0] == groups_and_settings()[0]


@pytest.mark.parametrize(
    "paramwise, message",
    [
        (dict(decay_rate=0.7, num_layers=12), "decay_rate, num_layers .* layer_decay=0.7"),
        (dict(layer_decay_rate=0.5), "layer_decay_rate .* layer_decay=0.5"),
        (dict(layer_decai=0.5), "layer_decai .* keys are layer_decay"),
        (dict(custom_keys={"pos_embed": dict(lr_mult=0.1)}), "'pos_embed'.* positions"),
        (dict(custom_keys={"backbone.layers.0": dict(decay_mult=0)}), "'backbone.layers.0'.* blocks.N"),
    ],
)
def test_other_libraries_keys_are_refused(paramwise, message):
    with pytest.raises(InputError, match=message):
        settings(**paramwise)
