"""One table for a GPU: our modes, timm and ResNet-50, eager and compiled, in both half precisions."""

import copy
import statistics
from collections.abc import Iterator
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ...vit.model import ViT
from .contenders import INFERENCE, timm_twin
from .meters import timed, watch_memory
from .tuning import Forward

_WARM_UP = 3  # calls, in which kernels are chosen and graphs compiled
_HEADER = "| images | precision | model | ms | speed-up over eager timm | MB | cosine |\n" + "|---" * 7 + "|"


def _models(vit: ViT, images: Tensor) -> dict[str, Forward]:
    exact, fast = (copy.deepcopy(vit).to(images) for _ in range(2))
    fast.speed, theirs = "fast", timm_twin(vit, images).to(images)
    return {
        "timm": lambda x: theirs.forward_features(x)[:, 1:],
        "exact": lambda x: exact(x[None]).patches[0],
        "fast": lambda x: fast(x[None]).patches[0],
        "ResNet-50": INFERENCE["resnet50"](images),
    }


def _rows(vit: ViT, images: Tensor, repeats: int, compiler: str) -> Iterator[str]:
    """The models take turns in every round. Memory is the peak above the loaded models."""
    torch.compiler.reset()
    models = _models(vit, images)
    models |= {f"{k}, compiled": torch.compile(x, backend=compiler, dynamic=False) for k, x in models.items()}
    calls = {name: partial(model, images) for name, model in models.items()}
    for call in [*calls.values()] * _WARM_UP:
        call()
    rounds = [[timed(call, images.device)[1] for call in calls.values()] for _ in range(repeats)]
    seconds, reference = dict(zip(calls, map(statistics.median, zip(*rounds)))), calls["timm"]().float()
    for name, call in calls.items():
        peak, tokens = watch_memory(images.device), call()
        megabytes, cosine = (peak() or 0) / 1e6, ""
        if tokens.shape == reference.shape:
            cosine = f"{F.cosine_similarity(tokens.float(), reference, dim=-1).mean():.3f}"
        size, precision = f"{len(images)} x {images.shape[2]}x{images.shape[3]}", str(images.dtype)[6:]
        speed = f"{1000 * seconds[name]:.1f} | {seconds['timm'] / seconds[name]:.2f}"
        yield f"| {size} | {precision} | {name} | {speed} | {megabytes:.0f} | {cosine} |"


@torch.no_grad()
def speed_table(vit: ViT, images: Tensor, repeats: int = 10, compiler: str = "inductor") -> str:
    """As Markdown. `vit` is DINOv2-shaped and on the CPU, and `images` [cameras, 3, H, W] are on the GPU."""
    dtypes = [torch.float16, *[torch.bfloat16] * torch.cuda.is_bf16_supported()]
    return "\n".join([_HEADER, *(row for x in dtypes for row in _rows(vit, images.to(x), repeats, compiler))])
