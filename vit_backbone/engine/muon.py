"""An optimiser that trains a small head in fewer steps than AdamW alone."""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.registry import OPTIMIZERS
from torch import Tensor

from ..errors import InputError

_NARROWEST = 32  # a matrix with fewer rows or columns, such as an output layer, is left to AdamW


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """torch's Muon for wide matrices and convolutions, and AdamW for the rest. It takes AdamW's arguments."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        if closure is not None:
            raise TypeError("MuonAdamW takes no closure. Call backward() first.")
        if not hasattr(torch.optim, "Muon"):
            raise InputError(
                "MuonAdamW needs torch 2.9. Upgrade it, or set optim_wrapper.optimizer.type=AdamW."
            )
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= _NARROWEST:
                    self._step_as_matrix(weight, weight.grad, group)
                    weight.grad = None  # so that AdamW passes it by
        super().step()

    def _step_as_matrix(self, weight: Tensor, gradient: Tensor, group: dict[str, Any]) -> None:
        state, matrix = self.state[weight], weight.detach().flatten(1)
        if not state:  # AdamW looks for a step count when it loads a state
            state.update(step=torch.zeros(()), momentum=weight.new_zeros(weight.shape))
        matrix.grad, state["momentum"] = gradient.flatten(1), state["momentum"].contiguous()
        muon = torch.optim.Muon([matrix], group["lr"], group["weight_decay"], adjust_lr_fn="match_rms_adamw")
        muon.state[matrix]["momentum_buffer"] = state["momentum"].flatten(1)
        muon.step()
        weight.copy_(matrix.view(weight.shape))  # it is a copy where the weight is channels-last
