"""Our forward pass beside timm's and transformers', with the same weights and images."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from tqdm import tqdm

from ..errors import InputError
from ..geometry.frame import Frame
from ..weights.pretrained import DEFAULT_WEIGHTS, ViT

Forward = Callable[[Tensor], Tensor]


def _timm_state(vit: ViT) -> dict[str, Tensor]:
    state = {name: parameter.detach() for name, parameter in vit.named_parameters()}
    patch, table = vit.spec.patch, state.pop("positions.table").flatten(0, 1)
    state["patch_embed.weight"] = state["patch_embed.weight"].unflatten(1, (3, patch, patch))
    state["cls_token"] = state.pop("prefix")[None]
    state["pos_embed"] = torch.cat([torch.zeros_like(table[:1]), table])[None]
    renames = {"patch_embed": "patch_embed.proj", "qkv": "attn.qkv", "proj": "attn.proj"}
    renames |= {"fc1": "mlp.fc1", "fc2": "mlp.fc2", "scale1": "ls1.gamma", "scale2": "ls2.gamma"}
    return {
        ".".join(renames.get(part, part) for part in name.split(".")): value for name, value in state.items()
    }


def _contenders(vit: ViT, device: str) -> dict[str, tuple[Forward, Forward]]:
    """Each library's forward pass, and ours with that library's position resizing, to check it against."""
    try:
        import timm
        import transformers
    except ImportError as error:
        raise InputError(f'bench needs {error.name}. In the checkout, run: pip install ".[bench]"') from error
    reference = transformers.AutoModel.from_pretrained(DEFAULT_WEIGHTS).eval().to(device)
    other = timm.create_model("vit_small_patch14_dinov2", dynamic_img_size=True).eval().to(device)
    other.load_state_dict(_timm_state(vit))
    antialiased = ViT.from_pretrained(position_resize="antialias").to(device)
    return {
        "vit_backbone": (lambda x: vit(x).patches,) * 2,
        "timm": (lambda x: other.forward_features(x)[:, 1:], lambda x: antialiased(x).patches),
        "transformers": (lambda x: reference(x).last_hidden_state[:, 1:], lambda x: vit(x).patches),
    }


@torch.no_grad()
def run_bench(frame: Frame, size: tuple[int, int], repeats: int, device: str) -> dict[str, Any]:
    """The libraries take turns in every round, so that they share the machine's noise."""
    vit = ViT.from_pretrained().to(device)
    height, width = (-(-side // vit.spec.patch) * vit.spec.patch for side in size)  # the peers cannot pad
    images = vit.normalize(frame.resized((height, width)).images)
    contenders = _contenders(vit, device)
    errors = {
        name: float((run(images) - ours(images)).abs().max()) for name, (run, ours) in contenders.items()
    }
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in tqdm(range(repeats), "Timing", delay=1):
        for name, (run, _) in contenders.items():
            start = time.perf_counter()
            run(images).flatten()[0].item()  # waits for a GPU
            times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(values) for name, values in times.items()}
    rows = {
        name: {"median": medians[name], "min": min(values), "max": max(values)}
        | {"time_ratio": medians[name] / medians["vit_backbone"], "max_difference": errors[name]}
        for name, values in times.items()
    }
    return {
        "shape": list(images.shape),
        "device": device,
        "threads": torch.get_num_threads(),
        "results": rows,
    }
