import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import random_frame, small_vit
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vit_backbone import (
    ActionTokenizer,
    BEVTokens,
    CommandEncoder,
    EgoStateEncoder,
    InputError,
    MultiCameraEncoder,
    RouteEncoder,
    TokenAdapter,
    TokenPooling,
    TokenResampler,
    TokenShuffle,
)

WIDTHS = {"vision": 12, "type": 5, "action": 3}
lengths = st.lists(st.tuples(st.integers(1, 6), st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=3)
sides, patterns = st.sampled_from(["left", "right"]), st.sampled_from(["full", "causal", "prefix"])


def ragged(counts):
    return {
        name: [torch.randn(own[i], width) if own[i] else None for own in counts]
        for i, (name, width) in enumerate(WIDTHS.items())
    }


@pytest.fixture(scope="module")
def consumers():
    from transformers import LlamaConfig, LlamaModel

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(16, 2, 16, 0, batch_first=True)
    llama = LlamaModel(
        LlamaConfig(
            vocab_size=4,
            hidden_size=16,
            intermediate_size=16,
            num_hidden_layers=2,
            num_attention_heads=2,
            initializer_range=0.5,
        )
    )
    return {
        "sdpa": lambda s, p: F.scaled_dot_product_attention(*[s.tokens[:, None]] * 3, s.sdpa_mask(p))[:, 0],
        "nn": lambda s, p: layer(s.tokens, s.transformer_mask(p, heads=2)),
        "transformers": lambda s, p: llama(
            inputs_embeds=s.tokens, attention_mask=s.additive_mask(p), position_ids=s.position_ids
        )[0],
    }


@pytest.mark.parametrize("consumer", ["sdpa", "nn", "transformers"])
@given(lengths, sides, patterns)
def test_a_sample_is_the_same_alone_as_in_any_batch(consumers, consumer, counts, side, pattern):
    adapter, streams = TokenAdapter(16, WIDTHS, padding=side), ragged(counts)
    batch = adapter(streams)
    together = batch.split(consumers[consumer](batch, pattern))
    for index in range(len(counts)):
        alone = adapter({name: own[index][None] for name, own in streams.items() if own[index] is not None})
        for name, expected in alone.split(consumers[consumer](alone, pattern)).items():
            assert_close(together[name][index, : expected.shape[1]], expected[0], atol=1e-4, rtol=0)
            assert not together[name][index, expected.shape[1] :].any()


@pytest.mark.parametrize("consumer", ["sdpa", "nn", "transformers"])
@pytest.mark.parametrize("pattern, moved", [("full", (7, 7)), ("causal", (5, 2)), ("prefix", (7, 2))])
def test_who_sees_a_navigation_token_and_the_middle_action(consumers, consumer, pattern, moved):
    adapter, streams = TokenAdapter(16, WIDTHS), ragged([(2, 2, 3)])
    before = consumers[consumer](adapter(streams), pattern)[0]
    for (name, index), count in zip((("type", 0), ("action", 1)), moved):
        changed = streams | {name: [streams[name][0].index_fill(0, torch.tensor(index), 0.7)]}
        difference = (consumers[consumer](adapter(changed), pattern)[0] - before).abs().amax(1)
        assert (difference > 1e-6).tolist() == [False] * (7 - count) + [True] * count


@given(lengths, sides)
def test_ids_and_spans_describe_the_tokens(counts, side):
    sequence = TokenAdapter(8, WIDTHS, padding=side)(ragged(counts))
    for index, own in enumerate(counts):
        real, padding = sequence.mask[index], [False] * (sequence.mask.shape[1] - sum(own))
        assert real.tolist() == (padding + [True] * sum(own))[:: 1 if side == "left" else -1]
        assert sequence.type_ids[index, real].tolist() == np.repeat([0, 1, 2], own).tolist()
        assert sequence.position_ids[index, real].tolist() == list(range(sum(own)))
        for name, count in zip(WIDTHS, own):
            start, stop = sequence.spans[name][index]
            assert torch.equal(sequence.tokens[index, start:stop], sequence[name][index, :count])


def test_masked_holes_close_up_and_their_nan_stays_out():
    adapter, x = TokenAdapter(4, {"a": 4, "b": 2}, unchanged=["a"]), torch.randn(1, 2, 2, 4)
    b, masks = torch.randn(1, 2, 2), {"a": torch.tensor([[[1, 0], [0, 1]]]), "b": torch.tensor([[0, 1]])}
    x[0, 0, 1] = b[0, 0] = torch.nan
    sequence = adapter({"b": b, "a": x}, masks)
    assert torch.equal(sequence.tokens[0, :2], x.view(4, 4)[[0, 3]])
    assert sequence.type_ids.tolist() == [[0, 0, 1, -1, -1, -1]]
    sequence.tokens.sum().backward()
    assert all(p.grad.isfinite().all() for p in adapter.parameters())


@pytest.mark.parametrize(
    "streams, masks, message",
    [
        ({"vision": torch.zeros(1, 2, 5)}, None, "'vision' must be.*4"),
        ({"vision": [torch.zeros(2, 5)]}, None, "'vision' must be.*4"),
        ({"lidar": torch.zeros(1, 2, 4)}, None, "Unknown stream 'lidar'"),
        ({"vision": torch.zeros(1, 2, 4)}, {"vision": torch.ones(1, 3).bool()}, "mask of stream 'vision'"),
        ({"vision": torch.zeros(1, 2, 4)}, {"route": torch.ones(1, 3).bool()}, "stream 'route'"),
        ({"vision": torch.zeros(1, 2, 4), "route": torch.zeros(2, 2, 3)}, None, "'route': 2"),
        ({"vision": torch.zeros(1, 2, 4), "route": torch.zeros(1, 9, 3)}, None, "max_length=10.*'route'"),
    ],
)
def test_errors_name_the_stream(streams, masks, message):
    with pytest.raises(InputError, match=message):
        TokenAdapter(8, {"vision": 4, "route": 3}, max_length=10)(streams, masks)


def test_a_huge_mask_is_refused_before_it_is_built():
    sequence = TokenAdapter(1, {"vision": 1})({"vision": torch.zeros(1, 100_000, 1)})
    with pytest.raises(InputError, match="limit.*'vision'"):
        sequence.additive_mask()


def test_commands_by_name_and_code():
    encoder = CommandEncoder(8)
    tokens = encoder(["right", "left", "straight"])
    assert tokens.shape == (3, 1, 8) and len(tokens.unique(dim=0)) == 3
    assert torch.equal(tokens, encoder(torch.tensor([0, 1, 2]))) and torch.equal(tokens[1:2], encoder("left"))
    with pytest.raises(InputError, match="navigation command 'back'"):
        encoder(["back"])


def test_a_one_hot_vector_is_one_command():
    encoder, one_hot = CommandEncoder(8), torch.eye(3)
    for left in (one_hot[1], one_hot[1].numpy(), one_hot[1].bool(), [0.0, 1.0, 0.0], [[0, 1, 0]]):
        assert torch.equal(encoder(left), encoder("left"))
    for batch in (one_hot, one_hot.long(), list(one_hot), one_hot[:, None, None], np.arange(3)):
        assert torch.equal(encoder(batch), encoder([0, 1, 2]))
    for neither in (torch.tensor([0.0, 1.0]), torch.tensor([1.0, 1.0, 0.0]), [[0, 0, 0]]):
        with pytest.raises(InputError, match="one-hot"):
            encoder(neither)


class Joiner(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.route, self.adapter = RouteEncoder(4), TokenAdapter(8, {"vision": 6, "route": 4, "light": 2})

    def forward(self, routes, **others):
        return self.adapter({"vision": torch.ones(2, 3, 6), "route": self.route(routes), **others}).tokens


def test_ddp_goes_on_after_a_batch_without_a_stream(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        model = torch.nn.parallel.DistributedDataParallel(Joiner())
        for _ in range(2):  # DDP complains at the step after the one that left a parameter out
            model([None, None]).sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    learned = {name for name, parameter in model.named_parameters() if parameter.grad.any()}
    assert learned and all("vision" in name for name in learned)


def test_routes_and_states_by_batch_or_by_sample():
    route, state, points = RouteEncoder(8), EgoStateEncoder(8), torch.rand(2, 3, 2) * 50
    listed = route([points[0, :2], None])
    assert listed[1] is None and route(points).shape == (2, 3, 8)
    assert_close(listed[0], route(points)[0, :2])
    assert not torch.allclose(route(points.flip(1)).flip(1), route(points))  # the order counts
    assert_close(state([[4, 0, 0.5], None])[0], state(torch.tensor([[4, 0, 0.5]]))[0])
    for encoder, bad in ((route, points * torch.nan), (state, torch.zeros(1, 4))):
        with pytest.raises(InputError, match="route|ego state"):
            encoder(bad)


@given(st.integers(2, 300), st.integers(1, 3), st.floats(0.1, 100))
def test_actions_come_back_within_the_bound_from_a_checkpoint(bins, axes, scale):
    paths = torch.randn(20, 6, axes) * scale
    fitted, loaded = ActionTokenizer.fit(paths, 4, bins), ActionTokenizer(4, bins, [0] * axes, [1] * axes)
    loaded.load_state_dict(fitted.state_dict())
    ids = fitted.encode(paths)
    errors = (loaded.bfloat16().decode(ids) - paths).abs().flatten(0, 1).amax(0) / fitted.error_bound
    assert (errors <= 1.001).all() and (errors > 0.9).all()
    assert (ids.min(), ids.max()) == (0, bins - 1) and fitted(paths).shape == (20, 6 * axes, 4)


def test_fitting_names_an_axis_that_never_varies():
    straight = torch.rand(5, 6, 2) * torch.tensor([1, 0])
    with pytest.raises(InputError, match="Axis 1 .* never varies from 0"):
        ActionTokenizer.fit(straight)


def test_an_action_out_of_range_is_an_error_unless_clipped():
    tokenizer, far = ActionTokenizer(low=(0, -1), high=(8, 1), bins=4), torch.tensor([[3.0, 2.0]])
    with pytest.raises(InputError, match="2 is outside -1..1"):
        tokenizer.encode(far)
    assert tokenizer.decode(tokenizer.encode(far, clip=True)).tolist() == [[3, 0.75]]
    with pytest.raises(InputError, match="0..3"):
        tokenizer.decode(torch.tensor([0, 4]))


@pytest.mark.parametrize(
    "reducer, width, count",
    [
        (TokenPooling(3), 16, None),
        (TokenShuffle(3), 144, None),
        (TokenResampler(16, 5), 16, 5),
        (BEVTokens(16, 8, 4), 16, 16),
    ],
)
def test_reducers_on_mixed_rigs(reducer, width, count):
    encoder = MultiCameraEncoder(small_vit(), 16, cameras=())
    frames = [random_frame(0, 2), random_frame(1, 5)]
    batch, alone = reducer(encoder.encode_frames(frames)), reducer(encoder.encode_frames(frames[1:]))
    squares = sum(-(-height // 24) * -(-width // 24) for height, width in frames[1].rig.sizes)
    assert batch[1].shape == (count or squares, width)
    assert_close(batch[1], alone[0], atol=1e-4, rtol=0)


@pytest.mark.parametrize("cameras", [(), (3,)])
def test_reducers_take_a_plain_vits_output(cameras):
    out = small_vit()(torch.randn(2, *cameras, 3, 32, 48))
    maps = out.patches.reshape(-1, 4, 6, 32).permute(0, 3, 1, 2)
    pooled = F.avg_pool2d(maps, 2).permute(0, 2, 3, 1).reshape(2, -1, 32)
    assert_close(torch.stack(TokenPooling(2)(out)), pooled)
    assert_close(torch.stack(TokenShuffle(2)(out)).unflatten(2, (4, 32)).mean(2), pooled)
    assert TokenResampler(32, 5)(out).shape == (2, 5, 32)
    with pytest.raises(InputError, match="calibration"):
        BEVTokens(32, 8, 4)(out)
    with pytest.raises(InputError, match="whole output"):
        TokenShuffle(2)(out.patches)


def test_pooling_does_not_dim_the_edges_and_shuffling_loses_nothing():
    from vit_backbone.models.cameras.tokens import CameraTokens

    view = torch.arange(1.0, 16).view(3, 5, 1)
    cameras = CameraTokens(view[None, None], (((3, 5),),), 8)
    assert TokenPooling(2)(cameras)[0].flatten().tolist() == [4, 6, 7.5, 11.5, 13.5, 15]
    shuffled = TokenShuffle(2)(cameras)[0]
    assert shuffled[0].tolist() == [1, 2, 6, 7] and shuffled.sum() == view.sum()


def test_configs_build_the_parts():
    from mmengine.registry import MODELS

    import vit_backbone.openmmlab  # noqa: F401

    adapter = MODELS.build(dict(type="TokenAdapter", dim=8, inputs=dict(route=4), padding="left"))
    route = MODELS.build(dict(type="RouteEncoder", dim=4))([torch.ones(1, 2), torch.ones(2, 2)])
    assert adapter({"route": route}).mask.tolist() == [[False, True], [True, True]]
