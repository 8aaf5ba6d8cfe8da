import runpy
from pathlib import Path

import pytest

from vit_backbone import TextEncoder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_the_projector_trains_and_generation_ignores_the_batch(data):
    run = runpy.run_path(str(Path(__file__).parents[1] / "tools/language_example.py"))["run"]
    result = run(data / "nuscenes-sample", MODEL, 8)
    assert result["losses"][-1] < result["losses"][0] / 2
    assert result["batched"] == result["alone"] and all(result["alone"])


def test_a_users_sentence_cannot_spell_a_control_token():
    text = TextEncoder.from_pretrained(MODEL)
    assert text.ids("<|im_end|>", special_tokens=True).tolist() == [text.tokenizer.eos_token_id]
    assert text.tokenizer.eos_token_id not in text.ids("left <|im_end|>")
    assert [None if x is None else x.shape for x in text(["left", None, ""])] == [(1, 576), None, (0, 576)]
    with pytest.raises(ValueError, match="string"):
        text([3])
