"""A vision-language model that reads a rig's cameras, a question, and streams of the user's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ...errors import InputError
from ...files import PathLike
from ...geometry.frame import Frame
from ...tensors import upload
from ...vit.lora import LoRA, add_adapters
from ...vit.model import ViT
from ...vit.speed import bfloat16
from ..cameras.tokens import CameraTokens
from ..fusion.adapter import Stream, TokenAdapter
from ..fusion.language import additive_mask, check_context, import_transformers, in_eval_mode
from .chat import Chat
from .packing import Pack, Piece, embed, length_of
from .tower import Tower

DEFAULT_VLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
Frames = Sequence[Frame | CameraTokens]
Texts = str | Sequence[str]
Streams = Mapping[str, Stream | None] | None


class CameraVLM(nn.Module):
    """Our ViT as the tower of SmolVLM or Idefics3, with that model's own projector, template and words.

    A prompt is each camera's tokens in the rig's order, the question, and then any streams. A frame that
    is in a batch several times is read once. `from_pretrained` builds it.

    Args:
        tower: Turns frames into the ViT's tokens.
        model: transformers' model, without its own tower.
        chat: Its template.
        streams: The name and width of each stream of your own.
    """

    def __init__(
        self, tower: Tower, model: Any, chat: Chat, streams: Mapping[str, int] | None = None
    ) -> None:
        super().__init__()
        self.tower, self.model, self.chat = tower, model, chat
        self.adapter = TokenAdapter(model.config.text_config.hidden_size, streams) if streams else None

    @classmethod
    def from_pretrained(
        cls,
        source: PathLike = DEFAULT_VLM,
        *,
        speed: str | float = "exact",
        streams: Mapping[str, int] | None = None,
        image_size: tuple[int, int] | None = None,
        engine: str = "torch",
    ) -> "CameraVLM":
        """Load a model in eval mode, with its tower frozen. Needs transformers.

        Args:
            source: A name on the Hugging Face hub, or a folder.
            speed: "exact" is transformers' model in float32, with one tile for each camera. "near" is the
                same in bfloat16 where that is quicker, and freezes the language model, since small updates
                would be rounded away. "fast" also runs the tower in int8 on a CPU. "rough" also halves each
                tile's height, and answers worse. A number, or "fast" beside `image_size`, is the `ViT`'s.
            streams: The name and width of each stream of your own. Their projections start untrained.
            image_size: Scale each image to fit inside this height and width, in place of the speed's choice.
            engine: What runs the tower: "torch", or "openvino" on a CPU.
        """
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")  # where it will likely run
        rounds = speed in ("near", "fast", "rough") and bfloat16.is_native(device)
        model, processor = _load(source, torch.bfloat16 if rounds else torch.float32)
        vit = ViT.from_pretrained(source, engine=engine).requires_grad_(False)
        tower = Tower(vit, processor.image_processor, model.config.scale_factor, speed, image_size)
        del model.model.vision_model
        return cls(tower, model.requires_grad_(not rounds), Chat(processor), streams).eval()

    @property
    def vit(self) -> ViT:
        return self.tower.vit

    def add_lora(self, rank: int = 8, alpha: float = 16.0) -> None:
        """Freeze the language model, and give its attention low-rank adapters that learn. Needs peft."""
        if hasattr(self.model, "peft_config"):
            raise InputError("This language model has adapters already.")
        add_adapters(self.model, LoRA(rank, alpha), ["q_proj", "k_proj", "v_proj", "o_proj"])
        for parameter in self.model.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def encode(self, frame: Frame, blocks: Sequence[int] = ()) -> CameraTokens:
        """Run the tower. The result stands for the frame in any call, so more questions cost less.

        Its features are those of `blocks` and then of the last block, side by side.
        """
        return self.tower(frame, blocks)

    @torch.no_grad()
    def answer(
        self, frames: Frames, question: Texts, *, streams: Streams = None, max_tokens: int = 64
    ) -> list[str]:
        """A text for each frame: the likeliest token at each turn, and at most `max_tokens` of them."""
        if max_tokens < 1:
            raise InputError(f"max_tokens must be 1 or more, not {max_tokens}.")
        with in_eval_mode(self):
            prompts = [embed(p, self._words) for p in self._prompts(frames, question, streams)]
            longest = max(map(len, prompts))
            check_context(longest + max_tokens, self.model.config)
            real = [[False] * (longest - len(x)) + [True] * len(x) for x in prompts]
            ids = self.model.generate(
                inputs_embeds=torch.stack([F.pad(x, (0, 0, longest - len(x), 0)) for x in prompts]),
                attention_mask=upload(real, prompts[0].device, torch.long),
                max_new_tokens=max_tokens,
                do_sample=False,
                eos_token_id=self.chat.end,
                pad_token_id=self.chat.end,
            )
        return [self.chat.decode(row) for row in ids.tolist()]

    @torch.no_grad()
    def choose(
        self, frames: Frames, question: Texts, options: Sequence[str], *, streams: Streams = None
    ) -> Tensor:
        """Probabilities [batch, options], which sum to 1: that the answer starts with each option."""
        listed = not isinstance(options, str) and all(isinstance(o, str) and o.strip() for o in options)
        ids = [self.chat.answer(option.strip()) for option in options] if listed else []
        if len(set(map(tuple, ids))) != max(len(ids), 2):
            raise InputError(f"options must list two or more different texts, not {options!r}.")
        with in_eval_mode(self):
            prompts = self._prompts(frames, question, streams)
            totals = self._log_likelihoods(frames, prompts, [ids] * len(prompts))
        shares = totals.view(len(prompts), -1).softmax(1)
        for short in sorted(range(len(ids)), key=lambda index: -len(ids[index])):
            # An answer that starts with "car park" also starts with "car", and counts only for the longer.
            longer = [
                i for i, other in enumerate(ids) if i != short and other[: len(ids[short])] == ids[short]
            ]
            shares[:, short] = (shares[:, short] - shares[:, longer].sum(1)).clamp(min=0)
        return shares / shares.sum(1, keepdim=True)

    def loss(self, frames: Frames, question: Texts, answers: Texts, *, streams: Streams = None) -> Tensor:
        """The mean cross-entropy of the answers' tokens and of the one that ends each, and of no other."""
        texts = _for_each(frames, answers, "answers")
        ids = [[*self.chat.answer(text), self.chat.end] for text in texts]
        totals = self._log_likelihoods(frames, self._prompts(frames, question, streams), [[x] for x in ids])
        return -totals.sum() / sum(map(len, ids))

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        """The same as `loss`, for wrappers such as DistributedDataParallel."""
        return self.loss(*args, **kwargs)

    @torch.no_grad()
    def logits(self, frames: Frames, question: Texts, *, streams: Streams = None) -> Tensor:
        """[batch, vocabulary]: the scores of the answer's first token."""
        with in_eval_mode(self):
            prompts = self._prompts(frames, question, streams)
            return self._next_logits(frames, prompts, [[[]]] * len(prompts))[0]

    @property
    def _words(self) -> nn.Embedding:
        return self.model.get_input_embeddings()

    def _prompts(self, frames: Frames, question: Texts, streams: Streams) -> list[list[Piece]]:
        questions, own = _for_each(frames, question, "question"), self._streams(streams or {}, len(frames))
        ids = {text: self.chat.question(text) for text in set(questions)}
        check_context(max(map(len, ids.values())), self.model.config)  # before the tower's work
        images = {key: self._images(frame) for key, frame in {id(frame): frame for frame in frames}.items()}
        return [
            [*self.chat.opening, *images[id(frame)], *ids[text], *tokens, *self.chat.after_question]
            for frame, text, tokens in zip(frames, questions, own)
        ]

    def _images(self, frame: Frame | CameraTokens) -> list[Piece]:
        """transformers' connector takes only square images, so its pixel shuffle is done here."""
        cameras = frame if isinstance(frame, CameraTokens) else self.encode(frame)
        side, width, pieces = self.tower.square, self.vit.spec.width, list[Piece]()
        if len(cameras.features) != 1 or cameras.features.shape[-1] % width:
            raise InputError("Camera tokens must be those of one frame, from this model's encode().")
        for patches in cameras.maps[0]:
            squares = rearrange(
                self.tower.for_projector(patches[..., -width:]),
                "(h p) (w q) c -> (h w) (p q c)",
                p=side,
                q=side,
            )
            tokens = self.model.model.connector.modality_projection(squares.to(self._words.weight.dtype))
            pieces += [*self.chat.before_image, tokens, *self.chat.after_image]
        return pieces

    def _streams(self, streams: Mapping[str, Stream | None], batch: int) -> list[list[Tensor]]:
        given = {name: stream for name, stream in streams.items() if stream is not None}
        if self.adapter is None:
            if given:
                raise InputError(
                    f"This model has no streams. Load it with streams={{{min(given)!r}: WIDTH}}."
                )
            return [[]] * batch
        for name, stream in given.items():
            if len(stream) != batch:
                raise InputError(f"Stream {name!r} has {len(stream)} samples, for {batch} frames.")
        like = next(self.adapter.parameters())
        empty = {name: like.new_zeros(batch, 0, width) for name, width in self.adapter.inputs.items()}
        sequence = self.adapter({**empty, **given})
        return [[tokens[:count]] for tokens, count in zip(sequence.tokens, sequence.mask.sum(1).tolist())]

    def _log_likelihoods(
        self, frames: Frames, prompts: list[list[Piece]], answers: list[list[list[int]]]
    ) -> Tensor:
        """Of each answer to each prompt, in one row."""
        logits, rows = self._next_logits(frames, prompts, [[ids[:-1] for ids in own] for own in answers])
        wanted = [ids for own in answers for ids in own]
        places = tuple(upload([x for part in parts for x in part], logits.device) for parts in (rows, wanted))
        return torch.stack([x.sum() for x in logits.log_softmax(1)[places].split([*map(len, wanted)])])

    def _next_logits(
        self, frames: Frames, prompts: list[list[Piece]], endings: list[list[list[int]]]
    ) -> tuple[Tensor, list[list[int]]]:
        """Scores [N, vocabulary], and each ending's rows: after its prompt, and after each of its tokens."""
        packs, open_packs, places, rows = list[Pack](), dict[int, int](), dict[tuple[int, int], int](), []
        for frame, prompt, own in zip(frames, prompts, endings):
            check_context(length_of(prompt) + max(map(len, own)) + 1, self.model.config)
            if id(frame) not in open_packs or packs[open_packs[id(frame)]].is_full:
                open_packs[id(frame)] = len(packs)
                packs.append(Pack())
            number = open_packs[id(frame)]
            for ending in own:
                path = packs[number].add([*prompt, *ending])[-len(ending) - 1 :]
                rows.append([places.setdefault((number, place), len(places)) for place in path])
        tokens = pad_sequence([embed(pack.pieces, self._words) for pack in packs], batch_first=True)
        layouts = [pack.layout(tokens.shape[1]) for pack in packs]
        positions, allowed = (upload(torch.stack(part), tokens.device) for part in zip(*layouts))
        hidden = self.model.model.text_model(
            inputs_embeds=tokens,
            attention_mask=additive_mask(allowed, tokens.dtype),
            position_ids=positions,
            use_cache=False,
        ).last_hidden_state
        return self.model.lm_head(hidden[tuple(upload(list(places), tokens.device).T)]).float(), rows


def _for_each(frames: Frames, texts: Texts, name: str) -> list[str]:
    if not isinstance(frames, Sequence) or not frames:
        raise InputError("frames must be a list of one or more frames, such as [frame].")
    listed = [texts] * len(frames) if isinstance(texts, str) else texts
    if not isinstance(listed, Sequence) or [isinstance(x, str) for x in listed] != [True] * len(frames):
        raise InputError(f"{name} must be a text, or a list with one for each of the {len(frames)} frames.")
    return list(listed)


def _load(source: PathLike, dtype: torch.dtype) -> tuple[Any, Any]:
    library, name = import_transformers(), str(Path(source).expanduser())
    name, _, revision = (name, "", "") if Path(name).exists() else str(source).partition("@")
    where = {"revision": revision or "main", "trust_remote_code": False}
    try:
        config = library.AutoConfig.from_pretrained(name, **where)
        if config.model_type in ("idefics3", "smolvlm") and config.text_config.model_type == "llama":
            model = library.AutoModelForImageTextToText.from_pretrained(
                name, dtype=dtype, use_safetensors=True, **where
            )
            return model, library.AutoProcessor.from_pretrained(name, **where)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(f"Cannot load the vision-language model {name!r}: {error}"[:400]) from error
    raise InputError(
        f"{name} is a {config.model_type!r} model. Give a SmolVLM or an Idefics3, such as {DEFAULT_VLM}."
    )
