"""The models that the benchmark compares. Every ViT has the default weights and returns its patch tokens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...vit.model import DEFAULT_WEIGHTS, ViT
from ...vit.spec import Grid
from ...vit.weights.sources import read_checkpoint
from .tuning import (
    Builder,
    Forward,
    GraphBuilder,
    ModuleBuilder,
    compiled,
    converted,
    in_bfloat16,
    in_onnx_runtime,
    in_openvino,
    need_float32_on_cpu,
    quantised,
)

_PATCH = 14


class _Part(nn.Module):
    """A model, and how to get the tokens from it."""

    def __init__(
        self, model: nn.Module, read: Callable[..., Tensor], like: Tensor, warm: bool = True
    ) -> None:
        super().__init__()
        self.model, self.read = model.eval().to(like), read
        if warm:
            with torch.no_grad():
                self(like[:1, :, : 16 * _PATCH, : 16 * _PATCH])

    def forward(self, images: Tensor) -> Tensor:
        return self.read(self.model, images)


def _grid(images: Tensor) -> Grid:
    return images.shape[2] // _PATCH, images.shape[3] // _PATCH


def _ours(
    images: Tensor, speed: str | float = "exact", window: int = 0, checkpointing: bool = False
) -> _Part:
    vit = ViT.from_pretrained(speed=speed, window=window)
    vit.checkpointing = checkpointing
    return _Part(vit, lambda model, x: model(x[None]).patches[0], images)


def _smaller(images: Tensor, scale: float) -> _Part:
    def read(model: ViT, x: Tensor) -> Tensor:
        size = [max(round(side * scale), 1) * _PATCH for side in _grid(x)]
        out = model(F.interpolate(x.float(), size, mode="bilinear", antialias=True).to(x.dtype))
        return F.interpolate(out.patches.mT.unflatten(2, out.grid), _grid(x), mode="bilinear").flatten(2).mT

    return _Part(ViT.from_pretrained(), read, images)


@torch.no_grad()
def timm_twin(vit: ViT, images: Tensor) -> Any:
    """timm's model with the weights of a DINOv2-shaped `vit`, for images of this size.

    It gets the position table already resized, because timm resizes in another way.
    """
    import timm

    assert vit.positions is not None
    state: dict[str, Tensor] = {k: v for k, v in vit.named_parameters() if not k.startswith("positions")}
    state["patch_embed.weight"] = state["patch_embed.weight"].unflatten(1, (3, _PATCH, _PATCH))
    state["cls_token"] = state.pop("prefix")[None]
    state["pos_embed"] = F.pad(vit.positions(_grid(images)), (0, 0, 1, 0))[None]
    renames = {"patch_embed": "patch_embed.proj", "qkv": "attn.qkv", "proj": "attn.proj"}
    renames |= {"fc1": "mlp.fc1", "fc2": "mlp.fc2", "scale1": "ls1.gamma", "scale2": "ls2.gamma"}
    sizes = dict(embed_dim=vit.spec.width, depth=vit.spec.depth, num_heads=vit.spec.heads)
    model = timm.create_model("vit_small_patch14_dinov2", img_size=images.shape[2:], **sizes)
    model.load_state_dict({".".join(renames.get(p, p) for p in k.split(".")): v for k, v in state.items()})
    return model.eval()


def _timm(images: Tensor) -> _Part:
    model = timm_twin(ViT.from_pretrained(), images)
    return _Part(model, lambda model, x: model.forward_features(x)[:, 1:], images, warm=False)


def _transformers(images: Tensor) -> _Part:
    import transformers

    model = transformers.AutoModel.from_pretrained(DEFAULT_WEIGHTS)
    return _Part(model, lambda model, x: model(x).last_hidden_state[:, 1:], images)


def _ours_in_openvino(images: Tensor, speed: str) -> Forward:
    need_float32_on_cpu(images)
    vit = ViT.from_pretrained(speed=speed, engine="openvino")
    return lambda x: vit(x[None]).patches[0]


def _resnet(images: Tensor, weights: str | None = None) -> _Part:
    """All four stages, channels-last. Its speed does not depend on its weights, but its cosines do."""
    from torchvision.models import resnet50

    model = resnet50()
    if weights:
        model.load_state_dict(read_checkpoint(weights).state)
    stages = nn.Sequential(*list(model.children())[:8]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return _Part(stages, lambda model, x: model(x.contiguous(memory_format=torch.channels_last)), images)


def _training(images: Tensor, build: Callable[[Tensor], _Part]) -> Forward:
    model = build(images).train().requires_grad_()
    optimiser = torch.optim.AdamW(model.parameters(), lr=0.0, eps=1e-4)  # the usual eps is 0 in float16

    @torch.enable_grad()
    def step(x: Tensor) -> Tensor:
        optimiser.zero_grad(set_to_none=False)
        tokens = model(x)
        tokens.square().mean().backward()
        optimiser.step()
        return tokens.detach()

    step(images[:1])  # allocates the gradients and the optimiser's state
    return step


def _tuned(name: str, build: ModuleBuilder) -> dict[str, Builder]:
    return {
        name: build,
        f"bf16-{name}": in_bfloat16(build),
        f"compiled-{name}": compiled(build),
        f"compiled-bf16-{name}": in_bfloat16(compiled(build)),
        **_hinted("openvino", name, partial(converted, build)),
    }


def _hinted(prefix: str, name: str, build: GraphBuilder) -> dict[str, Builder]:
    return {f"{prefix}-{hint}-{name}": in_openvino(build, hint.upper()) for hint in ("latency", "throughput")}


def int8_peers(photographs: Tensor) -> dict[str, Builder]:
    """Calibrated on normalised `photographs` of the size of the images."""
    return {
        **_hinted("nncf", "transformers", quantised(_transformers, photographs, is_transformer=True)),
        **_hinted("nncf", "resnet50", quantised(trained_resnet, photographs, is_transformer=False)),
    }


trained_resnet = partial(_resnet, weights="timm/resnet50.a1_in1k")
PEERS: dict[str, Builder] = {
    "timm": _timm,
    **_tuned("transformers", _transformers),
    "onnxruntime": in_onnx_runtime(_transformers),
}
INFERENCE: dict[str, Builder] = {
    "exact": _ours,
    "compiled-exact": compiled(_ours),
    "near": partial(_ours, speed="near"),
    "openvino-near": partial(_ours_in_openvino, speed="near"),
    "fast": partial(_ours, speed="fast"),
    "openvino-fast": partial(_ours_in_openvino, speed="fast"),
    "half-tokens": partial(_ours, speed=0.5),
    "image-0.8": partial(_smaller, scale=0.8),
    "image-0.6": partial(_smaller, scale=0.6),
    **PEERS,
    **_tuned("resnet50", _resnet),
}
TRAINING: dict[str, Builder] = {
    "exact": partial(_training, build=_ours),
    "checkpointing": partial(_training, build=partial(_ours, checkpointing=True)),
    "windows": partial(_training, build=partial(_ours, window=14)),
    "half-tokens": partial(_training, build=partial(_ours, speed=0.5)),
    "fast": partial(_training, build=partial(_ours, speed="fast")),
    "timm": partial(_training, build=_timm),
}
