"""A frozen backbone whose outputs are kept on disk, so that training pays for each image once."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...internals import weights_stamp
from ...tensors import full_precision, is_capturing, upload
from .feature_cache import FeatureCache
from .features import ImageBackbone

CACHE_GB = 20.0  # room for the largest shipped config


def _bytes(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().flatten().view(torch.uint8)


def _digest(tensor: Tensor, salt: str) -> str:
    digest = hashlib.sha256(f"{salt}{tensor.shape}{tensor.dtype}".encode())
    digest.update(_bytes(tensor).cpu().numpy().data)
    return digest.hexdigest()[:32]


class FrozenBackbone(ImageBackbone):
    """With a `cache` folder, outputs are stored in float16 under a hash of the weights and the pixels."""

    def __init__(self, inner: ImageBackbone, cache: str | None = None, gigabytes: float = CACHE_GB) -> None:
        super().__init__()
        self.inner = inner.requires_grad_(False).eval()
        self.width, self.stride, self.mean, self.std = inner.width, inner.stride, inner.mean, inner.std
        self.cache = None if cache is None else FeatureCache(Path(cache).expanduser(), gigabytes * 1e9)
        self._hashed: tuple[Any, str] | None = None  # the weights' stamp, and their hash
        self._asked_to_train = False

    @property
    def shares_work(self) -> bool:
        return self.inner.shares_work

    def train(self, mode: bool = True) -> "FrozenBackbone":
        if not (mode and self._asked_to_train):  # mmengine asks before every step
            self._hashed = None  # weight averaging swaps weights without a trace, and then changes the mode
        self._asked_to_train = mode
        return super().train(False)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._hashed = None  # tensors that were made in inference mode change without a trace too
        super()._load_from_state_dict(*args, **kwargs)

    def forward(self, images: Tensor) -> Tensor:
        return self._cached(images, images, self.inner, "normalised")

    def from_pixels(self, pixels: Tensor, like: Tensor) -> Tensor:
        """Pixels are hashed where the loader left them, and go to the device only if they are new."""
        return self._cached(
            pixels, like, lambda new: self.inner.from_pixels(new, like), f"{self.mean}{self.std}"
        )

    @torch.no_grad()
    def _cached(self, images: Tensor, like: Tensor, encode: Callable[[Tensor], Tensor], form: str) -> Tensor:
        if self.cache is None or is_capturing():
            return encode(images)
        weights, on_host = self._weights_hash(), images.cpu()
        salt = _digest(on_host, form) if self.shares_work else form
        names = [_digest(image, salt) for image in on_host]
        maps: list[Any] = [self.cache.read(weights, name) for name in names]
        if missing := [index for index, found in enumerate(maps) if found is None]:
            missing = list(range(len(maps))) if self.shares_work else missing
            with full_precision(like.device):  # an entry also serves runs without autocast
                new = encode(images.index_select(0, upload(missing, images.device))).half().cpu()
            for index, features in zip(missing, new.contiguous().numpy()):
                maps[index] = features
                self.cache.write(weights, names[index], features)
        return upload(torch.from_numpy(np.stack(maps)), like.device).to(like.dtype)

    def _weights_hash(self) -> str:
        stamp = self.inner.setting, weights_stamp(self.inner)
        if self._hashed is None or self._hashed[0] != stamp:
            state, device = self.inner.state_dict(), next(self.inner.parameters(), torch.zeros(0)).device
            weights = torch.cat([upload(_bytes(x), device) for x in (torch.zeros(1), *state.values())])
            self._hashed = stamp, _digest(weights, f"{self.inner.setting}{list(state)}")
        return self._hashed[1]
