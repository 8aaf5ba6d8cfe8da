"""An optimiser that trains a small head in fewer steps than AdamW alone."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

_NARROWEST = 32  # a matrix with fewer rows or columns, such as an output layer, is left to AdamW
_MOMENTUM = 0.95
_ADAMW_RMS = 0.2  # the usual size of AdamW's update, which Muon's is given so that both take one rate
_POLYNOMIAL, _ROUNDS = (3.4445, -4.775, 2.0315), 5  # of the Newton-Schulz iteration (Jordan et al., 2024)


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """Muon for wide matrices and convolutions, and AdamW for the rest. It takes AdamW's arguments."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            raise TypeError("MuonAdamW takes no closure. Call backward() first.")
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= _NARROWEST:
                    self._step_as_matrix(weight, weight.grad, group)
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _step_as_matrix(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state = self.state[weight]
        if not state:  # AdamW looks for a step count when it loads a state
            state.update(step=torch.zeros(()), momentum=weight.new_zeros(weight.shape))
        ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM).flatten(1)
        update = _orthogonalised(ahead).reshape(weight.shape) * (_ADAMW_RMS * max(ahead.shape) ** 0.5)
        weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _orthogonalised(matrix: Tensor) -> Tensor:
    """With its singular values near 1. torch's Muon does this in bfloat16, which many CPUs only emulate."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    x, (linear, cubic, quintic) = matrix.float() / matrix.float().norm().clamp(min=1e-7), _POLYNOMIAL
    for _ in range(_ROUNDS):
        gram = x @ x.T
        x = linear * x + (cubic * gram + quintic * gram @ gram) @ x
    return x
