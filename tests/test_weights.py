import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import timm
import torch
import torch.nn.functional as F
import transformers as tf
from helpers import scramble, small_vit
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from vit_backbone import InputError, ViT

GRIDS = [(4, 4), (7, 7), (2, 2), (3, 6), (2, 8)]  # native, larger, smaller, non-square, and 16 tokens again
SMALL = dict(
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    intermediate_size=64,
    image_size=32,
    patch_size=8,
)


@torch.no_grad()
def assert_parity(vit, reference, grids=GRIDS):
    for rows, columns in grids:
        images = torch.randn(2, 3, rows * vit.spec.patch, columns * vit.spec.patch)
        out, expected = vit(images), reference(images)
        assert_close(out.patches, expected[:, -rows * columns :], atol=1e-3, rtol=0)
        if out.cls is not None:
            assert_close(out.cls, expected[:, 0], atol=1e-3, rtol=0)


def hidden(model, **options):
    return lambda x: model(x, **options).last_hidden_state


def resizing(model):
    return hidden(model, interpolate_pos_encoding=True)


def unshuffled(model):
    return lambda x: model.vit(
        x, noise=torch.arange(x[0, 0].numel() // 64.0).expand(2, -1), interpolate_pos_encoding=True
    )[0]


def clip(model):
    tower = getattr(model, "vision_model", model)
    return lambda x: tower.post_layernorm(resizing(tower)(x))


TEXT = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=1, intermediate_size=16)
TRANSFORMERS = {
    "vit": (lambda: tf.ViTModel(tf.ViTConfig(**SMALL)), resizing),
    "vit without qkv bias": (lambda: tf.ViTModel(tf.ViTConfig(**SMALL, qkv_bias=False)), resizing),
    "deit": (
        lambda: tf.DeiTForImageClassificationWithTeacher(tf.DeiTConfig(**SMALL)),
        lambda m: resizing(m.deit),
    ),
    "mae": (
        lambda: tf.ViTMAEForPreTraining(
            tf.ViTMAEConfig(**SMALL, mask_ratio=0.0, decoder_num_hidden_layers=1)
        ),
        unshuffled,
    ),
    "dinov2": (lambda: tf.Dinov2Model(tf.Dinov2Config(**SMALL)), hidden),
    "dinov2 swiglu": (lambda: tf.Dinov2Model(tf.Dinov2Config(**SMALL, use_swiglu_ffn=True)), hidden),
    "dinov2 registers": (lambda: tf.Dinov2WithRegistersModel(tf.Dinov2WithRegistersConfig(**SMALL)), hidden),
    "dinov3": (lambda: tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**SMALL, num_register_tokens=4)), hidden),
    "dinov3 swiglu": (
        lambda: tf.DINOv3ViTModel(tf.DINOv3ViTConfig(**SMALL, use_gated_mlp=True, hidden_act="silu")),
        hidden,
    ),
    "clip": (lambda: tf.CLIPModel(tf.CLIPConfig(vision_config=SMALL, text_config=TEXT)), clip),
    "clip gelu": (lambda: tf.CLIPVisionModel(tf.CLIPVisionConfig(**SMALL, hidden_act="gelu")), clip),
    "siglip": (
        lambda: tf.SiglipModel(tf.SiglipConfig(vision_config=SMALL, text_config=TEXT)),
        lambda m: resizing(m.vision_model),
    ),
    "siglip vision": (lambda: tf.SiglipVisionModel(tf.SiglipVisionConfig(**SMALL)), resizing),
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_transformers_parity(name, tmp_path):
    build, tokens = TRANSFORMERS[name]
    model = scramble(build())
    model.save_pretrained(tmp_path)
    assert_parity(ViT.from_pretrained(tmp_path), tokens(model))
    # In memory, transformers 5 has other tensor names than in its files.
    (tmp_path / "model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert_parity(ViT.from_pretrained(tmp_path), tokens(model), GRIDS[3:4])


def timm_model(name, **more):
    arguments = dict(embed_dim=32, depth=2, num_heads=2, patch_size=8, img_size=32) | more
    return scramble(timm.create_model(name, dynamic_img_size=True, **arguments)), arguments


@pytest.mark.parametrize(
    "name",
    [
        "vit_small_patch16_224",
        "vit_base_patch16_224.mae",
        "deit_tiny_patch16_224",
        "deit_tiny_distilled_patch16_224",
        "deit3_small_patch16_224",
        "vit_small_patch14_dinov2",
        "vit_small_patch14_reg4_dinov2",
        "vit_giant_patch14_dinov2",
        "vit_small_patch16_dinov3",
        "vit_small_plus_patch16_dinov3_qkvb",
        "vit_base_patch16_clip_224",
        "vit_base_patch32_clip_quickgelu_224",
        "vit_base_patch16_siglip_224",
        "vit_base_patch32_siglip_256",
        "eva02_base_patch16_clip_224",
    ],
)
def test_timm_parity(name, tmp_path):
    model, arguments = timm_model(name)
    timm.models.save_for_hf(model, tmp_path, model_args=arguments, safe_serialization=True)
    vit = ViT.from_pretrained(tmp_path)
    assert_parity(vit, model.forward_features)
    assert (vit.mean, vit.std) == (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])


@pytest.mark.parametrize(
    "name, mean, native",
    [("facebook/dinov2-small", (0.485, 0.456, 0.406), 37), ("google/vit-base-patch16-224", (0.5,) * 3, 14)],
)
def test_real_weights(name, mean, native):
    vit, model = ViT.from_pretrained(name), tf.AutoModel.from_pretrained(name).eval()
    assert vit.mean == mean and not vit.training
    grids = [(native, native), (native + 2, native + 2), (8, 8), (7, 28)]
    assert_parity(vit, hidden(model) if "dino" in name else resizing(model), grids)


def test_original_dinov2_names_and_position_resize(tmp_path):
    model, _ = timm_model("vit_giant_patch14_dinov2")
    state = {
        k.replace("mlp.fc1", "mlp.w12").replace("mlp.fc2", "mlp.w3"): v for k, v in model.state_dict().items()
    }
    torch.save(state | {"mask_token": torch.zeros(1, 32)}, tmp_path / "dinov2.pth")

    def original(images):
        x, table = model.patch_embed(images), model.pos_embed[:, 1:].view(1, 4, 4, 32).permute(0, 3, 1, 2)
        if x.shape[1:3] != (4, 4):
            table = F.interpolate(table, scale_factor=[(n + 0.1) / 4 for n in x.shape[1:3]], mode="bicubic")
        cls = (model.cls_token + model.pos_embed[:, :1]).expand(2, 1, 32)
        return model.norm(model.blocks(torch.cat([cls, (x + table.permute(0, 2, 3, 1)).flatten(1, 2)], 1)))

    assert_parity(ViT.from_pretrained(tmp_path / "dinov2.pth", heads=2), original)


MMPRETRAIN = """
import sys, torch
from mmpretrain.models.backbones import VisionTransformer
from helpers import scramble
arch = dict(embed_dims=32, num_layers=2, num_heads=2, feedforward_channels=64)
dinov2 = dict(layer_scale_init_value=0.5, layer_cfgs=dict(ffn_type="swiglu_fused"))
for name, extra in dict(vit={}, dinov2=dinov2).items():
    model = scramble(VisionTransformer(arch, img_size=32, patch_size=8, out_type="raw", **extra))
    state = {"backbone." + key: value for key, value in model.state_dict().items()}
    images = [torch.randn(1, 3, *size) for size in ((32, 32), (56, 56), (16, 16), (24, 48))]
    torch.save({"state_dict": state | {"neck.weight": torch.ones(1)}}, f"{sys.argv[1]}/{name}.pth")
    torch.save([(x, model(x)[0].detach()) for x in images], f"{sys.argv[1]}/{name}.out")
"""


@pytest.mark.slow
def test_mmpretrain_backbone_inside_a_checkpoint(tmp_path, classic_python):
    tests = Path(__file__).parent
    env = os.environ | {"PYTHONPATH": str(tests.parent)}
    subprocess.run([classic_python, "-c", MMPRETRAIN, tmp_path], check=True, cwd=tests, env=env)
    for family in ("vit", "dinov2"):
        vit = ViT.from_pretrained(tmp_path / f"{family}.pth", family=family, heads=2)
        for images, expected in torch.load(tmp_path / f"{family}.out"):
            assert_close(vit(images).patches, expected[:, 1:], atol=1e-3, rtol=0)


@pytest.fixture
def saved(tmp_path):
    scramble(tf.ViTModel(tf.ViTConfig(**SMALL))).save_pretrained(tmp_path)
    return tmp_path


def rewrite(folder, change):
    state = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    change(state)
    save_file(state, folder / "model.safetensors")
    return state


def test_every_missing_or_misshapen_tensor_is_named(saved):
    whole = rewrite(saved, lambda state: None)
    for key in (key for key in whole if not key.startswith("pooler")):
        for state in ({k: v for k, v in whole.items() if k != key}, whole | {key: torch.zeros(7)}):
            save_file(state, saved / "model.safetensors")
            with pytest.raises(InputError, match=key):
                ViT.from_pretrained(saved)


@pytest.mark.parametrize(
    "key", ["encoder.layer.0.attention.q_norm.weight", "encoder.layer.2.output.dense.bias", "extra"]
)
def test_a_left_over_tensor_is_named(saved, key):
    rewrite(saved, lambda state: state.update({key: torch.zeros(32)}))
    with pytest.raises(InputError, match=f"left-over tensor {key}"):
        ViT.from_pretrained(saved)


def test_statistics_come_from_the_preprocessor(saved):
    with pytest.warns(UserWarning, match="no preprocessor_config.json"):
        ViT.from_pretrained(saved)
    (saved / "preprocessor_config.json").write_text(
        json.dumps({"image_mean": [0.1, 0.2, 0.3], "image_std": 0.4})
    )
    vit = ViT.from_pretrained(saved)
    assert (vit.mean, vit.std) == ((0.1, 0.2, 0.3), (0.4, 0.4, 0.4))


def test_a_bare_file_must_say_what_it_is(tmp_path):
    model, _ = timm_model("deit_tiny_patch16_224")
    torch.save({"model": model.state_dict()}, tmp_path / "deit.pth")
    with pytest.raises(InputError, match="family="):
        ViT.from_pretrained(tmp_path / "deit.pth")
    with pytest.raises(InputError, match="heads="):
        ViT.from_pretrained(tmp_path / "deit.pth", family="deit")
    assert_parity(ViT.from_pretrained(tmp_path / "deit.pth", family="deit", heads=2), model.forward_features)


@pytest.mark.parametrize("name", ["folder", "one.safetensors"])
def test_round_trip(tmp_path, name):
    vit, images = small_vit(registers=2, window=2, mean=(0.1, 0.2, 0.3)), torch.randn(1, 3, 30, 50)
    vit.save_pretrained(tmp_path / name)
    loaded = ViT.from_pretrained(tmp_path / name)
    assert loaded.spec == vit.spec and all(p.requires_grad for p in loaded.parameters())
    assert torch.equal(loaded(images).patches, vit(images).patches)


def test_own_format_is_strict(tmp_path):
    small_vit().save_pretrained(tmp_path)
    rewrite(tmp_path, lambda state: state.update(odd=state.pop("norm.bias")))
    with pytest.raises(InputError, match="missing tensor norm.bias; left-over tensor odd"):
        ViT.from_pretrained(tmp_path)
    with pytest.raises(InputError, match="heads=4"):
        small_vit().load_state_dict(small_vit(heads=4).state_dict(), strict=False)


def test_one_of_several_vits(tmp_path):
    pair = torch.nn.ModuleDict({"student": small_vit(), "teacher": small_vit()})
    torch.save({"state_dict": pair.state_dict()}, tmp_path / "pair.pth")
    with pytest.raises(InputError, match="prefix="):
        ViT.from_pretrained(tmp_path / "pair.pth")
    assert torch.equal(
        ViT.from_pretrained(tmp_path / "pair.pth", prefix="teacher").prefix, pair["teacher"].prefix
    )


@pytest.mark.parametrize("name, save", [("w.safetensors", save_file), ("w.pth", torch.save)])
def test_a_cut_off_file(tmp_path, name, save):
    save(small_vit().state_dict(), tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-500])
    with pytest.raises(InputError, match=f"{name} is cut off"):
        ViT.from_pretrained(tmp_path / name)


def test_a_file_that_would_run_code_is_refused(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"state_dict": MakesFolder()}, tmp_path / "bad.pth")
    with pytest.raises(InputError, match="could run code"):
        ViT.from_pretrained(tmp_path / "bad.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["dinov2", "missing/model.pth", "/no/such/folder"])
def test_unknown_model(name):
    with pytest.raises(InputError, match="Unknown model"):
        ViT.from_pretrained(name)


@pytest.mark.slow
def test_offline_with_and_without_the_cache(tmp_path):
    ViT.from_pretrained()
    command = [sys.executable, "-c", "import vit_backbone; vit_backbone.ViT.from_pretrained()"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}
    assert subprocess.run(command, env=offline).returncode == 0
    cold = subprocess.run(
        command, env=offline | {"HF_HUB_CACHE": str(tmp_path)}, capture_output=True, text=True
    )
    assert "InputError: Cannot download 'facebook/dinov2-small'" in cold.stderr
