import pytest
import torch
import torch.nn.functional as F
from helpers import small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import InputError, ViT, ViTSpec
from vit_backbone.vit.dense import Dense
from vit_backbone.vit.layout import Layout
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


def test_positions_are_cached_at_inference_and_stay_trainable():
    vit, images = small_vit(), torch.randn(1, 3, 48, 16)
    with torch.inference_mode():
        cached = vit.positions((6, 2))
        assert vit.positions((6, 2)) is cached
    vit(images).patches.square().sum().backward()
    assert vit.positions.table.grad.abs().sum() > 0
    torch.optim.SGD(vit.parameters(), lr=1).step()
    with torch.no_grad():
        stepped = vit.positions((6, 2))
        assert not torch.equal(stepped, cached)
        vit.positions.table.data.add_(1)  # as weight averaging does
        assert_close(vit.eval().positions((6, 2)), stepped + 1)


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
        window_attention(q, k, v, Layout((rows, columns), None), (window, window)),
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


def test_dense_equals_linear():
    layer, x = Dense(24, 40), torch.randn(3, 100, 24, requires_grad=True)
    ours, theirs = layer(x), F.linear(x, layer.weight, layer.bias)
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
