"""An optimiser that trains a small head in fewer steps than AdamW alone."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

_MOMENTUM = 0.95
_NARROWEST = 32  # a matrix with fewer rows or columns, such as an output layer, is left to AdamW
_ADAM_SIZE = 0.2  # the root mean square of a usual AdamW update, so that one rate suits both


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors with singular values near 1, by five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon (Jordan et al., 2024) for wide matrices, and AdamW for the rest. It takes AdamW's arguments.

    torch's own Muon is missing before 2.9, and takes neither convolutions nor vectors.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            raise TypeError("MuonAdamW takes no closure. Call backward() first.")
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= _NARROWEST:
                    self._update(weight, group)
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _update(self, weight: Tensor, group: dict[str, Any]) -> None:
        assert weight.grad is not None
        state = self.state[weight]
        if not state:  # AdamW looks for a step count when it loads a state
            state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
        state["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
        direction = orthogonalised(weight.grad.lerp(state["momentum"], _MOMENTUM).flatten(1).float())
        weight.mul_(1 - group["lr"] * group["weight_decay"])
        weight.add_(
            direction.reshape(weight.shape), alpha=-group["lr"] * _ADAM_SIZE * max(direction.shape) ** 0.5
        )
