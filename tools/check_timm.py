"""Load every ViT entry of timm's registry with random weights: each must match timm, or be refused.

Nothing is downloaded. An entry is an architecture with one tag of weights. Its spec is checked at full
width, and its tokens in a model of two blocks and 32 channels.
"""

import argparse
import functools
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import timm
import torch

from vit_backbone import InputError, ViT
from vit_backbone.vit.weights.convert import find_encoder, read_spec
from vit_backbone.vit.weights.sources import Checkpoint

# timm's modules of models with a plain stack of attention blocks over one grid.
MODULES = [
    "vision_transformer",
    "vision_transformer_hybrid",
    "vision_transformer_relpos",
    "vision_transformer_sam",
    "deit",
    "beit",
    "eva",
    "naflexvit",
    "vitamin",
    "deepseek_vit",
    "gemma4_vit",
    "qwen3_vit",
]
SMALL = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32}
GRIDS = ((4, 4), (7, 7), (2, 2), (3, 6))
TOLERANCE = 1e-4


@functools.cache
def entries(pattern: str = "*") -> list[str]:
    names = timm.list_models(pattern, module=MODULES, include_tags=True)
    return [name for name in names if "." in name or not any(own.startswith(f"{name}.") for own in names)]


@functools.cache
def _full_width(architecture: str) -> Any:
    with torch.device("meta"):
        try:
            return timm.create_model(architecture, depth=1)
        except (AssertionError, TypeError, ValueError):  # its depth is not one number
            return timm.create_model(architecture)


def _config(entry: str) -> dict[str, Any]:
    """As on the hub, but without the notes, which older repositories lack."""
    architecture = entry.partition(".")[0]
    own = timm.get_pretrained_cfg(entry)
    pretrained = {key: getattr(own, key) for key in ("tag", "mean", "std", "input_size") if getattr(own, key)}
    config = {"architecture": architecture, "num_classes": own.num_classes, "pretrained_cfg": pretrained}
    if isinstance(pool := getattr(_full_width(architecture), "global_pool", None), str):
        config["global_pool"] = pool
    return json.loads(json.dumps(config))


def _native_architecture(entry: str) -> str:
    """timm lists the weights that need QuickGELU a second time, under an architecture that has it."""
    twin = entry.replace("_clip_", "_clip_quickgelu_")
    return (twin if twin in entries("*quickgelu*") else entry).partition(".")[0]


@functools.cache
def _small(architecture: str) -> Any:
    model = timm.create_model(architecture, dynamic_img_size=True, num_classes=0, **SMALL).eval()
    for parameter in model.parameters():  # fresh norms and biases would hide a tensor in the wrong place
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    return model


def _spec_fault(entry: str) -> str:
    model = _full_width(entry.partition(".")[0])
    config = _config(entry)
    if size := getattr(getattr(model, "patch_embed", None), "img_size", None):
        config["pretrained_cfg"]["input_size"] = [3, *size]
    checkpoint = Checkpoint(entry, {"": model.state_dict()}, config)
    spec = read_spec(checkpoint, find_encoder(checkpoint, None), None, {})[2]
    block = model.blocks[0]
    if not hasattr(block, "attn") or not hasattr(block.attn, "num_heads"):
        return ""  # another kind of block, whose tensors must then be refused
    ours = (spec.heads, spec.eps, spec.mean, spec.std)
    pretrained = config["pretrained_cfg"]
    theirs = (block.attn.num_heads, block.norm1.eps, tuple(pretrained["mean"]), tuple(pretrained["std"]))
    return "" if ours == theirs else f"heads, eps, mean and std are {ours}, not {theirs}"


@torch.no_grad()
def _token_fault(entry: str) -> str:
    model = _small(_native_architecture(entry))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(_config(entry) | {"model_args": SMALL}))
        torch.save(model.state_dict(), Path(folder, "pytorch_model.bin"))
        vit = ViT.from_pretrained(folder)
    for rows, columns in GRIDS:
        images = torch.randn(1, 3, 8 * rows, 8 * columns)
        out, expected = vit(images), model.forward_features(images)
        prefix = [] if out.cls is None else [out.cls[:, None]]
        error = (torch.cat([*prefix, out.registers, out.patches], 1) - expected).abs().max()
        if model.global_pool in ("avg", "token") and not hasattr(model, "dist_token"):
            error = max(error, (out.pooled - model.forward_head(expected, pre_logits=True)).abs().max())
        if not error < TOLERANCE:
            return f"off by {error:.2g} on a grid of {rows} x {columns}"
    return ""


def check(entry: str) -> tuple[str, str]:
    """The verdict (matched, refused or wrong), and its reason."""
    try:
        spec_fault = _spec_fault(entry)
        fault = _token_fault(entry) or spec_fault
    except InputError as error:
        return "refused", str(error)
    return ("wrong" if fault else "matched"), fault


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="*", help="such as 'eva02*'")
    torch.manual_seed(0)
    counts: Counter[str] = Counter()
    for entry in entries(parser.parse_args().pattern):
        verdict, reason = check(entry)
        counts[verdict] += 1
        print(f"{verdict:8} {entry}  {reason}", flush=True)
    print(
        f"timm {timm.__version__}: of {sum(counts.values())} entries, {counts['matched']} matched, "
        f"{counts['refused']} were refused and {counts['wrong']} were wrong."
    )
    sys.exit(counts["wrong"] > 0)
