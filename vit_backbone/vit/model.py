"""The ViT that users build: the plain encoder, with the speed modes, loading and saving."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from ..errors import InputError
from ..files import PathLike, atomic_path
from ..tensors import is_capturing
from .context import AttentionContext
from .encoder import Encoder
from .lora import LoRA, add_adapters, fold_adapters
from .spec import ViTSpec
from .speed import bfloat16, int8
from .speed.block import FastBlock, is_cpu_inference
from .speed.encode import encode
from .speed.linear import quick_layers
from .speed.modes import EXACT, Speed, parse_speed
from .speed.openvino import engine as openvino
from .tokens import Tokens
from .weights.adapters import is_adapter, merge_adapters, with_idle_adapters
from .weights.convert import convert
from .weights.layout import list_briefly
from .weights.native import SPEC_KEY, decode_spec, encode_spec
from .weights.sources import State, read_checkpoint, without_wrappers

DEFAULT_WEIGHTS = "facebook/dinov2-small"
# Fields that may differ between a saved model and the one that loads it.
_ADJUSTABLE = {"drop_path", "pool", "window", "axial", "global_blocks", "position_resize"}


class ViT(Encoder):
    """A Vision Transformer for any resolution and any number of cameras.

    `ViT.from_pretrained()` loads weights, and `ViT(spec)` builds an untrained model.

    Args:
        spec: The architecture, such as `ViTSpec.of_size("small")`.
    """

    def __init__(self, spec: ViTSpec) -> None:
        super().__init__(spec, FastBlock)
        self.speed, self.engine = "exact", "torch"
        self._lora_scale: float | None = None  # while it has adapters

    @property
    def speed(self) -> str | float | Speed:
        """One of "exact", "auto", "near", "fast", the share of tokens to keep, or their number a sample."""
        return self._speed_setting

    @speed.setter
    def speed(self, value: str | float | Speed) -> None:
        self.shortcuts, self._speed_setting = parse_speed(value, self.spec), value

    @property
    def is_exact(self) -> bool:
        """Whether the speed mode skips no work."""
        return self.shortcuts == EXACT

    @property
    def engine(self) -> str:
        """What runs the blocks in inference: "torch", or "openvino" on a CPU."""
        return self._engine

    @engine.setter
    def engine(self, name: str) -> None:
        openvino.check_engine(name, self.spec)
        self._engine = name

    def forward(
        self,
        images: Tensor,
        blocks: Sequence[int] = (),
        *,
        extra: Tensor | None = None,
        extra_block: int = 0,
        extra_mask: Tensor | None = None,
        image_grids: Tensor | None = None,
    ) -> Tokens:
        if torch.is_grad_enabled() and not is_capturing():
            self._weights_may_change()  # a fused optimiser may step next, and it leaves no trace
        in_openvino = self.engine == "openvino" and openvino.runs_now(self, images, extra)
        speed = self.shortcuts
        with nullcontext() if in_openvino else self._precision():
            if speed.keeps_grid and not in_openvino:
                return super().forward(
                    images,
                    blocks,
                    extra=extra,
                    extra_block=extra_block,
                    extra_mask=extra_mask,
                    image_grids=image_grids,
                )
            if image_grids is not None:
                raise InputError(
                    "image_grids needs speed='exact' or 'near', and engine='torch'. "
                    "Otherwise, encode each size on its own."
                )
            return encode(self, speed, images, blocks, extra, extra_block, extra_mask, in_openvino)

    forward.__doc__ = Encoder.forward.__doc__

    def _precision(self) -> AbstractContextManager:
        speed, weight = self.shortcuts, self.norm.weight
        infers = is_cpu_inference(self, weight) and weight.dtype == torch.float32
        if speed.bfloat16 or (infers and speed.cpu_bfloat16 and bfloat16.is_native(weight.device)):
            return bfloat16.where_quicker(weight)
        return int8.allowed() if infers and speed.int8 else nullcontext()

    def embed(self, images: Tensor, image_grids: Tensor | None = None) -> tuple[Tensor, AttentionContext]:
        with quick_layers(self.norm.weight):
            return super().embed(images, image_grids)

    embed.__doc__ = Encoder.embed.__doc__

    def _weights_may_change(self) -> None:
        int8.forget(self)
        openvino.recheck_weights(self)

    def train(self, mode: bool = True) -> "ViT":
        self._weights_may_change()  # weight averaging swaps weights through `.data`, and then calls eval()
        super().train(mode)
        return self

    def freeze(self, blocks: int) -> None:
        """Freeze the embeddings and the first `blocks` blocks. With LoRA, only the others' adapters learn."""
        super().freeze(blocks)
        for name, parameter in self.named_parameters():
            if self._lora_scale is not None and not is_adapter(name):
                parameter.requires_grad_(False)

    def add_lora(
        self,
        rank: int = 8,
        alpha: float = 16.0,
        dropout: float = 0.0,
        layers: Sequence[str] = ("qkv", "proj"),
    ) -> None:
        """Freeze the weights, and give every block low-rank adapters that learn instead. Needs peft.

        Args:
            rank: Of each adapter.
            alpha: What an adapter adds is scaled by `alpha / rank`.
            dropout: On the adapters' input, in training.
            layers: Which of each block's "qkv", "proj", "fc1" and "fc2" get one.
        """
        lora = LoRA(rank, alpha, dropout, layers)
        if self._lora_scale is not None:
            raise InputError("This ViT has adapters already. Call merge_lora() first.")
        add_adapters(self.blocks, lora)
        self._lora_scale = lora.scale
        self.freeze(self.frozen_blocks)

    @property
    def has_lora(self) -> bool:
        return self._lora_scale is not None

    def merge_lora(self) -> None:
        """Add any adapters into the weights. The model is then a plain one, with the same tokens."""
        if self._lora_scale is not None:
            fold_adapters(self.blocks)
            self._lora_scale = None
            self.freeze(self.frozen_blocks)

    @classmethod
    def from_pretrained(
        cls,
        source: PathLike = DEFAULT_WEIGHTS,
        *,
        family: str | None = None,
        prefix: str | None = None,
        speed: str | float = "exact",
        engine: str = "torch",
        revision: str | None = None,
        **changes: Any,
    ) -> "ViT":
        """Load a hub name, a folder or a file strictly, in eval mode. Stored adapters are merged.

        Args:
            source: A name on the Hugging Face hub, a folder or a file.
            family: For a file that does not describe itself: "vit", "dinov2", "clip" and so on.
            prefix: For a file with several ViTs, the keys and the start of the names that lead to one.
            speed: "exact", "auto", "near", "fast", the share of tokens to keep, or their number a sample.
            engine: What runs the blocks in inference: "torch", or "openvino" on a CPU.
            revision: A hub model's branch, tag or commit. "OWNER/MODEL@REVISION" means the same.
            **changes: Fields of the spec to replace, such as `drop_path=0.1` or `window=14`.
        """
        spec, state = convert(read_checkpoint(source, revision), family, prefix, changes)
        with torch.device("meta"):
            vit = cls(spec)
        vit.speed, vit.engine = speed, engine
        vit._check_state(state, str(source))
        vit.load_state_dict(
            {
                key: (value.float() if value.is_floating_point() else value).clone()
                for key, value in state.items()
            },
            assign=True,
        )
        return vit.eval()

    def load_stem(self, source: PathLike) -> None:
        """Load a hybrid's stem from a torchvision or timm ResNet, such as timm/resnet18.a1_in1k."""
        if self.stem is None:
            raise InputError("This ViT has no ResNet stem. Build it with stem='resnet18' or 'resnet50'.")
        self.stem.load_resnet(read_checkpoint(source).state, str(source))

    def save_pretrained(self, path: PathLike) -> None:
        """Write `model.safetensors` into a folder, or the file itself if `path` ends in .safetensors."""
        target = Path(path) if Path(path).suffix == ".safetensors" else Path(path, "model.safetensors")
        with atomic_path(target) as scratch:
            save_file({key: value.cpu().contiguous() for key, value in self.state_dict().items()}, scratch)

    def _tensors(self) -> State:
        return {without_wrappers(key): value for key, value in self.state_dict().items() if key != SPEC_KEY}

    def _check_state(self, state: State, source: str) -> None:
        expected = self._tensors()
        faults = {
            "missing": [key for key in expected if key not in state],
            "left-over": [key for key in state if key not in expected],
            "misshapen": [
                f"{key} ({list(state[key].shape)} for {list(value.shape)})"
                for key, value in expected.items()
                if key in state and state[key].shape != value.shape
            ],
        }
        if report := "; ".join(
            f"{kind} tensor {list_briefly(names)}" for kind, names in faults.items() if names
        ):
            raise InputError(f"{source} does not fit this ViT: {report}. Use weights of the same model.")

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + SPEC_KEY] = encode_spec(self.spec, self._lora_scale)

    def _load_from_state_dict(self, state_dict: State, prefix: str, *args: Any, **kwargs: Any) -> None:
        """mmengine only logs a checkpoint that does not fit, so one that carries a spec is checked here."""
        self._weights_may_change()
        given = {
            key.removeprefix(prefix): state_dict.pop(key)
            for key in list(state_dict)
            if key.startswith(prefix)
        }
        state = {without_wrappers(key): value for key, value in given.items()}
        if SPEC_KEY in state:
            source = f"The checkpoint's {prefix.rstrip('.') or 'ViT'}"
            spec, lora_scale = decode_spec(state.pop(SPEC_KEY), source)
            self._check_spec(spec, source)
            state = self._match_adapters(state, lora_scale, source)
            self._check_state(state, source)
        model_keys = {
            without_wrappers(key): key for key in self.state_dict()
        }  # a block may be compiled here too
        state_dict.update({prefix + model_keys.get(key, key): value for key, value in state.items()})
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _check_spec(self, stored: ViTSpec, source: str) -> None:
        theirs, ours = asdict(stored), asdict(self.spec)
        if different := [f"{k}={theirs[k]}" for k in ours if theirs[k] != ours[k] and k not in _ADJUSTABLE]:
            raise InputError(
                f"{source} is another model, with {list_briefly(different)}. "
                "Build this one from the weights that the checkpoint was trained from."
            )

    def _match_adapters(self, state: State, lora_scale: float | None, source: str) -> State:
        """A state with the same function, and this model's adapters: the stored ones if they are alike."""
        expected = self._tensors()
        theirs, ours = ({k: v.shape for k, v in each.items() if is_adapter(k)} for each in (state, expected))
        if (lora_scale, theirs) == (self._lora_scale, ours):
            return state
        plain = state if lora_scale is None else merge_adapters(state, lora_scale, source)
        return plain if self._lora_scale is None else with_idle_adapters(plain, expected)
