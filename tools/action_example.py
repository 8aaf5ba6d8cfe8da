"""Six cameras, a command and the car's speed go through a frozen language model, and come out as waypoints.

It trains on generated scenes, and is scored on others: as it is, with blank images, and with shuffled
commands. A second run reuses the scenes and the ViT's tokens.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm, trange
from transformers import AutoModel, AutoTokenizer

from vit_backbone import (
    ActionDecoder,
    ActionTokenizer,
    EgoStateEncoder,
    Frame,
    MultiCameraEncoder,
    TextEncoder,
    TokenAdapter,
    TokenResampler,
    ViT,
    open_frames,
)
from vit_backbone.datasets.drives import Drive, RecentFrames, plannable, read_drive
from vit_backbone.datasets.scenes.write import write_scenes
from vit_backbone.models.backbones.features import ViTFeatures
from vit_backbone.models.backbones.frozen import FrozenBackbone
from vit_backbone.models.bev.augmentation import fit
from vit_backbone.models.fusion.planner import STEPS

SENTENCES = {"left": "Turn left", "right": "Turn right", "straight": "Go straight"}
IMAGE_SIZE, WIDTH, BINS, BATCH = (56, 168), 64, 64, 8


class Sample(NamedTuple):
    frame: Frame
    drive: Drive


def read_samples(folder: Path, split: str) -> list[Sample]:
    records = open_frames(folder, split=split)
    recent = RecentFrames(records)
    return [Sample(fit(recent[i].load(), IMAGE_SIZE), read_drive(recent, i)) for i in plannable(records)]


def moves_of(samples: Sequence[Sample]) -> Tensor:
    """[batch, 6, 2]: from each waypoint to the next. These span less than waypoints do, so bins are finer."""
    return torch.tensor(np.array([np.diff(s.drive.waypoints, axis=0, prepend=0) for s in samples])).float()


class Driver(nn.Module):
    def __init__(self, name: str, moves: Tensor, cache: Path) -> None:
        super().__init__()
        self.language: Any = AutoModel.from_pretrained(name).float().eval().requires_grad_(False)
        self.text = TextEncoder(AutoTokenizer.from_pretrained(name), self.language.get_input_embeddings())
        backbone = FrozenBackbone(ViTFeatures(ViT.from_pretrained(), (3, -1)), str(cache))
        self.cameras = MultiCameraEncoder(backbone, WIDTH, cameras=(), rays=True)
        self.resampler, self.state = TokenResampler(WIDTH, tokens=4), EgoStateEncoder(WIDTH)
        streams = {"command": self.text.dim, "state": WIDTH, "vision": WIDTH, "action": WIDTH}
        adapter = TokenAdapter(self.text.dim, streams, unchanged=["command"], token_norm=self.text.norm)
        tokenizer = ActionTokenizer.fit(moves, WIDTH, BINS)
        with torch.no_grad():  # neighbouring bins start alike, since each is seen only a few times
            waves = torch.arange(2.0 * BINS)[:, None] * torch.randn(WIDTH) / 8 + 6 * torch.rand(WIDTH)
            tokenizer.embedding.weight.copy_(waves.sin())
        self.decoder = ActionDecoder(adapter, tokenizer)

    def prompt(self, samples: Sequence[Sample]) -> dict[str, Any]:
        return {
            "command": self.text([SENTENCES[sample.drive.command] for sample in samples]),
            "state": self.state(torch.tensor(np.array([sample.drive.state for sample in samples]))),
            "vision": self.resampler(self.cameras.encode_frames([sample.frame for sample in samples])),
        }

    def loss(self, samples: Sequence[Sample]) -> Tensor:
        return self.decoder.loss(self.language, self.prompt(samples), moves_of(samples), spread=1.0)

    @torch.no_grad()
    def waypoints(self, samples: Sequence[Sample]) -> Tensor:
        return self.decoder.generate(self.language, self.prompt(samples), STEPS).cumsum(1)


def train(driver: Driver, samples: list[Sample], steps: int) -> None:
    optimiser = torch.optim.AdamW([p for p in driver.parameters() if p.requires_grad], weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=steps, pct_start=0.05)
    for _ in (progress := trange(steps, desc="Training", mininterval=10)):
        loss = driver.loss([samples[index] for index in torch.randint(len(samples), (BATCH,))])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(driver.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)


def with_blank_images(samples: list[Sample]) -> list[Sample]:
    return [
        Sample(replace(frame, images=tuple(torch.full_like(x, 128) for x in frame.images)), drive)
        for frame, drive in samples
    ]


def with_shuffled_commands(samples: list[Sample]) -> list[Sample]:
    commands = [samples[index].drive.command for index in np.random.default_rng(0).permutation(len(samples))]
    return [Sample(s.frame, replace(s.drive, command=command)) for s, command in zip(samples, commands)]


def mean_error(driver: Driver, samples: list[Sample]) -> float:
    """Metres from the true waypoints, averaged up to 3 seconds."""
    batches = [samples[start : start + 16] for start in range(0, len(samples), 16)]
    found = torch.cat([driver.waypoints(batch) for batch in tqdm(batches, "Scoring", mininterval=10)])
    return float((found - moves_of(samples).cumsum(1)).norm(dim=-1).mean())


def run(folder: Path, name: str, steps: int, scenes: Sequence[int]) -> dict[str, float]:
    torch.manual_seed(0)
    write_scenes(folder / "scenes", scenes[0], scenes[1], frames=11, seed=2, size=(98, 168))
    seen, held_out = (read_samples(folder / "scenes", split) for split in ("train", "val"))
    driver = Driver(name, moves_of(seen), folder / "tokens")
    train(driver, seen, steps)
    return {
        "held-out frames": len(held_out),
        "L2": mean_error(driver, held_out),
        "L2 with blank images": mean_error(driver, with_blank_images(held_out)),
        "L2 with shuffled commands": mean_error(driver, with_shuffled_commands(held_out)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/action_example"))
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=800)
    parser.add_argument("--scenes", type=int, nargs=2, default=(150, 40), metavar=("TRAIN", "HELD_OUT"))
    args = parser.parse_args()
    for key, value in run(args.work_dir, args.model, args.steps, args.scenes).items():
        print(f"{key}: {value:.3g}")
