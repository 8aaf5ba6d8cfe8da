from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from helpers import VARIANTS, small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import InputError, ViT, ViTSpec
from vit_backbone.vit.context import AttentionContext
from vit_backbone.vit.speed import linear
from vit_backbone.vit.windows import window_attention

sides = st.integers(1, 70)


@given(sides, sides, st.sampled_from([8, 14, 16, 32]), st.booleans(), st.integers(0, 3))
def test_any_size_is_padded_and_the_last_pixel_counts(height, width, patch, cls_token, registers):
    vit = small_vit(patch=patch, cls_token=cls_token, registers=registers)
    images = torch.randn(2, 3, 3, height, width)
    out = vit(images)
    assert out.grid == (-(-height // patch), -(-width // patch))
    assert out.patches.shape == (2, 3, out.grid[0] * out.grid[1], 32)
    assert out.registers.shape == (2, 3, registers, 32)
    assert (out.cls is not None) == cls_token
    assert_close(out.pooled, out.cls if cls_token else out.patches.mean(2))
    assert_close(vit(images[1, 2:]).patches[0], out.patches[1, 2], atol=1e-4, rtol=0)
    images[..., -1, -1] += 5
    assert (vit(images).patches - out.patches)[..., -1, :].abs().max() > 1e-2


@pytest.mark.parametrize("size", ["tiny", "small", "base", "large", "huge"])
def test_sizes_have_as_many_parameters_as_timms(size):
    import timm

    patch = 14 if size == "huge" else 16
    with torch.device("meta"):
        theirs = timm.create_model(f"vit_{size}_patch{patch}_224", num_classes=0, no_embed_class=True)
        ours = ViT(ViTSpec.of_size(size, patch=patch, grid=(224 // patch,) * 2))
    assert sum(p.numel() for p in ours.parameters()) == sum(p.numel() for p in theirs.parameters())
    assert ours.spec.heads == theirs.blocks[0].attn.num_heads


@given(st.integers(1, 9), st.integers(1, 9), st.sampled_from(["bicubic", "antialias", "offset"]))
def test_positions_resize_as_torch_does_from_a_non_square_grid(rows, columns, method):
    positions = small_vit(position_resize=method).positions
    table = positions.table.permute(2, 0, 1)[None]
    if method == "offset" and (rows, columns) != (3, 5):
        expected = F.interpolate(table, scale_factor=((rows + 0.1) / 3, (columns + 0.1) / 5), mode="bicubic")
    else:
        # Two passes, because torch's antialiased kernel is wrong for an output one pixel wide.
        wide = F.interpolate(table, (rows, 5), mode="bicubic", antialias=method == "antialias")
        expected = F.interpolate(wide, (rows, columns), mode="bicubic", antialias=method == "antialias")
    assert_close(positions((rows, columns)), expected[0].flatten(1).T, atol=1e-5, rtol=0)


def test_positions_stay_trainable_after_inference():
    vit, images = small_vit(), torch.randn(1, 3, 48, 16)
    with torch.inference_mode():
        before = vit(images).patches
    vit(images).patches.square().sum().backward()
    torch.optim.SGD([vit.positions.table], lr=1).step()
    with torch.no_grad():
        assert not torch.allclose(vit(images).patches, before, atol=1e-3)


@pytest.mark.parametrize("variant", VARIANTS)
def test_ranges_of_blocks_add_up_to_the_model(variant):
    vit, images = small_vit(depth=4, **VARIANTS[variant]), torch.randn(2, 3, 30, 41)
    x, context = vit.embed(images)
    x = vit.run_blocks(vit.run_blocks(x, context, 0, 3), context, 3)
    assert_close(vit.norm(x)[:, vit.spec.prefix_length :], vit(images).patches)
    with pytest.raises(InputError, match="start and stop"):
        vit.run_blocks(x, context, 3, 2)


@given(st.sampled_from(list(VARIANTS)), st.lists(st.tuples(*[st.integers(1, 5)] * 2), min_size=2, max_size=2))
def test_an_image_in_a_padded_batch_gives_its_own_tokens(variant, grids):
    vit, images = small_vit(depth=4, **VARIANTS[variant]), torch.randn(2, 3, 40, 48)
    with torch.no_grad():
        out = vit(images, image_grids=torch.tensor(grids))
        for index, (rows, columns) in enumerate(grids):
            alone = vit(images[index : index + 1, :, : 8 * rows, : 8 * columns])
            patches = out.patches[index].unflatten(0, out.grid)[:rows, :columns].flatten(0, 1)
            assert_close((patches, out.pooled[index]), (alone.patches[0], alone.pooled[0]), atol=2e-4, rtol=0)


def test_attention_is_safe_from_two_threads():
    vit, batches = small_vit(), [torch.randn(1, 3, side, 40) for side in (24, 64)] * 20
    wanted = [vit.attention(images, (0, 1)) for images in batches]
    with ThreadPoolExecutor(2) as pool:
        assert_close(list(pool.map(lambda images: vit.attention(images, (0, 1)), batches)), wanted)


def test_hidden_blocks_equal_a_shallower_model():
    vit, shallow, images = small_vit(), small_vit(depth=1), torch.randn(1, 3, 24, 24)
    shallow.load_state_dict({k: v for k, v in vit.named_parameters() if not k.startswith("blocks.1")})
    out = vit(images, blocks=(0, -1))
    assert_close(out.hidden, (shallow(images).patches, out.patches))


def test_frozen_blocks_stay_frozen_and_deterministic():
    vit = small_vit(depth=3, drop_path=0.5)
    vit.freeze(2)
    vit.train()
    learning = {
        name.split(".norm")[0] for name, p in vit.named_parameters() if p.requires_grad and "norm" in name
    }
    assert learning == {"blocks.2", "norm.weight", "norm.bias"}
    assert not vit.patch_embed.weight.requires_grad and not vit.positions.table.requires_grad
    images = torch.randn(16, 3, 16, 16)
    first, second = vit(images, blocks=(1,)), vit(images, blocks=(1,))
    assert torch.equal(first.hidden[0], second.hidden[0])
    assert not torch.equal(first.patches, second.patches)  # drop path, in the block that still learns


@pytest.mark.parametrize("frozen", [0, 1])
def test_checkpointing_gives_the_same_gradients_and_stores_less(frozen):
    vit, images = small_vit(depth=3, drop_path=0.3).train(), torch.randn(4, 3, 32, 32)
    vit.freeze(frozen)
    gradients, stored = [], []
    for vit.checkpointing in (False, True):
        torch.manual_seed(1)
        stored.append([])
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: stored[-1].append(t.numel()) or t, lambda t: t
        ):
            loss = vit(images).patches.square().sum()
        gradients.append(torch.autograd.grad(loss, [p for p in vit.parameters() if p.requires_grad]))
    assert_close(*gradients)
    assert sum(stored[1]) < sum(stored[0]) / 3


@given(st.integers(1, 9), st.integers(1, 9), st.integers(1, 5), st.integers(0, 3))
def test_windows_equal_masked_attention(rows, columns, window, prefix):
    q, k, v = torch.randn(3, 2, 2, prefix + rows * columns, 8)
    cells = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)) // window
    mask = F.pad((cells[:, None] == cells).all(-1), (prefix, 0, prefix, 0), value=True)
    assert_close(
        window_attention(q, k, v, AttentionContext((rows, columns)), (window, window)),
        F.scaled_dot_product_attention(q, k, v, mask),
    )


def test_only_global_blocks_look_past_a_window():
    vit, images = small_vit(window=2, global_blocks=(1,), cls_token=False), torch.randn(1, 3, 40, 24)
    changed = images.clone()
    changed[..., :8, :8] += 1
    moved = [
        (a - b).abs().amax(-1)[0] > 1e-6
        for a, b in zip(vit(images, (0, 1)).hidden, vit(changed, (0, 1)).hidden)
    ]
    assert moved[0].nonzero().flatten().tolist() == [0, 1, 3, 4]
    assert moved[1].all()


def test_the_convolution_kernel_equals_linear_on_any_processor(monkeypatch):
    monkeypatch.setattr(linear, "PREFER_ONEDNN", True)
    layer, x = torch.nn.Linear(24, 40), torch.randn(3, 100, 24, requires_grad=True)
    with torch.profiler.profile() as profile, linear.quick_layers(x):
        ours = layer(x)
    assert "aten::mkldnn_convolution" in {event.name for event in profile.events()}
    theirs = F.linear(x, layer.weight, layer.bias)
    assert_close(ours, theirs)
    inputs = [x, *layer.parameters()]
    assert_close(
        *(torch.autograd.grad(y.square().sum(), inputs) for y in (ours, theirs)), atol=1e-3, rtol=1e-4
    )


@pytest.mark.parametrize(
    "images, message",
    [
        (torch.zeros(3, 16, 16), "batch axis"),
        (torch.zeros(1, 16, 16, 3), "movedim"),
        (torch.zeros(1, 1, 16, 16), "3 channels"),
        (torch.zeros(1, 3, 16, 16, dtype=torch.uint8), "normalize"),
        (torch.zeros(1, 3, 16, 16, dtype=torch.float64), "float32"),
        (torch.zeros(0, 3, 16, 16), "empty"),
        (torch.zeros(1, 3, 16, 16).numpy(), "torch tensor"),
    ],
)
def test_bad_images_are_named(images, message):
    with pytest.raises(InputError, match=message):
        small_vit()(images)


def test_normalize():
    vit = small_vit(mean=(0.1, 0.2, 0.3), std=(0.5, 0.25, 0.1))
    assert_close(
        vit.normalize(torch.full((3, 1, 1), 255, dtype=torch.uint8)).flatten(), torch.tensor([1.8, 3.2, 7])
    )
    with pytest.raises(InputError, match="255"):
        vit.normalize(torch.full((3, 1, 1), 255.0))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_matches_cpu():
    vit, images = small_vit(window=2, global_blocks=(1,)), torch.randn(2, 3, 50, 70)
    assert_close(vit(images).patches, vit.cuda()(images.cuda()).patches.cpu(), atol=1e-3, rtol=0)
