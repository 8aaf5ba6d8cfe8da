import zipfile
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from mmengine.model import BaseModule
from mmengine.optim import build_optim_wrapper
from mmengine.registry import MODELS, DefaultScope
from mmengine.runner import load_checkpoint, load_state_dict
from torch.testing import assert_close

from vit_backbone import InputError, ViT
from vit_backbone.engine.configs import load_config
from vit_backbone.openmmlab import ViTBackbone


def backbone(patch=14, vit=(), **options):
    fields = dict(width=32, depth=2, heads=2, mlp_width=64, patch=patch, **dict(vit))
    return ViTBackbone(None, vit=fields, **{"conv_branch": None} | options)


@pytest.fixture(scope="module")
def resnet():
    from mmdet.models import ResNet

    net = ResNet(50)
    net.eval()
    return net


@given(st.integers(1, 150), st.integers(1, 150), st.sampled_from([8, 14, 16, 32]))
def test_shapes_are_resnets(resnet, height, width, patch):
    images = torch.randn(1, 3, height, width)
    with torch.no_grad():
        maps = backbone(patch)(images)
        assert [m.shape for m in maps] == [m.shape for m in resnet(images)]
    assert all(m.is_contiguous() for m in maps)


@pytest.mark.parametrize("patch", [14, 16])
@pytest.mark.parametrize("size", [(480, 640), (333, 517)])
@pytest.mark.parametrize("background", [0.0, 0.3])
def test_a_marker_in_each_corner_lands_in_that_corners_cells(patch, size, background):
    model, plain = backbone(patch).eval(), torch.full((1, 3, *size), background)
    for y in (0, size[0] - 4):
        for x in (0, size[1] - 4):
            marked = plain.clone()
            marked[..., y : y + 4, x : x + 4] = 5
            for stride, a, b in zip(model.strides, model(plain), model(marked)):
                change = (a - b)[0].norm(dim=0)
                cells = (change > 0.3 * change.max()).nonzero() * stride
                token = max(stride, 16)  # the finest that a patch can place it
                assert (cells // token == torch.tensor([y, x]) // token).all()


def padded_batch(*sizes):
    images = [torch.randn(1, 3, *size) for size in sizes]
    return images, torch.cat([F.pad(x, (0, 128 - x.shape[3], 0, 128 - x.shape[2])) for x in images])


@given(st.lists(st.tuples(*[st.integers(33, 128)] * 2), min_size=2, max_size=3), st.sampled_from([8, 16, 32]))
def test_a_padded_batch_takes_one_pass_and_gives_each_images_own_maps(sizes, token_stride):
    model, (images, batch), passes = (
        backbone(token_stride=token_stride, refine=True, out_channels=8).eval(),
        padded_batch(*sizes),
        [],
    )
    model.vit.blocks[0].register_forward_hook(lambda module, inputs, out: passes.append(len(out)))
    together = model(batch)
    assert passes == [len(sizes)]
    for index, image in enumerate(images):
        for alone, padded in zip(model(image), together):
            widened = F.pad(
                alone[0], (0, padded.shape[3] - alone.shape[3], 0, padded.shape[2] - alone.shape[2])
            )
            assert_close(padded[index], widened, atol=2e-4, rtol=0)


@pytest.mark.parametrize("speed", ["exact", 0.5])
@torch.no_grad()
@pytest.mark.slow
def test_compiling_keeps_padding_hidden(speed):
    model = backbone(out_channels=8, vit=dict(speed=speed)).eval()
    compiled = torch.compile(model, backend="eager", fullgraph=speed == "exact")
    for sizes in ([(70, 100), (120, 45)], [(128, 128), (50, 60)])[: 2 if speed == "exact" else 1]:
        batch = padded_batch(*sizes)[1]
        assert_close(compiled(batch), model(batch), atol=2e-4, rtol=0)


def test_padding_changes_the_features_only_if_it_is_not_ignored():
    model, (images, batch) = backbone().eval(), padded_batch((70, 100), (120, 45))
    for index, image in enumerate(images):
        for alone, padded in zip(model(image), model(batch)):
            assert_close(padded[index, :, : alone.shape[2], : alone.shape[3]], alone[0], atol=2e-4, rtol=0)
    model.ignore_padding = False
    assert not torch.allclose(model(batch)[2][0, :, :5, :7], model(images[0])[2][0], atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_mixed_precision_with_real_weights(dtype):
    model = ViTBackbone(vit=dict(window=3), out_channels=16, conv_branch=None, refine=True)
    images = torch.randn(1, 3, 70, 100)
    with torch.autocast("cpu", dtype), torch.backends.mkldnn.flags(enabled=dtype == torch.bfloat16):
        maps = model(images)
        sum(m.float()[:, 0].mean() for m in maps).backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert torch.cosine_similarity(maps[2].float(), model(images)[2]).mean() > 0.98


def test_no_init_overwrites_loaded_weights(tiny_weights):
    parent = BaseModule(init_cfg=dict(type="Constant", val=3, layer=["Linear", "LayerNorm", "Conv2d"]))
    parent.backbone, parent.head = ViTBackbone(tiny_weights), torch.nn.Linear(1, 1)
    parent.init_weights()
    assert parent.head.weight.item() == 3
    assert_close(parent.backbone.vit.state_dict(), ViT.from_pretrained(tiny_weights).state_dict())


def test_mistakes_in_a_config_are_named(resnet):
    with pytest.raises(InputError, match="depth, norm_eval.*_delete_=True"):
        ViTBackbone(depth=50, norm_eval=True)
    with pytest.raises(InputError, match="out_indices"):
        backbone(out_indices=(4,))
    with pytest.raises(InputError, match="conv1.weight.*load_from"):
        backbone().load_state_dict(resnet.state_dict(), strict=False)


@pytest.mark.parametrize(
    "stored, built, message",
    [
        (dict(), dict(conv_branch={}), r"set conv_branch=None, blocks=\[0, 1\] in"),
        (dict(conv_branch={}), dict(), "set conv_branch={}, "),
        (dict(blocks=(1, 0)), dict(), r"set blocks=\[1, 0\] in"),
        (dict(out_indices=(1, 2)), dict(), r"out_channels=\[512, 1024\], out_strides=\[8, 16\]"),
        (dict(conv_branch={}, source_stds=[[1, 1]] * 3), dict(conv_branch={}), r"source_stds=\[\[1, 1\]"),
        (dict(token_stride=32), dict(), "token_stride"),
    ],
)
def test_mmengine_cannot_load_another_architecture(stored, built, message):
    state = backbone(**stored).state_dict()
    with pytest.raises(InputError, match=message):
        load_state_dict(backbone(**built), state)
    load_state_dict(backbone(**stored), state, strict=True)


def test_a_released_checkpoint_with_blocks_of_its_own_loads():
    keys = dict(conv_branch={}, blocks=(-1,), source_stds=[[2.9, 1.4], [2.6, 1.9], [1.0, 1.2]])
    state, model = backbone(**keys).state_dict(), backbone(**keys)
    del state["architecture_json"]  # the releases wrote none
    model.load_state_dict(state)
    assert_close(model.levels[0].mixes[1].weight, state["levels.0.mixes.1.weight"])


def test_a_released_checkpoint_names_the_keys_that_it_needs(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("stored") / "aac188e.zip") as archive:
        archive.extractall(tmp_path, [n for n in archive.namelist() if n.startswith(("vit/", "runs/branch"))])
    entry = dict(pretrained=str(tmp_path / "vit"), out_channels=4, out_strides=(4, 16))

    def load(**keys):
        model = torch.nn.ModuleDict({"backbone": ViTBackbone(**entry, **keys)})
        load_checkpoint(model, str(tmp_path / "runs/branch_detector/iter_40.pth"))
        return model.backbone

    named = r"set source_stds=\[\[2.9, 1.4\], .*, blocks=\[0, 1\], frozen_blocks=0, token_budget=None in"
    with pytest.raises(InputError, match=named):
        load()
    keys = dict(source_stds=[[2.9, 1.4], [2.6, 1.9], [1.0, 1.2]], blocks=(0, 1), token_budget=None)
    loaded, as_stored = load(**keys), load(**keys, average_statistics=False)
    assert loaded.levels[0].standardize[0].steps == 40
    image = torch.randn(1, 3, 64, 64)
    assert_close(loaded.eval()(image), as_stored.eval()(image))


@pytest.mark.parametrize(
    "changes, needs",
    [
        (dict(), None),
        (dict(bgr_to_rgb=False), "needs bgr_to_rgb=True, as"),
        (dict(mean=[127.5] * 3), r"needs mean=\[123.675"),
        (dict(std=[1, 1, 1]), r"needs std=\[58.395"),
        (dict(pad_value=114), "needs pad_value=0"),
    ],
)
def test_input_that_contradicts_the_weights_stops_mmengines_training(changes, needs, tiny_weights):
    def start(**keys):
        model = load_config("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py").model
        model.backbone = dict(type="ViTBackbone", pretrained=tiny_weights, conv_branch=None, **keys)
        model.data_preprocessor.update(changes)
        with DefaultScope.overwrite_default_scope("mmdet"):
            wrapper = dict(constructor="ViTLayerDecay", optimizer=dict(type="AdamW", lr=1e-4))
            build_optim_wrapper(MODELS.build(model), wrapper)

    with pytest.raises(InputError, match=f"{needs}.*check_input=False") if needs else nullcontext():
        start()
    start(check_input=False)


def test_images_that_were_not_normalised_stop_any_model(tiny_weights):
    centred = 255 * torch.rand(1, 3, 64, 64) - 115
    with pytest.raises(InputError, match="not normalised.*check_input=False"):
        ViTBackbone(tiny_weights)(centred)
    assert len(ViTBackbone(tiny_weights, check_input=False)(centred)) == 4


def test_importing_installs_no_module_hook():
    hooks = {
        name: value for name, value in vars(torch.nn.modules.module).items() if name.startswith("_global")
    }
    assert "_global_module_registration_hooks" in hooks and not any(hooks.values())


def test_layer_decay_under_any_prefix(monkeypatch):
    log = []
    monkeypatch.setattr("vit_backbone.engine.layer_decay.print_log", lambda line, _: log.append(line))
    model = torch.nn.ModuleDict(
        {"student": torch.nn.ModuleDict({"img_backbone": backbone()}), "head": torch.nn.Linear(2, 2)}
    )
    wrapper = dict(
        constructor="ViTLayerDecay",
        optimizer=dict(type="AdamW", lr=1.0, weight_decay=0.1),
        paramwise_cfg=dict(layer_decay=0.5, vit_lr_mult=0.2, custom_keys={"head": dict(lr_mult=3)}),
    )
    groups = build_optim_wrapper(model, wrapper).optimizer.param_groups
    setting = {id(p): (group["lr"], group["weight_decay"]) for group in groups for p in group["params"]}
    found = {
        name.removeprefix("student.img_backbone."): setting[id(p)] for name, p in model.named_parameters()
    }
    assert found["vit.positions.table"] == (0.05, 0)
    assert found["vit.blocks.0.qkv.weight"] == (0.1, 0.1)
    assert found["vit.blocks.1.qkv.bias"] == (0.2, 0)
    assert found["levels.0.layers.0.weight"] == (1, 0.1)
    assert found["head.weight"] == (3, 0.1)
    assert "student.img_backbone.vit depth 1" in "".join(log)


def test_mmdet3d_finds_it_as_img_backbone(oracle, tiny_weights):
    oracle("mmdet3d")
    from mmdet3d.models.detectors import MVXTwoStageDetector

    neck = dict(type="mmdet.FPN", in_channels=[256, 512, 1024, 2048], out_channels=8, num_outs=4)
    with DefaultScope.overwrite_default_scope("mmdet3d"):
        model = MVXTwoStageDetector(
            img_backbone=dict(type="ViTBackbone", pretrained=tiny_weights), img_neck=neck
        )
    maps = model.extract_img_feat(torch.randn(2, 6, 3, 64, 96), [{}, {}])
    assert [tuple(m.shape) for m in maps] == [(12, 8, 64 // s, 96 // s) for s in (4, 8, 16, 32)]
