"""Six cameras and a navigation sentence into a frozen language model, through a projector that trains.

The projector learns by heart to name the frame's most common annotated class. That shows the wiring;
it is not a model of driving.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from vit_backbone import MultiCameraEncoder, TextEncoder, TokenAdapter, TokenPooling, ViT, load_frame
from vit_backbone.models.fusion.sequence import TokenSequence

SENTENCES = ("Turn left. I see a", "Go straight on at the next junction, please. I see a")


class VisionLanguage(nn.Module):
    def __init__(self, name: str, vision_width: int) -> None:
        super().__init__()
        self.model: Any = AutoModelForCausalLM.from_pretrained(name).float().eval().requires_grad_(False)
        self.text = TextEncoder(AutoTokenizer.from_pretrained(name), self.model.get_input_embeddings())
        dim = self.text.dim
        # Generation continues from the last position, so the padding goes on the left.
        self.adapter = TokenAdapter(
            dim,
            {"vision": vision_width, "navigation": dim, "answer": dim},
            unchanged=("navigation", "answer"),
            padding="left",
        )

    def join(self, vision: Tensor, sentences: Sequence[str], answer: str | None = None) -> TokenSequence:
        count = len(sentences)
        return self.adapter(
            {
                "vision": [vision] * count,
                "navigation": self.text(sentences),
                "answer": self.text([answer] * count),
            }
        )

    def loss(self, vision: Tensor, sentences: Sequence[str], answer: str) -> Tensor:
        sequence = self.join(vision, sentences, answer)
        labels = sequence.labels("answer", self.text.ids(answer).expand(len(sentences), -1))
        return self.model(
            inputs_embeds=sequence.tokens,
            attention_mask=sequence.mask.long(),
            position_ids=sequence.position_ids,
            labels=labels,
        ).loss

    @torch.no_grad()
    def generate(self, vision: Tensor, sentences: Sequence[str], count: int) -> Tensor:
        sequence = self.join(vision, sentences)
        return self.model.generate(
            inputs_embeds=sequence.tokens,
            attention_mask=sequence.mask.long(),
            min_new_tokens=count,
            max_new_tokens=count,
            do_sample=False,
            pad_token_id=self.text.tokenizer.eos_token_id,
        )


def run(path: str, name: str, steps: int) -> dict[str, Any]:
    torch.manual_seed(0)
    frame = load_frame(path).resized((112, 224))
    with torch.no_grad():
        cameras = MultiCameraEncoder(ViT.from_pretrained(), cameras=frame.rig.names).encode_frames([frame])
        (vision,) = TokenPooling(8)(cameras)
    answer = f" {Counter(frame.annotations.labels).most_common(1)[0][0]}."
    model = VisionLanguage(name, vision.shape[1])
    optimiser, losses = torch.optim.Adam(model.adapter.parameters(), 3e-3), []
    for _ in range(steps):
        loss = model.loss(vision, SENTENCES, answer)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    batched = model.generate(vision, SENTENCES, 6)
    alone = torch.cat([model.generate(vision, [sentence], 6) for sentence in SENTENCES])
    return {
        "target": answer,
        "losses": [round(loss, 2) for loss in losses],
        "batched": model.text.tokenizer.batch_decode(batched),
        "alone": model.text.tokenizer.batch_decode(alone),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", help="an annotated frame: an info file, a nuScenes root or a rig file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()
    for key, value in run(args.path, args.model, args.steps).items():
        print(f"{key}: {value!r}")
