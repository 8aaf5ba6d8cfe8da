"""A frozen backbone whose outputs are kept on disk, so that training pays for each image once."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..files import atomic_path
from .backbones import ImageBackbone


def _digest(*tensors: Tensor, salt: str = "") -> str:
    digest = hashlib.sha256(salt.encode())
    for tensor in tensors:
        digest.update(str(tensor.shape).encode())
        digest.update(tensor.detach().float().contiguous().cpu().numpy().data)
    return digest.hexdigest()[:32]


class FrozenBackbone(ImageBackbone):
    """With a `cache` folder, outputs are stored in float16 under a hash of the weights and the pixels."""

    def __init__(self, inner: ImageBackbone, cache: str | None = None) -> None:
        super().__init__()
        self.inner = inner.requires_grad_(False).eval()
        self.width, self.stride, self.mean, self.std = inner.width, inner.stride, inner.mean, inner.std
        self.cache = cache
        self._folder: Path | None = None

    @property
    def shares_work(self) -> bool:
        return self.inner.shares_work

    def train(self, mode: bool = True) -> "FrozenBackbone":
        self._folder = None  # a checkpoint may have been loaded since
        return super().train(False)

    @torch.no_grad()
    def forward(self, images: Tensor) -> Tensor:
        if self.cache is None:
            return self.inner(images)
        if self._folder is None:
            setting = self.inner.setting
            self._folder = Path(self.cache).expanduser() / _digest(*self.state_dict().values(), salt=setting)
        company = _digest(images) if self.shares_work else ""
        paths = [self._folder / f"{_digest(image, salt=company)}.npy" for image in images]
        if missing := [index for index, path in enumerate(paths) if not path.exists()]:
            missing = list(range(len(paths))) if company else missing
            for index, features in zip(missing, self.inner(images[missing])):
                with atomic_path(paths[index]) as scratch:
                    np.save(scratch, features.half().contiguous().cpu().numpy())
        return torch.from_numpy(np.stack([np.load(path) for path in paths])).to(images)
