"""Fine-tune the ViT on your unlabelled images, so that a smaller token budget keeps its tokens."""

import argparse
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ..datasets.images import find_images, read_image
from ..errors import InputError
from ..formats.outputs import check_output
from ..vit.images import fit_image
from ..vit.model import ViT
from ..vit.spec import Grid
from . import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", type=Path, help="a folder of images; its subfolders count too")
    parser.add_argument("-o", "--output", default="distilled", help="the folder to write (%(default)s)")
    parser.add_argument("--steps", type=options.positive, default=200, help="of one image each (%(default)s)")
    options.add_speed(parser, "0.5")
    options.add_weights(parser)
    options.add_size(parser, "448x798")
    options.add_device(parser)


def run(args: argparse.Namespace) -> dict[str, Any]:
    result = distill(args.path, args.weights, args.speed, args.size, args.steps, args.output, args.device)
    print(
        "Mean cosine on {held_out} held-out images: {before:.3f} before, {after:.3f} after.".format(**result)
    )
    print(
        f"Wrote {args.output}. Load it with speed={args.speed!r}."
        if result["ok"]
        else "No gain, so nothing was written."
    )
    return result


_RATE, _WARM_UP = 1e-5, 10
_MOST_HELD_OUT = 8


def _images(folder: Path) -> tuple[list[Path], list[Path]]:
    """Those to train on, and up to a fifth to score on."""
    paths = sorted(find_images(folder)) if folder.is_dir() else []
    if len(paths) < 2:
        raise InputError(f"{folder} must be a folder with two or more images, to train on and to score on.")
    held = paths[:: max(5, len(paths) // _MOST_HELD_OUT)][:_MOST_HELD_OUT]
    return [path for path in paths if path not in held], held


def _check_output(output: Path, weights: str) -> None:
    if output.suffix == ".safetensors":
        check_output(output, ".safetensors", others=(weights,), stores="weights")
    elif output.is_file():
        raise InputError(f"{output} is a file, and -o would replace it. Choose another name.")
    elif output.resolve() == Path(weights).expanduser().resolve() or (output / "config.json").exists():
        raise InputError(
            f"{output} is a model's folder, and -o would replace its weights. Choose another name."
        )
    else:
        _check_output(output / "model.safetensors", weights)


def distill(
    folder: Path, weights: str, speed: str | float, size: Grid, steps: int, output: str, device: str
) -> dict[str, Any]:
    """The weights are saved only if they do better on the held-out images."""
    if speed in ("exact", "near", 1):
        raise InputError("--speed must skip some work, as fast or 0.5 do.")
    _check_output(Path(output), weights)
    train, held = _images(folder)
    teacher, student = (ViT.from_pretrained(weights, speed=mode).to(device) for mode in ("exact", speed))
    generator = torch.Generator().manual_seed(0)

    def cosine(path: Path, vary: bool = False) -> Tensor:
        image = torch.from_numpy(read_image(path)).permute(2, 0, 1)
        if vary:
            top, bottom, left, right, flip = torch.rand(5, generator=generator).tolist()
            h, w = (side / 6 for side in image.shape[1:])
            image = image[:, int(top * h) : -int(bottom * h) or None, int(left * w) : -int(right * w) or None]
            image = image.flip(2) if flip < 0.5 else image
        images = teacher.normalize([fit_image(image, size)])
        with torch.no_grad():
            wanted = teacher(images).patches
        return F.cosine_similarity(student(images).patches, wanted, dim=-1).mean()

    @torch.no_grad()
    def fidelity() -> float:
        student.eval()
        return float(torch.stack([cosine(path) for path in held]).mean())

    before = fidelity()
    student.freeze(student.spec.depth // 4)
    optimiser = torch.optim.AdamW(
        [p for p in student.train().parameters() if p.requires_grad], weight_decay=0
    )
    for step, index in enumerate(
        tqdm(torch.randint(len(train), (steps,), generator=generator), "Distilling")
    ):
        optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / _WARM_UP, 1 - step / steps)
        optimiser.zero_grad()
        (1 - cosine(train[index], vary=True)).backward()
        optimiser.step()
    after = fidelity()
    if after > before:
        student.save_pretrained(output)
    return {"ok": after > before, "before": before, "after": after, "held_out": len(held), "output": output}
