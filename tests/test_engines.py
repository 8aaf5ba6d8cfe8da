"""`speed="near"`, and OpenVINO against torch."""

import copy
import functools
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from helpers import small_vit
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import load_file

from vit_backbone import InputError, ViT, load_frame
from vit_backbone.datasets.scenes.capture import Scene
from vit_backbone.openmmlab import ViTBackbone
from vit_backbone.vit.speed import bfloat16, cpu, int8
from vit_backbone.vit.speed.modes import Speed
from vit_backbone.vit.speed.openvino import engine

SPARSE = Speed(tokens=0.7, merge_at=(0.5,), keys=(3,))
has_avx512 = pytest.mark.skipif("avx512f" not in cpu.FLAGS, reason="bfloat16 is emulated with AVX-512")


@pytest.fixture
def float32_cpu(monkeypatch):
    monkeypatch.setattr(cpu, "BFLOAT16", False)


@pytest.fixture
def bfloat16_cpu(monkeypatch):
    monkeypatch.setattr(cpu, "BFLOAT16", True)
    monkeypatch.setattr(cpu, "AMX", False)


def pair(speed="exact", **fields):
    torch.manual_seed(0)
    vit = small_vit(**{"depth": 2} | fields)
    for parameter in vit.parameters():  # fresh norms and biases would hide one that is left out
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    vit.speed = speed
    other = copy.deepcopy(vit)
    other.engine = "openvino"
    return vit, other


def cosines(a, b):
    """One for each image."""
    return F.cosine_similarity(a, b, dim=-1).mean(-1)


shared_pair = functools.cache(pair)


@settings(max_examples=15)
@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 3))
def test_one_graph_serves_every_size(height, width, batch):
    vit, other = shared_pair()
    images = torch.randn(batch, 3, height, width)
    with torch.no_grad():
        assert torch.allclose(other(images).patches, vit(images).patches, atol=1e-4)
    assert len(engine._CACHE[other].graphs) <= 3  # one for each number of streams


@torch.no_grad()
def test_rigs_of_many_sizes_keep_few_graphs():
    vit, other = pair()
    for width in (8, 16, 24, 32, 40, 48, 8):
        images = torch.randn(1, 2, 3, 16, width)
        assert torch.allclose(other(images).patches, vit(images).patches, atol=1e-4)
    assert len(engine._CACHE[other].graphs) == 4


@pytest.mark.parametrize("fields", [dict(activation="swiglu", mlp_norm=True), dict(layer_scale=True)])
@torch.no_grad()
def test_int8_in_openvino_clips_no_token(fields, float32_cpu):
    (vit, other), images = pair(**fields), torch.randn(1, 3, 40, 40)
    other.speed, images[..., :8, :8] = Speed(int8=True), 300
    out, wanted = other(images).patches, vit(images).patches
    assert F.cosine_similarity(out, wanted, dim=-1).min() > 0.999
    assert torch.allclose(out, wanted, atol=1e-4) == (not int8.levels())


@pytest.mark.parametrize(
    "speed, fields",
    [
        ("near", dict(activation="swiglu", layer_scale=True, attention_norm=True, mlp_norm=True)),
        (0.5, dict(activation="quick_gelu", positions="rotary", registers=2)),
        (SPARSE, dict(activation="gelu_tanh", positions="rotary")),
        (SPARSE, dict(cls_token=False, pool="mean")),
    ],
)
@torch.no_grad()
def test_openvino_gives_torchs_tokens(speed, fields, float32_cpu):
    vit, other = pair(speed, **fields)
    images, extra = torch.randn(1, 2, 3, 240, 272), torch.randn(1, 3, vit.spec.width)
    arguments = dict(extra=extra, extra_block=1, extra_mask=torch.tensor([[True, False, True]]))
    out, wanted = other(images, (0,), **arguments), vit(images, (0,), **arguments)
    assert engine._CACHE[other].graphs
    assert any("queries" in key[2] for key in engine._CACHE[other].graphs) == (speed == SPARSE)
    for ours, theirs in (
        (out.hidden[0], wanted.hidden[0]),
        (out.patches, wanted.patches),
        (out.extra, wanted.extra),
    ):
        assert (ours - theirs).abs().mean() < 1e-4


@has_avx512
@pytest.mark.parametrize("name", engine.ENGINES)
@torch.no_grad()
def test_near_in_bfloat16_keeps_real_and_flat_images(name, data, bfloat16_cpu):
    frames = load_frame(data / "nuscenes-sample"), Scene(0, "demo", 0, 1).frame(0)
    exact, near = ViT.from_pretrained(), ViT.from_pretrained(speed="near", engine=name)
    images = exact.normalize([frame.resized((84, 154)).images[0] for frame in frames])
    out, wanted = near(images).patches, exact(images).patches
    assert out.dtype == torch.float32 and not torch.allclose(out, wanted, atol=1e-3)
    assert cosines(out, wanted).min() >= 0.999


@torch.no_grad()
def test_fast_in_openvino_keeps_a_real_image(data):
    exact, fast = ViT.from_pretrained(), ViT.from_pretrained(speed="fast", engine="openvino")
    images = exact.normalize(load_frame(data / "nuscenes-sample").resized((308, 700)).images[:1])
    assert 0.95 <= cosines(fast(images).patches, exact(images).patches) < 0.999


def test_near_trains_with_windows_and_padding(bfloat16_cpu):
    torch.manual_seed(0)
    vit, images = small_vit(window=2), torch.randn(2, 3, 32, 48)
    grids = torch.tensor([[4, 6], [3, 3]])
    wanted = vit(images, image_grids=grids).patches
    vit.speed = "near"
    out = vit.train()(images, image_grids=grids).patches
    out[..., 0].sum().backward()
    assert cosines(out[0], wanted[0]) > 0.999 and vit.patch_embed.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("biased", [False, True])
def test_attention_by_products_is_attention(biased):
    (q, k, v), bias = torch.randn(3, 2, 2, 1100, 16).unbind(), torch.rand(2, 1100).round().log()
    wanted = F.scaled_dot_product_attention(q, k + 3, v, bias[:, None, None] if biased else None)
    assert torch.allclose(
        bfloat16.attention_by_products(q, k + 3, v, bias if biased else None), wanted, atol=1e-4
    )


@torch.no_grad()
def test_graphs_last_until_the_weights_change():
    (vit, other), images = pair(), torch.randn(1, 3, 16, 16)
    before = other(images).patches
    graphs = engine._CACHE[other].graphs
    other.train().eval()(images)
    assert engine._CACHE[other].graphs is graphs
    for edit in (lambda weight: weight.mul_(2), lambda weight: weight.data.add_(torch.eye(*weight.shape))):
        for model in (vit, other):
            edit(model.blocks[1].fc1.weight)
        after = copy.deepcopy(other)(images).patches
        assert torch.allclose(other.eval()(images).patches, vit(images).patches, atol=1e-4)
        assert not torch.allclose(after, before, atol=1e-3)
        before = after


def test_gradients_come_from_torch():
    (vit, other), images = pair(), torch.randn(1, 3, 16, 16)
    with pytest.warns(UserWarning, match="no_grad"):
        assert other(images).patches.requires_grad
    assert torch.equal(other.train()(images).patches, vit(images).patches)


@torch.no_grad()
def test_a_config_runs_a_padded_batch_in_openvino(float32_cpu):
    fields = dict(size="tiny", depth=2, speed="near")
    plain, other = (ViTBackbone(None, vit=fields | dict(engine=name)).eval() for name in engine.ENGINES)
    other.load_state_dict(plain.state_dict())
    images = torch.randn(2, 3, 64, 96)
    images[1, :, 32:] = 0
    for ours, theirs in zip(other(images), plain(images)):
        assert torch.allclose(ours, theirs, atol=1e-3)
    assert engine._CACHE[other.vit].graphs


def test_the_tokens_command_takes_an_engine(cli, data, monkeypatch):
    small_vit().save_pretrained("vit")
    calls, run = [], engine.run_blocks
    monkeypatch.setattr(engine, "run_blocks", lambda *given, **named: calls.append(run(*given, **named)))
    common = ("tokens", data / "nuscenes-sample", "--weights", "vit", "--size", "36x64", "--device", "cpu")
    cli(*common, "-o", "exact.safetensors")
    cli(*common, "-o", "near.safetensors", "--speed", "near", "--engine", "openvino")
    exact, near = (load_file(f"{name}.safetensors")["patches"] for name in ("exact", "near"))
    assert calls and cosines(near, exact).min() > 0.999


@torch.no_grad()
def test_what_openvino_cannot_run_is_refused(monkeypatch):
    images = torch.randn(1, 3, 16, 16)
    with pytest.raises(InputError, match="'torch' or 'openvino'"):
        small_vit().engine = "tensorrt"
    with pytest.raises(InputError, match="window"):
        small_vit(window=2).engine = "openvino"
    with pytest.raises(InputError, match="float32"):
        pair()[1].double()(images.double())
    with pytest.raises(InputError, match="image_grids"):
        pair()[1](images, image_grids=torch.tensor([[1, 1]]))
    vit, other = pair()
    other.add_lora()
    with pytest.warns(UserWarning, match="LoRA"):
        assert torch.allclose(other.eval()(images).patches, vit(images).patches, atol=1e-4)
    wrapped = pair()[1]
    wrapped.blocks[0].qkv = torch.nn.Sequential(wrapped.blocks[0].qkv)
    with pytest.raises(InputError, match="blocks.0.qkv.*replaced or wrapped"):
        wrapped.eval()(images)
    other.merge_lora()
    other.blocks[1].register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match="hooks on blocks.1"):
        assert torch.allclose(other(images).patches, vit(images).patches, atol=1e-4)
    monkeypatch.delitem(sys.modules, "vit_backbone.vit.speed.openvino.package")
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(InputError, match="pip install"):
        vit.engine = "openvino"


def test_the_telemetry_package_is_never_imported(tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("raise SystemExit('telemetry was imported')")
    script = (
        "import torch; from vit_backbone.evaluation.bench.tuning import in_openvino, quantised\n"
        "x, layer = torch.rand(2, 3, 4, 4), torch.nn.Conv2d(3, 3, 1).requires_grad_(False)\n"
        "out = in_openvino(quantised(lambda _: layer, x, is_transformer=False), 'LATENCY')(x)(x)\n"
        "assert 0 < (out - layer(x)).abs().max() < 0.05"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
