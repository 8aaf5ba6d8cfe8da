"""Vision-language models with random weights, small enough to save in a test."""

import transformers as tf
from helpers import scramble

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
TOWER = dict(hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=64, patch_size=8)
TEXT = dict(
    vocab_size=300,
    hidden_size=32,
    num_hidden_layers=2,
    num_attention_heads=2,
    num_key_value_heads=2,
    head_dim=16,
    intermediate_size=64,
    pad_token_id=0,
)


def tiny_vlm(kind, tower=None, text=None, **more):
    tower, text = TOWER | {"image_size": 32} | (tower or {}), TEXT | (text or {})
    more = {"pad_token_id": 0} | more
    more |= {"paligemma": {"projection_dim": 32}, "gemma3": {"mm_tokens_per_image": 4}}.get(kind, {})
    config = tf.AutoConfig.for_model(kind, vision_config=tower, text_config=text, **more)
    return scramble(tf.AutoModelForImageTextToText.from_config(config))


def save_tiny_smolvlm(folder):
    """With the real model's tokenizer and template, and tiles of 64 pixels, which make 16 tokens."""
    sizes = dict(size={"longest_edge": 128}, max_image_size={"longest_edge": 64}, image_seq_len=16)
    tf.AutoProcessor.from_pretrained(SMOLVLM, **sizes).save_pretrained(folder)
    text = dict(vocab_size=49280, max_position_embeddings=8192)
    model = tiny_vlm("idefics3", {"image_size": 64}, text, image_token_id=49190, scale_factor=2)
    model.save_pretrained(folder)
    return str(folder)
