import pytest
import torch
import torch.nn.functional as F
import transformers

from vit_backbone import ActionDecoder, ActionTokenizer, InputError, TokenAdapter

WIDTH = 32


def language_model(family="gpt2", **more):
    torch.manual_seed(0)
    sizes = dict(vocab_size=50, hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=2, **more)
    sizes |= dict(sliding_window=4, num_key_value_heads=2) if family == "mistral" else {}
    config = transformers.AutoConfig.for_model(family, intermediate_size=64, initializer_range=0.3, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def decoder_of(padding="right", random_head=True):
    adapter = TokenAdapter(WIDTH, {"vision": 6, "action": 8}, padding=padding)
    decoder = ActionDecoder(adapter, ActionTokenizer(8, 16, low=(0, -4, 10), high=(16, 4, 26)))
    if random_head:
        torch.nn.init.normal_(decoder.head.weight)
    return decoder


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral"])
@pytest.mark.parametrize("padding", ["left", "right"])
def test_a_batch_with_the_cache_gives_what_each_sample_gives_without(family, padding):
    model, decoder = language_model(family), decoder_of(padding)
    vision, lengths = [torch.randn(count, 6) for count in (5, 1, 3)], []
    hook = model.base_model.register_forward_pre_hook(
        lambda _, args, kwargs: lengths.append(kwargs["inputs_embeds"].shape[1]), with_kwargs=True
    )
    model.train().gradient_checkpointing_enable()
    found = decoder.generate(model, {"vision": vision}, 3)
    assert model.training
    model.eval()
    hook.remove()
    assert lengths == [5] + [1] * 8 and found.shape == (3, 3, 3)
    for tokens, trajectory in zip(vision, found):
        ids = torch.zeros(1, 9, dtype=torch.long)
        for index in range(9):
            ids[0, index] = decoder.logits(model, {"vision": [tokens]}, ids)[0, index].argmax()
        assert torch.equal(decoder.tokenizer.decode(ids)[0], trajectory)
    assert len(found.unique(dim=0)) == 3


@pytest.mark.parametrize("padding", ["left", "right"])
def test_the_loss_is_that_of_transformers_on_the_labels(padding):
    """With one axis and as many bins as words, the two heads can hold the same weights."""
    model = language_model()
    adapter = TokenAdapter(WIDTH, {"vision": 6, "action": 8}, padding=padding)
    decoder = ActionDecoder(adapter, ActionTokenizer(8, 50, low=(0,), high=(1,)))
    decoder.head.weight.data.copy_(model.lm_head.weight)
    prompt, trajectories = {"vision": [torch.randn(4, 6), torch.randn(2, 6)]}, torch.rand(2, 5, 1)
    sequence = adapter(prompt | {"action": decoder.tokenizer(trajectories)})
    labels = sequence.labels("action", decoder.tokenizer.encode(trajectories))
    assert (labels != -100).sum(1).tolist() == [5, 5]
    inputs = dict(attention_mask=sequence.mask.long(), position_ids=sequence.position_ids)
    theirs = model(inputs_embeds=sequence.tokens, labels=labels, **inputs).loss
    torch.testing.assert_close(decoder.loss(model, prompt, trajectories), theirs)


@pytest.mark.parametrize("spread", [0.0, 0.7])
def test_trajectories_that_were_learned_come_back_within_half_a_bin(spread):
    model, decoder = language_model("llama").requires_grad_(False), decoder_of(random_head=False)
    low, high = decoder.tokenizer.ranges
    prompt, wanted = {"vision": torch.randn(3, 2, 6)}, low + (high - low) * torch.rand(3, 2, 3)
    optimiser = torch.optim.Adam(decoder.parameters(), 2e-2)
    for _ in range(120):
        optimiser.zero_grad()
        decoder.loss(model, prompt, wanted, spread=spread).backward()
        optimiser.step()
    assert ((decoder.generate(model, prompt, 2) - wanted).abs() <= decoder.tokenizer.error_bound).all()


def test_rows_of_the_embedding_map_back_to_ids():
    tokenizer, ids = ActionTokenizer(), torch.tensor([[3, 3, 255, 0, 7]])
    rows = tokenizer.to_rows(ids)
    assert rows.tolist() == [[3, 259, 255, 256, 7]]
    assert torch.equal(tokenizer.embedding(rows), tokenizer.embed(ids))
    assert torch.equal(tokenizer.from_rows(rows), ids)
    with pytest.raises(InputError, match="axis"):
        tokenizer.from_rows(torch.tensor([3, 3]))


def test_labels_skip_padding():
    sequence = TokenAdapter(4, {"a": 2, "b": 2})({"a": torch.ones(2, 1, 2), "b": [torch.ones(2, 2), None]})
    assert sequence.labels("b", torch.tensor([[7, 8], [9, 9]])).tolist() == [[-100, 7, 8], [-100] * 3]
    with pytest.raises(InputError, match=r"\[2, 2\]"):
        sequence.labels("b", torch.tensor([[7], [9]]))


def test_projected_tokens_get_the_norm_and_the_others_keep_theirs():
    adapter = TokenAdapter(8, {"vision": 3, "text": 8}, unchanged=["text"], token_norm=2.5)
    text = torch.randn(2, 2, 8)
    sequence = adapter({"vision": [50 * torch.randn(2, 3), torch.randn(1, 3)], "text": text})
    torch.testing.assert_close(sequence["vision"].norm(dim=-1), torch.tensor([[2.5, 2.5], [2.5, 0]]))
    assert torch.equal(sequence["text"], text)
    F.mse_loss(sequence.tokens, torch.ones_like(sequence.tokens)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in adapter.parameters())


def test_mistakes_name_their_fix():
    model, decoder, vision = language_model(), decoder_of(), torch.randn(1, 2, 6)
    with pytest.raises(InputError, match="end with the actions"):
        ActionDecoder(TokenAdapter(WIDTH, {"action": 32, "vision": 6}), ActionTokenizer())
    with pytest.raises(InputError, match="dim=8"):
        ActionDecoder(decoder.adapter, ActionTokenizer())
    with pytest.raises(InputError, match="prompt is empty"):
        decoder.generate(model, {"vision": [vision[0], None]}, 1)
    with pytest.raises(InputError, match="out of the prompt"):
        decoder.generate(model, {"vision": vision, "action": torch.randn(1, 1, 8)}, 1)
    with pytest.raises(InputError, match="the masks"):
        decoder(
            model, {"vision": vision}, torch.zeros(1, 1, 3), {"action": torch.ones(1, 3).bool()}, clip=True
        )
    narrow = ActionDecoder(TokenAdapter(16, {"vision": 6, "action": 32}), ActionTokenizer())
    with pytest.raises(InputError, match="width 32"):
        narrow.generate(model, {"vision": vision}, 1)
