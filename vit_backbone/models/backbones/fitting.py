"""Fitting a backbone's mixed levels to another backbone's maps, by ridge regression."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .maps import FeatureMaps
from .mixed import MixedLevel, Standardize

_CELLS = 4096  # about the most that the fit reads of one map
_SETTLED_STEPS = 10**9  # so many that further steps no longer move the statistics under the fitted weights


class _Regression:
    """The sums that least squares needs, so that no image has to be kept. Not every GPU has float64."""

    def __init__(self, level: MixedLevel) -> None:
        mixes = cast(list[nn.Linear], level.mixes)
        inputs, outputs = sum(mix.in_features for mix in mixes), mixes[0].out_features
        self.gram = torch.zeros(inputs + 1, inputs + 1, dtype=torch.float64, device="cpu")  # the last is 1
        self.cross = self.gram.new_zeros(inputs + 1, outputs)
        self.squares = self.gram.new_zeros(())
        self.negatives = self.gram.new_zeros(())  # how many of the targets are
        pairs = zip(mixes, cast(list[Standardize], level.standardize))
        self.variances = torch.cat(
            [self.gram.new_full((mix.in_features,), each.std**2) for mix, each in pairs]
        ).clamp(min=1e-6)

    def add(self, inputs: Tensor, targets: Tensor) -> None:
        """Both are [cells, channels]."""
        inputs = F.pad(inputs, (0, 1), value=1.0)
        self.gram += (inputs.T @ inputs).cpu()
        self.cross += (inputs.T @ targets).cpu()
        self.squares += targets.square().sum().cpu()
        self.negatives += (targets < 0).sum().cpu()

    def solve(self) -> tuple[Tensor, float]:
        """The weights [inputs + 1, outputs], and the share of the targets' variance that they explain."""
        cells, diagonal = self.gram[-1, -1], self.gram.diagonal()[:-1]
        # As one more cell for each input, at its source's scale: a weak source is held back no more.
        ridge = self.variances * (diagonal / self.variances).sum() / cells + 1e-6
        weights = torch.linalg.solve(self.gram + F.pad(ridge, (0, 1)).diag(), self.cross)
        error = self.squares + (weights * (self.gram @ weights - 2 * self.cross)).sum()
        return weights, float(1 - error / (self.squares - self.cross[-1].square().sum() / cells))


@torch.no_grad()
def settle_statistics(
    backbone: FeatureMaps, images: Iterable[Tensor], average: Callable[[Tensor], None] = lambda _: None
) -> None:
    """Fix the levels' statistics at those of `images`. `average` works over processes, in place."""
    backbone.eval().levels.train()
    for image in images:
        backbone(image)
    for module in backbone.levels.eval().modules():
        if isinstance(module, Standardize):
            average(module.mean)
            average(module.variance)
            module.steps.fill_(_SETTLED_STEPS)


@torch.no_grad()
def fit_levels(
    backbone: FeatureMaps,
    examples: Iterable[tuple[Tensor, Sequence[Tensor]]],
    total: Callable[[Tensor], None] = lambda _: None,
) -> list[float]:
    """Make each level give its target map as nearly as it can.

    A level keeps its ReLU only if no target is negative, as none of a ResNet's is.

    Args:
        backbone: One with a convolutional branch.
        examples: Images [batch, 3, H, W] without padding, and the target maps for them.
        total: Sums a tensor over processes, in place.

    Returns:
        For each level, the share of its targets' variance that it explains on the examples, at the least.
    """
    levels = cast(list[MixedLevel], list(backbone.eval().levels))
    regressions = [_Regression(level) for level in levels]
    for images, targets in examples:
        for level, regression, maps, target in zip(
            levels, regressions, backbone.sources(images, None), targets
        ):
            inputs = level.inputs(maps, images)
            rows, columns = map(min, inputs.shape[2:], target.shape[2:])
            step = math.ceil((rows * columns / _CELLS) ** 0.5) | 1  # odd, to meet each place within a token
            chosen = (x[..., :rows:step, :columns:step] for x in (inputs, target))
            regression.add(*(x.permute(0, 2, 3, 1).flatten(0, 2) for x in chosen))
    explained = []
    for level, regression in zip(levels, regressions):
        for sums in (regression.gram, regression.cross, regression.squares, regression.negatives):
            total(sums)
        weights, share = regression.solve()
        level.set_linear(weights[:-1].T.float(), weights[-1].float())
        level.set_rectified(not regression.negatives)
        explained.append(share)
    return explained
