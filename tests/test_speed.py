import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from helpers import small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from vit_backbone import InputError, MultiCameraEncoder, ViT, load_frame, load_model
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.models.backbones.features import ViTFeatures
from vit_backbone.models.backbones.frozen import FrozenBackbone
from vit_backbone.vit.speed import cpu, int8
from vit_backbone.vit.speed.modes import Speed
from vit_backbone.vit.speed.sparse import SparseContext, plan_tiles, sparse_attention

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def float32_cpu(monkeypatch):
    monkeypatch.setattr(cpu, "BFLOAT16", False)


def at(speed, **fields):
    torch.manual_seed(0)
    vit = small_vit(depth=4, **fields)
    vit.speed = speed
    return vit


def cosine(a, b):
    return float(F.cosine_similarity(a.float(), b.float(), dim=-1).mean())


def counts(out):
    return [len(groups.unique()) for groups in out.groups.flatten(0, -2)]


@torch.no_grad()
def test_fast_keeps_the_tokens_of_real_images(data):
    frame = load_frame(data / "nuscenes-sample").select(["CAM_FRONT", "CAM_BACK_LEFT"]).resized((308, 700))
    exact, fast = ViT.from_pretrained(), ViT.from_pretrained(speed="fast")
    images = exact.normalize(frame.images)[None]
    wanted = exact(images).patches
    assert 0.95 <= cosine(fast(images).patches, wanted) < 0.999
    fast.speed = Speed(int8=True)
    assert cosine(fast(images[:, :1]).patches, wanted[:, :1]) > 0.99


@torch.no_grad()
def test_int8_keeps_the_tokens_of_a_flat_image(float32_cpu):
    exact, rounded = ViT.from_pretrained(), ViT.from_pretrained(speed=Speed(int8=True))
    images = exact.normalize(Scene(0, "demo", 0, 1).frame(0).images[:1])
    assert cosine(rounded(images).patches, exact(images).patches) > (0.985 if int8.levels() == 127 else 0.99)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from(["fast", 0.5, 0.01, 7, 10_000]), st.booleans())
def test_the_full_grid_comes_back_at_any_size(height, width, speed, rotary):
    fields = {"positions": "rotary", "cls_token": False} if rotary else {"registers": 2}
    images = torch.randn(2, 2, 3, height, width)
    with torch.no_grad():
        out, exact = at(speed, **fields)(images, (0, 2)), at("exact", **fields)(images, (0, 2))
    assert out.patches.shape == out.hidden[1].shape == exact.patches.shape and out.patches.isfinite().all()
    assert cosine(out.hidden[0], exact.hidden[0]) > 0.99  # nothing is merged before the second block


@torch.no_grad()
def test_merging_identical_tokens_loses_nothing():
    """Holds only if merged tokens are weighted by size, in attention and in later merges."""
    patches = torch.randn(1, 3, 8, 8).repeat(1, 1, 10, 10)
    patches[..., :8, :24] = torch.randn(1, 3, 8, 24)
    merged, exact = at(0.3), at("exact")
    for vit in (merged, exact):
        vit.positions.table.zero_()
    torch.testing.assert_close(merged(patches).patches, exact(patches).patches, atol=1e-4, rtol=0)
    assert counts(merged(patches)) == [30]


@torch.no_grad()
def test_cameras_share_a_budget_and_samples_do_not():
    images = torch.randn(2, 2, 3, 80, 80)
    images[0, 0] = 0
    vit = at(100)
    out = vit(images)
    blank, busy, *others = counts(out)
    assert blank < 45 and blank + busy == sum(others) == 100
    for speed in (100, "fast"):
        vit.speed = speed
        torch.testing.assert_close(vit(images).patches[1], vit(images[1:]).patches[0])


@torch.no_grad()
def test_the_camera_encoder_gives_each_sample_its_budget():
    vit, images = at(40), torch.randn(2, 3, 3, 40, 40)
    encoder = MultiCameraEncoder(vit, 8, cameras=())
    torch.testing.assert_close(encoder(images).tokens, encoder.project(vit(images).patches).flatten(1, 2))


def test_caches_do_not_outlive_a_fused_optimiser_step(float32_cpu):
    vit, images = at("fast"), torch.randn(1, 3, 40, 40)
    with torch.no_grad():
        vit(images)
    vit(images).patches[..., 0].sum().backward()
    torch.optim.AdamW(vit.parameters(), 0.1, fused=True).step()
    with torch.no_grad():
        torch.testing.assert_close(vit(images).patches, vit.eval()(images).patches)


def test_the_model_shows_plain_layers():
    assert {type(layer) for layer in at("fast").modules() if isinstance(layer, nn.Linear)} == {nn.Linear}


def test_auto_rounds_only_in_inference_on_a_cpu_with_bfloat16(monkeypatch):
    vit, images = at("auto"), torch.randn(1, 3, 40, 40)
    with torch.no_grad():
        wanted = at("exact")(images).patches
        monkeypatch.setattr(cpu, "BFLOAT16", False)
        assert torch.equal(vit(images).patches, wanted)
        monkeypatch.setattr(cpu, "BFLOAT16", True)
        out = vit(images).patches
    assert (
        out.dtype == torch.float32
        and cosine(out, wanted) > 0.999
        and not torch.allclose(out, wanted, atol=1e-4)
    )
    torch.testing.assert_close(vit(images).patches, wanted)


def test_the_shipped_head_is_quick_unless_told_otherwise():
    for asked, wanted in ((None, "auto"), ("exact", "exact")):
        model = load_model("real_vit-s", speed=asked)
        assert {part.speed for part in model.modules() if isinstance(part, ViT)} == {wanted}


def test_a_hybrid_normalises_over_the_whole_batch():
    vit = at(0.5, stem="resnet18").train()
    vit(torch.randn(2, 3, 32, 32))
    assert vit.stem.bn1.num_batches_tracked == 1


def test_sparse_attention_is_exact_where_pooled_keys_are_alike():
    grid, kinds = (31, 37), torch.randint(5, (2, 31 * 37))
    sizes, places = torch.randint(1, 4, kinds.shape).float(), torch.cartesian_prod(*map(torch.arange, grid))
    tiles = plan_tiles(F.one_hot(kinds).float(), sizes, places.float().expand(2, -1, -1), grid, 9)
    bias = F.pad(sizes.log(), (3, 0))
    bias[1, 0] = -torch.inf
    context = SparseContext(grid, key_bias=bias, sizes=sizes, tiles=tiles)
    q = torch.randn(2, 2, bias.shape[-1], 8)
    k, v = (
        torch.cat([torch.randn(2, 3, 2, 8), torch.randn(5, 2, 8)[kinds]], 1).transpose(1, 2) for _ in "kv"
    )
    wanted = F.scaled_dot_product_attention(q, k, v, bias[:, None, None])
    torch.testing.assert_close(sparse_attention(q, k, v, context), wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize("speed", ["fast", 0.5])
def test_training_with_checkpointing_and_extra_tokens(speed):
    vit, images, gradients = at(speed).train(), torch.randn(2, 3, 240, 240), []
    extra = dict(extra=torch.randn(2, 2, 32), extra_block=1, extra_mask=torch.tensor([[True, False]] * 2))
    for vit.checkpointing in (False, True):
        out = vit(images, **extra)
        loss = out.patches.square().mean() + out.extra.sum()
        gradients.append(torch.autograd.grad(loss, list(vit.parameters())))
    assert all(gradient.abs().sum() > 0 for gradient in gradients[0])
    torch.testing.assert_close(*gradients)
    extra["extra"][:, 1] = 9
    torch.testing.assert_close(vit(images, **extra).patches, out.patches)


@pytest.mark.parametrize("activation", ["gelu", "gelu_tanh", "quick_gelu", "swiglu"])
@torch.no_grad()
def test_int8_follows_the_weights(activation, float32_cpu):
    if not int8.levels():
        pytest.skip("this processor has no int8 kernel")
    vit, exact = at(Speed(int8=True), activation=activation), at("exact", activation=activation)
    images = torch.randn(1, 3, 40, 40)
    assert 0.999 < cosine(vit(images).patches, exact(images).patches) < 1
    for model in (vit, exact):
        model.blocks[3].fc2.weight.mul_(-20)
    for model in (vit, copy.deepcopy(vit), pickle.loads(pickle.dumps(vit))):
        assert cosine(model(images).patches, exact(images).patches) > 0.999


@pytest.mark.parametrize("speed", ["exact", 0.5, "fast"])
@torch.no_grad()
def test_hooks_change_no_number_and_see_whole_batches(speed):
    vit, images, seen = at(speed), torch.randn(1, 3, 3, 256, 240), []
    wanted = vit(images).patches
    for module in vit.modules():
        module.register_forward_hook(lambda *_: None)
        module.register_forward_pre_hook(lambda *_: None)
    vit.blocks[0].register_forward_hook(lambda module, inputs, out: seen.append(len(out)))
    assert torch.equal(vit(images).patches, wanted)
    assert seen == [3] if speed == "exact" else sum(seen) == 3


@pytest.mark.parametrize("speed", ["exact", "fast"])
@torch.no_grad()
def test_a_forward_pass_leaves_the_thread_count_alone(speed, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: pytest.fail(f"set to {count}"))
    assert at(speed)(torch.randn(1, 4, 3, 200, 200)).patches.isfinite().all()


class WrappedLinear(nn.Module):
    """As LoRA libraries do it, the wrapper shows its base layer's weight."""

    def __init__(self, base):
        super().__init__()
        self.base, self.change = base, nn.Linear(base.in_features, base.out_features)

    weight = property(lambda self: self.base.weight)
    bias = property(lambda self: self.base.bias)

    def forward(self, x):
        return self.base(x) + 3 * self.change(x)


class ScaledLinear(nn.Linear):
    def forward(self, x):
        return -2 * super().forward(x)  # a large factor would magnify the rounding in attention


@pytest.mark.parametrize("name", ["qkv", "proj", "fc1", "fc2"])
@pytest.mark.parametrize("how", ["wrap", "subclass", "hook", "parametrize"])
@torch.no_grad()
def test_int8_follows_a_changed_layer(name, how, float32_cpu):
    vit, images = at(Speed(int8=True)), torch.randn(1, 3, 40, 40)
    before = vit(images).patches
    for block in vit.blocks[1:]:
        layer = getattr(block, name)
        if how == "wrap":
            setattr(block, name, WrappedLinear(layer).eval())
        elif how == "subclass":
            layer.__class__ = ScaledLinear
        elif how == "hook":
            layer.register_forward_hook(lambda module, inputs, out: -3 * out)
        else:
            nn.utils.parametrize.register_parametrization(layer, "weight", nn.Softplus(5))
    rounded = vit(images).patches
    vit.speed = "exact"
    exact = vit(images).patches
    assert (rounded - exact).norm() < 0.2 * (before - exact).norm()


@pytest.mark.parametrize("speed, height", [("exact", 240), ("fast", 256)])
@torch.no_grad()
def test_compiles_without_a_graph_break(speed, height):
    vit, images = at(speed), torch.randn(1, 3, height, 240)
    assert (
        cosine(torch.compile(vit, backend="eager", fullgraph=True)(images).patches, vit(images).patches)
        > 0.98
    )


@pytest.mark.parametrize("speed", ["exact", "fast", 0.5])
@torch.no_grad()
def test_no_value_is_read_back_from_the_device(speed):
    """The meta device has shapes and no values, so whatever would make a GPU wait is an error here."""
    out = at(speed).to("meta", torch.bfloat16)(
        torch.empty(2, 3, 3, 240, 240, device="meta", dtype=torch.bfloat16)
    )
    assert out.patches.shape == (2, 3, 900, 32) and out.patches.dtype == torch.bfloat16


def test_the_feature_cache_tells_speeds_apart(tmp_path):
    images = torch.randn(1, 3, 64, 64)
    exact, merged = (FrozenBackbone(ViTFeatures(at(speed)), tmp_path)(images) for speed in ("exact", 0.3))
    assert not torch.equal(exact, merged)


def test_distilling_helps_on_images_it_did_not_see(cli, scenes):
    result = cli("distill", scenes / "samples/CAM_FRONT", "--speed", 0.2, "--size", "56x98", "--steps", 20)
    assert result["held_out"] == 3 and result["after"] > result["before"] + 0.01
    assert not torch.equal(
        *(ViT.from_pretrained(*name).blocks[-1].fc2.weight for name in ((), ("distilled",)))
    )


def test_speed_from_a_config():
    from vit_backbone.models.backbones.vit_backbone import ViTBackbone

    assert ViTBackbone(None, vit=dict(size="tiny", depth=2, speed=0.5)).vit.speed == 0.5


@pytest.mark.parametrize("speed", ["quick", 0, -1, 1.5, True, None, float("nan")])
def test_a_wrong_speed_is_refused(speed):
    with pytest.raises(InputError, match="speed must be"):
        at(speed)


def test_windows_and_merging_are_refused_together():
    with pytest.raises(InputError, match="which window needs"):
        at("fast", window=2)


@gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@torch.no_grad()
def test_half_precision_reaches_the_flash_kernel(dtype):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    vit, images = at("exact").cuda(), torch.randn(2, 3, 240, 240, device="cuda")
    wanted = vit(images).patches
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        assert cosine(vit.to(dtype)(images.to(dtype)).patches, wanted) > 0.99


@gpu
@pytest.mark.parametrize("speed", ["exact", "fast"])
@torch.no_grad()
def test_a_cuda_graph_replays(speed):
    vit, images, graph = at(speed).cuda(), torch.randn(2, 3, 240, 240, device="cuda"), torch.cuda.CUDAGraph()
    vit(images)
    with torch.cuda.graph(graph):
        out = vit(images)
    images.normal_()
    graph.replay()
    assert cosine(out.patches, vit(images).patches) > 0.99
