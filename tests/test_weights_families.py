"""Families and file layouts beyond the plain ones, each against the library that defines it."""

import json
import re
import runpy
import warnings
from pathlib import Path

import pytest
import timm
import torch
import transformers as tf
from helpers import scramble
from test_weights import SMALL, assert_parity, hidden, resizing, timm_model
from timm.models import eva
from timm.models.vision_transformer import VisionTransformer
from torch.testing import assert_close

from vit_backbone import InputError, ViT
from vit_backbone.models.backbones.vit_backbone import ViTBackbone, build_vit
from vit_backbone.vit.weights import families, timm_layout

check = runpy.run_path(str(Path(__file__).parents[1] / "tools/check_timm.py"))["check"]


@pytest.mark.parametrize(
    "entry",
    [
        "vit_base_patch32_clip_224.laion400m_e32",  # QuickGELU
        "vit_base_patch16_clip_224.laion400m_e32",  # exact GELU
        "vit_base_patch16_clip_224.metaclip_2pt5b",
        "vit_large_patch14_clip_224.dfn2b",
        "vit_base_patch16_clip_224.openai_ft_in1k",
        "vit_base_patch16_gap_224",  # 16 heads
        "vit_base_patch16_224_miil.in21k",  # no qkv bias
        "vit_wee_patch16_reg1_gap_256.sbb_in1k",  # fc_norm, no CLS
        "vit_so150m_patch16_reg4_gap_256.sbb_e250_in12k",  # registers with positions
        "vit_medium_patch16_rope_reg1_gap_256.sbb_in1k",
        "flexivit_small.1200ep_in1k",
        "beit3_base_patch16_224.pt",
        "eva_giant_patch14_224.clip_ft_in1k",
        "eva02_tiny_patch14_224.mim_in22k",
        "eva02_large_patch14_448.mim_m38m_ft_in22k_in1k",
    ],
)
def test_timm_entries_match(entry):
    assert check(entry) == ("matched", "")


@pytest.mark.parametrize(
    "entry", ["eva02_enormous_patch14_clip_224", "vit_base_patch16_rpn_224", "vit_small_patch16_rope_ape_224"]
)
def test_other_architectures_with_the_same_tensor_names_are_refused(entry):
    verdict, reason = check(entry)
    assert verdict == "refused" and "is not supported" in reason


@pytest.mark.parametrize(
    "entry", ["vit_base_patch16_clip_224.openai", "vit_base_patch16_siglip_224", "vit_base_patch16_gap_224"]
)
def test_the_check_notices_a_wrong_activation_or_head_count(entry, monkeypatch):
    monkeypatch.setattr(timm_layout, "TIMM_QUICK_GELU", re.compile("nothing"))
    monkeypatch.setattr(timm_layout, "TIMM_EXCEPTIONS", {})
    assert check(entry)[0] == "wrong"


def save_timm(name, folder, **more):
    model, arguments = timm_model(name, **more)
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


def test_quick_gelu_follows_timms_note_unless_the_model_was_fine_tuned(tmp_path):
    save_timm("vit_base_patch32_clip_224.openai", tmp_path)
    edit_config(tmp_path, lambda config: config["pretrained_cfg"].update(tag="newer_than_our_table"))
    quick = ViT.from_pretrained(tmp_path)
    assert quick.spec.activation == "quick_gelu"

    edit_config(tmp_path, lambda config: config.update(num_classes=10))
    with pytest.warns(UserWarning, match="family='openai_clip'"):
        exact = ViT.from_pretrained(tmp_path)
    assert exact.spec.activation == "gelu"

    with pytest.raises(InputError, match="another model, with activation=gelu"):
        quick.load_state_dict(exact.state_dict())
    changed = ViT.from_pretrained(tmp_path, family="openai_clip", activation="gelu")
    changed.load_state_dict(exact.state_dict())
    images = torch.randn(1, 3, 16, 16)
    assert torch.equal(changed(images).patches, exact(images).patches)


def test_model_args_are_honoured_or_refused(tmp_path):
    model = save_timm("eva02_tiny_patch14_224", tmp_path, ref_feat_shape=(5, 5), rope_temperature=50.0)
    assert_parity(ViT.from_pretrained(tmp_path), model.forward_features)
    edit_config(tmp_path, lambda config: config["model_args"].update(use_post_norm=True))
    with pytest.raises(InputError, match="use_post_norm=True"):
        ViT.from_pretrained(tmp_path)


@pytest.fixture(scope="module")
def eva02(tmp_path_factory):
    folder = tmp_path_factory.mktemp("eva02")
    return folder, save_timm("eva02_base_patch16_clip_224", folder, global_pool="avg")


@torch.no_grad()
def test_eva02_in_a_padded_batch_and_after_saving(eva02, tmp_path):
    folder, model = eva02
    ViT.from_pretrained(folder).save_pretrained(tmp_path)
    images = torch.randn(2, 3, 40, 48)
    out = ViT.from_pretrained(tmp_path)(images, image_grids=torch.tensor([[5, 6], [3, 4]]))
    expected = model.forward_features(images[1:, :, :24, :32])
    assert_close(out.patches[1].view(5, 6, 32)[:3, :4].flatten(0, 1), expected[0, 1:], atol=1e-4, rtol=0)
    assert_close(out.pooled[1:], model.forward_head(expected, pre_logits=True), atol=1e-4, rtol=0)


@pytest.mark.parametrize("speed", [0.5, "fast"])
@torch.no_grad()
def test_eva02_in_the_speed_modes(eva02, speed):
    images = torch.randn(1, 3, 4, 4).repeat_interleave(32, 2).repeat_interleave(32, 3)
    exact, quick = (ViT.from_pretrained(eva02[0], speed=own)(images) for own in ("exact", speed))
    assert quick.groups.max() < 128
    assert torch.cosine_similarity(quick.patches, exact.patches, dim=-1).mean() > 0.95
    assert_close(quick.pooled, exact.pooled, atol=0.2, rtol=0)


def test_in_a_backbone_a_norm_after_pooling_moves_onto_the_tokens(eva02):
    folder, model = eva02
    backbone, images = ViTBackbone(str(folder), out_channels=4), torch.randn(1, 3, 32, 32)
    expected = model.fc_norm(model.forward_features(images))[:, 1:]
    assert_close(backbone.vit(images).patches, expected, atol=1e-4, rtol=0)
    assert build_vit(str(folder), None, 0, False, pooled=True).spec.norm_after_pool


def renamed(state, **names):
    for theirs, original in names.items():
        state = {re.sub(rf"\b{theirs}\b", original, key): value for key, value in state.items()}
    return state


def assert_timm_reads_it_alike(state, model):
    """timm's converter knows the original files, so it vouches for the names that a test made."""
    assert_close(eva.checkpoint_filter_fn(state, model), dict(model.state_dict()))


def test_original_eva02_files(tmp_path):
    model, _ = timm_model("eva02_base_patch16_clip_224", num_classes=0)
    names = {"fc1_g": "w1", "fc1_x": "w2", "fc2": "w3", "mlp.norm": "mlp.ffn_ln"}
    names |= {"attn.norm": "attn.inner_attn_ln", "q_proj.bias": "q_bias", "v_proj.bias": "v_bias"}
    state = renamed(model.state_dict(), **names)
    sin, cos = model.rope.get_embed((4, 4)).half().chunk(2, -1)
    for start in ("", "blocks.0.attn.", "blocks.1.attn."):
        state |= {f"{start}rope.freqs_cos": cos, f"{start}rope.freqs_sin": sin}
    assert_timm_reads_it_alike(state, model)

    torch.save({"module": state}, tmp_path / "eva02.pt")
    vit = ViT.from_pretrained(tmp_path / "eva02.pt", grid=(4, 4))
    assert_parity(vit, model.forward_features)
    assert vit.mean == model.pretrained_cfg["mean"]
    with pytest.raises(InputError, match="rope.freqs_cos holds other rotations than .* rotary_span=8"):
        ViT.from_pretrained(tmp_path / "eva02.pt", grid=(4, 4), rotary_span=8)
    torch.save(state | {"rope_win.freqs_cos": cos}, tmp_path / "detector.pt")
    with pytest.raises(InputError, match="rebuilt for detection"):
        ViT.from_pretrained(tmp_path / "detector.pt")


@pytest.mark.parametrize(
    "entry, file",
    [
        ("vit_small_plus_patch16_dinov3_qkvb.lvd1689m", "dinov3_vits16plus_pretrain_lvd1689m.pth"),
        ("vit_large_patch16_dinov3_qkvb.sat493m", "dinov3_vitl16_pretrain_sat493m.pth"),
    ],
)
def test_original_dinov3_files(entry, file, tmp_path):
    model, _ = timm_model(entry)
    names = {"reg_token": "storage_tokens", "gamma_1": "ls1.gamma", "gamma_2": "ls2.gamma"}
    names |= {"fc1_g": "w1", "fc1_x": "w2", "fc2": "w3"} if "plus" in entry else {}
    state = renamed(model.state_dict(), **names) | {"mask_token": torch.zeros(1, 32)}
    state["rope_embed.periods"] = (100 ** (torch.arange(4) / 4)).bfloat16()
    for block in ("blocks.0.attn.", "blocks.1.attn."):
        biases = state.pop(block + "q_bias"), torch.randn(32), state.pop(block + "v_bias")
        state[block + "qkv.bias"] = torch.cat(biases)
        state[block + "qkv.bias_mask"] = torch.tensor([1.0, 0, 1]).repeat_interleave(32)
    assert_timm_reads_it_alike(state, model)

    torch.save(state, tmp_path / file)
    vit = ViT.from_pretrained(tmp_path / file)
    assert_parity(vit, model.forward_features)
    assert (vit.mean, vit.std) == (model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    with pytest.raises(InputError, match="rope_embed.periods holds other rotations"):
        ViT.from_pretrained(tmp_path / file, rotary_base=1000.0)


def test_the_encoder_of_depth_anything(tmp_path):
    backbone = tf.Dinov2Config(**SMALL, out_indices=[1, 2], reshape_hidden_states=False)
    sizes = dict(reassemble_hidden_size=32, neck_hidden_sizes=[8, 8], fusion_hidden_size=8, patch_size=8)
    model = scramble(
        tf.DepthAnythingForDepthEstimation(tf.DepthAnythingConfig(backbone_config=backbone, **sizes))
    )
    model.save_pretrained(tmp_path)
    tf.DPTImageProcessor(image_mean=[0.1, 0.2, 0.3]).save_pretrained(tmp_path)
    vit = ViT.from_pretrained(tmp_path)
    assert_parity(vit, lambda images: model.backbone(images).feature_maps[-1])
    assert vit.mean == (0.1, 0.2, 0.3)

    edit_config(tmp_path, lambda config: config["backbone_config"].update(model_type="beit"))
    with pytest.raises(InputError, match="'depth_anything' model, .* supported types"):
        ViT.from_pretrained(tmp_path)


def test_each_encoder_of_depth_pro_gets_its_own_config(tmp_path):
    def encoder(heads):
        return tf.Dinov2Config(**SMALL | {"num_attention_heads": heads})

    sizes = dict(
        fusion_hidden_size=8, patch_size=32, intermediate_hook_ids=[0], intermediate_feature_dims=[8]
    )
    sizes |= dict(scaled_images_feature_dims=[8] * 3)
    sizes |= dict(image_model_config=encoder(2), patch_model_config=encoder(4), fov_model_config=encoder(1))
    config = tf.DepthProConfig(**sizes)
    model = scramble(tf.DepthProModel(config))
    model.save_pretrained(tmp_path)
    for name in ("image_encoder", "patch_encoder"):
        with pytest.warns(UserWarning, match="no preprocessor_config"):
            vit = ViT.from_pretrained(tmp_path, prefix=f"encoder.{name}")
        assert_parity(vit, hidden(model.encoder.get_submodule(name).model))


def test_the_encoder_of_a_captioning_model(tmp_path):
    decoder = tf.GPT2Config(n_embd=32, n_layer=1, n_head=1, vocab_size=8, n_positions=8)
    config = tf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        tf.ViTConfig(**SMALL, qkv_bias=False), decoder
    )
    model = scramble(tf.VisionEncoderDecoderModel(config))
    model.save_pretrained(tmp_path)
    assert_parity(ViT.from_pretrained(tmp_path), resizing(model.encoder))


def bare_file(folder, table, grid):
    """A timm model with layer scales, where CLS may or may not have a position."""
    size = [8 * side for side in grid]
    model = scramble(VisionTransformer(size, 8, embed_dim=32, depth=1, num_heads=2, init_values=1.0))
    model.pos_embed.data[0, 1:] = table
    torch.save(model.state_dict(), folder / "bare.pth")
    return model, dict(source=folder / "bare.pth", family="dinov2", heads=2)


@pytest.fixture(scope="module")
def trained_table():
    positions = ViT.from_pretrained().positions
    return lambda grid: positions(grid).detach()[:, ::12]


@pytest.mark.parametrize("grid", [(8, 32), (16, 4), (7, 9), (10, 40), (12, 20)])
def test_a_trained_table_that_is_no_square_is_refused_with_its_grid(grid, trained_table, tmp_path):
    model, arguments = bare_file(tmp_path, trained_table(grid), grid)
    with pytest.raises(InputError, match=re.escape(f"suggest grid={grid}")):
        ViT.from_pretrained(**arguments)
    assert_parity(ViT.from_pretrained(**arguments, grid=grid), model.forward_features, [grid])


@pytest.mark.parametrize("side", [14, 16, 37])
def test_a_trained_square_table_loads_quietly(side, trained_table, tmp_path):
    _, arguments = bare_file(tmp_path, trained_table((side, side)), (side, side))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert ViT.from_pretrained(**arguments).spec.grid == (side, side)


@pytest.mark.parametrize("grid", [(3, 5), (8, 32)])
def test_a_table_that_shows_no_grid_is_never_read_in_silence(grid, tmp_path):
    _, arguments = bare_file(tmp_path, torch.randn(grid[0] * grid[1], 32), grid)
    with pytest.warns(UserWarning, match="read as a square. Pass grid="):
        ViT.from_pretrained(**arguments)


def test_a_config_gives_the_grid(tmp_path):
    model = save_timm("vit_small_patch14_dinov2", tmp_path, img_size=(24, 40))
    assert_parity(ViT.from_pretrained(tmp_path), model.forward_features)


def test_a_guessed_family_is_announced(tmp_path):
    bare_file(tmp_path, torch.randn(16, 32), (4, 4))
    with pytest.warns(UserWarning, match="read as DINOv2"):
        ViT.from_pretrained(tmp_path / "bare.pth", heads=2, grid=(4, 4))


def test_no_timm_architecture_belongs_to_two_families():
    for name in timm.list_models():
        patterns = [rf"({family.timm})(_\d+)?" for family in families.FAMILIES.values()]
        assert sum(bool(re.fullmatch(pattern, name)) for pattern in patterns) <= 1, name
