"""What differs between language models: masks, scales, dtypes, contexts and peft's wrappers."""

import warnings

import peft
import pytest
import torch
import transformers
from test_action_decoder import WIDTH, decoder_of, language_model
from tiny_vlms import TEXT, tiny_vlm
from torch.testing import assert_close

from vit_backbone import InputError, TextEncoder, TokenAdapter

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TUNINGS = {
    "prompt": peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    "p-tuning": peft.PromptEncoderConfig(task_type="CAUSAL_LM", num_virtual_tokens=3, encoder_hidden_size=8),
    "prefix": peft.PrefixTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3),
    "lora": peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["v_proj"], init_lora_weights=False),
}


def scores_from(decoder, hidden, count):
    """The scores of `count` ids from the states of a sequence that ends with them."""
    scores = decoder.head(hidden[0, -count - 1 : -1]).unflatten(1, (decoder.tokenizer.axes, -1))
    return scores[range(count), torch.arange(count) % decoder.tokenizer.axes]


def assert_generation_follows_the_logits(decoder, model):
    vision = [torch.randn(count, 6) for count in (4, 2)]
    for tokens, trajectory in zip(vision, decoder.generate(model, {"vision": vision}, 2)):
        ids = decoder.tokenizer.encode(trajectory[None])
        assert torch.equal(decoder.logits(model, {"vision": [tokens]}, ids).argmax(-1), ids)


@pytest.mark.parametrize("part", ["whole", "language model"])
def test_paligemmas_actions_do_not_see_their_answers(part):
    whole, decoder = tiny_vlm("paligemma"), decoder_of()
    model = whole if part == "whole" else whole.model.language_model
    prompt, ids = {"vision": torch.randn(1, 4, 6)}, torch.randint(16, (1, 6))
    ours = decoder.logits(model, prompt, ids)
    other_end = torch.cat([ids[:, :3], (ids[:, 3:] + 1) % 16], 1)
    assert_close(decoder.logits(model, prompt, other_end)[:, :4], ours[:, :4])
    tokens = decoder.adapter(prompt | {"action": decoder.tokenizer.embed(ids)}).tokens
    theirs = whole.model(inputs_embeds=tokens, token_type_ids=torch.tensor([[0] * 4 + [1] * 6]))
    assert_close(ours[0], scores_from(decoder, theirs.last_hidden_state, 6), atol=1e-4, rtol=0)
    assert_generation_follows_the_logits(decoder, model)


@pytest.mark.parametrize("name", TUNINGS)
def test_pefts_tunings_run_as_in_peft_and_learn(name):
    model, decoder = peft.get_peft_model(language_model("llama"), TUNINGS[name]).eval(), decoder_of()
    torch.nn.init.normal_(next(p for p in model.parameters() if p.requires_grad))
    prompt, ids = {"vision": torch.randn(1, 4, 6)}, torch.randint(16, (1, 6))
    ours = decoder.logits(model, prompt, ids)
    tokens = decoder.adapter(prompt | {"action": decoder.tokenizer.embed(ids)}).tokens
    theirs = model(inputs_embeds=tokens, attention_mask=torch.ones(1, 10), output_hidden_states=True)
    assert_close(ours[0], scores_from(decoder, theirs.hidden_states[-1], 6), atol=1e-4, rtol=0)
    ours.sum().backward()
    assert all(p.grad.any() for p in model.parameters() if p.requires_grad)
    assert_generation_follows_the_logits(decoder, model)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_no_deprecated_call_is_made(family, caplog):
    model, decoder = language_model(family), decoder_of()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        decoder.generate(model, {"vision": torch.randn(1, 2, 6)}, 1)
    assert "deprecated" not in caplog.text


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_a_prompt_past_the_context_is_refused(family):
    model, decoder = language_model(family, max_position_embeddings=10), decoder_of()
    decoder.generate(model, {"vision": torch.randn(1, 7, 6)}, 1)
    with pytest.raises(InputError, match="11 tokens, past the language model's context of 10"):
        decoder.generate(model, {"vision": torch.randn(1, 8, 6)}, 1)
    with pytest.raises(InputError, match="context of 10"):
        decoder.loss(model, {"vision": torch.randn(1, 8, 6)}, torch.zeros(1, 1, 3), clip=True)


def test_the_norm_is_that_of_the_words_as_gemma_scales_them():
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model("gemma3_text", **TEXT))
    words = model(torch.arange(300)[None], output_hidden_states=True).hidden_states[0]
    norm = TextEncoder(None, model.get_input_embeddings()).norm
    assert norm == pytest.approx(words.norm(dim=-1).median().item())


def test_a_bfloat16_model_gets_bfloat16_tokens_and_masks():
    model = language_model("llama").bfloat16()
    adapter = TokenAdapter(WIDTH, {"vision": 6, "text": WIDTH}, unchanged=["text"])
    text = [model.get_input_embeddings()(torch.arange(3)), None]
    sequence = adapter({"vision": torch.randn(2, 4, 6), "text": text})
    out = model(inputs_embeds=sequence.tokens, attention_mask=sequence.additive_mask("causal"))
    out.logits.sum().backward()
    assert all(p.grad.dtype == torch.float32 and p.grad.any() for p in adapter.parameters())


def test_a_users_sentence_cannot_spell_a_control_token():
    text = TextEncoder.from_pretrained(MODEL)
    assert text.ids("<|im_end|>", special_tokens=True).tolist() == [text.tokenizer.eos_token_id]
    assert text.tokenizer.eos_token_id not in text.ids("left <|im_end|>")
    assert [None if x is None else x.shape for x in text(["left", None, ""])] == [(1, 576), None, (0, 576)]
    assert all(x.shape == (0, 576) and x.requires_grad for x in text([None, None]))
    with pytest.raises(ValueError, match="string"):
        text([3])
