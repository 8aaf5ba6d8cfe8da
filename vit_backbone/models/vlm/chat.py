"""A model's chat template as token ids, with gaps for the images, the question and the answer."""

from typing import Any

from ...errors import InputError

_GAP = "\ue000"  # a private-use character, which no template holds


class Chat:
    """Only the template is read for control tokens. A user's text that spells one stays text.

    Args:
        processor: transformers' processor of an Idefics3 or SmolVLM model.
    """

    def __init__(self, processor: Any) -> None:
        self.tokenizer = processor.tokenizer
        asked = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": _GAP}]}
        answered = {"role": "assistant", "content": [{"type": "text", "text": _GAP}]}
        prompt = processor.apply_chat_template([asked], add_generation_prompt=True)
        whole = processor.apply_chat_template([asked, answered])
        opening, _, rest = prompt.partition("<image>")
        if not (rest.count(_GAP) == 1 and whole.startswith(prompt)):
            raise InputError("The chat template must hold the images, the question and the answer in turn.")
        self._before_question, after_question = rest.split(_GAP)
        self._before_answer, after_answer = whole.removeprefix(prompt).split(_GAP)
        self.opening, self.after_question = self._control(opening), self._control(after_question)
        self.end = self._control(after_answer)[0]
        self.before_image = self._control("<fake_token_around_image><global-img>")
        self.after_image = self._control("<fake_token_around_image>")

    def question(self, text: str) -> list[int]:
        return self._text(self._before_question + text)

    def answer(self, text: str) -> list[int]:
        """Without the token that ends it."""
        return self._text(self._before_answer + text)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, skip_special_tokens=True).strip()

    def _control(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=False)["input_ids"]

    def _text(self, text: str) -> list[int]:
        return self.tokenizer(text, add_special_tokens=False, split_special_tokens=True)["input_ids"]
