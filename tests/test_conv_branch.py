"""ViTBackbone with a ResNet-18 beside the ViT, and the fit that lets it take over a trained detector."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from mmengine.analysis import FlopAnalyzer
from mmengine.hooks import EMAHook
from mmengine.registry import MODELS
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from vit_backbone import InputError, ViT, ViTSpec
from vit_backbone.formats.onnx import export_maps
from vit_backbone.models.backbones.fitting import fit_levels, settle_statistics
from vit_backbone.openmmlab import ViTBackbone

SMALL = dict(width=32, depth=2, heads=2, mlp_width=64, patch=14)


def backbone(strides=(4, 8, 16, 32), vit=(), token_budget=576, **branch):
    branch = {"pretrained": None} | branch
    return ViTBackbone(
        None,
        vit=SMALL | dict(vit),
        out_channels=8,
        out_strides=strides,
        conv_branch=branch,
        token_budget=token_budget,
    )


@pytest.fixture(scope="module")
def models():
    settings = [((4, 8, 16, 32, 64), 9), ((4, 8, 8, 8), None), ((16, 2, 1), 576)]
    return [backbone(strides, token_budget=budget).eval() for strides, budget in settings]


@settings(max_examples=18)
@given(st.lists(st.tuples(*[st.integers(33, 100)] * 2), min_size=2, max_size=2), st.integers(0, 2))
@torch.no_grad()
def test_an_image_in_a_padded_batch_has_the_maps_it_has_alone(models, sizes, which):
    model, images = models[which], [torch.randn(1, 3, *size) for size in sizes]
    together = model(torch.cat([F.pad(x, (0, 128 - x.shape[3], 0, 128 - x.shape[2])) for x in images]))
    for index, image in enumerate(images):
        for alone, padded, stride in zip(model(image), together, model.strides, strict=True):
            assert alone.shape == (1, 8, *(-(-side // stride) for side in sizes[index]))
            assert_close(padded[index, :, : alone.shape[2], : alone.shape[3]], alone[0], atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "size, budget, grid",
    [
        ((224, 224), 576, (14, 14)),
        ((480, 640), 576, (24, 24)),
        ((64, 1333), 576, (4, 42)),
        ((480, 640), 1024, (30, 32)),
        ((480, 640), None, (30, 40)),
    ],
)
@torch.no_grad()
def test_the_vit_reads_a_copy_within_its_budget(size, budget, grid):
    model, grids = backbone((16,), token_budget=budget).eval(), []
    model.vit.register_forward_hook(lambda module, inputs, out: grids.append(out.grid))
    assert model(torch.randn(1, 3, *size))[0].shape[2:] == tuple(-(-side // 16) for side in size)
    assert grids == [grid]


@pytest.mark.parametrize("place", [(0, 0), (100, 40), (60, 290), (176, 304)])
@torch.no_grad()
def test_the_copys_tokens_stay_over_their_pixels(place):
    model, plain = backbone((16,), token_budget=49).eval(), torch.full((1, 3, 192, 320), 0.3)
    marked = plain.clone()
    marked[..., place[0] : place[0] + 16, place[1] : place[1] + 16] = 3
    before, after = (model.sources(x, None)[0][1][0] for x in (plain, marked))
    change = (after - before).norm(dim=0)
    assert ((change == change.max()).nonzero()[0] * 16 - torch.tensor(place)).abs().max() <= 24


@pytest.mark.parametrize("ignore_padding", [True, False])
@pytest.mark.slow
@torch.no_grad()
def test_an_exported_graph_keeps_the_budget_at_any_size(ignore_padding, tmp_path):
    model = backbone((8, 32), token_budget=36)
    model.ignore_padding = ignore_padding
    report = export_maps(model, None, {}, tmp_path / "maps.onnx")
    assert report["max_difference"] < 1e-3 and not report["tensorrt_obstacles"]


def trained_with(hook, model, student):
    """Three steps in mmengine's order, on images whose statistics are far from those of a new backbone."""
    runner = SimpleNamespace(model=model, iter=0, epoch=0, train_loop=None, max_iters=3)
    hook.before_run(runner)
    hook.before_train(runner)
    for runner.iter in range(3):
        student.train()(2 * torch.randn(1, 3, 256, 256) + 1)
        hook.after_train_iter(runner, runner.iter)
    return runner


@pytest.mark.parametrize("momentum", [0.001, 0.9999])  # mmdet's default, and nearly a copy
@torch.no_grad()
def test_a_mean_teacher_gives_its_students_maps(momentum):
    from mmdet.engine.hooks import MeanTeacherHook

    model = torch.nn.ModuleDict({"student": backbone(), "teacher": backbone()}).eval()
    model.teacher.load_state_dict(model.student.state_dict())
    trained_with(MeanTeacherHook(momentum=momentum), model, model.student)
    image = torch.randn(1, 3, 256, 256)
    for found, wanted in zip(model.teacher(image), model.student.eval()(image), strict=True):
        assert (found - wanted).norm() < 0.1 * wanted.norm()  # an average of three steps' statistics


@pytest.mark.filterwarnings("ignore:The value of momentum")
@pytest.mark.parametrize("update_buffers", [False, True])
@torch.no_grad()
def test_averaged_weights_give_the_trained_maps(update_buffers):
    model, image = backbone(), torch.randn(1, 3, 64, 64)
    runner = trained_with(hook := EMAHook(momentum=0.9999, update_buffers=update_buffers), model, model)
    wanted = model.eval()(image)
    hook.before_val_epoch(runner)
    assert_close(model(image), wanted, atol=0.01, rtol=0.01)


def test_the_control_standardises_a_resnets_maps_and_still_trains_it():
    model = MODELS.build(dict(type="StandardizedBackbone", network=dict(type="mmdet.ResNet", depth=18)))
    maps = model(torch.randn(2, 3, 128, 128))
    for x, std in zip(maps, (1.25, 1.25, 0.625, 0.625), strict=True):
        assert x.mean((0, 2, 3)).abs().max() < 1e-3 and 0.8 * std < x.std() <= std
    maps[-1].square().sum().backward()
    assert model.network.conv1.weight.grad.abs().max() > 0


@torch.no_grad()
def test_the_branch_is_timms_resnet_whatever_the_vits_normalisation():
    import timm

    pixels, model = (
        torch.rand(1, 3, 64, 96),
        backbone(vit=dict(mean=(0.5,) * 3, std=(0.5,) * 3), pretrained="timm/resnet18.a1_in1k"),
    )
    reference = timm.create_model("resnet18.a1_in1k", pretrained=True, features_only=True).eval()
    mean, std = (torch.tensor(reference.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    found = model.train().conv_branch.maps(model.vit.normalize(pixels), None)
    wanted = []
    for block in [*reference.layer1, *reference.layer2]:
        for activation in (block.act1, block.act2):
            activation.register_forward_hook(lambda module, inputs, output: wanted.append(output))
    reference((pixels - mean) / std)
    assert_close(found, {4: torch.cat(wanted[:4], 1), 8: torch.cat(wanted[4:], 1)}, atol=1e-3, rtol=1e-3)


def test_training_standardises_by_real_cells_and_testing_changes_nothing():
    model, image = backbone(), torch.randn(1, 3, 96, 96)
    padded = backbone()
    padded.load_state_dict(model.state_dict())
    other = torch.randn(1, 3, 64, 64)
    padded(torch.cat([image, F.pad(other, (0, 32, 0, 32))]))
    with torch.no_grad():
        cells = torch.cat([model.sources(x, None)[2][1].flatten(2) for x in (image, other)], 2)[0]
    statistics = padded.levels[2].standardize[1]
    assert_close(
        (statistics.mean, statistics.variance), (cells.mean(1), cells.var(1, False)), atol=1e-4, rtol=1e-3
    )
    padded(torch.full((1, 3, 64, 64), torch.inf))
    assert statistics.mean.isfinite().all() and statistics.variance.isfinite().all()
    before = {key: value.clone() for key, value in padded.state_dict().items()}
    padded.eval()(other)
    assert_close(padded.state_dict(), before, atol=0, rtol=0)


@pytest.mark.parametrize("strides", [(4, 8, 16, 32), (4, 8, 8)])
def test_what_learns(strides):
    model = backbone(strides)
    with torch.autocast("cpu", torch.bfloat16):
        sum(x.float().square().mean() for x in model(torch.randn(1, 3, 64, 64))).backward()
    for name, parameter in model.named_parameters():
        frozen = name.startswith(("conv_branch.conv1", "conv_branch.bn1", "conv_branch.layer1"))
        frozen |= ".standardize." in name
        assert parameter.grad is None if frozen else parameter.grad.isfinite().all(), name


@pytest.mark.parametrize(
    "keys, learning",
    [
        (dict(), {"1"}),
        (dict(frozen_blocks=0), {"0", "1"}),
        (dict(conv_branch=None), {"0", "1"}),
        (dict(vit=dict(lora=dict(rank=2))), {"0", "1"}),
        (dict(pretrained=None, vit=SMALL), {"0", "1"}),
    ],
)
def test_only_a_pretrained_vit_beside_the_branch_keeps_its_first_half(keys, learning, tiny_weights):
    model = ViTBackbone(**dict(pretrained=tiny_weights, out_channels=8) | keys)
    sum(x.square().mean() for x in model(torch.randn(1, 3, 64, 64))).backward()
    assert {name[0] for name, p in model.vit.blocks.named_parameters() if p.grad is not None} == learning


@torch.no_grad()
def test_both_sources_reach_every_map_and_the_fine_maps_lean_on_the_branch():
    model, images = backbone(), torch.randn(4, 3, 256, 256)
    assert all(x.min() == 0 and 0.2 < (x > 0).float().mean() < 0.45 for x in model(images))
    stds = [(2, 1), (2, 1), (1, 2), (1, 2)]
    for level, maps, pair in zip(model.eval().levels, model.sources(images, None), stds):
        whole = level(maps, images, None)
        for standardize, x, std in zip(level.standardize, maps, pair):
            assert 0.7 * std < (standardize.variance * standardize.scale**2).mean().sqrt() <= std
            without = [other.flip(0) if other is x else other for other in maps]
            assert (level(without, images, None) - whole).std() > 0.3 * std


def test_mistakes_are_named(tiny_weights):
    for branch, message in [
        ("resnet18", "a dict"),
        (dict(depth=34), "no field depth"),
        (dict(pretrained=tiny_weights), "is no resnet18"),
    ]:
        with pytest.raises(InputError, match=message):
            ViTBackbone(tiny_weights, conv_branch=branch)


def test_the_fit_recovers_another_backbones_levels_with_their_negative_values():
    teacher, student, images = backbone((4, 8)).eval(), backbone((4, 8)), torch.randn(24, 1, 3, 128, 128)
    for level in teacher.levels:
        level.set_rectified(False)
    student.load_state_dict(
        {k: v for k, v in teacher.state_dict().items() if "levels" not in k}, strict=False
    )
    settle_statistics(student, images[:3])
    assert min(fit_levels(student, ((x, teacher(x)) for x in images))) > 0.98
    fresh = torch.randn(1, 3, 96, 96)
    for found, wanted in zip(student.train()(fresh), teacher(fresh)):
        assert (found - wanted).std() < 0.2 * (wanted - wanted.mean((2, 3), keepdim=True)).std()


def test_a_fit_keeps_the_relu_only_for_maps_without_negative_values():
    teacher, student, images = backbone((4, 8)), backbone((4, 8)), torch.randn(8, 1, 3, 128, 128)
    for model in (teacher, student):
        settle_statistics(model, images)
    fit_levels(student, ((x, [y - 1 for y in teacher(x)]) for x in images))
    assert all(x.min() < 0 for x in student(images[0]))
    reloaded = backbone((4, 8)).eval()
    reloaded.load_state_dict(student.state_dict())
    assert_close(reloaded(images[0]), student(images[0]))
    shares = fit_levels(student, ((x, teacher(x)) for x in images))
    assert all(x.min() >= 0 for x in student(images[0]))
    for share, found, wanted in zip(shares, student(images[:, 0]), teacher(images[:, 0])):
        assert 1 - (found - wanted).square().mean() / wanted.var((0, 2, 3)).mean() > share - 1e-3


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
@torch.no_grad()
def test_operation_counts_include_attention():
    model, images, tokens = (
        ViTBackbone(None, vit=SMALL, conv_branch=None).eval(),
        torch.randn(1, 3, 160, 160),
        101,
    )
    products = 2 * 2 * tokens**2 * 32  # two blocks, with two products each
    counts = FlopAnalyzer(model, images).unsupported_ops_warnings(False).by_operator()
    assert counts["scaled_dot_product_attention"] == products
    with FlopCounterMode(display=False) as counter:
        ViT(ViTSpec(**SMALL)).eval()(torch.randn(1, 3, 140, 140))
    assert [n for op, n in counter.get_flop_counts()["Global"].items() if "attention" in str(op)] == [
        2 * products
    ]
